"""Scalar expressions.

Expressions are interned: equal ones are the same object, so `==` and hashing cost nothing and shared parts form a DAG.
Make `Var`s directly and everything else through `algebra`, or with `+ - * // %`, which call it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tilewright.ir.dtypes import INDEX, DType

if TYPE_CHECKING:
    from tilewright.ir.buffer import Buffer

# A named value that is deeper than this is not written out where it is used, or a chain of names would have no end.
MAX_INLINED_DEPTH = 64

serial_numbers = itertools.count()
_NOTHING: frozenset[Any] = frozenset()


class Expr:
    """A value that knows its own range.

    `lo` and `hi` bound it, both inclusive; `divisor` divides it (0 for the constant 0); `variables` and `loads` are
    what it depends on. Written out as a tree, it has `size` nodes and `depth` operations on its longest path. `order`
    sorts expressions the same way in every process.
    """

    __slots__ = ("__weakref__", "depth", "divisor", "dtype", "hi", "lo", "loads", "order", "size", "variables")
    dtype: DType
    lo: float
    hi: float
    divisor: int
    depth: int
    size: int
    variables: frozenset[Var]
    loads: frozenset[Load]
    order: tuple[Any, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    @property
    def is_pure(self) -> bool:
        """Whether it has the same value wherever its variables are in scope."""
        return not self.loads and not any(var.mutable for var in self.variables)

    def _describe(self, dtype: DType, order: tuple[Any, ...], lo: float, hi: float, divisor: int = 1) -> None:
        self.dtype, self.order, self.lo, self.hi, self.divisor = dtype, order, lo, hi, divisor
        self.variables = self.loads = _NOTHING
        self.depth, self.size = 0, 1
        for operand in self.operands:  # an operand's own set serves wherever it is enough
            self.depth, self.size = max(self.depth, operand.depth + 1), self.size + operand.size
            if not operand.variables <= self.variables:
                self.variables = self.variables | operand.variables if self.variables else operand.variables
            if not operand.loads <= self.loads:
                self.loads = self.loads | operand.loads if self.loads else operand.loads

    def __add__(self, other: Expr | float) -> Expr:
        return _build("add", self, other)

    def __radd__(self, other: float) -> Expr:
        return _build("add", other, self)

    def __sub__(self, other: Expr | float) -> Expr:
        return _build("sub", self, other)

    def __rsub__(self, other: float) -> Expr:
        return _build("sub", other, self)

    def __mul__(self, other: Expr | float) -> Expr:
        return _build("mul", self, other)

    def __rmul__(self, other: float) -> Expr:
        return _build("mul", other, self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return _build("div", self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return _build("div", other, self)

    def __floordiv__(self, other: Expr | int) -> Expr:
        return _build("floordiv", self, other)

    def __mod__(self, other: Expr | int) -> Expr:
        return _build("floormod", self, other)

    def __neg__(self) -> Expr:
        return _build("neg", self)

    def __repr__(self) -> str:
        from tilewright.ir.printer import format_expr

        return format_expr(self)


def _build(name: str, *operands: Expr | float) -> Expr:
    return _op()(name, *operands)


@functools.cache
def _op() -> Callable[..., Expr]:
    from tilewright.ir.algebra import op  # it is built on this module

    return op


class Const(Expr):
    """A literal. Floats keep Python's precision until they are used at their type."""

    __slots__ = ("value",)
    __match_args__ = ("value",)

    def __init__(self, value: Any, dtype: DType) -> None:
        self.value = value
        if dtype.is_float:
            self._describe(dtype, (0, dtype.name, repr(value)), -math.inf, math.inf)
        else:
            self._describe(dtype, (0, dtype.name, repr(value)), value, value, abs(value))


class Var(Expr):
    """A named value, equal only to itself. Its range and divisor are promises made by whoever binds it."""

    __slots__ = ("mutable", "name")

    def __init__(
        self,
        name: str,
        dtype: DType = INDEX,
        lo: float = -math.inf,
        hi: float = math.inf,
        divisor: int = 1,
        *,
        mutable: bool = False,
    ) -> None:
        self.name, self.mutable = name, mutable
        least, greatest = dtype.limits
        self._describe(dtype, (1, next(serial_numbers)), max(lo, least), min(hi, greatest), divisor)
        self.variables = frozenset((self,))

    @classmethod
    def like(cls, value: Expr, name: str) -> Var:
        """A fresh immutable variable with all that is known of `value`."""
        return cls(name, value.dtype, value.lo, value.hi, value.divisor)


class Load(Expr):
    """One element of a buffer."""

    __slots__ = ("buffer", "indices")
    __match_args__ = ("buffer", "indices")

    def __init__(self, buffer: Buffer, indices: tuple[Expr, ...]) -> None:
        self.buffer, self.indices = buffer, indices
        self._describe(buffer.dtype, (2, buffer.serial, *(index.order for index in indices)), *buffer.dtype.limits)
        self.loads |= {self}

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.indices


class Op(Expr):
    """An entry of `operations.OPERATIONS` applied to operands."""

    __slots__ = ("args", "name")
    __match_args__ = ("name", "args")

    def __init__(self, name: str, args: tuple[Expr, ...], dtype: DType, lo: float, hi: float, divisor: int) -> None:
        self.name, self.args = name, args
        self._describe(dtype, (3, name, dtype.name, *(arg.order for arg in args)), lo, hi, divisor)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args


class Sum(Expr):
    """The normal form of index arithmetic: `constant` plus each term times its coefficient."""

    __slots__ = ("constant", "terms")
    __match_args__ = ("terms", "constant")

    def __init__(self, terms: tuple[tuple[Expr, int], ...], constant: int) -> None:
        self.terms, self.constant = terms, constant
        lo = constant + sum(scale * (term.lo if scale > 0 else term.hi) for term, scale in terms)
        hi = constant + sum(scale * (term.hi if scale > 0 else term.lo) for term, scale in terms)
        divisor = math.gcd(constant, *(scale * term.divisor for term, scale in terms))
        self._describe(INDEX, (4, constant, *((term.order, scale) for term, scale in terms)), lo, hi, divisor)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return tuple([term for term, _ in self.terms])
