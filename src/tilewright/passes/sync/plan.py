"""Choose the edges that cover each block's hazards, from the innermost blocks out."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

from tilewright.errors import CompileError
from tilewright.ir.buffer import Core
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Barrier, Block, For, If, Kernel, Let, Pipe, SetFlag, Stmt, SyncAll, WaitFlag
from tilewright.ir.visit import bodies, own_variables, substitute
from tilewright.passes.context import Context
from tilewright.passes.cores import has_manual_cross_core_sync
from tilewright.passes.split_cores import active_cores
from tilewright.passes.sync.accesses import Access, Lane, accesses_of
from tilewright.passes.sync.hazards import MAX_DISTANCE, Hazard, Policy, find_hazards
from tilewright.passes.sync.ordering import LANES, Edge, Ordering

_RUN_AHEAD = 4  # trips that one core may gain on the other where no hazard holds it back


@dataclass
class Plan:
    """A block, the plans of the blocks inside each of its statements, and the edges to add to it."""

    block: Block
    inner: list[list[Plan]]
    loop: For | None
    edges: list[Edge] = field(default_factory=list)


def plan_kernel(kernel: Kernel, context: Context) -> Plan:
    config = context.config
    between = config.auto_cross_core_sync and not has_manual_cross_core_sync(kernel.body)
    policy = Policy(config.auto_sync, between)
    planner = _Planner(policy, active_cores(kernel), {kernel.vid} if kernel.vid else set())
    return planner.plan(kernel.body, None, nested=False, divergent=False)[0]


@dataclass
class _Planner:
    policy: Policy
    cores: list[Core]
    per_core: set[Var]  # variables that differ between the two Vector cores
    values: dict[Var, Expr] = field(default_factory=dict)

    def plan(self, block: Block, loop: For | None, nested: bool, divergent: bool) -> tuple[Plan, list[Access]]:
        """The block's plan, and its accesses as the block around it sees them."""
        plan, items = Plan(block, [], loop), []
        for stmt in block:
            accesses = [] if bodies(stmt) else accesses_of(stmt, self.cores, self.values)
            self._note_value(stmt)
            diverges = divergent or (bool(bodies(stmt)) and not self.per_core.isdisjoint(own_variables(stmt)))
            plan.inner.append([])
            for body in bodies(stmt):
                inner_loop = stmt if isinstance(stmt, For) else None
                inner, seen = self.plan(body, inner_loop, nested or loop is not None, diverges)
                plan.inner[-1].append(inner)
                accesses += seen
            items.append(accesses)
        ordering = Ordering(len(block), loop is not None)
        for edge in self._given_edges(block, loop):
            ordering.add(edge)
        hazards = find_hazards(items, loop, self.policy)
        if loop and not nested:
            hazards = [hazard for hazard in hazards if hazard.distance < loop.trips.hi]
        plan.edges = _cover(hazards, ordering, len(block))
        if loop:
            _hold_back(plan, ordering)
        crossing = next((edge for edge in plan.edges if edge.crosses_cores), None)
        if crossing and divergent:
            raise CompileError(
                "this passes data between the Cube and the Vector cores under a condition that depends on `vid`",
                block[crossing.target].span,
                "The Cube hears from its two Vector cores only together: move the hand-off out of the condition.",
            )
        return plan, _seen_from_outside(plan, items, ordering)

    def _note_value(self, stmt: Stmt) -> None:
        if isinstance(stmt, Let):
            if not self.per_core.isdisjoint(stmt.value.variables):
                self.per_core.add(stmt.var)
            if stmt.value.is_pure and not stmt.var.mutable:
                self.values[stmt.var] = self._resolved(stmt.value)

    def _resolved(self, value: Expr) -> Expr:
        return substitute(value, {var: self.values[var] for var in value.variables if var in self.values})

    def _given_edges(self, block: Block, loop: For | None) -> list[Edge]:
        """What the author's own flags and barriers are sure to order. A wait follows every earlier set of its id."""
        edges = []
        sets: dict[tuple[Lane, Lane], list[tuple[int, Expr]]] = {}
        waits: list[tuple[Lane, Lane, int, Expr]] = []
        for at, stmt in enumerate(block):
            for core in [stmt.core] if stmt.core else self.cores:
                if isinstance(stmt, (Barrier, SyncAll)):
                    lane = Lane(core, stmt.pipe if isinstance(stmt, Barrier) else Pipe.ALL)
                    edges.append(Edge(lane, at - 1, lane, at + 1))
                elif isinstance(stmt, (SetFlag, WaitFlag)) and stmt.id.is_pure:
                    pair, number = (Lane(core, stmt.src), Lane(core, stmt.dst)), self._resolved(stmt.id)
                    if isinstance(stmt, SetFlag):
                        sets.setdefault(pair, []).append((at, number))
                    else:
                        waits.append((*pair, at, number))
        for src, dst, at, number in waits:
            for distance in range(MAX_DISTANCE if loop else 1):
                then = substitute(number, {loop.var: loop.var + distance}) if loop and distance else number
                found = [
                    where for where, other in sets.get((src, dst), ()) if other is then and (distance or where < at)
                ]
                if found:
                    edges.append(Edge(src, found[-1], dst, at, distance))
                    break
        return edges


