"""Plan the edges of every block, from the innermost out."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field

from tilewright.errors import CompileError
from tilewright.ir.algebra import FALSE
from tilewright.ir.buffer import Core
from tilewright.ir.expr import MAX_INLINED_DEPTH, Expr, Var
from tilewright.ir.stmt import Barrier, Block, For, If, Kernel, Let, Pipe, SetFlag, Stmt, SyncAll, WaitFlag
from tilewright.ir.visit import bodies, own_variables, substitute
from tilewright.passes.context import Context
from tilewright.passes.cores import has_manual_hand_offs
from tilewright.passes.select.cube.unit import cube_unit
from tilewright.passes.split_cores import active_cores
from tilewright.passes.sync.accesses import Access, Lane, accesses_of
from tilewright.passes.sync.cover import Cover
from tilewright.passes.sync.hazards import MAX_DISTANCE, Policy, find_hazards
from tilewright.passes.sync.ordering import LANES, Edge, Ordering
from tilewright.passes.sync.sequence import Guard, Sequence

_RUN_AHEAD = 4  # trips that one core may gain on the other where no hazard holds it back


@dataclass
class Plan:
    """A block, the plans of the blocks inside each of its statements, and the edges to add to it.

    The rest is how it looks from outside: its `accesses`, and the pairs of lanes that a pass `through` it orders.
    """

    sequence: Sequence
    loop: For | None
    inner: list[list[Plan]] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
    through: list[tuple[Lane, Lane]] = field(default_factory=list)


def plan_kernel(kernel: Kernel, context: Context) -> Plan:
    config = context.config
    between = config.auto_cross_core_sync and not has_manual_hand_offs(kernel.body)
    ids = {*kernel.block_vars, *kernel.symbols, *([kernel.vid] if kernel.vid else [])}
    planner = _Planner(
        kernel.body,
        Policy(config.auto_sync, between),
        active_cores(kernel),
        ids,
        {kernel.vid} if kernel.vid else set(),
        cube_unit(context.chip).waits_by_pipe,
    )
    return planner.plan(kernel.body, None, None, divergent=False)


@dataclass
class _Planner:
    whole: Block
    policy: Policy
    cores: list[Core]
    constant: set[Var]  # variables that keep one value for as long as a core runs
    per_core: set[Var]  # variables that differ between the two Vector cores
    waits_by_pipe: bool
    values: dict[Var, Expr] = field(default_factory=dict)

    def plan(self, block: Block, loop: For | None, outermost: For | None, divergent: bool) -> Plan:
        sequence = Sequence(block)
        plan, items = Plan(sequence, loop), []
        diverging: set[Guard] = set()
        for at, stmt in enumerate(sequence.statements):
            self._note_value(stmt)
            diverges = bool(bodies(stmt)) and not self.per_core.isdisjoint(own_variables(stmt))
            if diverges and at in sequence.branches:
                diverging.add(sequence.branches[at])
            diverges = diverges or divergent or not diverging.isdisjoint(sequence.guards[at])
            inner_loop = stmt if isinstance(stmt, For) else None
            blocks = () if at in sequence.branches else bodies(stmt)
            plan.inner.append([self.plan(body, inner_loop, outermost or inner_loop, diverges) for body in blocks])
            own = [] if bodies(stmt) else accesses_of(stmt, self.cores)
            items.append(own + [access for inner in plan.inner[-1] for access in inner.accesses])
        given = [*self._authors_edges(sequence, loop), *_edges_through(plan)]
        resolved = [[access.substituted(self.values) for access in accesses] for accesses in items]
        hazards = find_hazards(sequence, resolved, loop, self.policy)
        if loop and loop is outermost:
            hazards = [hazard for hazard in hazards if hazard.distance < loop.trips.hi]
        lanes = [{access.lane for access in accesses} for accesses in items]
        ordering = Ordering(sequence, bool(loop), given)
        plan.edges = Cover(sequence, lanes, ordering, self.waits_by_pipe).edges(hazards)
        plan.edges += _holding_back(plan, ordering) if loop else []
        crossing = next((edge for edge in plan.edges if edge.crosses_cores), None)
        if crossing and divergent:
            raise CompileError(
                "this passes data between the Cube and the Vector cores under control flow that depends on `vid`",
                sequence.statements[crossing.target].span,
                "The Cube hears from its two Vector cores only together: give both the same path to the hand-off.",
            )
        if block is not self.whole:
            self._sum_up(plan, items, given, has_own_tokens=loop is outermost)
        return plan

    def _note_value(self, stmt: Stmt) -> None:
        if isinstance(stmt, Let):
            if not self.per_core.isdisjoint(stmt.value.variables):
                self.per_core.add(stmt.var)
            if stmt.value.is_pure and not stmt.var.mutable:
                if (value := self._resolved(stmt.value)).depth <= MAX_INLINED_DEPTH:
                    self.values[stmt.var] = value

    def _resolved(self, value: Expr) -> Expr:
        return substitute(value, {var: self.values[var] for var in value.variables if var in self.values})

    def _authors_edges(self, sequence: Sequence, loop: For | None) -> Iterator[Edge]:
        """What the author's own flags and barriers are sure to order. A wait follows every earlier set of its id."""
        sets: dict[tuple[Lane, Lane, Expr, Guard | None], list[int]] = {}
        waits: list[tuple[Lane, Lane, Expr, int]] = []
        for at, stmt in enumerate(sequence.statements):
            for core in [stmt.core] if stmt.core else self.cores:
                if isinstance(stmt, (Barrier, SyncAll)):
                    lane = Lane(core, stmt.pipe if isinstance(stmt, Barrier) else Pipe.ALL)
                    joined = self.cores if isinstance(stmt, SyncAll) and not stmt.core else [core]
                    for other in joined:
                        yield Edge(lane, at - 1, lane._replace(core=other), at + 1, guard=sequence.innermost(at))
                elif isinstance(stmt, (SetFlag, WaitFlag)) and stmt.id.is_pure:
                    event = (Lane(core, stmt.src), Lane(core, stmt.dst), self._resolved(stmt.id))
                    if isinstance(stmt, SetFlag):
                        sets.setdefault((*event, sequence.innermost(at)), []).append(at)
                    else:
                        waits.append((*event, at))
        for src, dst, number, at in waits:
            for distance in range(MAX_DISTANCE if loop else 1):
                then = substitute(number, {loop.var: loop.var + distance}) if loop and distance else number
                around = () if distance else sequence.guards[at]
                sure = (sets.get((src, dst, then, guard), []) for guard in (None, *around))
                end = len(sequence) if distance else at
                if found := [places[count - 1] for places in sure if (count := bisect.bisect(places, end))]:
                    yield Edge(src, max(found), dst, at, distance, sequence.innermost(at))
                    break

    def _sum_up(self, plan: Plan, items: list[list[Access]], given: list[Edge], has_own_tokens: bool) -> None:
        sequence, loop, end = plan.sequence, plan.loop, len(plan.sequence)
        rings = [edge for edge in plan.edges if edge.distance and has_own_tokens]
        edges = [edge for edge in given + plan.edges if not edge.distance]
        edges += [
            dataclasses.replace(ring, source=-1, distance=0) for ring in rings
        ]  # tokens handed out before the loop
        edges += [dataclasses.replace(ring, target=end, distance=0) for ring in rings]  # and collected after it
        ordering = Ordering(sequence, False, edges)
        lanes = list(dict.fromkeys(lane for edge in edges for lane in LANES[edge.src.core]))
        bound = {stmt.var for stmt in sequence.statements if isinstance(stmt, Let)}
        # A name for a function of the loop variable knows its range under its guard, which the function does not.
        own_range = {loop.var} if loop else set()
        spelt_out = {v: self.values[v] for v in bound if v in self.values and not self.values[v].variables <= own_range}
        follows: dict[Guard | None, dict[Lane, dict[Lane, int]]] = {}
        seen: dict[Access, Access] = {}
        for at, accesses in enumerate(items):
            guard = sequence.innermost(at)
            if accesses and guard not in follows:
                follows[guard] = {
                    lane: ordering.reached(lane, (), -1, guard.closing - 1 if guard else end) for lane in lanes
                }
            for access in accesses:
                own = (access.lane, *access.before)
                before = {
                    lane for lane, when in follows[guard].items() if any(when.get(x, 3 * end) <= 3 * at for x in own)
                }
                after = frozenset(ordering.reached(access.lane, access.after, at, end))
                access = access.substituted(spelt_out).widened(bound)
                steady = {loop.turn} if loop and access.variables - self.constant <= {loop.turn} else set()
                access = access.widened((loop.var, loop.turn)) if loop else access
                access = dataclasses.replace(
                    access, before=access.before | before, after=after, streams=access.streams | steady
                )
                seen.setdefault(access, access)
        plan.accesses = list(seen)
        if loop and loop.trips.lo >= 1 and loop.done is FALSE:
            plan.through = [(src, dst) for src in lanes for dst in ordering.reached(src, (), -1, end)]


