"""One guarded store of a `T.Parallel` as a Map, with copies for what it reads from or writes to GM."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, field

from tilewright.errors import Span
from tilewright.ir.algebra import (
    ZERO,
    all_of,
    at_most,
    cast,
    const,
    flatten,
    index,
    less,
    load,
    rebuild,
    select,
    stride_of,
)
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.dtypes import FLOAT32, INDEX, INT32, INT64
from tilewright.ir.expr import Const, Expr, Load, Op, Var
from tilewright.ir.stmt import Copy, Stmt, Store
from tilewright.ir.visit import rewrite, subexpressions, substitute, walk
from tilewright.passes.boxes import Box, fresh_map, new_box, region_of, scratch_for, serial_loops, step_of
from tilewright.passes.conditions import Conditions, conjuncts, guards_of, implies, in_range, joined
from tilewright.passes.context import Context
from tilewright.passes.independence import trips_are_independent
from tilewright.passes.transfers import Access, Limits, Transfer, irregular, memory_order, provided

_DIVISIONS = ("floordiv", "floormod")
_COSTLY = 64  # points from which a scalar loop earns a warning
_TABLE_BYTES = 16 * 1024  # the largest GM table that is brought into UB whole, to be gathered from there


def _is_tensor(value: Expr) -> bool:
    return isinstance(value, Load) and value.buffer.space is Space.GM


def _points(box: Box) -> float:
    return math.prod(extent.hi for extent in box.values())


@dataclass(slots=True)
class Stores:
    """Lowers stores in program order, remembering which GM elements it has already brought into UB."""

    context: Context
    written: set[Buffer]  # anywhere in the kernel
    _staged: dict[Load, tuple[Conditions, Expr]] = field(default_factory=dict)
    _defined: set[Load] = field(default_factory=set)  # those of them whose tiles hold no junk

    def on_trial(self) -> Stores:
        """A fresh start, whose warnings are kept apart until its result is accepted."""
        return Stores(dataclasses.replace(self.context, warnings=[]), self.written)

    def forget(self) -> None:
        self._staged.clear()

    def lower(
        self, box: Box, guards: Conditions, target: Load, value: Expr, span: Span | None, scratch: bool = False
    ) -> list[Stmt]:
        """`target = value` where the guards hold. Elsewhere a `scratch` target may be set to anything."""
        named = target.variables | value.variables | {var for guard in guards for var in guard.variables}
        box = {var: extent for var, extent in box.items() if var in named}
        fixed = tuple(guard for guard in guards if guard.variables.isdisjoint(box))
        guards = tuple(guard for guard in guards if guard not in fixed)
        before = dict(self._staged)
        in_turn = _in_turn(box, guards, target, value)
        if in_turn and len(in_turn) < len(box):
            self.forget()
            rest = {var: extent for var, extent in box.items() if var not in in_turn}
            body, before = serial_loops(in_turn, self.lower(rest, guards, target, value, span, scratch)), {}
            self.forget()
        elif box and not in_turn:
            body = self._copied(box, guards, target, value) or self._computed(box, guards, target, value, scratch)
        else:
            body = serial_loops(box, provided(guards, [Store(target.buffer, target.indices, value)]))
        if _points(box) >= _COSTLY and any(isinstance(stmt, Store) for stmt in walk(body)):
            self.context.warn(
                "this goes one element at a time on the scalar unit, which is slow, because the elements that it "
                "reads or writes do not lie in rows",
                span,
            )
        self._staged = {
            element: staged
            for element, staged in (before if fixed else self._staged).items()
            if all(
                part.buffer.root is not target.buffer.root for guard in (element, *staged[0]) for part in guard.loads
            )
        }
        return provided(fixed, body)

    def _copied(self, box: Box, guards: Conditions, target: Load, value: Expr) -> list[Stmt] | None:
        """A plain assignment between GM and a tile, as a copy that needs no scratch."""
        if target.buffer.space is Space.GM:
            source, relu = moved_value(value)
            if isinstance(source, Load) and source.buffer.space in (Space.UB, Space.L0C):
                transfer, access = Transfer(source, False, relu=relu), Access(box, target, guards)
                plain = value is source or source.buffer.space is Space.L0C
                return transfer.statements(access) if plain and transfer.is_one_copy(access) else None
            return None
        pad: Expr = const(0, target.dtype)
        conditions: Conditions = ()
        if isinstance(value, Op) and value.name == "select" and isinstance(value.args[2], Const):
            condition, value, pad = value.args
            conditions = conjuncts(condition)
        if not (isinstance(value, Load) and _is_tensor(value)) or any(condition.loads for condition in conditions):
            return None
        if isinstance(pad, Const) and pad.value != 0 and not implies(conditions, in_range(value)):
            return None
        limits = Limits.of(box, guards)
        steps = [step_of(value.indices[-1], var) or 0 for var in box]
        if target.buffer.space is Space.UB and max(steps) > 1:
            return None
        if target.buffer.space is Space.L1 and not (limits.others or limits.shifts):
            access, transfer = Access(box, value, joined(guards, conditions)), Transfer(target, True, pad)
            if transfer.is_one_copy(access) and not Limits.of(box, joined(conditions, in_range(value))).shifts:
                return list(rewrite(transfer.statements(access), _to_end_of_tile))
        access, transfer = Access(limits.counts, value, conditions), Transfer(target, True, pad)
        if target.buffer.space is Space.UB and not (limits.others or limits.shifts) and transfer.is_one_copy(access):
            return transfer.statements(access)
        return None

    def _computed(self, box: Box, guards: Conditions, target: Load, value: Expr, scratch: bool) -> list[Stmt]:
        body: list[Stmt] = []
        on_data = tuple(guard for guard in guards if guard.loads and not guard.variables.isdisjoint(box))
        if _is_tensor(target) and on_data and guards_of(on_data[0]).get(target) == ():
            if guards[-len(on_data) :] == on_data:  # each point reads its element anyway, so may write it back
                guards, value = guards[: -len(on_data)], select(all_of(*on_data), value, target)
        value = self._on_chip(box, guards, value, body, scratch)
        if target.buffer.space is Space.GM:
            access, meanings = Access(box, target, guards).over_spans(every_point_once=True)
            own = {var: access.box[var] for var in memory_order(access.tensor, access.box)}
            if not meanings and isinstance(value, Load) and value.buffer.space is Space.UB:
                if not irregular(value, box) and memory_order(value, box) == list(own):
                    return body + Transfer(value, False).statements(access)
            tile = scratch_for(own, target.dtype, target.buffer.name + "_tile")
            body += self._mapped(box, guards, substitute(tile, meanings), value, scratch=True)
            return body + Transfer(tile, False).statements(access)
        target = load(target.buffer, [self._on_chip(box, guards, at, body) for at in target.indices])
        if target.buffer.space is Space.L1 and not guards and not irregular(target, box):
            own = {var: box[var] for var in memory_order(target, box)}
            tile = scratch_for(own, target.dtype, target.buffer.name + "_tile")
            return [*body, fresh_map(box, tile, value), Copy(region_of(target, box), region_of(tile, box))]
        return body + self._mapped(box, guards, target, value, scratch)

    def _mapped(self, box: Box, guards: Conditions, target: Load, value: Expr, scratch: bool) -> list[Stmt]:
        """A guard becomes the Map's extent where it can, and else a choice between the new value and the old."""
        if scratch and _is_harmless_anywhere(value):
            return [fresh_map(box, target, value)]
        body: list[Stmt] = []
        limits = Limits.of(box, guards)
        others = self._on_chip(box, tuple(g for g in guards if g not in limits.others), all_of(*limits.others), body)
        if limits.others:
            linear = all(step_of(at, var) is not None for at in target.indices for var in box)
            if not linear or (in_range(target) and not all(other.loads for other in limits.others)):
                result = scratch_for(box, target.dtype)
                one = provided(guards, [Store(target.buffer, target.indices, result)])
                return [*self._mapped(box, guards, result, value, True), *serial_loops(box, one)]
            value = select(others, value, const(0, value.dtype) if scratch else target)
        return [*body, fresh_map(limits.counts, *substitute((target, value), limits.shifts))]

    def _on_chip(self, box: Box, guards: Conditions, value: Expr, body: list[Stmt], local: bool = False) -> Expr:
        """The value with each GM element that varies over the box read from a tile; `body` gets the copies."""
        needed = guards_of(value)
        indexing = {part for element in value.loads for at in element.indices for part in at.loads}
        done: dict[Expr, Expr] = {}

        def visit(part: Expr) -> Expr:
            if part not in done:
                if part.variables.isdisjoint(box) or not part.loads:
                    done[part] = part
                elif isinstance(part, Load) and _is_tensor(part):
                    # Addresses, and values that stand for whole rows, may be read by the scalar unit.
                    defined = local or part in indexing or not part.variables.issuperset(box)
                    done[part] = self._stage(box, joined(guards, needed[part]), part, defined, body)
                else:
                    done[part] = rebuild(part, [visit(operand) for operand in part.operands])
            return done[part]

        return visit(value)

    def _from_table(self, box: Box, guards: Conditions, element: Load, body: list[Stmt]) -> Expr | None:
        """An element whose place in its row depends on data, gathered in UB from a copy of the whole row."""
        *outer, last = element.indices
        size = element.buffer.shape[-1].hi
        if not last.loads or last.variables.isdisjoint(box) or size * element.dtype.bits > 8 * _TABLE_BYTES:
            return None
        (entry,) = row = new_box(int(size))
        table = self._stage({**box, **row}, guards, load(element.buffer, [*outer, entry]), True, body)
        position = self._on_chip(box, guards, last, body)
        if isinstance(position, Op) and position.name == "cast" and position.args[0].dtype is INT64:
            position = index(cast(position.args[0], INT32, "cast_rint"))  # saturates, so what is outside stays so
        return select(all_of(at_most(0, position), less(position, int(size))), substitute(table, {entry: position}), 0)

    def _stage(self, box: Box, guards: Conditions, element: Load, defined: bool, body: list[Stmt]) -> Expr:
        """The element in a tile. Where it is not copied it is junk, or if it must be `defined`, zero."""
        if element in self._staged and implies(guards, self._staged[element][0]):
            if not defined or element in self._defined:
                return self._staged[element][1]
        if (looked_up := self._from_table(box, guards, element, body)) is not None:
            return looked_up
        own = {var: extent for var, extent in box.items() if var in element.variables}
        usable = tuple(guard for guard in guards if _limits_a_copy(guard, box, own))
        access, meanings = Access(own, element, usable).over_spans(
            False, with_gaps=element.buffer.root not in self.written
        )
        order = {var: access.box[var] for var in memory_order(access.tensor, access.box)}
        tile = scratch_for(order, element.dtype, element.buffer.name + "_tile")
        pad = None if implies(usable, in_range(element)) and not defined else const(0, element.dtype)
        body += Transfer(tile, True, pad).statements(access)
        (self._defined.discard if pad is None else self._defined.add)(element)
        self._staged[element] = usable, substitute(tile, meanings)
        return self._staged[element][1]


