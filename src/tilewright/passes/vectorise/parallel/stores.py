"""One guarded store of a `T.Parallel` as a Map, with copies for what it reads from or writes to GM."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from tilewright.analysis.dependence import conflict
from tilewright.errors import Span
from tilewright.ir.algebra import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    all_of,
    at_most,
    cast,
    const,
    flatten,
    index,
    is_zero,
    less,
    load,
    rebuild,
    select,
    stride_of,
)
from tilewright.ir.buffer import BLOCK_BYTES, Axis, Buffer, Region, Space
from tilewright.ir.conditions import Conditions, conjuncts, guards_of, implies, in_range, joined
from tilewright.ir.domains import (
    Domain,
    fresh_map,
    is_aligned,
    new_domain,
    region_of,
    scratch_for,
    serial_loops,
    step_of,
)
from tilewright.ir.dtypes import INDEX, INT32, INT64
from tilewright.ir.expr import Const, Expr, Load, Op, Var
from tilewright.ir.floats import moved_value
from tilewright.ir.stmt import Stmt, Store, loop_var
from tilewright.ir.tile_ops import Copy, Gather
from tilewright.ir.tiles import provided
from tilewright.ir.visit import rewrite, subexpressions, substitute, walk
from tilewright.passes.context import Context
from tilewright.passes.vectorise.parallel.siblings import Siblings
from tilewright.transforms.tensor_copies import (
    GuardedElement,
    Limits,
    TensorCopy,
    irregular,
    memory_order,
)

_DIVISIONS = ("floordiv", "floormod")
_COSTLY = 64  # points from which a scalar loop earns a warning
_MOST_ROWS = 4  # that are all loaded, for a column to choose from
_TABLE_BYTES = 16 * 1024  # the largest GM table that is brought into UB whole, to be gathered from there

_Staged = dict[Load, tuple[Conditions, Expr]]  # where a GM element lies in UB, and under which guards


def _is_tensor(value: Expr) -> bool:
    return isinstance(value, Load) and value.buffer.space is Space.GM


def _points(domain: Domain) -> float:
    return math.prod(extent.hi for extent in domain.values())


@dataclass(slots=True)
class Stores:
    """Lowers stores in program order, remembering which GM elements it has already brought into UB."""

    context: Context
    written: set[Buffer]  # anywhere in the kernel
    gathers: bool  # the compiler may choose which core fetches an operand
    is_owned: Callable[[Buffer], bool]  # whether no two cores could touch one element, whatever the conditions say
    _staged: _Staged = field(default_factory=dict)
    _stored: dict[Load, Expr] = field(default_factory=dict)  # where the element of the store in hand lies in UB
    _defined: set[Load] = field(default_factory=set)  # those of them whose tiles hold no junk

    def on_trial(self) -> Stores:
        """A fresh start, whose warnings are kept apart until its result is accepted."""
        return Stores(dataclasses.replace(self.context, warnings=[]), self.written, self.gathers, self.is_owned)

    def forget(self) -> None:
        self._staged.clear()

    @contextlib.contextmanager
    def apart(self, written: Iterable[Buffer]) -> Iterator[None]:
        """What is staged meanwhile is forgotten afterwards, and so is what is read from these buffers."""
        staged, defined = dict(self._staged), set(self._defined)
        yield
        for buffer in written:
            staged = _without_readers_of(buffer, staged)
        self._staged, self._defined = staged, defined

    def stage_together(self, domain: Domain, guards: Conditions, siblings: Siblings) -> list[Stmt]:
        """One copy that brings in all the siblings, from which later stores will take them."""
        body: list[Stmt] = []
        if not all(member in self._staged for member in siblings.members):
            staged = self._stage(domain | siblings.domain, guards, siblings.element, True, body, joins_rows=True)
            usable = self._staged.pop(siblings.element, (guards,))[0]
            for at, member in enumerate(siblings.members):
                self._staged[member] = usable, substitute(staged, {siblings.place: index(at)})
                self._defined.add(member)
        return body

    def lower(
        self, domain: Domain, guards: Conditions, target: Load, value: Expr, span: Span | None, scratch: bool = False
    ) -> list[Stmt]:
        """`target = value` where the guards hold. Elsewhere a `scratch` target may be set to anything."""
        named = target.variables | value.variables | {var for guard in guards for var in guard.variables}
        domain = {var: extent for var, extent in domain.items() if var in named}
        fixed = tuple(guard for guard in guards if guard.variables.isdisjoint(domain))
        guards = tuple(guard for guard in guards if guard not in fixed)
        before = dict(self._staged)
        in_turn = _in_turn(domain, guards, target, value)
        if in_turn and len(in_turn) < len(domain):
            self.forget()
            rest = {var: extent for var, extent in domain.items() if var not in in_turn}
            body, before = serial_loops(in_turn, self.lower(rest, guards, target, value, span, scratch)), {}
            self.forget()
        elif domain and not in_turn:
            is_at_hand = value in self._staged and target.buffer.space is Space.UB
            body = (
                []
                if is_at_hand
                else _as_copy(domain, guards, target, value) or self._as_gather(domain, guards, target, value)
            )
            body = body or self._computed(domain, guards, target, value, scratch)
        else:
            body = serial_loops(domain, provided(guards, [Store(target.buffer, target.indices, value)]))
        self._warn_if_scalar(domain, body, span)
        self._staged = _without_readers_of(target.buffer.root, before if fixed else self._staged)
        if held := self._stored.pop(target, None):  # later statements need not fetch what they have just stored
            self._staged[target] = joined(fixed, guards), held
            self._defined.discard(target)
        return provided(fixed, body)

    def _as_gather(self, domain: Domain, guards: Conditions, target: Load, value: Expr) -> list[Stmt]:
        """A whole operand whose rows are plain pieces of a tensor's rows, wherever those lie."""
        tile, is_masked = target.buffer, isinstance(value, Op) and value.name == "select"
        condition, element, pad = value.operands if is_masked else (TRUE, value, const(0, value.dtype))
        if not (self.gathers and isinstance(element, Load) and _is_tensor(element) and is_zero(pad)):
            return []
        if tile.space is not Space.L1 or tile.base or guards or len(domain) != 2 or element.buffer.root in self.written:
            return []
        if dict(zip(target.indices, tile.shape, strict=True)) != domain or len(tile.shape) != 2:
            return []
        row, column = (var for at in target.indices for var in domain if var is at)
        *outer, last = element.indices
        along = [each for each in conjuncts(condition) if column in each.variables]
        limits = Limits.of({column: domain[column]}, tuple(along))
        in_rows = step_of(last, column) == 1 and not any(column in at.variables for at in outer) and last.lo >= 0
        ends_alike = not (limits.others or limits.shifts or any(row in each.variables for each in along))
        is_plain = element.buffer.layout is None and element.buffer.steps[-1] is ONE and not element.buffer.windows
        in_blocks = tile.dtype.bits >= 8 and is_aligned(tile.shape[1], tile.dtype)
        if not (in_rows and ends_alike and is_plain and in_blocks and row in element.variables):
            return []
        fresh = {var: loop_var(var.name, domain[var]) for var in (row, column)}
        return [Gather(tuple(fresh.values()), tile.shape, tile, tuple(fresh.values()), substitute(value, fresh))]

    def _warn_if_scalar(self, domain: Domain, body: list[Stmt], span: Span | None) -> None:
        if _points(domain) >= _COSTLY and any(isinstance(stmt, Store) for stmt in walk(body)):
            self.context.warn(
                "this goes one element at a time on the scalar unit, which is slow, because the elements that it "
                "reads or writes do not lie in rows",
                span,
            )

    def _computed(self, domain: Domain, guards: Conditions, target: Load, value: Expr, scratch: bool) -> list[Stmt]:
        body: list[Stmt] = []
        on_data = tuple(guard for guard in guards if guard.loads and not guard.variables.isdisjoint(domain))
        if _is_tensor(target) and on_data and self._may_write_back(domain, on_data, target):
            if guards[-len(on_data) :] == on_data:
                guards, value = guards[: -len(on_data)], select(all_of(*on_data), value, target)
        value = self.on_chip(domain, guards, value, body, scratch)
        if target.buffer.space is Space.GM:
            joins_rows = isinstance(value, Load) and memory_order(value, domain) != memory_order(target, domain)
            access, meanings = GuardedElement(domain, target, guards, joins_rows).over_spans(every_point_once=True)
            own = {var: access.domain[var] for var in memory_order(access.tensor, access.domain)}
            source = substitute(value, {meaning: span for span, meaning in meanings.items()})
            if (
                isinstance(source, Load)
                and source.buffer.space is Space.UB
                and source.variables.isdisjoint(domain.keys() - own)
            ):
                if not irregular(source, own) and memory_order(source, own) == list(own):
                    return body + TensorCopy(source, False).statements(access)
            tile = scratch_for(own, target.dtype, target.buffer.name + "_tile")
            body += self._mapped(domain, guards, substitute(tile, meanings), value, scratch=True)
            if target.loads == {target} and target.variables >= domain.keys() and not irregular(access.tensor, own):
                outside = (each for each in in_range(target) if not implies(guards, (each,)))
                self._stored[target] = select(all_of(*outside), substitute(tile, meanings), 0)
            return body + TensorCopy(tile, False).statements(access)
        target = load(target.buffer, [self.on_chip(domain, guards, at, body) for at in target.indices])
        if target.buffer.space is Space.L1 and not guards and not irregular(target, domain):
            own = {var: domain[var] for var in memory_order(target, domain)}
            tile = scratch_for(own, target.dtype, target.buffer.name + "_tile")
            return [*body, fresh_map(domain, tile, value), Copy(region_of(target, domain), region_of(tile, domain))]
        return body + self._mapped(domain, guards, target, value, scratch)

    def _may_write_back(self, domain: Domain, on_data: Conditions, target: Load) -> bool:
        """Whether the points at which a store's conditions fail may store their element again as it is.

        They may if they read it anyway. It also saves a scalar loop, harmlessly, if no other point or core has it.
        """
        if guards_of(on_data[0]).get(target) == ():
            return True
        access, _ = GuardedElement(domain, target, ()).over_spans(every_point_once=True)
        if not target.variables.issuperset(domain) or irregular(access.tensor, access.domain):
            return False
        column = memory_order(target, domain)[-1]
        return any(column in guard.variables for guard in on_data) and self.is_owned(target.buffer.root)

    def _mapped(self, domain: Domain, guards: Conditions, target: Load, value: Expr, scratch: bool) -> list[Stmt]:
        """A guard becomes the Map's extent where it can, and else a choice between the new value and the old."""
        if scratch and _is_harmless_anywhere(value):
            return [fresh_map(domain, target, value)]
        body: list[Stmt] = []
        limits = Limits.of(domain, guards)
        others = self.on_chip(domain, tuple(g for g in guards if g not in limits.others), all_of(*limits.others), body)
        if limits.others:
            linear = all(step_of(at, var) is not None for at in target.indices for var in domain)
            if not linear or (in_range(target) and not all(other.loads for other in limits.others)):
                result = scratch_for(domain, target.dtype)
                one = provided(guards, [Store(target.buffer, target.indices, result)])
                return [*self._mapped(domain, guards, result, value, True), *serial_loops(domain, one)]
            value = select(others, value, const(0, value.dtype) if scratch else target)
        return [*body, fresh_map(limits.counts, *substitute((target, value), limits.shifts))]

    def on_chip(self, domain: Domain, guards: Conditions, value: Expr, body: list[Stmt], local: bool = False) -> Expr:
        """The value with each GM element that varies over the domain read from a tile; `body` gets the copies."""
        needed = guards_of(value)
        indexing = {part for element in value.loads for at in element.indices for part in at.loads}
        # Both sides of an `and` or an `or` are worked out, so one that Python would skip must not be junk either.
        joins = (part for part in subexpressions(value) if isinstance(part, Op) and part.name in ("and", "or"))
        indexing |= {element for join in joins for element in join.loads if needed[element]}
        done: dict[Expr, Expr] = {}

        def visit(part: Expr) -> Expr:
            if part not in done:
                if part.variables.isdisjoint(domain) or not part.loads:
                    done[part] = part
                elif isinstance(part, Load) and _is_tensor(part):
                    # Addresses, and values that stand for whole rows, may be read by the scalar unit.
                    defined = local or part in indexing or not part.variables.issuperset(domain)
                    done[part] = self._stage(domain, joined(guards, needed[part]), part, defined, body)
                else:
                    done[part] = rebuild(part, [visit(operand) for operand in part.operands])
            return done[part]

        return visit(value)

    def _from_table(self, domain: Domain, guards: Conditions, element: Load, body: list[Stmt]) -> Expr | None:
        """An element whose place in its row depends on data, gathered in UB from a copy of the whole row."""
        *outer, last = element.indices
        size = element.buffer.shape[-1].hi
        if not last.loads or last.variables.isdisjoint(domain) or size * element.dtype.bits > 8 * _TABLE_BYTES:
            return None
        (entry,) = row = new_domain(int(size))
        table = self._stage({**domain, **row}, guards, load(element.buffer, [*outer, entry]), True, body)
        position = self.on_chip(domain, guards, last, body)
        if isinstance(position, Op) and position.name == "cast" and position.args[0].dtype is INT64:
            position = index(cast(position.args[0], INT32, "cast_rint"))  # saturates, so what is outside stays so
        return select(all_of(at_most(0, position), less(position, int(size))), substitute(table, {entry: position}), 0)

    def _from_choice(self, domain: Domain, guards: Conditions, element: Load, body: list[Stmt]) -> Expr | None:
        """An element of an input whose row is one of a few, as its column chooses, taken from copies of them all."""
        *outer, last = element.indices
        parts = (part for at in outer for part in subexpressions(at) if isinstance(part, Op) and part.name == "select")
        tests = [
            part.args[0] for part in parts if not part.args[0].variables.isdisjoint(last.variables & domain.keys())
        ]
        if not 0 < len(tests) < _MOST_ROWS or any(test.loads for test in tests) or element.buffer.root in self.written:
            return None
        rows = [substitute(element, {tests[-1]: holds}) for holds in (TRUE, FALSE)]
        return select(tests[-1], *(self._stage(domain, guards, row, True, body) for row in rows))

    def _from_rows(self, domain: Domain, guards: Conditions, element: Load, body: list[Stmt]) -> Expr | None:
        """One column of an input with very short rows, taken from a copy of the whole rows, which is one run."""
        *outer, last = element.indices
        size = element.buffer.shape[-1].hi
        is_column = last.variables.isdisjoint(domain) and not last.loads and 0 <= last.lo <= last.hi < size
        if not is_column or element.buffer.root in self.written or not 8 < size * element.dtype.bits <= 8 * BLOCK_BYTES:
            return None
        (entry,) = row = new_domain(int(size))
        rows = load(element.buffer, [*outer, entry])
        own = {var: extent for var, extent in domain.items() if var in element.variables}
        access, meanings = GuardedElement(own | row, rows, (), True).over_spans(every_point_once=True)
        if size == 1 or entry in access.domain or irregular(access.tensor, access.domain) or not meanings:
            return None
        return substitute(self._stage(domain | row, guards, rows, True, body, joins_rows=True), {entry: last})

    def _stage(
        self,
        domain: Domain,
        guards: Conditions,
        element: Load,
        defined: bool,
        body: list[Stmt],
        joins_rows: bool = False,
    ) -> Expr:
        """The element in a tile. Where it is not copied it is junk, or if it must be `defined`, zero."""
        if element in self._staged and implies(guards, self._staged[element][0]):
            if not defined or element in self._defined:
                return self._staged[element][1]
        if chosen := self._from_choice(domain, guards, element, body):
            return chosen
        if looked_up := self._from_table(domain, guards, element, body) or self._from_rows(
            domain, guards, element, body
        ):
            return looked_up
        own = {var: extent for var, extent in domain.items() if var in element.variables}
        usable = tuple(guard for guard in guards if _limits_a_copy(guard, domain, own))
        access, meanings = GuardedElement(own, element, usable, joins_rows).over_spans(
            False, with_gaps=element.buffer.root not in self.written
        )
        order = {var: access.domain[var] for var in memory_order(access.tensor, access.domain)}
        tile = scratch_for(order, element.dtype, element.buffer.name + "_tile")
        pad = None if implies(usable, in_range(element)) and not defined else const(0, element.dtype)
        body += TensorCopy(tile, True, pad).statements(access)
        (self._defined.discard if pad is None else self._defined.add)(element)
        self._staged[element] = usable, substitute(tile, meanings)
        return self._staged[element][1]


