"""Give each edge its flag ids, and write the edges out as statements.

An edge across iterations is a ring of tokens, handed out before the loop and collected after it. Where ids allow, that
is done around the outermost loop, so that an inner loop need not drain each time it ends. An edge for which no id is
free has its set moved down to its wait: that orders more, never less, and one spare id serves all such pairs.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilewright.analysis.intervals import Interval, IntervalSet
from tilewright.errors import CompileError
from tilewright.ir.algebra import ZERO, const
from tilewright.ir.buffer import Core
from tilewright.ir.expr import Expr
from tilewright.ir.instr import Instr
from tilewright.ir.stmt import Barrier, Block, For, Kernel, Pipe, SetCrossFlag, SetFlag, Stmt, WaitCrossFlag, WaitFlag
from tilewright.ir.visit import walk, with_bodies
from tilewright.passes.config import Thresholds
from tilewright.passes.sync.ordering import Edge
from tilewright.passes.sync.plan import BlockSync
from tilewright.passes.sync.sequence import End, Guard
from tilewright.target.pipes import CROSS_CORE_IDS

_ALWAYS = (-1, 1 << 60)


@dataclass(eq=False)
class _Event:
    """An edge's claim on ids. `first` stays None if it gets none of its own; `around` is the loop its tokens span."""

    edge: Edge
    loop: For | None
    depth: int
    interval: Interval
    outermost: tuple[For, Interval] | None
    first: int | None = None
    around: For | None = None

    @property
    def pool(self) -> object:
        return None if self.edge.crosses_cores else (self.edge.src, self.edge.dst)

    @property
    def width(self) -> int:
        """An event is one bit, so each token in flight has its own id; a cross-core flag is a counter."""
        edge = self.edge
        return 1 if edge.crosses_cores else max(edge.distance + (edge.target > edge.source), 1)

    def id(self, iterations_back: int) -> Expr:
        assert self.first is not None
        return self.first + ((self.loop.counter - iterations_back) % self.width if self.loop else ZERO)


def written_out(plan: BlockSync, kernel: Kernel, limits: Thresholds) -> Block:
    events = list(_events(plan, itertools.count(), []))
    spare = _assign_ids(events, kernel, limits)
    return _Writer(events, spare).block(plan)


def _events(plan: BlockSync, clock: Iterator[int], loops: list[tuple[For, list[int]]]) -> list[_Event]:
    """The flags of a plan and of those inside it. A loop's interval is filled in once its end is known."""
    events: list[_Event] = []
    extent = [next(clock)]
    loops = [*loops, (plan.loop, extent)] if plan.loop else loops
    starts, ends = [], []
    for inner in plan.inner:
        starts.append(next(clock))
        events += [event for block in inner for event in _events(block, clock, loops)]
        ends.append(next(clock))
    extent.append(next(clock))
    for edge in plan.edges:
        if edge.is_flag:
            interval = (extent[0], extent[1]) if edge.distance else (ends[edge.source], starts[edge.target])
            events.append(_Event(edge, plan.loop if edge.distance else None, len(loops), interval, None))
    if plan.loop and len(loops) == 1:
        for event in events:
            event.outermost = (plan.loop, (extent[0], extent[1]))
    return events


def _assign_ids(events: list[_Event], kernel: Kernel, limits: Thresholds) -> dict[object, int]:
    """Give events their ids, those of the innermost loops first; the result holds the spare id of each pipe pair."""
    spare: dict[object, int] = {}
    pools: dict[object, list[_Event]] = {}
    for event in sorted(events, key=lambda event: (-event.depth, not event.edge.distance, event.interval)):
        pools.setdefault(event.pool, []).append(event)
    for members in pools.values():
        ids = _unused_ids(members[0].edge, kernel, limits)
        if not _share_out(members, ids):
            for key in dict.fromkeys(_spare_key(event.edge) for event in members):
                if ids:
                    spare[key] = ids.pop()
            _share_out(members, ids)
    return spare


def _spare_key(edge: Edge) -> object:
    return edge.src if edge.crosses_cores else (edge.src, edge.dst)


def _unused_ids(edge: Edge, kernel: Kernel, limits: Thresholds) -> list[int]:
    """The ids of an edge's kind that the author's own flags leave free."""
    if edge.crosses_cores:
        theirs = [stmt.id for stmt in walk(kernel.body) if isinstance(stmt, (SetCrossFlag, WaitCrossFlag))]
        return _other_than(theirs, limits.cross_core_ids)
    theirs = [
        stmt.id
        for stmt in walk(kernel.body)
        if isinstance(stmt, (SetFlag, WaitFlag))
        and (stmt.core, stmt.src, stmt.dst) == (edge.src.core, edge.src.pipe, edge.dst.pipe)
    ]
    if (edge.src.pipe, edge.dst.pipe) == (Pipe.S, Pipe.V):
        theirs += [ZERO for stmt in walk(kernel.body) if isinstance(stmt, Instr) and stmt.opcode.starts_on_scalar]
    return _other_than(theirs, limits.event_ids)


def _other_than(ids: list[Expr], count: int) -> list[int]:
    return [number for number in range(count) if not any(used.lo <= number <= used.hi for used in ids)]


