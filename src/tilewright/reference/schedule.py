"""Running the cores of a kernel as coroutines.

Of the cores that can go on, the one at the earliest place in the program always does. Without cross-core flags that
is plain program order; with them, a core that waits lets the others pass.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright.analysis.cores import cores_in
from tilewright.analysis.manual_sync import has_manual_cross_core_sync
from tilewright.errors import KernelError
from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.expr import Var
from tilewright.ir.phases import Rounds, phases_of, planned
from tilewright.ir.room import deep_recursion
from tilewright.ir.stmt import (
    Assign,
    Barrier,
    Block,
    Break,
    Continue,
    For,
    If,
    Kernel,
    Let,
    Parallel,
    SetCrossFlag,
    SetFlag,
    Stmt,
    SyncAll,
    WaitCrossFlag,
    WaitFlag,
    While,
)
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import bodies, buffers_in, own_variables, variables_in, walk
from tilewright.reference.operations import perform
from tilewright.reference.state import Memory, State
from tilewright.transforms.cores import assign_cores
from tilewright.transforms.spaces import infer_spaces

Place = tuple[int, ...]  # positions in blocks and iterations of loops, outermost first
Steps = Generator[tuple[Place, Stmt], None, type | None]  # returns Break or Continue if one ended the block
_CONTROL = (For, While, If)


@dataclass(eq=False, slots=True)
class _Actor:
    """One core of one block. With `core` None it stands for all the block's cores."""

    block: int
    core: Core | None
    state: State
    statements: set[int]
    group: list[_Actor]
    ids: dict[Var, int]  # its `vid`, if the kernel has one
    credits: Counter[int] = field(default_factory=Counter)
    sent: Counter[tuple[int, int]] = field(default_factory=Counter)  # sets not yet matched, by mode and id


_SYNC_ALL = -1


@deep_recursion
def interpret(kernel: Kernel, tensors: Mapping[Buffer, np.ndarray], values: Mapping[Var, Any]) -> None:
    """Run a kernel on contiguous arrays, in place. `values` has its scalar parameters and symbolic sizes."""
    memory = Memory()
    memory.bytes.update({buffer: array.reshape(-1).view(np.uint8) for buffer, array in tensors.items()})
    for tensor in kernel.shared:
        memory.allocate(tensor, State(dict(values), memory, memory, memory).integers(tensor.shape))
    _follow(planned(kernel, [[assign_cores(infer_spaces(phase))] for phase in phases_of(kernel)]), memory, values)


def _follow(plan: Sequence[Kernel | Rounds[Kernel]], memory: Memory, values: Mapping[Var, Any]) -> None:
    for step in plan:
        if isinstance(step, Kernel):
            _interpret_phase(step, memory, values)
            continue
        while State(dict(values), memory, memory, memory).value(step.condition):
            _follow(step.body, memory, values)


def _interpret_phase(kernel: Kernel, memory: Memory, values: Mapping[Var, Any]) -> None:
    groups = _groups(kernel, memory, values)
    is_grid_wide = any(isinstance(stmt, SyncAll) or getattr(stmt, "mode", 2) == 0 for stmt in walk(kernel.body))
    with np.errstate(all="ignore"):
        for actors in [list(itertools.chain(*groups))] if is_grid_wide else groups:
            _run(kernel.body, actors)


def _groups(kernel: Kernel, tensors: Memory, values: Mapping[Var, Any]) -> Iterator[list[_Actor]]:
    cores: list[Core | None] = [None]
    if kernel.vid or has_manual_cross_core_sync(kernel.body):
        present = cores_in(kernel.body) or {Core.VECTOR}
        cores = [core for core in (Core.CUBE, Core.VECTOR, *[Core.VECTOR] * bool(kernel.vid)) if core in present]
    work = {core: _work_of(kernel.body, core) for core in cores}
    pinned = [b.root for b in buffers_in(kernel.body) if b.space is Space.UB]
    pinned_bytes = max((b.address + b.size_bytes for b in pinned if b.address is not None), default=0)
    grid = State(dict(values), tensors, tensors, tensors).integers(kernel.grid)
    for block, point in enumerate(itertools.product(*map(range, reversed(grid)))):
        cube, ubs = Memory(), (Memory(pinned_bytes), Memory(pinned_bytes))
        group: list[_Actor] = []
        for core in cores:
            vid = sum(actor.core is core for actor in group)
            known = {**values, **dict(zip(kernel.block_vars, reversed(point), strict=True))}
            ids = {kernel.vid: vid} if kernel.vid else {}
            group.append(_Actor(block, core, State(known | ids, tensors, cube, ubs[vid]), work[core], group, ids))
        yield group


