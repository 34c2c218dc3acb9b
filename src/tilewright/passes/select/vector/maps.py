"""Selects instructions for a Map, by a list of rules that each make it simpler until it is rows and columns.

A rule returns the statements that replace the Map, which are selected in turn, or None if it has nothing to do.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

from tilewright.ir.algebra import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    all_of,
    at_most,
    cast,
    index,
    less,
    load,
    maximum,
    minimum,
    op,
    rebuild,
    select,
)
from tilewright.ir.buffer import BLOCK_BYTES, Space, round_up
from tilewright.ir.conditions import guards_of, slack_of
from tilewright.ir.domains import (
    Domain,
    domain_of,
    even_share,
    fresh_map,
    in_parts,
    is_aligned,
    map_over,
    materialised,
    new_domain,
    over_domain,
    serial_loops,
    split_index,
    step_of,
    target_of,
)
from tilewright.ir.dtypes import BOOL, FLOAT16, INDEX, INT16
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.stmt import If, Let, Stmt, Store, loop_var
from tilewright.ir.tile_ops import Map
from tilewright.ir.tiles import branch
from tilewright.ir.visit import subexpressions, substitute
from tilewright.passes.context import Context
from tilewright.passes.select.vector.emit import Emitter
from tilewright.passes.select.vector.geometry import as_other_words, covered, flattened, normalised
from tilewright.passes.select.vector.indices import IndexLowering
from tilewright.passes.select.vector.overlap import may_clobber
from tilewright.passes.select.vector.pieces import in_pieces
from tilewright.passes.select.vector.rearrange import thinned, transposed
from tilewright.passes.select.vector.shuffles import shuffled
from tilewright.passes.select.vector.tables import with_tables
from tilewright.passes.select.vector.unpacking import by_phases, has_fields, widened_fields
from tilewright.target.vector import LARGE, Unsupported, vector_unit
from tilewright.transforms.arithmetic.casts import nearest
from tilewright.transforms.arithmetic.expand import Expander, bare, gather, gather_positions, on_scalar_unit
from tilewright.transforms.arithmetic.functions import folded
from tilewright.transforms.arithmetic.narrow import widened_once
from tilewright.transforms.arithmetic.scalar import scalar_form

_MOST_EDGES = 3  # each can double the cases
_MOST_BRANCHES = 2  # scalar conditions that become Ifs; each doubles the code
_FEW = 8  # elements that the scalar unit moves sooner than a masked merge does
_COSTLY = 64  # elements from which a scalar loop earns a warning
_FIELDS = 16  # in one word, each of which is worth instructions of its own
_WIDE = 32  # columns from which one instruction for each row beats a gather


def select_map(stmt: Map, context: Context) -> list[Stmt]:
    """Instructions, or simpler statements, for a Map on UB tiles."""
    if any(extent.hi <= 0 for extent in stmt.extents):
        return []
    if (guarded := _with_known_extents(stmt)) is not None:
        return guarded
    pieces, flat = in_pieces(stmt), normalised(flattened(stmt))
    stmt = dataclasses.replace(flat, value=folded(flat.value), span=stmt.span)
    if pieces is not None and not has_fields(stmt):  # those are best unpacked from whole rows
        return pieces
    for rule in _RULES:
        if (simpler := rule(stmt, context)) is not None:
            return simpler
    try:
        return _rows_and_columns(stmt, context)
    except Unsupported as reason:
        return _set_apart(stmt, context) or _scalar_loop(stmt, context, f"the vector unit cannot do it: {reason}")


def _with_known_extents(stmt: Map) -> list[Stmt] | None:
    """Skips an empty domain, and names run-time extents, which the destination's size bounds."""
    room = math.prod(stmt.buffer.dims)
    domain: dict[Var, Expr] = {}
    mapping: dict[Var, Expr] = {}
    lets, nonempty = [], []
    for var, extent in domain_of(stmt).items():
        if extent.lo <= 0 or extent.hi > room or not extent.is_pure:
            nonempty.append(less(0, extent))
            if var not in target_of(stmt).variables:  # every point writes the same element, and the last one stays
                mapping[var] = extent - 1
                continue
            limits = [size for at, size in zip(stmt.indices, stmt.buffer.dims, strict=True) if step_of(at, var)]
            count = Var("count", lo=max(extent.lo, 1), hi=min(extent.hi, room, *limits), divisor=extent.divisor)
            lets.append(Let(count, extent))
            mapping[var] = bounded = loop_var(var.name, count)
            domain[bounded] = count
        else:
            domain[var] = extent
    if not nonempty:
        return None
    body, condition = (*lets, over_domain(stmt, domain, mapping)), all_of(*nonempty)
    return list(body) if condition is TRUE else [If(condition, body)]


