"""BlockSync the edges of every block, from the innermost out."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tilewright.analysis.bindings import Bindings
from tilewright.analysis.cores import active_cores
from tilewright.analysis.manual_sync import orders_cores_by_hand
from tilewright.errors import CompileError
from tilewright.ir.algebra import FALSE
from tilewright.ir.buffer import Core, Space
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Block, For, If, Kernel, Let, Pipe, Stmt
from tilewright.ir.visit import bodies, own_variables
from tilewright.passes.context import Context
from tilewright.passes.sync.accesses import Access, Queue, accesses_of
from tilewright.passes.sync.cover import Cover
from tilewright.passes.sync.given import given_edges
from tilewright.passes.sync.hazards import MAX_DISTANCE, Policy, find_hazards
from tilewright.passes.sync.ordering import QUEUES, Edge, Ordering
from tilewright.passes.sync.sequence import Guard, Sequence
from tilewright.target.cube import cube_unit

_RUN_AHEAD = 4  # iterations that one core may gain on the other where no hazard holds it back


@dataclass
class BlockSync:
    """A block, the plans of the blocks inside each of its statements, and the edges to add to it.

    The rest is how it looks from outside: its `accesses`, and the pairs of queues that a pass `through` it orders.
    """

    sequence: Sequence
    loop: For | None
    inner: list[list[BlockSync]] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
    through: list[tuple[Queue, Queue]] = field(default_factory=list)


def plan_kernel(kernel: Kernel, context: Context) -> BlockSync:
    config = context.config
    between = config.auto_cross_core_sync and not orders_cores_by_hand(kernel.body)
    ids = {*kernel.block_vars, *kernel.symbols, *([kernel.vid] if kernel.vid else [])}
    planner = _Planner(
        kernel.body,
        Policy(config.auto_sync, between, config.thresholds.remembered_accesses),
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
    bindings: Bindings = field(default_factory=Bindings)

    def plan(self, block: Block, loop: For | None, outermost: For | None, divergent: bool) -> BlockSync:
        """`divergent` says that the two Vector cores may take different paths to the block."""
        sequence = Sequence(block)
        plan = BlockSync(sequence, loop)
        if loop and loop.kind == "pieces" and not self.policy.in_pieces:
            within = dataclasses.replace(self, policy=dataclasses.replace(self.policy, in_pieces=True))
            return within.plan(block, loop, outermost, divergent)
        items = self._plan_inside(plan, outermost, divergent)
        given = [*given_edges(sequence, loop, self.cores, self.bindings), *_edges_through(plan)]
        resolved = [[access.substituted(self.bindings.values) for access in accesses] for accesses in items]
        hazards = find_hazards(sequence, resolved, loop, self.policy)
        if loop and loop is outermost:
            hazards = [hazard for hazard in hazards if hazard.distance < loop.iterations.hi]
        queues = [{access.queue for access in accesses} for accesses in items]
        ordering = Ordering(sequence, bool(loop), given)
        plan.edges = Cover(sequence, queues, ordering, self.waits_by_pipe).edges(hazards)
        plan.edges += _holding_back(plan, ordering) if loop else []
        if divergent:
            _refuse_transfers(plan)
        if block is not self.whole:
            self._sum_up(plan, items, _one_pass(plan, given, has_own_tokens=loop is outermost))
        return plan

    def _plan_inside(self, plan: BlockSync, outermost: For | None, divergent: bool) -> list[list[Access]]:
        """Plan the blocks within each statement. The result is what each statement touches, those blocks included."""
        sequence, items = plan.sequence, []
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
        return items

    def _note_value(self, stmt: Stmt) -> None:
        if isinstance(stmt, Let):
            if not self.per_core.isdisjoint(stmt.value.variables):
                self.per_core.add(stmt.var)
            self.bindings.take(stmt, lambda value: value.is_pure)

    def _sum_up(self, plan: BlockSync, items: list[list[Access]], edges: list[Edge]) -> None:
        """Fill in how the block looks from outside, given the edges of one pass through it."""
        sequence, loop, end = plan.sequence, plan.loop, len(plan.sequence)
        ordering = Ordering(sequence, False, edges)
        queues = list(dict.fromkeys(queue for edge in edges for queue in QUEUES[edge.src.core]))
        outside = self._from_outside(plan)

        @functools.cache
        def follows(guard: Guard | None) -> dict[Queue, dict[Queue, int]]:
            return {queue: ordering.reached(queue, (), -1, guard.closing - 1 if guard else end) for queue in queues}

        seen: dict[Access, None] = {}
        for at, accesses in enumerate(items):
            for access in accesses:
                own, arrivals = (access.queue, *access.before), follows(sequence.innermost(at)).items()
                before = {queue for queue, when in arrivals if any(when.get(x, 3 * end) <= 3 * at for x in own)}
                after = frozenset(ordering.reached(access.queue, access.after, at, end))
                seen[dataclasses.replace(outside(access), before=access.before | before, after=after)] = None
        plan.accesses = list(seen)
        if loop and loop.iterations.lo >= 1 and loop.done is FALSE:
            plan.through = [(src, dst) for src in queues for dst in ordering.reached(src, (), -1, end)]

    def _from_outside(self, plan: BlockSync) -> Callable[[Access], Access]:
        """What widens an access over all values of the block's own variables."""
        loop, values = plan.loop, self.bindings.values
        bound = {stmt.var for stmt in plan.sequence.statements if isinstance(stmt, Let)}
        # A name for a function of the loop variable keeps its own range, which is tighter under its guard.
        own_range = {loop.var} if loop else set()
        spelt_out = {var: values[var] for var in bound if var in values and not values[var].variables <= own_range}

        def widened(access: Access) -> Access:
            restarts = loop and loop.var in access.substituted(values).widened(bound).in_turn(loop).variables
            access = access.substituted(spelt_out).widened(bound)
            if loop is None:
                return access
            access, is_tensor = access.in_turn(loop), access.buffer.space is Space.GM and not access.buffer.is_workspace
            restarts = restarts or (loop.kind == "members" and is_tensor) or (self.policy.in_pieces and access.writes)
            streams = {loop.counter} if access.variables - self.constant <= {loop.counter} and not restarts else set()
            return dataclasses.replace(access.widened((loop.var, loop.counter)), streams=access.streams | streams)

        return widened


