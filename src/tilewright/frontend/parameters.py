"""A kernel's parameters, and the sizes that they give it."""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from tilewright.errors import CompileError, Span
from tilewright.frontend.parser import Parser
from tilewright.frontend.scalars import Scalar, ScalarType, describe, to_dtype
from tilewright.frontend.tiles import TensorType, Tile
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Kernel
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import own_buffers, walk


def declare_all(parser: Parser, function: FunctionType) -> tuple[Buffer | Var, ...]:
    source = parser.source
    signature = source.tree.args
    if signature.kwarg or signature.kwonlyargs:
        span, hint = source.span(signature.kwarg or signature.kwonlyargs[0]), "List it before any `*`, with a type."
        raise CompileError("A kernel takes only plain positional parameters.", span, hint)
    params: tuple[Buffer | Var, ...] = ()
    for arg in (*signature.posonlyargs, *signature.args):
        kind = annotation_of(parser, function, arg)
        if arg.annotation and isinstance(kind, int | float | None):  # a constant, which a call does not pass
            parser.scopes.bind(arg.arg, kind, source.span(arg))
        else:
            params += (declare(parser, arg.arg, kind, source.span(arg)),)
    params += _further_parameters(parser, function, signature.vararg) if signature.vararg else ()
    return params


def annotation_of(parser: Parser, function: FunctionType, arg: ast.arg) -> Any:
    kind = function.__annotations__.get(arg.arg)
    for _ in range(2):  # it may be postponed by `from __future__ import annotations`, and also quoted
        if type(kind) is str and arg.annotation:
            with contextlib.suppress(SyntaxError):  # then it is no type, which the caller reports
                kind = parser.evaluate(_relocated(kind, arg.annotation))
    return kind


def declare(parser: Parser, name: str, kind: Any, span: Span) -> Buffer | Var:
    """Make a parameter of that type, and bind its name."""
    param = parameter(name, kind, span)
    parser.scopes.bind(name, value_of(param), span)
    return param


def _further_parameters(parser: Parser, function: FunctionType, arg: ast.arg) -> tuple[Buffer | Var, ...]:
    """`*rest: {name: type, ...}` declares one parameter for each entry, and `rest` is the tuple of them."""
    span, kinds = parser.source.span(arg), annotation_of(parser, function, arg)
    if not isinstance(kinds, Mapping):
        hint = f'Write `*{arg.arg}: {{"X": T.Tensor(shape, dtype), ...}}`, or list the parameters one by one.'
        raise CompileError(f"`*{arg.arg}` needs a dict from each parameter's name to its type.", span, hint)
    params = tuple(parameter(name, kind, span) for name, kind in kinds.items())
    parser.scopes.bind(arg.arg, tuple(map(value_of, params)), span)
    return params


def parameter(name: str, kind: Any, span: Span) -> Buffer | Var:
    if isinstance(kind, TensorType):
        return Buffer(
            name, kind.shape, kind.dtype, Space.GM, span, layout=kind.layout, declared=True, strides=kind.strides
        )
    if isinstance(kind, ScalarType) or any(kind is plain for plain in (int, float, bool)):
        if (dtype := to_dtype(kind)).bits < 8 or dtype.is_narrow_float:
            hint = "Pass it as T.float32 or T.int32, and convert it in the kernel."
            raise CompileError(f"The number `{name}` cannot be passed as {dtype}.", span, hint)
        return Var(name, dtype)
    hint = f"Write `{name}: T.Tensor(shape, dtype)` for a tensor, or `{name}: T.int32` for a number."
    if name in ("self", "cls") and kind is None:
        hint = f"Define the kernel inside the method, where it can still read `{name}`, or make it a @staticmethod."
    found = "" if kind is None else f", not {describe(kind)}"
    raise CompileError(f"The parameter `{name}` needs a type{found}.", span, hint)


def value_of(param: Buffer | Var) -> Tile | Scalar:
    return Tile.of(param) if isinstance(param, Buffer) else Scalar(param)


def _relocated(text: str, where: ast.expr) -> ast.expr:
    tree = ast.parse(text, mode="eval").body
    if ast.dump(tree) == ast.dump(where):
        return where
    for node in ast.walk(tree):
        ast.copy_location(node, where)
    return tree


def symbols_of(params: tuple[Buffer | Var, ...]) -> tuple[Var, ...]:
    """Those that are a whole dimension or stride, in order of appearance, then those that stand in expressions."""
    tensors = [param for param in params if isinstance(param, Buffer)]
    sizes: list[Expr] = [size for tensor in tensors for size in tensor.shape]
    sizes += [stride for tensor in tensors for stride in tensor.strides or ()]
    whole = (size for size in sizes if isinstance(size, Var))
    others = (var for size in sizes for var in sorted(size.variables, key=lambda var: var.order))
    return tuple(var for var in dict.fromkeys(itertools.chain(whole, others)) if var not in params)


def check_packed_tensors(kernel: Kernel) -> None:
    packed = {param for param in kernel.params if isinstance(param, Buffer) and param.layout in ("zN", "nZ")}
    for stmt in walk(kernel.body) if packed else ():
        for buffer in packed.intersection(each.root for each in own_buffers(stmt)):
            if not (isinstance(stmt, Copy) and stmt.dst.buffer.space in (Space.L1, Space.SHARED)):
                message = f"`{buffer}` is packed in fractals, so it can only be copied into L1."
                raise CompileError(message, stmt.span, 'For any other use, pass it unpacked, without layout="NZ".')
