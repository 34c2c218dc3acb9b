"""Maps that take several columns from one element of a source, as the unpacking of quantised weights does.

    out[j] = (packed[j // 2] >> (j % 2 * 4)) & 15

Nibbles and bytes are read through a view of the source, which `Cast` widens. Any other work that repeats with a short
period is done once for each place in the period, where its shifts and choices are constants, and then interleaved.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.ir.algebra import ZERO, as_int, cast, const, flatten, index, is_zero, load, op, select
from tilewright.ir.buffer import Buffer, Space, round_up
from tilewright.ir.conditions import guards_of
from tilewright.ir.domains import (
    Domain,
    domain_of,
    even_share,
    flat_view,
    fresh_map,
    in_parts,
    map_over,
    materialised,
    scratch_for,
    step_of,
    target_of,
)
from tilewright.ir.dtypes import BOOL, FLOAT16, INDEX, INT4, INT16, UINT8
from tilewright.ir.expr import Const, Expr, Load, Op, Var
from tilewright.ir.stmt import Stmt, loop_var
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import subexpressions, substitute
from tilewright.passes.context import Context
from tilewright.passes.select.vector.shuffles import phases_of
from tilewright.target.vector import LEAST_SHUFFLED
from tilewright.transforms.arithmetic.casts import SIGNED, UNSIGNED, bits_as, nearest
from tilewright.transforms.arithmetic.expand import COMPARISONS

_SLACK = 256  # elements that a shuffle may read past the last plane
_SMALL = 512  # float16 holds the sums and differences of a few integers below this
_TOP_BITS = 0x8888  # of four nibbles. With them flipped, an unsigned nibble reads as a signed one that is 8 less.


def _columns(stmt: Map) -> int:
    """The length of a large Map's rows, if it is constant."""
    is_large = math.prod(extent.hi for extent in stmt.extents) >= LEAST_SHUFFLED
    return (is_large and step_of(stmt.indices[0], stmt.vars[-1]) == 1 and as_int(stmt.extents[-1])) or 0


def _own(stmt: Map, value: Expr) -> Domain:
    return {var: extent for var, extent in domain_of(stmt).items() if var in value.variables}


def _in_parts(stmt: Map, size_bytes: float, context: Context) -> list[Stmt] | None:
    """The Map in parts, if a tile of that size for all of it would be too large."""
    var, extent = stmt.vars[0], stmt.extents[0].hi
    most = even_share(extent, int(extent * context.scratch_bytes / 2 / size_bytes), 1 if len(stmt.vars) > 1 else 256)
    return in_parts(stmt, var, most) if most < extent else None


# Nibbles and bytes


def _unwidened(value: Expr) -> Expr:
    """An integer without the conversions that keep its value."""
    while isinstance(value, Op) and value.name == "cast" and value.args[0].dtype.is_integer:
        if not (value.dtype.is_integer and value.dtype.holds(value.args[0].lo, value.args[0].hi)):
            break
        value = value.args[0]
    return value


def _as_index(value: Expr) -> Expr:
    value = _unwidened(value)
    return value if value.dtype is INDEX else index(value)


class _Field(NamedTuple):
    """`bits` bits of `word`, from bit `shift` up."""

    word: Load
    shift: Expr
    bits: int


def _field(part: Expr, column: Var) -> _Field | None:
    match part:
        case Op("bitand", (shifted, Const(15 | 255 as mask))) | Op("floormod", (shifted, Const(16 | 256 as mask))):
            shifted, bits = _unwidened(shifted), 4 if mask < 17 else 8
        case _:
            return None
    if not (isinstance(shifted, Op) and shifted.name == "shr"):
        return None
    word, shift = _unwidened(shifted.args[0]), _as_index(shifted.args[1])
    if not isinstance(word, Load) or word.indices[0].loads or not word.dtype.is_integer or shift.loads:
        return None
    is_inside = shift.divisor % bits == 0 and shift.lo >= 0 and shift.hi + bits <= word.dtype.bits <= 32
    return _Field(word, shift, bits) if is_inside and shift.variables == {column} else None


