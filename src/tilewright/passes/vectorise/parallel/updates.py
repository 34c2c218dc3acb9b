"""Stores of a `T.Parallel` in which many points may update one element: atomics, and the likes of `acc[i] += x[i, j]`.

The variables that the element does not name are reduced first. What is left goes to GM as copies that combine, or into
a tile as a Map. Only points that meet in other ways, as in a histogram, take turns on the scalar unit.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

from tilewright.analysis.dependence import conflict
from tilewright.ir.algebra import ONE, ZERO, all_of, at_most, cast, ceildiv, const, flatten, index, less, load, select
from tilewright.ir.atomics import COMBINERS, Atomic, combined, identity, reduction_of
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space
from tilewright.ir.conditions import Conditions, conjuncts, guards_of, in_range, joined, limits_of
from tilewright.ir.domains import Domain, even_share, region_of, scratch_for, serial_loops
from tilewright.ir.dtypes import BOOL, FLOAT32, INDEX, INT32
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.stmt import Assign, For, Let, Stmt, Store, loop_var
from tilewright.ir.tile_ops import Copy, Reduce, Scan
from tilewright.ir.tiles import branch, elementwise, provided
from tilewright.ir.visit import rewrite, substitute
from tilewright.passes.vectorise.parallel.counting import LEAST_POINTS, MOST_ENTRIES_PER_POINT, MOST_POINTS, counted
from tilewright.passes.vectorise.parallel.stores import Stores, as_store, stays_on_vector_unit
from tilewright.transforms.tensor_copies import (
    GuardedElement,
    Limits,
    TensorCopy,
    irregular,
    memory_order,
)

_FEW = 4  # points that take turns sooner than they are reduced
_COSTLY = 64  # points from which one copy for each earns a warning
_BYTES_PER_POINT = 32  # of scratch, when points are counted by sorting
_ENTRIES_PER_POINT = 256  # of a table, above which it is quicker to update the elements where they lie


def lower_store(stores: Stores, domain: Domain, guards: Conditions, stmt: Store) -> list[Stmt]:
    """What does a store at those points of `domain` where the guards hold."""
    target = load(stmt.buffer, stmt.indices)
    if not isinstance(stmt, Atomic):
        named = {var for part in (target, stmt.value, *guards) for var in part.variables}
        domain = {var: extent for var, extent in domain.items() if var in named}
        update = _as_update(stmt, guards) if not target.variables.issuperset(domain) else None
        if update is None:
            return stores.lower(domain, guards, target, stmt.value, stmt.span)
        stmt = update
    with stores.apart(written_in((stmt,))):
        return _Updates(stores).lower(domain, guards, stmt)


def _as_update(stmt: Store, guards: Conditions) -> Atomic | None:
    """A store to a tile that combines its element with something that does not depend on the tile."""
    target, value = load(stmt.buffer, stmt.indices), stmt.value
    if stmt.buffer.space is not Space.UB or not isinstance(value, Op) or target not in value.args:
        return None
    if value.name == "sub" and value.args[0] is target:
        combiner, operand = "add", -value.args[1]
    elif value.name in COMBINERS:
        combiner, operand = value.name, value.args[value.args[0] is target]
    else:
        return None
    read = {element.buffer.root for part in (operand, *guards, *stmt.indices) for element in part.loads}
    if stmt.buffer.root in read:
        return None
    return Atomic(stmt.buffer, stmt.indices, operand, combiner, shared_with="nobody", span=stmt.span)


def is_reduction(body: Sequence[Stmt], var: Var, fast_math: bool) -> bool:
    """Whether a serial loop only combines terms into one element, with a result that does not depend on their order."""
    update = _as_update(body[0], ()) if len(body) == 1 and type(body[0]) is Store else None
    if update is None or var in update.target.variables:
        return False
    return fast_math or update.combine != "add" or not update.buffer.dtype.is_float


def singly(stmt: Stmt) -> list[Stmt] | None:
    """An `Atomic` of one point, as plain statements."""
    if not isinstance(stmt, Atomic):
        return None
    held, target = scratch_for({}, stmt.buffer.dtype, "held"), stmt.target

    def store(element: Load, value: Expr) -> Stmt:
        return Store(element.buffer, element.indices, value, span=stmt.span, core=Core.VECTOR)

    if _is_a_copy(stmt):
        source, point = (
            Region(each.buffer, (*map(Axis, each.indices[:-1]), Axis(each.indices[-1], ONE))) for each in (held, target)
        )
        copy = Copy(point, source, combine=stmt.combine, span=stmt.span, core=Core.VECTOR)
        return list(branch(all_of(*in_range(target)), [store(held, stmt.value), copy], span=stmt.span))
    if stmt.previous is None:
        return [store(target, combined(stmt.combine, target, stmt.value))]
    old = Var("old", target.dtype)
    body = [
        Let(old, target, span=stmt.span, core=Core.VECTOR),
        store(target, combined(stmt.combine, old, stmt.value)),
        store(stmt.previous if isinstance(stmt.previous, Load) else held, old),
    ]
    # By way of UB the value can reach the Cube too, which must not read the element for itself.
    return [*body, Assign(stmt.previous, held, span=stmt.span)] if isinstance(stmt.previous, Var) else body


def _reading_once(conditions: Conditions, stmt: Atomic) -> list[Stmt]:
    """One update under its conditions. Scalar reads are slow, so what these and its indices read is named."""
    parts = conditions[:1] or stmt.indices
    certain = (each for part in parts for each, guards in guards_of(part).items() if not guards)
    if element := next((each for each in certain if isinstance(each, Load)), None):
        var = Var(element.buffer.name, element.dtype)
        return [Let(var, element), *_reading_once(*substitute((conditions, stmt), {element: var}))]
    return provided(conditions[:1], _reading_once(conditions[1:], stmt)) if conditions else singly(stmt) or []


def _combining(moves: list[Stmt], stmt: Atomic) -> list[Stmt]:
    """Statements that store to a tensor, changed to combine with it as `stmt` does."""

    def changed(move: Stmt) -> Stmt | list[Stmt] | None:
        if isinstance(move, Store):
            return singly(dataclasses.replace(stmt, buffer=move.buffer, indices=move.indices, value=move.value))
        return dataclasses.replace(move, combine=stmt.combine) if isinstance(move, Copy) else None

    return list(rewrite(moves, changed))


def _is_a_copy(stmt: Atomic) -> bool:
    return stmt.shared_with in ("anyone", "peers")


def _points(domain: Domain) -> float:
    return math.prod(extent.hi for extent in domain.values())


def _without(domain: Domain, variables: list[Var]) -> Domain:
    return {var: extent for var, extent in domain.items() if var not in variables}


def _guards_within(guards: Conditions, left_out: list[Var]) -> Conditions:
    return tuple(guard for guard in guards if guard.variables.isdisjoint(left_out))


@dataclass(frozen=True, slots=True)
class _Updates:
    """Each method gives what does an `Atomic` at those points of `domain` where `guards` hold."""

    stores: Stores

    @property
    def _room_bytes(self) -> int:
        return self.stores.context.scratch_bytes // 4

    def lower(self, domain: Domain, guards: Conditions, stmt: Atomic) -> list[Stmt]:
        if not domain:
            return provided(guards, singly(stmt) or [])
        if (chosen := self._at_one_value(domain, guards, stmt)) is not None:
            return chosen
        absent = [var for var in domain if var not in stmt.target.variables]
        if absent and stmt.previous is None:
            return self._reduced(domain, guards, stmt, absent)
        if _is_a_copy(stmt):
            return self._copied(domain, guards, stmt)
        if absent == list(domain) and len(domain) == 1 and (stmt.combine, stmt.buffer.dtype) == ("add", INT32):
            return self._counted(domain, guards, stmt)
        return self._in_place(domain, guards, stmt, absent)

    def _at_one_value(self, domain: Domain, guards: Conditions, stmt: Atomic) -> list[Stmt] | None:
        """Under a guard such as `i == 0`, that variable is no variable."""
        for guard in guards:
            named = [var for var in domain if var in guard.variables]
            first, stop = (limits_of(guard, named[0]) if len(named) == 1 else None) or (None, None)
            if first is not None and stop is not None and stop - first is ONE and first.is_pure:
                inside = conjuncts(all_of(at_most(0, first), less(first, domain[named[0]])))
                others, stmt = substitute(
                    (tuple(each for each in guards if each is not guard), stmt), {named[0]: first}
                )
                return self.lower(_without(domain, named), joined(inside, conjuncts(all_of(*others))), stmt)
        return None

    def _reduced(self, domain: Domain, guards: Conditions, stmt: Atomic, absent: list[Var]) -> list[Stmt]:
        """Reduces along one of the variables that the element does not name."""
        var, dtype = absent[-1], stmt.buffer.dtype
        rest = _without(domain, [var])
        is_scalar_work = dtype.bits > 32 or dtype is BOOL or dtype.is_narrow_float
        results_bytes = _points(_without(domain, absent)) * dtype.bits / 8
        if is_scalar_work or domain[var].hi <= _FEW or results_bytes * _FEW > self._room_bytes:
            return self._in_turn(domain, guards, stmt, [var])
        terms, outer = stmt.value, _guards_within(guards, [var])
        body: list[Stmt] = []
        if guards != outer or not _lies_in_a_tile(terms, domain):
            if (size_bytes := _points(domain) * dtype.bits / 8) > self._room_bytes:
                most = int(domain[absent[0]].hi * self._room_bytes // size_bytes)
                return self._in_pieces(domain, guards, stmt, absent[0], most)
            terms = scratch_for(domain, dtype, "terms")
            inner = tuple(guard for guard in guards if guard not in outer)
            value = select(all_of(*inner), stmt.value, identity(stmt.combine, dtype))
            body = self.stores.lower(domain, outer, terms, value, stmt.span, scratch=True)
            outer = outer if not inner or stmt.buffer.space is Space.GM else joined(outer, in_range(stmt.target))
        assert isinstance(terms, Load)
        order = memory_order(terms, domain)
        partial = scratch_for({each: rest[each] for each in order if each is not var}, dtype, "partial")
        reduce = Reduce(
            reduction_of(stmt.combine), region_of(partial, rest), region_of(terms, domain), order.index(var)
        )
        body += provided(_guards_within(guards, list(domain)), [reduce])  # where they fail, no term is written
        return [*body, *self.lower(rest, outer, dataclasses.replace(stmt, value=partial))]

    def _in_pieces(self, domain: Domain, guards: Conditions, stmt: Atomic, var: Var, most: int) -> list[Stmt]:
        if most <= _FEW:
            return self._in_turn(domain, guards, stmt, [var])
        size = even_share(domain[var].hi, most, 64 if most >= 64 else 1)
        count = ceildiv(Limits.of(domain, guards).stop[var], size)
        piece, point = loop_var("piece", count), loop_var(var.name, size)
        part = {point if old is var else old: index(size) if old is var else extent for old, extent in domain.items()}
        guards, stmt = substitute((guards, stmt), {var: piece * size + point})
        inside = conjuncts(all_of(less(piece * size + point, domain[var]), *guards))
        self.stores.forget()
        return [For(piece, ZERO, count, tuple(self.lower(part, inside, stmt)))]

    def _in_turn(self, domain: Domain, guards: Conditions, stmt: Atomic, looped: list[Var]) -> list[Stmt]:
        """Loops over some of the variables."""
        own = {var: domain[var] for var in looped}
        limits = Limits.of(own, _guards_within(guards, list(_without(domain, looped))))
        self.stores.forget()
        return serial_loops(limits.stop, self.lower(_without(domain, looped), guards, stmt))

    def _copied(self, domain: Domain, guards: Conditions, stmt: Atomic) -> list[Stmt]:
        """Where a guard that no copy can express fails, the element is combined with what leaves it as it is."""
        element = GuardedElement(domain, stmt.target, guards)
        if moves := as_store(element, stmt.value):
            return _combining(moves, stmt)
        access, meanings = element.over_spans(every_point_once=True)
        *_, column = order = memory_order(access.tensor, access.domain)
        if len(irregular(access.tensor, access.domain)) == len(order):
            if stmt.shared_with == "peers" and (tabled := self._through_table(domain, guards, stmt)):
                return tabled
            if _points(domain) >= _COSTLY:
                message = "these atomic updates go one by one, which is slow, because their elements do not lie in rows"
                self.stores.context.warn(message, stmt.span)
        elif any(column in guard.variables for guard in Limits.of(access.domain, access.conditions).others):
            masks = Limits.of(domain, guards).others
            value = select(all_of(*masks), stmt.value, identity(stmt.combine, stmt.buffer.dtype))
            if masks:
                limits = tuple(guard for guard in guards if guard not in masks)
                return self._copied(domain, limits, dataclasses.replace(stmt, value=value))
        if not meanings and _lies_in_a_tile(stmt.value, domain) and memory_order(stmt.value, domain) == order:
            return _combining(TensorCopy(stmt.value, False).statements(access), stmt)
        tile = scratch_for({var: access.domain[var] for var in order}, stmt.buffer.dtype, "updates")
        body = self.stores.lower(domain, guards, substitute(tile, meanings), stmt.value, stmt.span, scratch=True)
        return [*body, *_combining(TensorCopy(tile, False).statements(access), stmt)]

    def _counted(self, domain: Domain, guards: Conditions, stmt: Atomic) -> list[Stmt]:
        """Points that all add to one counter find their previous values by a scan."""
        (var,), zero = domain, const(0, INT32)
        terms, sums, start = scratch_for(domain, INT32, "terms"), scratch_for(domain, INT32), scratch_for({}, INT32)
        outer, total = _guards_within(guards, [var]), substitute(sums, {var: domain[var] - 1})
        assert isinstance(stmt.previous, Load)
        return [
            *self.stores.lower(domain, (), terms, select(all_of(*guards), stmt.value, zero), stmt.span),
            Scan("sum", region_of(sums, domain), region_of(terms, domain), 0),
            Store(start.buffer, start.indices, zero),
            *self.lower({}, (*outer, *in_range(stmt.target)), dataclasses.replace(stmt, value=total, previous=start)),
            *self.stores.lower(domain, guards, stmt.previous, start + sums - terms, stmt.span),
        ]

    def _in_place(self, domain: Domain, guards: Conditions, stmt: Atomic, absent: list[Var]) -> list[Stmt]:
        """An update of elements that no other core touches."""
        target, store = stmt.target, [Store(stmt.buffer, stmt.indices, const(0, stmt.buffer.dtype))]
        if any(conflict(var, store, others=domain) for var in domain):
            looped = [*absent, *irregular(target, domain)]
            if 0 < len(looped) < len(domain):
                return self._in_turn(domain, guards, stmt, looped)
            is_own = stmt.buffer.space is Space.GM and stmt.shared_with == "nobody"
            whole = self._through_table(domain, guards, stmt) if is_own else self._by_sorting(domain, guards, stmt)
            return whole or self._one_by_one(domain, guards, stmt)
        body: list[Stmt] = []
        if stmt.previous is not None:
            assert isinstance(stmt.previous, Load)
            body = self.stores.lower(domain, guards, stmt.previous, target, stmt.span)
        return body + self.stores.lower(domain, guards, target, combined(stmt.combine, target, stmt.value), stmt.span)

    def _by_sorting(self, domain: Domain, guards: Conditions, stmt: Atomic) -> list[Stmt] | None:
        """Many points that each add the same to some entry of a short table of int32."""
        table, step, points, entry = stmt.buffer, stmt.value, int(_points(domain)), _narrowed(stmt.indices[0])
        is_count = (stmt.combine, table.dtype, table.space, len(table.shape)) == ("add", INT32, Space.UB, 1)
        if entry is None or not (is_count and step.is_pure and step.variables.isdisjoint(domain)):
            return None
        entries, read = table.dims[0], {element.buffer.root for each in (*guards, entry) for element in each.loads}
        if points < LEAST_POINTS or entries > MOST_ENTRIES_PER_POINT * points or table.root in read:
            return None
        outer, most = next(iter(domain)), min(MOST_POINTS, self.stores.context.scratch_bytes // _BYTES_PER_POINT)
        if points > most:
            rows = int(domain[outer].hi) * most // points
            return self._in_pieces(domain, guards, stmt, outer, rows) if rows > _FEW and most >= LEAST_POINTS else None
        position = flatten(list(domain), list(domain.values()))
        keys = Buffer.scratch("keys", (points,), FLOAT32, Space.UB)
        found = Buffer.scratch("found", (points,), INT32, Space.UB)
        number, others = cast(entry, FLOAT32), (guard for guard in guards if guard not in in_range(stmt.target))
        key = select(all_of(*others, at_most(0, number), less(number, entries)), number, entries)
        body = self.stores.lower(domain, (), load(keys, [position]), key, stmt.span)
        body += counted(table, keys, points, step, found if stmt.previous else None)
        if isinstance(stmt.previous, Load):  # a point with no entry finds 0
            value = select(less(load(keys, [position]), entries), load(found, [position]), 0)
            others = (guard for guard in guards if guard not in in_range(stmt.target))
            body += self.stores.lower(domain, tuple(others), stmt.previous, value, stmt.span)
        return body

    def _one_by_one(self, domain: Domain, guards: Conditions, stmt: Atomic) -> list[Stmt]:
        """A scalar loop, for which the vector unit has brought in the tensors and worked out the values."""
        limits, body = Limits.of(domain, guards), list[Stmt]()
        ranges = tuple(guard for guard in guards if guard not in limits.others)
        if _points(domain) * 4 <= self._room_bytes:
            condition = self.stores.on_chip(domain, ranges, all_of(*limits.others), body, local=True)
            indices = tuple(self.stores.on_chip(domain, ranges, at, body, local=True) for at in stmt.indices)
            value = stmt.value
            if value.loads and not _lies_in_a_tile(value, domain) and stays_on_vector_unit(value):
                value = scratch_for(domain, value.dtype, "updates")
                body += self.stores.lower(domain, guards, value, stmt.value, stmt.span, scratch=True)
            stmt = dataclasses.replace(stmt, indices=indices, value=value)
        else:
            condition = all_of(*limits.others)
        step = substitute(tuple(_reading_once(conjuncts(condition), stmt)), limits.shifts)
        return body + provided(limits.fixed, serial_loops(limits.counts, step))

    def _through_table(self, domain: Domain, guards: Conditions, stmt: Atomic) -> list[Stmt] | None:
        """Updates a tile that stands for all that the points can reach of a tensor, if that is little."""
        tensor, dtype, span = stmt.buffer, stmt.buffer.dtype, stmt.span
        moving = [axis for axis, at in enumerate(stmt.indices) if not at.variables.isdisjoint(domain)]
        entries = math.prod(tensor.shape[axis].hi for axis in moving)
        if not moving or not 0 < entries <= min(
            self._room_bytes * 8 // dtype.bits, _ENTRIES_PER_POINT * _points(domain)
        ):
            return None
        table = Buffer.scratch(f"{tensor.name}_table", (int(tensor.shape[axis].hi) for axis in moving), dtype, Space.UB)
        axes = (Axis(ZERO, tensor.shape[axis]) if axis in moving else Axis(at) for axis, at in enumerate(stmt.indices))
        part, indices = Region(tensor, tuple(axes)), tuple(stmt.indices[axis] for axis in moving)
        inner = dataclasses.replace(stmt, buffer=table, indices=indices, shared_with="nobody")
        guards = joined(guards, in_range(stmt.target))
        fixed = _guards_within(guards, list(domain))
        updates = self.lower(domain, tuple(guard for guard in guards if guard not in fixed), inner)
        if _is_a_copy(stmt):
            start = elementwise(table.whole(), lambda _: identity(stmt.combine, dtype), span)
            return provided(fixed, [start, *updates, Copy(part, table.whole(), combine=stmt.combine)])
        return provided(fixed, [Copy(table.whole(), part), *updates, Copy(part, table.whole())])


def _narrowed(position: Expr) -> Expr | None:
    """A position that is just a number from memory, as an int32 that is out of range wherever the position is."""
    match position:
        case Op("cast", (number,)) if number.dtype is not INDEX and number.dtype.is_integer:
            return cast(number, INT32, "cast" if INT32.holds(number.lo, number.hi) else "cast_rint")
    return cast(position, INT32) if INT32.holds(position.lo, position.hi) else None


def _lies_in_a_tile(value: Expr, domain: Domain) -> TypeGuard[Load]:
    """Whether the value is an element that sweeps a region of a tile in UB, one element for each point."""
    if not (isinstance(value, Load) and value.buffer.space is Space.UB and value.variables.issuperset(domain)):
        return False
    return not irregular(value, domain) and not in_range(value)