def _moves(value: Expr, stmt: Map) -> bool:
    return not value.variables.isdisjoint(stmt.vars)


def _count(stmt: Map) -> float:
    return math.prod(extent.hi for extent in stmt.extents)


def _branch(stmt: Map, context: Context) -> list[Stmt] | None:
    """A choice that is the same at every point is made once."""
    expander = Expander(vector_unit(context.chip), stmt.vars)
    guards = guards_of(stmt.value)
    choices = [
        part for part in guards if isinstance(part, Op) and part.name == "select" and not expander.is_scalar(part)
    ]
    conditions = dict.fromkeys(part.args[0] for part in choices if expander.is_scalar(part.args[0]))
    safe = [condition for condition in conditions if not (condition.loads and guards[condition])]
    if not safe or len(conditions) > _MOST_BRANCHES:
        return None
    arms = (
        fresh_map(domain_of(stmt), target_of(stmt), substitute(stmt.value, {safe[0]: known})) for known in (TRUE, FALSE)
    )
    return [If(safe[0], (next(arms),), (next(arms),))]


def _branch_on_edge(stmt: Map, context: Context) -> list[Stmt] | None:
    """A mask such as a causal one is computed only for the tiles that its edge runs through."""
    if _count(stmt) < LARGE:
        return None
    edges = [(part, slack) for part in subexpressions(stmt.value) if (slack := slack_of(part)) and _moves(part, stmt)]
    for condition, slack in edges if len(edges) <= _MOST_EDGES else ():
        moving, fixed = split_index(slack, stmt.vars)
        always_inside = -moving.hi <= fixed.lo and fixed.hi < -moving.lo
        if not (slack.loads or math.isinf(moving.hi - moving.lo) or always_inside):
            return _by_side(stmt, condition, moving, fixed)
    return None


def _by_side(stmt: Map, condition: Expr, moving: Expr, fixed: Expr) -> list[Stmt]:
    """The Map for tiles on either side of the edge `0 <= moving + fixed`, and for those that it runs through."""

    def given(known: Expr) -> Map:
        return fresh_map(domain_of(stmt), target_of(stmt), substitute(stmt.value, {condition: known}))

    edge = Var("edge", lo=max(-moving.hi, fixed.lo), hi=min(-moving.lo - 1, fixed.hi))
    mixed = Let(edge, fixed), given(at_most(0, moving + edge))
    rest = branch(less(fixed, -int(moving.hi)), [given(FALSE)], mixed)
    return list(branch(at_most(-int(moving.lo), fixed), [given(TRUE)], rest))


def _branch_on_match(stmt: Map, context: Context) -> list[Stmt] | None:
    """A test for one position, such as a label's, is made only in the tile that holds it."""
    tests = (part for part in subexpressions(stmt.value) if isinstance(part, Op) and part.name in ("eq", "ne"))
    matches = [test for test in tests if test.args[0].dtype is INDEX and not test.loads and _moves(test, stmt)]
    if _count(stmt) < LARGE or len(matches) != 1:
        return None
    (test,) = matches
    moving, fixed = split_index(test.args[0] - test.args[1], stmt.vars)
    if math.isinf(moving.hi - moving.lo) or (-moving.hi <= fixed.lo and fixed.hi <= -moving.lo):
        return None
    place = Var("place", lo=-moving.hi, hi=-moving.lo)
    present, absent = (
        fresh_map(domain_of(stmt), target_of(stmt), substitute(stmt.value, {test: known}))
        for known in (op(test.name, moving + place, 0), FALSE if test.name == "eq" else TRUE)
    )
    inside = all_of(at_most(-int(moving.hi), fixed), at_most(fixed, -int(moving.lo)))
    return list(branch(inside, [Let(place, fixed), present], [absent]))


