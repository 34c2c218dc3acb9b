"""Changes of a Map's domain and of how it addresses its tiles, none of which changes what it computes."""

from __future__ import annotations

import itertools
import math
from typing import Any

from tilewright.ir import formats
from tilewright.ir.algebra import (
    ZERO,
    all_of,
    as_int,
    cast,
    const,
    equal,
    less,
    load,
    maximum,
    minimum,
    op,
    rebuild,
    select,
)
from tilewright.ir.buffer import Buffer
from tilewright.ir.conditions import Conditions, guards_of
from tilewright.ir.domains import (
    domain_of,
    flat_view,
    is_aligned,
    map_over,
    over_domain,
    split_index,
    step_of,
    target_of,
)
from tilewright.ir.dtypes import BOOL, INT16, INT32, UINT8, DType
from tilewright.ir.expr import Const, Expr, Load, Op, Var
from tilewright.ir.stmt import Let, Stmt, loop_var
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import subexpressions, substitute
from tilewright.target.vector import LEAST_SHUFFLED
from tilewright.transforms.arithmetic.expand import gather_positions


def flattened(stmt: Map) -> Map:
    """The Map on one-dimensional views, with truth values stored as bytes.

    Both sides of a choice are computed everywhere, so a load that only its condition keeps in range is clamped.
    """
    moving = frozenset(stmt.vars)
    guards = guards_of(stmt.value)
    views: dict[Buffer, Buffer] = {}
    flat: dict[Expr, Expr] = {}

    def view_of(element: Load, needs: Conditions = ()) -> Load:
        tile, indices = element.buffer, tuple(_replaced(at, flat) for at in element.indices)
        if tile not in views:
            views[tile] = flat_view(tile, UINT8 if tile.dtype is BOOL else tile.dtype)
        if needs and gather_positions(element) is None:
            indices = tuple(_kept_inside(at, size, needs, moving) for at, size in zip(indices, tile.shape, strict=True))
        return load(views[tile], [tile.position(indices)])

    for part in subexpressions(stmt.value) + [part for at in stmt.indices for part in subexpressions(at)]:
        if isinstance(part, Load) and part not in flat:
            flat[part] = cast(view_of(part, () if part is target_of(stmt) else guards.get(part, ())), part.dtype)
    target = view_of(target_of(stmt))
    return map_over(domain_of(stmt), target, cast(_replaced(stmt.value, flat), target.dtype))


def _kept_inside(at: Expr, size: Expr, guards: Conditions, moving: frozenset[Var]) -> Expr:
    """An index that is unchanged where its guards hold. If they are the same at every point, a row stays a row."""
    clamped = minimum(maximum(at, 0), size - 1)
    along, start = split_index(at, moving)
    is_fixed = all(moving.isdisjoint(guard.variables) and not guard.loads for guard in guards)
    if clamped is at or along is ZERO or not is_fixed or not 0 <= along.lo <= along.hi < size.lo:
        return clamped
    return along + select(all_of(*guards), start, 0)


def _replaced(value: Expr, loads: dict[Expr, Expr]) -> Expr:
    """`value` with its outermost loads replaced."""
    done = dict(loads)
    for part in subexpressions(value):
        if part not in done:
            operands = [done[operand] for operand in part.operands]
            done[part] = (
                part if all(a is b for a, b in zip(operands, part.operands, strict=True)) else rebuild(part, operands)
            )
    return done[value]


def normalised(stmt: Map) -> Map:
    """A flat Map with the fewest and longest dimensions, ordered as its destination lies in memory."""
    domain, (position,) = domain_of(stmt), stmt.indices
    mapping: dict[Var, Expr] = {}
    for var, extent in list(domain.items()):
        if extent.hi == 1 or var not in position.variables:
            mapping[var] = ZERO if extent.hi == 1 else extent - 1
            del domain[var]
        elif (step_of(position, var) or 0) < 0:
            mapping[var] = extent - 1 - var
    stmt = over_domain(stmt, domain, mapping)
    while changed := _split(stmt) or _merged(stmt):
        stmt = changed
    domain = domain_of(stmt)
    order = sorted(domain, key=lambda var: -(step_of(stmt.indices[0], var) or math.inf))
    return map_over({var: domain[var] for var in order}, target_of(stmt), stmt.value)


def _divisions(stmt: Map, var: Var) -> list[Op]:
    parts = subexpressions(stmt.value) + subexpressions(stmt.indices[0])
    return [
        part
        for part in parts
        if isinstance(part, Op) and part.name in ("floordiv", "floormod") and var in part.variables
    ]