def _cover(hazards: list[Hazard], ordering: Ordering, length: int) -> list[Edge]:
    """Flags first, the tightest first, since each may imply others; then the barriers that are still missing."""

    def add_missing(candidates: list[Hazard]) -> list[Edge]:
        added = []
        for h in candidates:
            dsts, target = {h.later.lane, *h.later.before}, h.target + h.distance * length
            if h.earlier.lane in h.later.before or ordering.orders(
                h.earlier.lane, h.earlier.after, h.source, dsts, target
            ):
                continue
            added.append(_edge(h))
            ordering.add(added[-1])
        return added

    def without_implied(edges: list[Edge]) -> list[Edge]:
        kept = []
        for edge in sorted(edges, key=lambda edge: edge.source - edge.target - edge.distance * length):
            ordering.remove(edge)
            dst = Lane(edge.dst.core, Pipe.S) if edge.crosses_cores else edge.dst
            if edge.src.pipe is Pipe.ALL or not ordering.orders(
                edge.src, (), edge.source, [dst], edge.target + edge.distance * length
            ):
                ordering.add(edge)
                kept.append(edge)
        return sorted(kept, key=lambda edge: edge.target)

    flags = [hazard for hazard in hazards if hazard.earlier.lane != hazard.later.lane]
    flags.sort(key=lambda h: (h.distance > 0, h.target + h.distance * length - h.source, h.target))
    edges = without_implied(add_missing(flags))
    same_lane = [hazard for hazard in hazards if hazard.earlier.lane == hazard.later.lane]
    within = [hazard for hazard in same_lane if not hazard.distance]
    barriers = add_missing(within)
    across = add_missing(
        sorted((hazard for hazard in same_lane if hazard.distance), key=lambda h: (h.distance, h.target))
    )
    if across:  # which may do the work of some of the others
        for edge in barriers:
            ordering.remove(edge)
        barriers = add_missing(within)
    return edges + across + barriers


def _edge(hazard: Hazard) -> Edge:
    src, dst, note = hazard.earlier.lane, hazard.later.lane, _note(hazard)
    if src.core is dst.core is Core.CUBE and Pipe.S in (
        src.pipe,
        dst.pipe,
    ):  # the Cube has no events with its scalar pipe
        src = dst = Lane(Core.CUBE, Pipe.ALL)
    if src == dst:
        return Edge(src, hazard.target - 1, dst, hazard.target, note=note)
    return Edge(src, hazard.source, dst, hazard.target, hazard.distance, note)


def _note(hazard: Hazard) -> str:
    def verb(access: Access) -> str:
        moved = access.buffer.space.core and access.lane.pipe is (Pipe.MTE2 if access.writes else Pipe.MTE3)
        word = ("loaded" if moved else "written") if access.writes else ("stored" if moved else "read")
        return word + (f" at line {access.span.line}" if access.span else "")

    a, b = hazard.earlier, hazard.later
    earlier = verb(a) + (
        "" if not hazard.distance else " last trip" if hazard.distance == 1 else f", {hazard.distance} trips back"
    )
    return (
        f"{a.buffer.name}: {earlier}, "
        + ("" if a.buffer is b.buffer else f"its bytes reused by {b.buffer.name}, ")
        + verb(b)
    )


def _cross_edges(plan: Plan) -> list[Edge]:
    """The cross-core edges that every trip may pass, outside any inner loop."""
    found = [edge for edge in plan.edges if edge.crosses_cores]
    for stmt, inner in zip(plan.block, plan.inner, strict=True):
        if isinstance(stmt, If):
            found += [edge for branch in inner for edge in _cross_edges(branch)]
    return found


def _hold_back(plan: Plan, ordering: Ordering) -> None:
    """A cross-core flag counts only to 15, so a core that signals the other must hear back from it."""
    answered = {edge.src.core for edge in plan.edges if edge.crosses_cores}
    for core in Core:
        other = next(other for other in Core if other is not core)
        if other not in answered and any(edge.src.core is core for edge in _cross_edges(plan)):
            note = f"keeps the {core.value} core within {_RUN_AHEAD} trips of the {other.value} core"
            edge = Edge(Lane(other, Pipe.MTE2), len(plan.block) - 1, Lane(core, Pipe.S), 0, _RUN_AHEAD, note)
            plan.edges.append(edge)
            ordering.add(edge)


def _seen_from_outside(plan: Plan, items: list[list[Access]], ordering: Ordering) -> list[Access]:
    loop, length = plan.loop, len(plan.block)
    bound = {stmt.var for stmt in plan.block if isinstance(stmt, Let)}
    lanes = {lane for edge in plan.edges for lane in LANES[edge.src.core]} or {
        lane for a in items for x in a for lane in LANES[x.lane.core]
    }
    # The moments at which each lane comes to follow all that another did before the block began.
    follows = {lane: ordering.reached(lane, (), -3, 3 * length - 1) for lane in lanes}
    seen: dict[Access, Access] = {}
    for at, accesses in enumerate(items):
        for access in accesses:
            own = (access.lane, *access.before)
            before = {lane for lane, times in follows.items() if any(times.get(x, 3 * at + 1) <= 3 * at for x in own)}
            after = ordering.reached(access.lane, access.after, 3 * at, 3 * length - 1)
            access = access.widened(bound)
            streams = access.streams
            if loop:
                streams |= {loop.turn} if access.variables <= {loop.turn} else set()
                access = access.widened((loop.var, loop.turn))
            access = dataclasses.replace(access, before=access.before | before, after=frozenset(after), streams=streams)
            seen.setdefault(access, access)
    return list(seen)
