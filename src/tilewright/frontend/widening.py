"""Computing subscripts in 64 bits, whatever the types of the integers in them.

    base = P[0] * 128       # an int16, which wraps
    W[base + i]             # reads W[index(P[0]) * 128 + i]

A name whose arithmetic could wrap is therefore bound twice, once in its own type and once as an index.
"""

from __future__ import annotations

from tilewright.ir import algebra
from tilewright.ir.dtypes import INDEX, UINT64
from tilewright.ir.expr import Expr, Op, Sum, Var

_GROWING = ("add", "sub", "mul", "neg", "abs", "shl", "pow")
_BOUNDED = ("floordiv", "floormod", "min", "max", "shr", "bitand", "bitor", "bitxor", "select")


class Widening:
    """The 64-bit forms of one kernel's integers. Each part of an expression is looked at once."""

    def __init__(self) -> None:
        self._wide: dict[Expr, Expr] = {}
        self._wraps: dict[Expr, bool] = {}

    def define(self, narrow: Var, wide: Var) -> None:
        self._wide[narrow], self._wraps[narrow] = wide, True

    def may_wrap(self, value: Expr) -> bool:
        """Whether computing it in its own types could give another result than in 64 bits."""
        if value not in self._wraps:
            operands = _integer_operands(value)
            grows = bool(operands) and isinstance(value, Op) and value.name in _GROWING and value.dtype is not INDEX
            self._wraps[value] = grows or any(map(self.may_wrap, operands))
        return self._wraps[value]

    def index(self, value: Expr) -> Expr:
        if not self.may_wrap(value):
            return algebra.index(value)
        if value not in self._wide:
            operands = [self.index(operand) for operand in _integer_operands(value)]
            match value:
                case Op("cast"):
                    self._wide[value] = operands[0]
                case Op("select", (condition, _, _)):
                    self._wide[value] = algebra.select(condition, *operands)
                case _:
                    self._wide[value] = algebra.rebuild(value, operands)
        return self._wide[value]


def _integer_operands(value: Expr) -> tuple[Expr, ...]:
    """The operands that are widened along with a value. Those of a narrowing cast are not, since it asks to wrap."""
    if not value.dtype.is_integer or value.dtype is UINT64:
        return ()
    match value:
        case Sum():
            return value.operands
        case Op("cast", (source,)) if source.dtype.is_integer:
            is_position = source.dtype is INDEX and value.dtype.kind == "int" and value.dtype.bits >= 32
            return (source,) if is_position or value.dtype.holds(source.lo, source.hi) else ()
        case Op(name, args) if name in _GROWING or name in _BOUNDED:
            return args[-2:]
    return ()