def _name_scalars(stmt: Map, context: Context) -> list[Stmt] | None:
    """Scalars are read before anything is written, and computed once."""
    target, guards = target_of(stmt), guards_of(stmt.value)
    parts = subexpressions(stmt.value)
    if not stmt.vars:  # one element of UB can be an instruction's operand as it lies
        parts = [part for part in parts if isinstance(part, Load) and part.buffer.space is Space.GM]
    for part in [*(subexpressions(stmt.indices[0]) if stmt.vars or stmt.indices[0].loads else ()), *parts]:
        if not _moves(part, stmt) and (isinstance(part, Load) or not on_scalar_unit(part)):
            needed = all_of(*(guard for guard in guards.get(part, ()) if not _moves(guard, stmt)))
            before, value = scalar_form(select(needed, part, 0), vector_unit(context.chip), stmt.span)
            var = Var(part.buffer.name if isinstance(part, Load) else "number", part.dtype)
            return [*before, Let(var, value), map_over(domain_of(stmt), *substitute((target, stmt.value), {part: var}))]
    return None


def _keep_inputs(stmt: Map, context: Context) -> list[Stmt] | None:
    """What the Map would overwrite before it has read it is copied first."""
    domain, target = domain_of(stmt), target_of(stmt)
    for part in subexpressions(stmt.value) + subexpressions(stmt.indices[0]) if stmt.vars else ():
        if isinstance(part, Load) and may_clobber(domain, target, part):
            first, kept = materialised(domain, part)
            return [first, map_over(domain, *substitute((target, stmt.value), {part: kept}))]
    return None


def _peel(stmt: Map, context: Context) -> list[Stmt] | None:
    """Leaves the columns and the longest dimension that instructions can step through; the rest become loops."""
    domain, (position,) = domain_of(stmt), stmt.indices
    column = next((var for var in domain if step_of(position, var) == 1), None)
    dense = [
        element.indices[0]
        for element in stmt.value.loads
        if column and domain[column].hi >= _WIDE and step_of(element.indices[0], column) == 1
        if is_aligned(element.indices[0] - column, element.dtype)
    ]
    outer = [var for var in domain if var is not column]
    rows = [var for var in outer if all(step_of(at, var) is not None for at in (position, *dense))]
    if column and domain[column].hi >= _WIDE:
        rows = [var for var in rows if domain[var].hi > _FIELDS or not _shifts_by(var, stmt)]
    kept = [*sorted(rows, key=lambda var: domain[var].hi)[-1:], column]
    looped = {var: domain[var] for var in outer if var not in kept}
    if not looped:
        return None
    if len(kept) == 2 and (shared := _shared_by_rows(stmt, kept[0], looped, context)):
        first, element = materialised(domain, shared)
        return [first, map_over(domain, target_of(stmt), substitute(stmt.value, {shared: element}))]
    inner = {var: extent for var, extent in domain.items() if var not in looped}
    return serial_loops(looped, [map_over(inner, target_of(stmt), stmt.value)])


def _shifts_by(var: Var, stmt: Map) -> bool:
    """Whether a shift's count follows this variable alone. In a loop over it, the shift is one instruction."""
    shifts = (part for part in subexpressions(stmt.value) if isinstance(part, Op) and part.name in ("shl", "shr"))
    return any(shift.args[1].variables.intersection(stmt.vars) == {var} for shift in shifts)


def _shared_by_rows(stmt: Map, row: Var | None, looped: Domain, context: Context) -> Expr | None:
    """Work on tiles that each iteration would repeat, or do for one row only, and that is better done beforehand."""
    guards = guards_of(stmt.value)
    for part in reversed(subexpressions(stmt.value)):
        own = [extent.hi for var, extent in domain_of(stmt).items() if var in part.variables]
        is_plain = isinstance(part, Op) and part.dtype.bits in (16, 32) and part is bare(part) and not guards[part]
        if is_plain and part.loads and row not in part.variables and stmt.vars[-1] in part.variables:
            if 4 * math.prod(own) <= context.scratch_bytes // 4:
                return part
    return None