def _has_short_period(stmt: Map, column: Var) -> bool:
    """Whether the columns of a large Map repeat a short pattern, which is undone first, while the rows are long."""
    short = {column // 2, column // 4, *(column % size for size in (2, 4, 8))} - {column}
    is_large = math.prod(extent.hi for extent in stmt.extents) >= LEAST_SHUFFLED and as_int(domain_of(stmt)[column])
    return bool(is_large) and not short.isdisjoint(_divisions(stmt, column))


def _split(stmt: Map) -> Map | None:
    """Two dimensions for one that is divided by a constant, as in `scale[j // 32]`."""
    domain = domain_of(stmt)
    for var, extent in domain.items():
        step = step_of(stmt.indices[0], var)
        if step == 1 and _has_short_period(stmt, var):
            continue
        for division in _divisions(stmt, var):
            size = as_int(division.args[1]) or 0
            if division.args[0] is var and 1 < size < extent.hi and extent.divisor % size == 0:
                if step is None or is_aligned(step * size, stmt.buffer.dtype):
                    outer, inner = loop_var(var.name, extent // size), loop_var(var.name, size)
                    rest = {old: length for old, length in domain.items() if old is not var}
                    return over_domain(
                        stmt, {**rest, outer: extent // size, inner: const(size)}, {var: outer * size + inner}
                    )
    return None


def _merged(stmt: Map) -> Map | None:
    """One dimension for two that follow each other in every operand, or in a destination whose rows are misaligned."""
    domain, (position,) = domain_of(stmt), stmt.indices
    for outer, inner in itertools.permutations(domain, 2):
        size, step = as_int(domain[inner]), step_of(position, inner)
        if size and step and step_of(position, outer) == step * size:
            both = loop_var(inner.name, domain[outer] * size)
            rest = {var: extent for var, extent in domain.items() if var not in (outer, inner)}
            joined = over_domain(stmt, {**rest, both: domain[outer] * size}, {outer: both // size, inner: both % size})
            if not _divisions(joined, both) or not is_aligned(step * size, stmt.buffer.dtype):
                return joined
    return None


def as_other_words(stmt: Map) -> list[Stmt] | None:
    """Work that only moves bits, on elements of a width that instructions lack, done on words of 16 or 32 bits."""
    domain, target, value = domain_of(stmt), target_of(stmt), stmt.value
    bits = target.dtype.bits
    if bits == 64 and isinstance(value, (Load, Const)):
        half = loop_var("half", 2)

        def word(element: Load) -> Load:
            return load(flat_view(element.buffer, INT32), [element.indices[0] * 2 + half])

        if isinstance(value, Load):
            return [map_over({**domain, half: const(2)}, word(target), word(value))]
        if not -(2**31) <= value.value < 2**31:
            low, high = const(value.value, INT32), const(value.value >> 32, INT32)
            return [map_over({**domain, half: const(2)}, word(target), select(less(half, 1), low, high))]
    if bits < 16 and stmt.vars and stmt.extents[-1].divisor % (16 // bits) == 0:
        *outer, column = domain
        packed = loop_var(column.name, domain[column] // (16 // bits))
        words = [_packed(part, column, packed, target.dtype) for part in (target, value)]
        if isinstance(words[0], Load) and words[1] is not None:
            return [
                map_over(
                    {**{var: domain[var] for var in outer}, packed: domain[column] // (16 // bits)}, words[0], words[1]
                )
            ]
    return None


def _packed(value: Expr, column: Var, packed: Var, dtype: DType) -> Expr | None:
    """Neighbouring narrow elements as one 16-bit word, if the value treats each bit alone."""
    group = 16 // dtype.bits
    match value:
        case Const(number):
            number = int(formats.encode(number, dtype)) if dtype.is_float else number
            return const(sum((number % 2**dtype.bits) << (dtype.bits * at) for at in range(group)), INT16)
        case Load(tile, (position,)) if step_of(position, column) == 1 and (position - column).divisor % group == 0:
            return load(flat_view(tile, INT16), [(position - column) // group + packed])
        case Op("bitand" | "bitor" | "bitxor" | "bitnot" as name, args):
            words: list[Any] = [_packed(arg, column, packed, dtype) for arg in args]
            return None if None in words else op(name, *words)
    return None


def covered(stmt: Map) -> list[Stmt] | None:
    """A Map whose destination is misaligned or strided, as one over whole blocks that keeps the other elements."""
    domain, (position,), dtype = domain_of(stmt), stmt.indices, stmt.buffer.dtype
    steps = {var: step_of(position, var) or 0 for var in domain}
    if not all(steps.values()) or dtype.bits not in (8, 16, 32):
        return None
    outer = list(itertools.takewhile(lambda var: is_aligned(steps[var], dtype), domain))
    start = substitute(position, dict.fromkeys(domain, ZERO))
    shift = start % dtype.per_block

    def reach(inner: list[Var]) -> Expr:
        return sum(((domain[var] - 1) * steps[var] for var in inner), const(1))

    order = list(domain)
    if any(reach(order[at + 1 :]).hi > steps[var] for at, var in enumerate(order)):
        return None
    while outer and shift.hi + reach(order[len(outer) :]).hi > steps[outer[-1]]:
        outer.pop()
    inner = order[len(outer) :]
    lets: list[Stmt] = []
    if as_int(shift) is None:
        lets.append(Let(named := Var.like(shift, "shift"), shift))
        shift = named
    length = shift + reach(inner)
    if outer and not inner:  # one element of each row, whose whole block is the least that an instruction takes
        length = const(dtype.per_block)
    lane = loop_var("lane", length)
    rest = lane - shift
    mapping, inside = {}, [less(-1, rest)]
    for var in inner:
        mapping[var], rest = rest // steps[var], rest % steps[var]
        inside += [less(mapping[var], domain[var])] if var is not inner[0] else []
    inside = [*inside, less(rest, 1)] if inner else [equal(rest, 0)]
    first = start // dtype.per_block * dtype.per_block + sum((var * steps[var] for var in outer), ZERO)
    target = load(stmt.buffer, [first + lane])
    value = select(all_of(*inside), substitute(stmt.value, mapping), target)
    return [*lets, map_over({**{var: domain[var] for var in outer}, lane: length}, target, value)]