def _cross_edges(plan: BlockSync) -> list[Edge]:
    """The cross-core edges that an iteration may pass, outside any inner loop."""
    found = [edge for edge in plan.edges if edge.crosses_cores]
    for stmt, inner in zip(plan.sequence.statements, plan.inner, strict=True):
        if isinstance(stmt, If):
            found += [edge for branch in inner for edge in _cross_edges(branch)]
    return found


def _holding_back(plan: BlockSync, ordering: Ordering) -> Iterator[Edge]:
    """A cross-core flag counts only to 15, so the pipe that sets one must hear back from the pipe that waits."""
    last = len(plan.sequence) - 1
    for edge in _cross_edges(plan):
        held = QUEUES[edge.dst.core] if edge.holds_core else ()
        if edge.src in ordering.reached(edge.dst, held, last, last + len(plan.sequence) * (MAX_DISTANCE + 2)):
            continue
        setter, waiter = edge.src.core, edge.dst.core
        note = f"keeps the {setter.value} core within {_RUN_AHEAD} iterations of the {waiter.value} core"
        src, dst = (edge.dst, edge.src) if edge.holds_one_pipe else (Queue(waiter, Pipe.MTE2), Queue(setter, Pipe.S))
        answer = Edge(src, last, dst, 0, _RUN_AHEAD, note=note, holds_one_pipe=edge.holds_one_pipe)
        ordering.add(answer)
        yield answer


def _edges_through(plan: BlockSync) -> Iterator[Edge]:
    for at, inner in enumerate(plan.inner):
        for src, dst in (pair for block in inner for pair in block.through):
            yield Edge(src, at - 1, dst, at + 1, guard=plan.sequence.innermost(at), holds_one_pipe=True)


def _one_pass(plan: BlockSync, given: list[Edge], has_own_tokens: bool) -> list[Edge]:
    """The edges as code around the block sees them. A ring's tokens are handed out before it and collected after."""
    rings = [edge for edge in plan.edges if edge.distance and has_own_tokens]
    return [
        *(edge for edge in given + plan.edges if not edge.distance),
        *(dataclasses.replace(ring, source=-1, distance=0) for ring in rings),
        *(dataclasses.replace(ring, target=len(plan.sequence), distance=0) for ring in rings),
    ]


def _refuse_transfers(plan: BlockSync) -> None:
    for edge in plan.edges:
        if edge.crosses_cores:
            raise CompileError(
                "this passes data between the Cube and the Vector cores under control flow that depends on `vid`",
                plan.sequence.statements[edge.target].span,
                "The Cube hears from its two Vector cores only together: give both the same path to the transfer.",
            )