def _share_out(events: list[_Event], ids: list[int]) -> bool:
    """Whether every event got ids of its own."""
    bookings = {number: IntervalSet() for number in ids}

    def own(event: _Event, first: int) -> list[IntervalSet]:
        return [bookings[number] for number in range(first, first + event.width) if number in bookings]

    def claim(event: _Event, interval: Interval) -> bool:
        # Sets of different pipes can arrive in any order, so a cross-core id is never used for two things.
        interval = _ALWAYS if event.edge.crosses_cores else interval
        for first in ids:
            if len(wanted := own(event, first)) == event.width and all(each.is_free(interval) for each in wanted):
                for each in wanted:
                    each.take(interval)
                event.first = first
                return True
        return False

    for event in events:
        event.first = None
        event.around = event.loop if claim(event, event.interval) else None
    for event in events:
        if event.around and event.outermost and event.first is not None:
            held = own(event, event.first)
            for each in held:
                each.give_back(event.interval)
            if claim(event, event.outermost[1]):
                event.around = event.outermost[0]
            else:
                for each in held:
                    each.take(event.interval)
    return all(event.first is not None for event in events)


# A flag or barrier, and the branch that it depends on.
Placed = tuple[Stmt, Guard | None]


class _Writer:
    def __init__(self, events: list[_Event], spare: dict[object, int]) -> None:
        self.events, self.spare = {id(event.edge): event for event in events}, spare
        self._around: dict[int, list[_Event]] = {}
        for event in events:
            self._around.setdefault(id(event.around), []).append(event)

    def block(self, plan: BlockSync) -> Block:
        sequence = plan.sequence
        before, after = self._placed(plan)
        # For each open branch: its statements, and the flags that the path around it must pass as well.
        stack: list[tuple[Guard | None, list[Stmt], list[Stmt]]] = [(None, [], [])]

        def put(placed: Iterable[Placed]) -> None:
            for flag, needs in placed:
                stack[-1][1].append(flag)
                for guard, _, otherwise in stack:
                    if guard and not (needs and guard.holds(needs)):
                        otherwise.append(flag)

        for at, stmt in enumerate(sequence.statements):
            put(before.get(at, ()))
            if at in sequence.branches:
                stack.append((sequence.branches[at], [], []))
            elif isinstance(stmt, End):
                guard, then, otherwise = stack.pop()
                assert guard
                stack[-1][1].append(with_bodies(sequence.statements[guard.opening], (then, otherwise)))
            else:
                stack[-1][1].extend(self._with_tokens(stmt, plan.inner[at]))
            put(after.get(at, ()))
        return tuple(stack[0][1])

    def _placed(self, plan: BlockSync) -> tuple[dict[int, list[Placed]], dict[int, list[Placed]]]:
        before: dict[int, list[Placed]] = {}
        after: dict[int, list[Placed]] = {}
        for edge in plan.edges:
            event, target = self.events.get(id(edge)), plan.sequence.statements[edge.target]
            if event is None:
                waits: list[Stmt] = [Barrier(edge.src.pipe, edge.note, span=target.span, core=edge.src.core)]
            elif event.first is None:
                waits = self._on_the_spot(edge, target)
            else:
                sets = _set(edge, event.id(0), plan.sequence.statements[edge.source])
                after.setdefault(edge.source, []).extend((flag, edge.guard) for flag in sets)
                waits = [_wait(edge, event.id(edge.distance), edge.note, target)]
            before.setdefault(edge.target, []).extend((flag, edge.guard) for flag in waits)
        return before, after

    def _with_tokens(self, stmt: Stmt, inner: list[BlockSync]) -> list[Stmt]:
        written = with_bodies(stmt, map(self.block, inner))
        if not isinstance(stmt, For):
            return [written]
        tokens = [(e.edge, number) for e in self._around.get(id(stmt), ()) for number in _token_ids(e)]
        own = (self.events[id(edge)] for edge in inner[0].edges if edge.distance)
        return [
            *(flag for edge, number in tokens for flag in _set(edge, number, stmt)),
            written,
            *(_wait(edge, number, f"collects a token; {edge.note}", stmt) for edge, number in tokens),
            *(flag for e in own if e.first is None and e.depth == 1 for flag in self._on_the_spot(e.edge, stmt)),
        ]

    def _on_the_spot(self, edge: Edge, place: Stmt) -> list[Stmt]:
        number = self.spare.get(_spare_key(edge))
        if number is not None:
            whole = dataclasses.replace(edge, holds_one_pipe=False)  # several pipes share a spare id
            return [*_set(edge, const(number), place), _wait(whole, const(number), edge.note, place)]
        if edge.crosses_cores:
            raise CompileError(f"the transfers between cores need more than {CROSS_CORE_IDS} flag ids", place.span)
        note = f"{edge.note}; the kernel's own flags leave no event id"
        return [Barrier(Pipe.ALL, note, span=place.span, core=edge.src.core)]


def _token_ids(event: _Event) -> list[Expr]:
    assert event.first is not None
    if event.width == event.edge.distance:
        return [const(event.first + number) for number in range(event.width)]
    return [event.id(back) for back in range(event.edge.distance, 0, -1)]


def _set(edge: Edge, number: Expr, place: Stmt) -> list[Stmt]:
    core, pipe, span = edge.src.core, edge.src.pipe, place.span
    if not edge.crosses_cores:
        return [SetFlag(pipe, edge.dst.pipe, number, span=span, core=core)]
    if pipe is not Pipe.S:
        return [SetCrossFlag(pipe, number, span=span, core=core)]
    carrier = Pipe.FIX if core is Core.CUBE else Pipe.MTE3
    drained = Barrier(Pipe.ALL, "the scalar pipe cannot set a cross-core flag itself", span=span, core=core)
    return [drained, SetCrossFlag(carrier, number, span=span, core=core)]


def _wait(edge: Edge, number: Expr, note: str, place: Stmt) -> Stmt:
    if edge.crosses_cores:
        return WaitCrossFlag(
            number, None if edge.holds_core else edge.dst.pipe, note, span=place.span, core=edge.dst.core
        )
    return WaitFlag(edge.src.pipe, edge.dst.pipe, number, note, span=place.span, core=edge.dst.core)
