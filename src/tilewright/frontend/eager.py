"""Kernels in TileLang's eager form: one function that declares its tensors in its body and returns its outputs.

@tilewright.jit
def double(A, block=128):
    n = T.const("n")
    A: T.Tensor((n,), T.float32)
    B = T.empty((n,), T.float32)
    with T.Kernel(...): ...
    return B
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import building
from tilewright.frontend.const_sizes import ConstSizes, SizeFinder, declarations_in
from tilewright.frontend.function import PrimFunc, finish, parse_body
from tilewright.frontend.macros import Macro
from tilewright.frontend.parameters import annotation_of, declare
from tilewright.frontend.parser import Parser
from tilewright.frontend.scalars import ScalarType
from tilewright.frontend.scopes import Scopes
from tilewright.frontend.source import Source, find_source
from tilewright.frontend.tiles import TensorType, Tile
from tilewright.ir.algebra import ZERO
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.dtypes import UINT8
from tilewright.ir.expr import Var


@dataclass(frozen=True, slots=True)
class Specialised:
    """An eager function built for some constants. Its outputs follow its run-time parameters."""

    func: PrimFunc
    returned: tuple[int, ...]
    workspaces: tuple[int, ...]
    returns_tuple: bool


class EagerFunction:
    """`run_time` names the parameters that each launch is given; the others are constants of the kernel."""

    def __init__(self, function: FunctionType, source: Source) -> None:
        self._function, self._source = function, source
        self._args = {arg.arg: arg for arg in ast.walk(source.tree.args) if isinstance(arg, ast.arg)}
        declared = {name for name, _ in declarations_in(source.tree.body)}
        with building() as builder:
            parser = Parser(source, Scopes(function, builder), builder)
            kinds = {name: annotation_of(parser, function, arg) for name, arg in self._args.items()}
        self._typed = {name: kind for name, kind in kinds.items() if isinstance(kind, (TensorType, ScalarType))}
        self.run_time = [name for name in self._args if name in self._typed or name in declared]

    @classmethod
    def of(cls, function: Any) -> EagerFunction | None:
        """The function in eager form if it launches a kernel or calls a macro; a factory only defines a kernel."""
        if not isinstance(function, FunctionType):
            return None
        macros = _macros_named_by(function)
        if not (macros or any(map(_launches, function.__code__.co_names))):
            return None
        source = find_source(function)
        if any(_calls_one_of(node, macros) for node in source.tree.body):
            return cls(function, source)
        callees = (ast.unparse(call.func) for call in _with_items(source.tree.body) if isinstance(call, ast.Call))
        return cls(function, source) if any(map(_launches, callees)) else None

    def const_sizes(self, constants: Mapping[str, Any]) -> ConstSizes:
        """What reads the values of `T.const` from a call's tensors."""
        with building() as builder:
            finder = SizeFinder(self._source, Scopes(self._function, builder), builder)
            self._bind_arguments(finder, constants)
            return finder.find()

    def _bind_arguments(self, parser: Parser, constants: Mapping[str, Any]) -> dict[str, Buffer | Var]:
        """Gives the parameters that the signature itself declares."""
        for name, value in constants.items():
            parser.scopes.bind(name, value, None)
        spans = {name: self._source.span(self._args[name]) for name in self._typed}
        return {name: declare(parser, name, kind, spans[name]) for name, kind in self._typed.items()}

    def specialise(self, constants: Mapping[str, Any], sizes: Mapping[str, int]) -> Specialised:
        with building() as builder:
            builder.sizes = dict(sizes)
            parser = _EagerParser(self._source, Scopes(self._function, builder), builder)
            parser.params = dict.fromkeys(self.run_time) | self._bind_arguments(parser, constants)
            result = parse_body(parser)
        inputs = [param or _ignored(name) for name, param in parser.params.items()]
        params = (*inputs, *builder.outputs)
        results = [] if result is None else list(result) if isinstance(result, (tuple, list)) else [result]
        if not all(
            isinstance(each, Tile) and each.is_whole and each.buffer.root in builder.outputs for each in results
        ):
            hint = "Make the output with T.empty before T.Kernel, and return it whole."
            span = self._source.span(self._source.tree.body[-1])
            raise CompileError("A kernel can return only tensors that T.empty made.", span, hint)
        returned = tuple(params.index(each.buffer.root) for each in results)
        workspaces = tuple(at for at in range(len(inputs), len(params)) if at not in returned)
        func = finish(builder, self._source.tree.name, self._source.span(self._source.tree), params)
        return Specialised(func, returned, workspaces, isinstance(result, (tuple, list)))


class _EagerParser(Parser):
    params: dict[str, Buffer | Var | None]

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.AnnAssign(ast.Name(name), annotation, None) if name in self.params:
                self.params[name] = declare(self, name, self.evaluate(annotation), self.source.span(node))
            case _:
                super()._statement(node)


def _ignored(name: str) -> Buffer:
    """The parameter for a tensor that is declared only under an `if` that was not taken. It accepts anything."""
    return Buffer(name, (ZERO,), UINT8, Space.GM)


def _macros_named_by(function: FunctionType) -> set[str]:
    code = function.__code__
    values = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            values[name] = cell.cell_contents
    return {name for name, value in values.items() if isinstance(value, Macro)}


def _calls_one_of(node: ast.stmt, names: set[str]) -> bool:
    match node:
        case ast.Expr(value=call) | ast.Return(value=call) | ast.Assign(value=call):
            return isinstance(call, ast.Call) and ast.unparse(call.func) in names
    return isinstance(node, ast.If) and any(_calls_one_of(inner, names) for inner in (*node.body, *node.orelse))


def _launches(name: str) -> bool:
    return name.rpartition(".")[2] in ("Kernel", "MixedKernel")


def _with_items(nodes: Sequence[ast.stmt]) -> Iterator[ast.expr]:
    for node in nodes:
        if isinstance(node, ast.With):
            yield from (item.context_expr for item in node.items)
        elif isinstance(node, ast.If):
            yield from _with_items([*node.body, *node.orelse])