def stays_on_vector_unit(value: Expr) -> bool:
    """Whether the value has none of the operations on data that selection may leave to a scalar loop."""
    return not any(
        part.loads and ((part.dtype.bits == 64 and part.dtype is not INDEX) or getattr(part, "name", "") in _DIVISIONS)
        for part in subexpressions(value)
    )


def _is_harmless_anywhere(value: Expr) -> bool:
    """Whether a value may be computed where its guards fail: in range, and with no junk for the scalar unit to read."""
    return stays_on_vector_unit(value) and not any(in_range(part) for part in value.loads if not _is_tensor(part))


def _in_turn(box: Box, guards: Conditions, target: Load, value: Expr) -> Box:
    """The variables whose values must take turns, because they update the same elements, as in a histogram."""
    position = flatten(target.indices, target.buffer.shape)
    steps = [stride_of(position, var) for var in box]
    if all(var in target.variables for var in box):
        updates = any(element.buffer.root is target.buffer.root for element in value.loads)
        if not updates or (None not in steps and len(set(steps)) == len(steps)):
            return {}
    store = [Store(target.buffer, target.indices, select(all_of(*guards), value, 0))]
    return {var: extent for var, extent in box.items() if not trips_are_independent(var, store, box.keys() - {var})}


def _limits_a_copy(guard: Expr, box: Box, own: Box) -> bool:
    """Whether a guard narrows what is read without breaking the copy into single elements."""
    named: list[Var] = [var for var in box if var in guard.variables]
    if not named:
        return True
    if any(var not in own for var in named) or any(not element.variables.isdisjoint(box) for element in guard.loads):
        return False
    return not Limits.of({named[-1]: box[named[-1]]}, (guard,)).others