def _edges_through(plan: Plan) -> Iterator[Edge]:
    for at, inner in enumerate(plan.inner):
        for src, dst in (pair for block in inner for pair in block.through):
            yield Edge(src, at - 1, dst, at + 1, guard=plan.sequence.innermost(at), holds_one_pipe=True)


def _cross_edges(plan: Plan) -> list[Edge]:
    """The cross-core edges that a trip may pass, outside any inner loop."""
    found = [edge for edge in plan.edges if edge.crosses_cores]
    for stmt, inner in zip(plan.sequence.statements, plan.inner, strict=True):
        if isinstance(stmt, If):
            found += [edge for branch in inner for edge in _cross_edges(branch)]
    return found


def _holding_back(plan: Plan, ordering: Ordering) -> Iterator[Edge]:
    """A cross-core flag counts only to 15, so the pipe that sets one must hear back from the pipe that waits."""
    last = len(plan.sequence) - 1
    for edge in _cross_edges(plan):
        held = LANES[edge.dst.core] if edge.holds_core else ()
        if edge.src in ordering.reached(edge.dst, held, last, last + len(plan.sequence) * (MAX_DISTANCE + 2)):
            continue
        setter, waiter = edge.src.core, edge.dst.core
        note = f"keeps the {setter.value} core within {_RUN_AHEAD} trips of the {waiter.value} core"
        src, dst = (edge.dst, edge.src) if edge.holds_one_pipe else (Lane(waiter, Pipe.MTE2), Lane(setter, Pipe.S))
        answer = Edge(src, last, dst, 0, _RUN_AHEAD, note=note, holds_one_pipe=edge.holds_one_pipe)
        ordering.add(answer)
        yield answer