def _align(stmt: Map, context: Context) -> list[Stmt] | None:
    """Instructions write rows that start on a block, and there is no scatter."""
    (position,) = stmt.indices
    steps = [step_of(position, var) for var in stmt.vars]
    start = position - stmt.vars[-1] if steps[-1:] == [1] else position
    if is_aligned(start, stmt.buffer.dtype) or (None in steps[:-1] and steps[-1] == 1):
        return None
    if _count(stmt) > _FEW and (merged := covered(stmt)):
        return merged
    if isinstance(stmt.value, Load) or Expander(vector_unit(context.chip), stmt.vars).is_scalar(stmt.value):
        return _scalar_loop(stmt, context, "the elements that it writes are scattered")
    domain, target, first = domain_of(stmt), target_of(stmt), list[Stmt]()

    def computed(value: Expr) -> Expr:
        """The value from tiles that the vector unit has filled. An element that keeps its value is not among them."""
        if value is target:
            return value
        if isinstance(value, Op) and value.name == "select" and target in value.args[1].loads | value.args[2].loads:
            condition, then, otherwise = value.args
            return select(less(0, computed(cast(condition, INT16))), computed(then), computed(otherwise))
        made, result = materialised(domain, value)
        first.append(made)
        return result

    moved = dataclasses.replace(stmt, value=computed(stmt.value))
    return [*first, *_scalar_loop(moved, context, "the elements that it writes are scattered")]


_RULES: tuple[Callable[[Map, Context], list[Stmt] | None], ...] = (
    _branch,
    _name_scalars,
    _branch_on_edge,
    _branch_on_match,
    lambda stmt, _: as_other_words(stmt),
    _keep_inputs,
    widened_fields,
    by_phases,
    _align,
    _peel,
    transposed,
    thinned,
    shuffled,
)


def _scalar_loop(stmt: Map, context: Context, reason: str) -> list[Stmt]:
    if _count(stmt) >= _COSTLY:
        context.warn(f"this runs one element at a time on the scalar unit, which is slow, because {reason}", stmt.span)
    unit = vector_unit(context.chip)
    first, position = scalar_form(stmt.indices[0], unit, stmt.span)

    def stored(value: Expr) -> list[Stmt]:
        """An element that is to keep its value is not read, since it may have none."""
        if value is target_of(stmt):
            return []
        if isinstance(value, Op) and value.name == "select" and target_of(stmt) in value.loads:
            before, condition = scalar_form(value.args[0], unit, stmt.span)
            return [*before, *branch(condition, stored(value.args[1]), stored(value.args[2]))]
        before, value = scalar_form(value, unit, stmt.span)
        return [*before, Store(stmt.buffer, (position,), value)]

    return serial_loops(domain_of(stmt), [*first, *stored(stmt.value)])


def _set_apart(stmt: Map, context: Context) -> list[Stmt] | None:
    """Gives the smallest part that the vector unit cannot do a Map of its own, so that only that is slow."""
    domain, guards = domain_of(stmt), guards_of(stmt.value)
    expander, indices = Expander(vector_unit(context.chip), domain), IndexLowering(stmt, lambda _: True)
    for part in subexpressions(stmt.value)[:-1]:
        is_stored = part.dtype is BOOL and stmt.value.operands == (part,)
        if isinstance(part, Op) and not is_stored and part.dtype.bits in (8, 16, 32) and _moves(part, stmt):
            try:
                expander.legal(indices.lower(part))
            except Unsupported:
                first, result = materialised(domain, part)
                if first.buffer.size_bytes > context.scratch_bytes or (part.loads and guards[part]):
                    return None
                return [first, map_over(domain, target_of(stmt), substitute(stmt.value, {part: result}))]
    return None


def _with_columns(stmt: Map) -> Map:
    """The Map with a last variable that runs along the rows, one element long if there was none."""
    (position,) = stmt.indices
    if stmt.vars and step_of(position, stmt.vars[-1]) == 1:
        return stmt
    column = Var("lane", lo=0, hi=1)
    guards = guards_of(stmt.value)
    inside = {part for element in stmt.value.loads for part in element.indices[0].loads}
    along = {
        element: load(element.buffer, [element.indices[0] + column])
        for element in stmt.value.loads - inside
        if is_aligned(element.indices[0], element.dtype) and not guards[element]
        if all(step_of(element.indices[0], var) is not None for var in stmt.vars)
    }
    target = load(stmt.buffer, [position + column])
    return map_over({**domain_of(stmt), column: ONE}, target, substitute(stmt.value, along))


def _is_addressable(element: Load, stmt: Map) -> bool:
    """Whether its rows start on blocks, or it is one value for each row and those lie in such a row themselves."""
    (position,) = element.indices
    last = next(var for var in reversed(stmt.vars) if var in position.variables)
    linear = all(step_of(position, var) is not None for var in stmt.vars)
    return linear and step_of(position, last) == 1 and is_aligned(position - last, element.dtype)


