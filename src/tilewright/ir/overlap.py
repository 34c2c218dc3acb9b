"""Proofs that two ranges lie apart, or that one lies in another. Doubt always counts as "they may overlap"."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Collection

from tilewright.ir.algebra import ONE, ZERO, as_int, const, terms_of
from tilewright.ir.buffer import Axis, Buffer, Region
from tilewright.ir.dtypes import INDEX
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.visit import subexpressions, substitute

_MAX_CASES = 24
_UNKNOWN = Var("unknown")


def may_overlap(a: Expr, a_size: Expr, b: Expr, b_size: Expr) -> bool:
    """Whether `[a, a + a_size)` and `[b, b + b_size)` can share a point. Terms such as `k % 2` are tried by cases."""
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
                if isinstance(term, Var) and term.dtype is INDEX:  # any other integer may wrap
                    periods[term] = math.lcm(periods.get(term, 1), size)
    return periods


def least(value: Expr) -> float:
    """A lower bound that sees through `x // c * c` and `x + max(-x, 0)`."""
    bound = value.lo
    for term, scale in terms_of(value)[0].items():
        if isinstance(term, Op) and term.name == ("max" if scale > 0 else "min"):
            bound = max(bound, *((value + (arg - term) * scale).lo for arg in term.args))
        size = as_int(term.args[1]) or 0 if isinstance(term, Op) and term.name == "floordiv" else 0
        if size > 0 and scale % size == 0:
            rest = Var("rest", lo=0, hi=size - 1)
            return max(bound, least(value + (term.operands[0] - rest) * (scale // size) - term * scale))
    return bound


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


def any_may_overlap(first: Collection[Region], second: Collection[Region], moving: Collection[Var]) -> bool:
    """Whether a region of `first` may overlap one of `second`. All lie in one buffer or its views.

    Pairs are compared only if they come near on the axis that parts most, whatever the `moving` variables are.
    """
    buffers = {region.buffer for region in (*first, *second)}
    if not first or not second or len(buffers) > 1:
        return bool(first and second)
    by_axis = (_neighbours(first, second, at, moving) for at in range(len(buffers.pop().shape)))
    fewest = min(by_axis, key=lambda found: sum(len(near) for _, _, near in found), default=None)
    return fewest is None or any(regions_may_overlap(a, others[at]) for a, others, near in fewest for at in near)


def _neighbours(
    first: Collection[Region], second: Collection[Region], at: int, moving: Collection[Var]
) -> list[tuple[Region, list[Region], range]]:
    """For each of `first`, the places in some of `second` of those that it may meet along one axis."""
    found = []
    mine = _by_origin(first, at, moving)
    for origin, spans in _by_origin(second, at, moving).items():
        starts, others = [start for start, _, _ in spans], [region for _, _, region in spans]
        longest = max(size for _, size, _ in spans)
        for own_origin, own_spans in mine.items():
            gap = origin - own_origin
            for start, size, region in own_spans:
                nearest = bisect.bisect_right(starts, start - gap.hi - longest)
                found.append((region, others, range(nearest, bisect.bisect_left(starts, start + size - gap.lo))))
    return found


def _by_origin(
    regions: Collection[Region], at: int, moving: Collection[Var]
) -> dict[Expr, list[tuple[int, float, Region]]]:
    """Each region's start and greatest size along an axis, in order, under the index that the start counts from."""
    groups: dict[Expr, list[tuple[int, float, Region]]] = {}
    for region in regions:
        start, size = widen(region.axes[at].start, reach(region.axes[at]), moving) or (_UNKNOWN, _UNKNOWN)
        constant = terms_of(start)[1]
        groups.setdefault(start - constant, []).append((constant, size.hi, region))
    return {origin: sorted(spans, key=lambda span: span[0]) for origin, spans in groups.items()}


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


def share_memory(a: Buffer, b: Buffer) -> bool:
    """Whether two tiles are one, or the user pinned them over each other."""
    a, b = a.root, b.root
    if a is b or a.address is None or b.address is None or a.space is not b.space:
        return a is b
    return a.address < b.address + b.size_bytes and b.address < a.address + a.size_bytes
