"""Finding where an eager function's `T.const` sizes stand in its tensors, before their values are known.

Only the statements that the declarations depend on are run, with an unknown for each size. One that needs a size's
value fails and is passed over; if that is a real mistake, the build itself reports it.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import Builder
from tilewright.frontend.parameters import declare
from tilewright.frontend.parser import Parser
from tilewright.frontend.scalars import Scalar
from tilewright.frontend.scopes import Scopes
from tilewright.frontend.sizes import Geometry, read_sizes
from tilewright.frontend.source import Source
from tilewright.frontend.tiles import TensorType, to_shape
from tilewright.ir.dtypes import FLOAT32
from tilewright.ir.expr import Var


def declarations_in(nodes: Sequence[ast.stmt]) -> Iterator[tuple[str, ast.AnnAssign]]:
    """Each `name: annotation` with no value, also under an `if`."""
    for node in nodes:
        match node:
            case ast.AnnAssign(ast.Name(name), _, None):
                yield name, node
            case ast.If(_, then, otherwise):
                yield from declarations_in([*then, *otherwise])


class _Unknowns(dict[str, Any]):
    """It has every name that `T.const` asks for."""

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> Scalar:
        return self.setdefault(name, Scalar(Var(name, lo=0)))


class ConstSizes:
    """The declarations of one function at one set of constants. Call it with the arguments, by name."""

    def __init__(self, declared: Mapping[str, TensorType], unknowns: Mapping[str, Scalar]) -> None:
        self._declared, self._unknowns = declared, {name: size.expr for name, size in unknowns.items()}

    def __call__(self, given: Mapping[str, Any]) -> dict[str, int]:
        passed = ((kind, given[name]) for name, kind in self._declared.items() if name in given)
        found = read_sizes(((kind.shape, kind.strides), Geometry.of(value, kind.dtype)) for kind, value in passed)
        return {name: found[var] for name, var in self._unknowns.items() if isinstance(var, Var) and var in found}


class SizeFinder(Parser):
    def __init__(self, source: Source, scopes: Scopes, builder: Builder) -> None:
        super().__init__(source, scopes, builder)
        builder.sizes = self._unknowns = _Unknowns()
        self._declared: dict[str, TensorType] = {}

    def find(self) -> ConstSizes:
        self.scopes.local_names = self.source.local_names
        for node in _needed_by_declarations(self.source.tree.body):
            self._statement(node)
        return ConstSizes(self._declared, self._unknowns)

    def _statement(self, node: ast.stmt) -> None:
        with contextlib.suppress(Exception):
            match node:
                case ast.AnnAssign(ast.Name(name), annotation, None):
                    declare(self, name, kind := self._type_of(annotation), self.source.span(node))
                    self._declared |= {name: kind} if isinstance(kind, TensorType) else {}
                case _:
                    super()._statement(node)

    def _type_of(self, annotation: ast.expr) -> Any:
        """The declared type, or as much of its shape as can be worked out."""
        match annotation:
            case ast.Call(function, [shape, *rest]) | ast.Subscript(function, ast.Tuple([shape, *rest])):
                no_dtype = ast.copy_location(ast.Call(function, [shape, *rest[:-1]], []), annotation)
                return self._evaluated(annotation) or self._evaluated(no_dtype) or self._shaped_like(shape)
        return self.evaluate(annotation)

    def _evaluated(self, node: ast.expr) -> Any:
        try:
            return self.evaluate(node)
        except CompileError:
            return None

    def _shaped_like(self, shape: ast.expr) -> TensorType:
        parts = shape.elts if isinstance(shape, (ast.Tuple, ast.List)) else [shape]
        sizes = [Scalar(Var("unknown", lo=0)) if size is None else size for size in map(self._evaluated, parts)]
        return TensorType(to_shape(sizes), FLOAT32)


def _needed_by_declarations(nodes: Sequence[ast.stmt]) -> list[ast.stmt]:
    kept: list[ast.stmt] = []
    needed: set[str] = set()
    for node in reversed(nodes):
        if any(declarations_in([node])) or _changes_any(node, needed):
            kept.append(node)
            needed |= {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    return kept[::-1]


def _changes_any(node: ast.stmt, names: Collection[str]) -> bool:
    """Whether a statement binds one of the names, stores to an item of it, or calls a method such as `append` on it."""
    for part in ast.walk(node):
        match part:
            case ast.Name(name, ast.Store()) | ast.Subscript(ast.Name(name), _, ast.Store()) if name in names:
                return True
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))) if name in names:
                return True
    return False
