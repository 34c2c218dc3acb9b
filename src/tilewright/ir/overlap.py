"""Proofs that two ranges lie apart, or that one lies in another. Doubt always counts as "they may overlap"."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection

from tilewright.ir.algebra import ONE, ZERO, as_int, const, terms_of
from tilewright.ir.buffer import Axis, Region
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.visit import subexpressions, substitute

_MAX_CASES = 24


def may_overlap(a: Expr, a_size: Expr, b: Expr, b_size: Expr) -> bool:
    """Whether `[a, a + a_size)` and `[b, b + b_size)` can share a point. Slots such as `k % 2` are tried by cases."""
    return _may_meet(b - a, a_size, b_size)


@functools.lru_cache(maxsize=1 << 10)
def _may_meet(gap: Expr, a_size: Expr, b_size: Expr) -> bool:
    if _apart(gap, a_size, b_size):
        return False
    periods = _periods(gap)
    if not periods or math.prod(periods.values()) > _MAX_CASES:
        return True
    laps = {var: Var("lap") for var in periods}
    for residues in itertools.product(*map(range, periods.values())):
        case = {var: laps[var] * periods[var] + residue for var, residue in zip(periods, residues, strict=True)}
        if not _apart(*substitute((gap, a_size, b_size), case)):
            return True
    return False


def _apart(gap: Expr, a_size: Expr, b_size: Expr) -> bool:
    if a_size.hi <= 0 or b_size.hi <= 0 or gap.lo >= a_size.hi or gap.hi <= -b_size.hi:
        return True
    if (a_size.variables or b_size.variables) and ((gap - a_size).lo >= 0 or (gap + b_size).hi <= 0):
        return True
    pitches = {abs(scale) for scale in terms_of(gap)[0].values() if abs(scale) >= a_size.hi + b_size.hi}
    return any((phase := gap % pitch).lo >= a_size.hi and phase.hi <= pitch - b_size.hi for pitch in pitches)


def _periods(value: Expr) -> dict[Var, int]:
    periods: dict[Var, int] = {}
    for part in subexpressions(value):
        if isinstance(part, Op) and part.name == "floormod" and (size := as_int(part.args[1]) or 0) > 0:
            for term in terms_of(part.args[0])[0]:
                if isinstance(term, Var):
                    periods[term] = math.lcm(periods.get(term, 1), size)
    return periods


def least(value: Expr) -> float:
    """A lower bound that sees through `x // c * c`."""
    for term, scale in terms_of(value)[0].items():
        if isinstance(term, Op) and term.name == "floordiv" and (size := as_int(term.args[1])) and scale % size == 0:
            rest = Var("rest", lo=0, hi=size - 1)
            return max(value.lo, least(value + (term.args[0] - rest) * (scale // size) - term * scale))
    return value.lo


def reach(axis: Axis) -> Expr:
    """Positions from an axis's first to just past its last."""
    if axis.extent is None:
        return ONE
    return axis.extent if axis.step == 1 else (axis.extent - 1) * axis.step + 1


def regions_may_overlap(a: Region, b: Region) -> bool:
    if a.buffer.root is not b.buffer.root:
        return False
    if a.buffer is not b.buffer:
        return True
    return all(
        not (x.start.is_pure and y.start.is_pure) or may_overlap(x.start, reach(x), y.start, reach(y))
        for x, y in zip(a.axes, b.axes, strict=True)
    )


def contains(outer: Region, inner: Region) -> bool:
    """Whether every element of `inner` that lies in its buffer is surely one of `outer`."""
    if outer.buffer is not inner.buffer:
        whole = all(map(_spans_all, outer.axes, outer.buffer.shape))
        return whole and outer.buffer.root is inner.buffer.root and _bits(outer) >= _bits(inner)
    return all(map(_axis_contains, outer.axes, inner.axes, outer.buffer.shape))


def _bits(region: Region) -> float:
    return math.prod(size.hi for size in region.buffer.shape) * region.buffer.dtype.bits


def _spans_all(axis: Axis, size: Expr) -> bool:
    return axis.start is ZERO and axis.step == 1 and (reach(axis) - size).lo >= 0


def _axis_contains(outer: Axis, inner: Axis, size: Expr) -> bool:
    if _spans_all(outer, size):
        return True
    if not all(value.is_pure for axis in (outer, inner) for value in (axis.start, reach(axis))):
        return False
    lead = inner.start - outer.start
    return outer == inner or (outer.step == 1 and lead.lo >= 0 and (reach(outer) - lead - reach(inner)).lo >= 0)


def widen(start: Expr, size: Expr, variables: Collection[Var]) -> tuple[Expr, Expr] | None:
    """A range that holds `[start, start + size)` for all values of the variables and of memory; None if unbounded."""

    def moves(value: Expr) -> bool:
        return not value.is_pure or any(var in variables for var in value.variables)

    if not moves(start) and not moves(size):
        return start, size
    moving = sum((term * scale for term, scale in terms_of(start)[0].items() if moves(term)), ZERO)
    longest = size.hi if moves(size) else 0
    if math.isinf(moving.lo) or math.isinf(moving.hi) or math.isinf(longest):
        return None
    return start - moving + int(moving.lo), (const(longest) if moves(size) else size) + int(moving.hi - moving.lo)


def widen_region(region: Region, variables: Collection[Var]) -> Region:
    """A region that holds `region` for all values of the variables and of memory."""
    axes = []
    for axis, size in zip(region.axes, region.buffer.shape, strict=True):
        wide = widen(axis.start, reach(axis), variables) or (ZERO, size)
        axes.append(axis if wide == (axis.start, reach(axis)) else Axis(*wide))
    return Region(region.buffer, tuple(axes))