def _without_readers_of(buffer: Buffer, staged: _Staged) -> _Staged:
    """The staged elements that a write to the buffer leaves valid."""
    return {
        element: (guards, value)
        for element, (guards, value) in staged.items()
        if all(part.buffer.root is not buffer for each in (element, *guards) for part in each.loads)
    }


def _as_copy(domain: Domain, guards: Conditions, target: Load, value: Expr) -> list[Stmt] | None:
    """A plain assignment between GM and a tile, as a copy that needs no scratch."""
    if _is_tensor(target):
        return as_store(GuardedElement(domain, target, guards), value)
    pad: Expr = const(0, target.dtype)
    conditions: Conditions = ()
    if isinstance(value, Op) and value.name == "select" and isinstance(value.args[2], Const):
        condition, value, pad = value.args
        conditions = conjuncts(condition)
    if not (isinstance(value, Load) and _is_tensor(value)) or any(condition.loads for condition in conditions):
        return None
    if isinstance(pad, Const) and pad.value != 0 and not implies(conditions, in_range(value)):
        return None
    return _as_load(domain, guards, TensorCopy(target, True, pad), GuardedElement(domain, value, conditions))


def as_store(element: GuardedElement, value: Expr) -> list[Stmt] | None:
    source, relu = moved_value(value)
    if not isinstance(source, Load):
        return None
    is_plain = source.buffer.space is Space.L0C or (source.buffer.space is Space.UB and value is source)
    copy = TensorCopy(source, False, relu=relu)
    is_interleaving = (
        source.buffer.space is Space.UB
        and element.has_tiny_rows
        and memory_order(source, element.domain) != memory_order(element.tensor, element.domain)
    )
    return copy.statements(element) if is_plain and not is_interleaving and copy.is_one_copy(element) else None