def _work_of(body: Block, core: Core | None) -> set[int]:
    """The statements that a core runs: its own operations, and the scalar work and control flow that they need."""
    chosen: set[int] = set()
    needed: set[Var] = set()

    def visit(block: Block, in_chosen_loop: bool) -> bool:
        for stmt in block:
            if isinstance(stmt, _CONTROL):
                inside = in_chosen_loop if isinstance(stmt, If) else id(stmt) in chosen
                wanted = sum(visit(inner, inside) for inner in bodies(stmt)) > 0
            elif isinstance(stmt, (Break, Continue)):
                wanted = in_chosen_loop
            elif isinstance(stmt, (Let, Assign)):
                wanted = stmt.var in needed and (core is None or stmt.core in (None, core) or isinstance(stmt, Let))
            else:
                wanted = not isinstance(stmt, (SetFlag, WaitFlag, Barrier)) and (not core or stmt.core in (None, core))
            if wanted:
                chosen.add(id(stmt))
                needed.update(variables_in((stmt,)) if isinstance(stmt, Parallel) else own_variables(stmt))
        return any(id(stmt) in chosen for stmt in block)

    while True:
        before = len(chosen)
        visit(body, False)
        if len(chosen) == before:
            return chosen


def _steps(block: Block, place: Place, state: State, statements: set[int] | None) -> Steps:
    """Follow the control flow, stopping before each statement. The caller does those that are not control flow."""
    for at, stmt in enumerate(block):
        if statements is not None and id(stmt) not in statements:
            continue
        yield (here := (*place, at)), stmt
        if isinstance(stmt, (Break, Continue)):
            return type(stmt)
        if isinstance(stmt, If):
            arm = stmt.then if state.value(stmt.condition) else stmt.otherwise
            if ended := (yield from _steps(arm, here, state, statements)):
                return ended
        elif isinstance(stmt, (For, While)):
            for iteration in _iterations(stmt, state):
                if (yield from _steps(stmt.body, (*here, iteration), state, statements)) is Break:
                    break
    return None


def _iterations(loop: For | While, state: State) -> Iterator[int]:
    if isinstance(loop, While):
        yield from itertools.takewhile(lambda _: state.value(loop.condition), itertools.count())
        return
    for iteration in range(*state.integers((loop.start, loop.stop))):
        if state.value(loop.done):
            return
        state.values[loop.var] = iteration
        yield iteration


def _run(body: Block, actors: Sequence[_Actor]) -> None:
    steps = {actor: _steps(body, (actor.block,), actor.state, actor.statements) for actor in actors}
    pending = {actor: step for actor in actors if (step := next(steps[actor], None))}
    while pending:
        ready = [actor for actor, (_, stmt) in pending.items() if _can_pass(actor, stmt, actors)]
        if not ready:
            waits = {f"{a.core.value if a.core else 'a'} core at {stmt.span}": None for a, (_, stmt) in pending.items()}
            raise KernelError("deadlock", f"no core can go on; waiting are: {', '.join(waits)}")
        actor = min(ready, key=lambda each: pending[each][0])
        stmt = pending[actor][1]
        try:
            _do(actor, stmt, actors)
            step = next(steps[actor], None)
        except KernelError as error:
            raise KernelError(error.kind, f"{error.message}\n{stmt.span.underlined() if stmt.span else ''}") from None
        if step:
            pending[actor] = step
        else:
            del pending[actor]


def _can_pass(actor: _Actor, stmt: Stmt, actors: Sequence[_Actor]) -> bool:
    if isinstance(stmt, SyncAll):
        if not actor.credits[_SYNC_ALL] and not actor.sent[0, _SYNC_ALL]:
            _meet(actor, (0, _SYNC_ALL), actors, actors)
        return actor.credits[_SYNC_ALL] > 0
    return not isinstance(stmt, WaitCrossFlag) or actor.credits[actor.state.value(stmt.id)] > 0


def _meet(actor: _Actor, key: tuple[int, int], senders: Sequence[_Actor], receivers: Sequence[_Actor]) -> None:
    """Count a set. Once every sender has made one, each receiver gains a credit."""
    actor.sent[key] += 1
    if all(sender.sent[key] for sender in senders):
        for sender in senders:
            sender.sent[key] -= 1
        for receiver in receivers:
            receiver.credits[key[1]] += 1


def _do(actor: _Actor, stmt: Stmt, actors: Sequence[_Actor]) -> None:
    state = actor.state
    match stmt:
        case SyncAll():
            actor.credits[_SYNC_ALL] -= 1
        case WaitCrossFlag(flag):
            actor.credits[state.value(flag)] -= 1
        case SetCrossFlag(_, flag, mode):
            senders = [other for other in (actor.group if mode else actors) if other.core is actor.core]
            receivers = [other for other in actor.group if other.core is not actor.core] if mode == 2 else senders
            _meet(actor, (mode, state.value(flag)), senders, receivers)
        case Copy(dst) if actor.core is Core.CUBE and dst.buffer.space is Space.UB:
            for receiver in [other for other in actor.group if other.core is Core.VECTOR] or [actor]:
                values = state.values | receiver.ids
                _perform(stmt, dataclasses.replace(state, values=values, ub=receiver.state.ub, arrays={}))
        case _:
            _perform(stmt, state)


def _perform(stmt: Stmt, state: State) -> None:
    def serially(block: Block) -> None:
        for _, inner in _steps(block, (), state, None):
            _perform(inner, state)

    perform(stmt, state, serially)
