"""Names that stand for a place or an expression rather than a value, and are read anew each time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from tilewright.errors import CompileError
from tilewright.frontend.scalars import Scalar, Variable, VariableValue, describe
from tilewright.frontend.tiles import Element, Tile
from tilewright.ir.buffer import Region
from tilewright.ir.expr import Expr


class Place(Protocol):
    def read(self) -> Any: ...

    def assign(self, value: Any) -> None: ...


@dataclass(frozen=True, slots=True, eq=False)
class Ref:
    """Annotates a macro's parameter that stands for the caller's T.alloc_var or element. Assigning to it stores."""

    target: Place


def reference_to(value: Any, name: str) -> Ref | Tile:
    if isinstance(value, Tile):
        return value
    if isinstance(value, (VariableValue, Variable, Element)):
        return Ref(value.variable if isinstance(value, VariableValue) else value)
    hint = "Pass a T.alloc_var or an element of a buffer."
    raise CompileError(f"`{name}` is a T.Ref, so it cannot be {describe(value)}.", hint=hint)


class Verbatim:
    """What `T.meta_var` gives."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._form: Region | Expr | None = None
        if isinstance(value, Scalar):
            self._form = value.corner if isinstance(value, Element) else value.expr
        elif isinstance(value, Tile) and not value.is_whole:
            self._form = value.region

    def read(self) -> Any:
        return self._value if self._form is None else _KINDS.get(type(self._value), Scalar)(self._form)

    def __repr__(self) -> str:
        return "<a T.meta_var that no name holds>"


_KINDS: dict[type, Any] = {Element: Element, Tile: Tile}


def present_value(bound: Any) -> Any:
    """What reading a name or an item gives, given what it is bound to."""
    bound = bound.target.read() if isinstance(bound, Ref) else bound
    return bound.read() if isinstance(bound, (Variable, Verbatim)) else bound
