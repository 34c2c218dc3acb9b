"""Arithmetic on 8-bit integers, which the vector unit lacks, widened once for a whole expression."""

from __future__ import annotations

from tilewright.ir.algebra import cast, op, rebuild
from tilewright.ir.dtypes import INDEX, INT8, INT16, UINT8
from tilewright.ir.expr import Expr, Op
from tilewright.ir.visit import subexpressions

_SAME_WHEN_WIDER = ("add", "sub", "mul", "min", "max", "bitand", "bitor", "bitxor", "shr", "shl", "select")


def widened_once(value: Expr) -> Expr:
    """The value with no narrowing of an integer that is at once widened again, if it has lost nothing."""
    done: dict[Expr, Expr] = {}
    for part in subexpressions(value):
        new = rebuild(part, [done[operand] for operand in part.operands]) if part.operands else part
        done[part] = _widened(new) if isinstance(new, Op) and new.loads else new
    return done[value]


def _widened(part: Op) -> Expr:
    if part.name == "cast" and (source := _source(part.args[0])) is not part.args[0]:
        return cast(source, part.dtype)
    if part.dtype in (INT8, UINT8) and part.name in _SAME_WHEN_WIDER:
        if part.name in ("shr", "shl") and not 0 <= part.args[1].lo <= part.args[1].hi < 8:
            return part
        args = [cast(_source(arg), INT16) if arg.dtype is part.dtype else arg for arg in part.args]
        return cast(op(part.name, *args), part.dtype)
    return part


def _source(value: Expr) -> Expr:
    """The integer that a conversion has kept the value of."""
    match value:
        case Op("cast", (source,)) if source.dtype.is_integer and value.dtype.is_integer and source.dtype is not INDEX:
            return source if value.dtype.bits < 64 and value.dtype.holds(source.lo, source.hi) else value
    return value