def moved_value(value: Expr) -> tuple[Expr, bool]:
    """What is left of a value without the narrowing and the ReLU that a copy out of L0C can do, and if it had ReLU."""
    match value:
        case Op("cast" | "cast_rint", (inner,)) if (
            inner.dtype is FLOAT32 and value.dtype.is_float and value.dtype.bits == 16
        ):
            return moved_value(inner)
        case Op("max", (inner, Const(0))) | Op("max", (Const(0), inner)):
            return moved_value(inner)[0], True
    return value, False


def _to_end_of_tile(stmt: Stmt) -> Stmt | None:
    """A copy to the corner of a matrix in L1 fills the rest of it, as `T.copy` does."""
    if not isinstance(stmt, Copy):
        return None
    dst, src = stmt.dst, stmt.src
    if any(axis.start is not ZERO for axis in dst.axes[-2:]):
        return None
    whole = (*dst.axes[:-2], *dst.buffer.whole().axes[-2:])
    missing = [at for at in (-2, -1)[-len(whole) :] if dst.axes[at].extent is None]
    if any(at < -len(src.axes) or src.axes[at].extent is not None for at in missing):
        return None
    axes = [Axis(axis.start, const(1)) if at - len(src.axes) in missing else axis for at, axis in enumerate(src.axes)]
    return dataclasses.replace(stmt, dst=Region(dst.buffer, whole), src=Region(src.buffer, tuple(axes)))