def _widened(original: Map, element: Load, context: Context) -> list[Stmt]:
    """`Gather` takes no less than 16 bits, so the stretch that holds narrower elements is widened first."""
    (position,), size, block = element.indices, element.buffer.dims[0], element.dtype.per_block
    moving, fixed = split_index(position, original.vars)
    start, count = ZERO, index(size)
    if moving.hi - moving.lo < size and moving.lo >= 0:
        start = maximum(fixed + int(moving.lo), 0) // block * block
        count = minimum(size - start, round_up(int(moving.hi - moving.lo), 2) + block)
    domain = domain_of(original)
    var = max(domain, key=lambda var: abs(step_of(position, var) or 0) * (domain[var].hi - 1), default=None)
    if var and count.hi * 4 > context.scratch_bytes and step_of(position, var):
        multiple = original.buffer.dtype.per_block if step_of(original.indices[0], var) == 1 else 1
        most = even_share(domain[var].hi, int(domain[var].hi * context.scratch_bytes // (count.hi * 4)), multiple)
        if most < domain[var].hi:
            return in_parts(original, var, most)
    (lane,) = stretch = new_domain(count)
    first, wide = materialised(stretch, cast(load(element.buffer, [start + lane]), FLOAT16))
    held = substitute(wide, {lane: position - start})
    given: dict[Expr, Expr] = {element: nearest(held, element.dtype)}
    for user in (part for part in subexpressions(original.value) if isinstance(part, Op) and part.args == (element,)):
        is_exact = element.dtype.is_integer and user.dtype.bits in (16, 32) and user.dtype.holds(element.lo, element.hi)
        if user.name.startswith("cast") and is_exact:
            given[user] = nearest(held, user.dtype)
    return [first, map_over(domain, target_of(original), substitute(original.value, given))]


def _rows_and_columns(original: Map, context: Context) -> list[Stmt]:
    stmt = _with_columns(original)
    for element in sorted(stmt.value.loads, key=lambda element: (len(element.loads), element.order)):
        if element.dtype.bits < 16 and _moves(element, original) and not _is_addressable(element, stmt):
            return _widened(original, element, context)
    expander = Expander(vector_unit(context.chip), stmt.vars, context.config.fast_math)
    value = IndexLowering(stmt, lambda element: _is_addressable(element, stmt)).lower(widened_once(stmt.value))
    value = expander.stored(value)
    domain, hoisted = domain_of(stmt), dict[Expr, tuple[Map, Expr]]()
    tables, value = with_tables(value, domain, context)
    if len(domain) == 2:
        value = _hoist(value, stmt, expander, hoisted, {})
        row, column = stmt.vars
        by_row = {part for part in (*value.loads, *hoisted) if part.variables & domain.keys() == {row}}
        by_column = [part for part in hoisted if column in part.variables]
        for var, size in ((row, BLOCK_BYTES * len(by_row)), (column, 4 * len(by_column))):
            most = (
                max(min(context.scratch_bytes // 2 // size, 1024 if var is row else 2**30) // 64, 1) * 64 if size else 0
            )
            if 0 < most < domain[var].hi:
                return in_parts(original, var, most)
    spent = sum(first.buffer.size_bytes for first, _ in hoisted.values())
    emitter = Emitter(map_over(domain, target_of(stmt), value), expander)
    return [*tables, *(first for first, _ in hoisted.values()), *emitter.emit(max(context.scratch_bytes - spent, 1024))]


def _hoist(
    value: Expr, stmt: Map, expander: Expander, hoisted: dict[Expr, tuple[Map, Expr]], seen: dict[Expr, Expr]
) -> Expr:
    """Computes what varies only by row or only by column once for each, in Maps of their own."""
    if value in seen:
        return seen[value]
    positions = gather_positions(value)
    if expander.is_scalar(value) or (isinstance(value, Load) and positions is None):
        return value
    whole_words = value.dtype.bits in (16, 32) and value.dtype is not BOOL
    if whole_words and value is bare(value) and len(value.variables & expander.moving) == 1:
        first, element = materialised(domain_of(stmt), value)
        hoisted[value] = first, element
        seen[value] = element
    elif isinstance(value, Load) and positions is not None:
        seen[value] = gather(value, _hoist(positions, stmt, expander, hoisted, seen))
    else:
        seen[value] = rebuild(value, [_hoist(part, stmt, expander, hoisted, seen) for part in value.operands])
    return seen[value]