def _packed_rows(stmt: Map) -> Iterator[tuple[Expr, _Field, Expr]]:
    """The fields that neighbouring columns take from one word after another, each with its row's first word."""
    columns = _columns(stmt)
    for part in subexpressions(stmt.value) if columns else ():
        if not (field := _field(part, stmt.vars[-1])):
            continue
        count = field.word.dtype.bits // field.bits
        quotient = loop_var("word", max(columns // count, 1))
        word, *others = set(phases_of(field.word, stmt.vars[-1], count, quotient))
        if (
            not (others or columns % max(count, 4))
            and isinstance(word, Load)
            and step_of(word.indices[0], quotient) == 1
        ):
            yield part, field, substitute(word, {quotient: ZERO})


def has_fields(stmt: Map) -> bool:
    return any(_packed_rows(stmt))


def widened_fields(stmt: Map, context: Context) -> list[Stmt] | None:
    """Does a Map whose neighbouring columns take the nibbles or the bytes of one word."""
    for part, field, first_word in _packed_rows(stmt):
        column, count, own = stmt.vars[-1], field.word.dtype.bits // field.bits, _own(stmt, part)
        if parts := _in_parts(stmt, 2 * math.prod(extent.hi for extent in own.values()), context):
            return parts
        rows = {var: extent for var, extent in own.items() if var is not column}
        body, start = _fields_in_order(field, rows, first_word, _columns(stmt))
        value = nearest(load(start.buffer, [start.indices[0] + column]), FLOAT16)
        place = column // count * count + field.shift // field.bits
        has_groups = any(step_of(each.indices[0], column) is None for each in stmt.value.loads - {field.word})
        if place is not column or has_groups:
            first, wide = materialised(own, value)
            body, value = [*body, first], substitute(wide, {column: place})
        known = _Whole(value, 8, 0, 15) if field.bits == 4 else _Whole(value, 0, 0, 255)
        return [*body, map_over(domain_of(stmt), target_of(stmt), _in_floats(stmt.value, part, known))]
    return None


def _fields_in_order(field: _Field, rows: Domain, first: Expr, columns: int) -> tuple[list[Stmt], Load]:
    """The element of a view at which each row's fields start, and what must be done before it is read."""
    assert isinstance(first, Load)
    start = first.indices[0] * (first.dtype.bits // 8)
    if field.bits == 8:
        return [], load(flat_view(first.buffer, UINT8), [start])
    dtype = INT16 if start.divisor % 2 == 0 else UINT8
    lane = loop_var("lane", count := columns * 4 // dtype.bits)
    domain = {**rows, lane: index(count)}
    flipped = scratch_for(domain, dtype, "nibbles")
    words = load(flat_view(first.buffer, dtype), [start // (dtype.bits // 8) + lane])
    row = substitute(flipped.buffer.position(flipped.indices), {lane: ZERO}) * (dtype.bits // 4)
    made = fresh_map(domain, flipped, op("bitxor", words, const(_TOP_BITS, dtype)))
    return [made], load(flat_view(flipped.buffer, INT4), [row])


class _Whole(NamedTuple):
    """A small whole number from `lo` to `hi`, which is a float16 `value` plus a constant."""

    value: Expr | None
    constant: int
    lo: float
    hi: float

    def less(self, number: int) -> Expr:
        rest = self.constant - number
        return const(rest, FLOAT16) if self.value is None else self.value + rest if rest else self.value

    def as_type(self, like: Expr) -> Expr:
        value = self.less(0)
        if like.dtype in UNSIGNED.values():
            return bits_as(nearest(value, SIGNED[like.dtype.bits]), like.dtype)
        return nearest(value, like.dtype)


def _in_floats(value: Expr, field: Expr, known: _Whole) -> Expr:
    """The value with a field in it replaced. What adds small numbers to it, compares or chooses stays in float16."""
    wholes, tests = {field: known}, dict[Expr, Expr]()
    for part in subexpressions(value):
        if not isinstance(part, Op) or wholes.keys().isdisjoint(part.args):
            continue
        args = [wholes.get(arg) or _constant(arg) for arg in part.args]
        if part.name in COMPARISONS and args[0] and args[1]:
            tests[part] = op(part.name, *(each.less(known.constant) for each in (args[0], args[1])))
        elif (whole := _passed_on(part, args, tests)) and part.dtype.bits in (8, 16, 32) and part.dtype is not BOOL:
            if part.dtype.holds(whole.lo, whole.hi) and max(-whole.lo, whole.hi) < _SMALL:
                wholes[part] = whole
    return substitute(value, {**tests, **{part: whole.as_type(part) for part, whole in wholes.items()}})


def _constant(value: Expr) -> _Whole | None:
    is_whole = isinstance(value, Const) and abs(value.value) < _SMALL and float(value.value).is_integer()
    number = int(value.value) if is_whole and isinstance(value, Const) and (value.value or is_zero(value)) else None
    return None if number is None else _Whole(None, number, number, number)


def _zero_point(value: Expr) -> _Whole | None:
    """A small integer that is read from memory, as another field or a byte is."""
    is_small = value.dtype.is_integer and value.loads and max(-value.lo, value.hi) < _SMALL
    return _Whole(nearest(_unwidened(value), FLOAT16), 0, value.lo, value.hi) if is_small else None


def _passed_on(user: Op, args: list[_Whole | None], tests: dict[Expr, Expr]) -> _Whole | None:
    if user.name in ("add", "sub") and args[0] and not args[1]:
        args = [args[0], _zero_point(user.args[1])]
    match user.name, args:
        case "add" | "sub", [_Whole(Expr()) as whole, _Whole(None, number)]:
            more = number if user.name == "add" else -number
            return _Whole(whole.value, whole.constant + more, whole.lo + more, whole.hi + more)
        case "add", [_Whole(Expr() as x) as a, _Whole(Expr() as y) as b]:
            return _Whole(x + y, a.constant + b.constant, a.lo + b.lo, a.hi + b.hi)
        case "sub", [_Whole(Expr() as x) as a, _Whole(Expr() as y) as b]:
            return _Whole(x - y, a.constant - b.constant, a.lo - b.hi, a.hi - b.lo)
        case "select", [_, _Whole() as a, _Whole() as b] if user.args[0] in tests:
            chosen = select(tests[user.args[0]], a.less(b.constant), b.less(b.constant))
            return _Whole(chosen, b.constant, min(a.lo, b.lo), max(a.hi, b.hi))
    return args[0] if user.name.startswith("cast") else None


# Any short period


def by_phases(stmt: Map, context: Context) -> list[Stmt] | None:
    """Does a Map of which some part reads each element of its sources for several neighbouring columns."""
    if not (columns := _columns(stmt)):
        return None
    column, guards = stmt.vars[-1], guards_of(stmt.value)
    for period in (each for each in (2, 4, 8) if columns % each == 0 and _divides_by(stmt.value, column, each)):
        quotient = loop_var("period", columns // period)
        for part in reversed(subexpressions(stmt.value)):
            gathers = any(element.indices[0].loads for element in part.loads)
            is_plain = _only_reads(part) and not gathers
            if is_plain or not part.loads or column not in part.variables or (gathers and guards[part]):
                continue
            if part.dtype.bits not in (8, 16, 32) or part.dtype is BOOL or part.dtype.is_narrow_float:
                continue
            phases = phases_of(part, column, period, quotient)
            if _divides_by(part, column, period) and all(_is_dense(phase, quotient) for phase in phases):
                if body := _interleaved(stmt, part, phases, quotient, context):
                    return body
    return None


def _only_reads(part: Expr) -> bool:
    """Whether it is no more than a read of planes would be, so that making planes of it would never end."""
    if part.dtype.bits == 8 and part.dtype.is_integer:
        halves = (element for element in part.loads if element.dtype is FLOAT16)
        if any(part is nearest(element, part.dtype) for element in halves):
            return True
    return isinstance(part, Load)


def _divides_by(value: Expr, column: Var, period: int) -> bool:
    return column // period in (parts := subexpressions(value)) or column % period in parts


def _is_dense(phase: Expr, quotient: Var) -> bool:
    """Whether one phase reads its sources along their rows, so that the rearranging has not just moved elsewhere."""
    places = (element.indices[0] for element in phase.loads if not element.indices[0].loads)
    return all(step_of(place, quotient) in (0, 1) for place in places)


def _interleaved(stmt: Map, part: Expr, phases: list[Expr], quotient: Var, context: Context) -> list[Stmt] | None:
    """Each phase into a plane of a new tile, and the Map with that part read from the planes."""
    *rows, column = own = _own(stmt, part)
    period, dtype = len(phases), FLOAT16 if part.dtype.bits == 8 else part.dtype
    domain = {**{row: own[row] for row in rows}, quotient: own[column] // period}
    points = math.prod(int(extent.hi) for extent in domain.values())
    is_dense = all(map(as_int, list(domain.values())[1:])) and not (rows and domain[quotient].divisor % dtype.per_block)
    if not is_dense or points * period < LEAST_SHUFFLED:
        return None
    if parts := _in_parts(stmt, dtype.size_bytes(points * period), context):
        return parts
    planes = phases[:1] if len(set(phases)) == 1 else phases
    size, position = round_up(points, dtype.per_block), flatten(list(domain), list(domain.values()))
    tile = Buffer.scratch("planes", (len(planes) * size + _SLACK,), dtype, Space.UB)
    body: list[Stmt] = [
        fresh_map(domain, load(tile, [at * size + position]), cast(plane, dtype)) for at, plane in enumerate(planes)
    ]
    element = load(tile, [column % len(planes) * size + substitute(position, {quotient: column // period})])
    return [
        *body,
        map_over(domain_of(stmt), target_of(stmt), substitute(stmt.value, {part: nearest(element, part.dtype)})),
    ]
