"""Turning a whole function into a kernel: its parameters, its sizes and its body."""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from tilewright.errors import CompileError, Span
from tilewright.frontend.bounds import check_bounds
from tilewright.frontend.builder import Builder, building, is_building
from tilewright.frontend.completion import completed
from tilewright.frontend.parser import Parser
from tilewright.frontend.scalars import Scalar, ScalarType, describe, to_dtype
from tilewright.frontend.scopes import Scopes
from tilewright.frontend.source import find_source
from tilewright.frontend.tiles import TensorType, Tile
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.expr import Expr, Var
from tilewright.ir.printer import format_kernel
from tilewright.ir.room import collector_paused, deep_recursion
from tilewright.ir.stmt import Block, Kernel, Let, Scope
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import bodies, bound_in, head_of, own_buffers, own_variables, walk


@dataclass(frozen=True, slots=True, eq=False)
class PrimFunc:
    """What `@T.prim_func` gives. Compile it with `tilewright.compile`, or return it from a `tilewright.jit` factory."""

    kernel: Kernel
    arch: int | None = None  # of the chips that its dialect is for

    def script(self) -> str:
        """The tile IR as text."""
        return format_kernel(self.kernel)

    __str__ = script

    def __repr__(self) -> str:
        return f"<a T.prim_func, `{self.kernel.name}`>"

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if is_building():
            raise CompileError(f"`{self.kernel.name}` is a kernel, which no kernel can call.", hint="Mark it @T.macro.")
        raise TypeError(f"`{self.kernel.name}` is not compiled yet; call tilewright.compile({self.kernel.name}) first")


def build_function(function: FunctionType, defining_locals: Mapping[str, Any]) -> PrimFunc:
    source = find_source(function)
    with building() as builder:
        parser = Parser(source, Scopes(function, builder, defining_locals), builder)
        signature = source.tree.args
        if signature.kwarg or signature.kwonlyargs:
            span, hint = source.span(signature.kwarg or signature.kwonlyargs[0]), "List it before any `*`, with a type."
            raise CompileError("A kernel takes only plain positional parameters.", span, hint)
        args = (*signature.posonlyargs, *signature.args)
        params = tuple(declare(parser, a.arg, annotation_of(parser, function, a), source.span(a)) for a in args)
        params += _further_parameters(parser, function, signature.vararg) if signature.vararg else ()
        if isinstance(parse_body(parser), (Tile, Scalar)):
            hint = "To get a tensor back, name it in `out_idx`."
            raise CompileError("A T.prim_func cannot return a value.", builder.span, hint)
    return finish(builder, source.tree.name, source.span(source.tree), params)


@deep_recursion
@collector_paused
def parse_body(parser: Parser) -> Any:
    try:
        return parser.function_body()
    except RecursionError:
        message = "Macros or expressions are nested too deeply."
        raise CompileError(message, parser.builder.span, "Does a macro call itself without end?") from None


@deep_recursion
def finish(builder: Builder, name: str, span: Span, params: tuple[Buffer | Var, ...]) -> PrimFunc:
    launch = builder.launch
    if launch is None:
        raise CompileError(f"`{name}` has no `with T.Kernel(...)` block.", span, "Put its work in one.")
    body, buffers = (*builder.prologue, *builder.statements), tuple(builder.buffers)
    kernel = Kernel(
        name,
        params,
        _symbols(params),
        launch.grid,
        launch.block_vars,
        body,
        launch.vid,
        launch.vector_cores,
        buffers,
        span=span,
    )
    kernel = completed(kernel, builder)
    _check_variables(kernel)
    _check_packed_tensors(kernel)
    check_bounds(kernel, builder.dialect)
    return PrimFunc(kernel, builder.dialect.arch)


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
        return Buffer(name, kind.shape, kind.dtype, Space.GM, span, layout=kind.layout, declared=True)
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


def _symbols(params: tuple[Buffer | Var, ...]) -> tuple[Var, ...]:
    """Those that are a whole dimension, in order of appearance, and then those that only stand in expressions."""
    sizes: list[Expr] = [size for param in params if isinstance(param, Buffer) for size in param.shape]
    whole = (size for size in sizes if isinstance(size, Var))
    others = (var for size in sizes for var in sorted(size.variables, key=lambda var: var.order))
    return tuple(var for var in dict.fromkeys(itertools.chain(whole, others)) if var not in params)


def _check_packed_tensors(kernel: Kernel) -> None:
    packed = {param for param in kernel.params if isinstance(param, Buffer) and param.layout in ("zN", "nZ")}
    for stmt in walk(kernel.body) if packed else ():
        for buffer in packed.intersection(each.root for each in own_buffers(stmt)):
            if not (isinstance(stmt, Copy) and stmt.dst.buffer.space in (Space.L1, Space.SHARED)):
                message = f"`{buffer}` is packed in fractals, so it can only be copied into L1."
                raise CompileError(message, stmt.span, 'For any other use, pass it unpacked, without layout="NZ".')


def _check_variables(kernel: Kernel) -> None:
    """Every variable must get its value from somewhere, and still have it where it is used."""
    known = {*kernel.symbols, *(param for param in kernel.params if isinstance(param, Var))}

    def need(used: Iterable[Var], span: Span | None) -> None:
        for var in sorted((var for var in used if var not in known), key=lambda var: var.order):
            if var.name.startswith("T."):
                raise CompileError(f"{var.name} stands outside any T.If.", span, "Put it in `with T.If(condition):`.")
            if var in bound_in(kernel.body):
                hint = "Store it in a tile, or in a T.alloc_var from before the block."
                raise CompileError(f"This uses `{var.name}`, which belongs to a block that has ended.", span, hint)
            hint = "A symbolic size must appear in the shape of a parameter; the grid may use only those and scalars."
            raise CompileError(f"Nothing gives `{var.name}` its value at launch.", span, hint)

    def check(block: Block) -> list[Var]:
        """Gives the variables that the block leaves known."""
        declared: list[Var] = []
        for stmt in block:
            known.update(own := bound_in([head_of(stmt)]))
            need(own_variables(stmt), stmt.span)
            for body in bodies(stmt):
                if isinstance(stmt, Scope):  # it is no block in the emitted code
                    declared += check(body)
                else:
                    known.difference_update(check(body))
            if isinstance(stmt, Let):
                declared += own
            else:
                known.difference_update(own)
        return declared

    need((var for size in kernel.grid for var in size.variables), kernel.span)
    known.update(kernel.block_vars, filter(None, [kernel.vid]))
    check(kernel.body)