def _as_load(domain: Domain, guards: Conditions, copy: TensorCopy, element: GuardedElement) -> list[Stmt] | None:
    """Where the `guards` fail the tile keeps its value, and where the element's own conditions do it is padded."""
    limits, space, tensor = Limits.of(domain, guards), copy.tile.buffer.space, element.tensor
    if limits.others or limits.shifts:
        return None
    if space is Space.L1:
        guarded = GuardedElement(domain, tensor, joined(guards, element.conditions))
        if copy.is_one_copy(guarded) and not guarded.starts_late:
            return list(rewrite(copy.statements(guarded), _to_end_of_tile))
    is_strided = any((step_of(tensor.indices[-1], var) or 0) > 1 for var in domain)
    shortened = GuardedElement(limits.counts, tensor, element.conditions)
    return copy.statements(shortened) if space is Space.UB and not is_strided and copy.is_one_copy(shortened) else None


def stays_on_vector_unit(value: Expr) -> bool:
    """Whether the value has none of the operations on data that selection may leave to a scalar loop."""
    return not any(
        part.loads and ((part.dtype.bits == 64 and part.dtype is not INDEX) or getattr(part, "name", "") in _DIVISIONS)
        for part in subexpressions(value)
    )


def _is_harmless_anywhere(value: Expr) -> bool:
    """Whether a value may be computed where its guards fail: in range, and with no junk for the scalar unit to read."""
    return stays_on_vector_unit(value) and not any(in_range(part) for part in value.loads if not _is_tensor(part))


def _in_turn(domain: Domain, guards: Conditions, target: Load, value: Expr) -> Domain:
    """The variables whose values must take turns, because they update the same elements, as in a histogram."""
    position = flatten(target.indices, target.buffer.shape)
    steps = [stride_of(position, var) for var in domain]
    if all(var in target.variables for var in domain):
        updates = any(element.buffer.root is target.buffer.root for element in value.loads)
        if not updates or (None not in steps and len(set(steps)) == len(steps)):
            return {}
    store = [Store(target.buffer, target.indices, select(all_of(*guards), value, 0))]
    return {var: extent for var, extent in domain.items() if conflict(var, store, others=domain)}


def _limits_a_copy(guard: Expr, domain: Domain, own: Domain) -> bool:
    """Whether a guard narrows what is read without breaking the copy into single elements."""
    named: list[Var] = [var for var in domain if var in guard.variables]
    if not named:
        return True
    if any(var not in own for var in named) or any(not element.variables.isdisjoint(domain) for element in guard.loads):
        return False
    return not Limits.of({named[-1]: domain[named[-1]]}, (guard,)).others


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
