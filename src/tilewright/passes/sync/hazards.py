"""Which earlier accesses each statement of a block must wait for, in its own iteration or from an earlier one."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import For, Let, Pipe
from tilewright.passes.sync.accesses import Access, Queue, extent_of, overlap
from tilewright.passes.sync.sequence import Guard, Sequence

MAX_DISTANCE = 8  # in iterations; anything further back is waited for as if it were this far


@dataclass(frozen=True, slots=True)
class Hazard:
    """`later`, in statement `target`, must follow `earlier`, in statement `source` of `distance` iterations before."""

    earlier: Access
    source: int
    later: Access
    target: int
    distance: int = 0


@dataclass(frozen=True, slots=True)
class Policy:
    """Which hazards are the compiler's to mend."""

    within_cores: bool
    between_cores: bool
    remembered: int  # accesses of one queue to one memory whose addresses are kept
    in_pieces: bool = False  # no two operations write the same bytes

    def covers(self, a: Access, b: Access, is_own_loop: bool = False) -> bool:
        """`is_own_loop` says that they are in different iterations of a loop that one operation became."""
        if not (a.writes or b.writes):
            return False
        if self.in_pieces and a.writes and b.writes and a.origin != b.origin:
            return False
        if a.queue.core is not b.queue.core:
            return self.between_cores or a.buffer.is_workspace
        pipes = (a.queue.pipe, b.queue.pipe)
        if pipes == (Pipe.S, Pipe.S):
            return False
        if a.chained == b.chained != "" and pipes == (Pipe.MTE3, Pipe.MTE3):  # atomic updates of one kind commute
            return False
        if (
            a.chained
            and b.chained
            and (pipes == (Pipe.M, Pipe.M) or (a.chained == b.chained == "unit" and a.queue != b.queue))
        ):
            return False
        return self.within_cores or (is_own_loop and a.origin == b.origin != 0) or self._beyond_the_author(a, b)

    def _beyond_the_author(self, a: Access, b: Access) -> bool:
        """With automatic flags off: what bisheng would add, and what the author cannot see to."""
        pipes = (a.queue.pipe, b.queue.pipe)
        by_bisheng = a.queue.core is Core.VECTOR and (pipes == (Pipe.V, Pipe.V) or Pipe.S in pipes)
        ours = any(x.hidden or x.buffer.is_workspace or (x.buffer.space.core and not x.buffer.declared) for x in (a, b))
        reused = a.buffer is not b.buffer and (a.buffer.planned or b.buffer.planned)
        return by_bisheng or ours or reused or (a.origin == b.origin != 0 and a is not b and a.queue == b.queue)


class _Entry(NamedTuple):
    access: Access
    at: int
    first: float
    end: float


class _History:
    """The latest statement to make each access under each branch, by memory and queue."""

    def __init__(self, sequence: Sequence, capacity: int) -> None:
        self._sequence, self._capacity = sequence, capacity
        self._latest: dict[Space | Buffer, dict[Queue, dict[tuple[Access, Guard | None], _Entry]]] = {}
        self._forgotten: dict[Space | Buffer, dict[tuple[Queue, bool], tuple[Access, int]]] = {}

    def add(self, access: Access, at: int) -> None:
        guard = self._sequence.innermost(at)
        known = self._latest.setdefault(access.memory, {}).setdefault(access.queue, {})
        known.pop((access, guard), None)
        known[access, guard] = _Entry(access, at, *extent_of(access))
        if len(known) > self._capacity:
            oldest, when, _, _ = known.pop(next(iter(known)))
            blurred = dataclasses.replace(oldest, after=frozenset(), streams=frozenset(), chained="", hidden=True)
            self._forgotten.setdefault(access.memory, {})[oldest.queue, oldest.writes] = blurred, when

    def candidates(self, access: Access, now: int) -> Iterator[tuple[Access, int, bool]]:
        """Each access that may meet this one, latest first in its queue, and whether its address is remembered."""
        own_first, own_end = extent_of(access)
        for known in self._latest.get(access.memory, {}).values():
            for earlier, at, first, end in reversed(known.values()):
                if first < own_end and own_first < end and (earlier.writes or access.writes):
                    yield earlier, at, True
        for earlier, at in self._forgotten.get(access.memory, {}).values():
            # It stands for older ones too, so it is moved to the end of any branch that is over.
            over = (guard.closing for guard in self._sequence.guards[at] if guard.closing < now)
            yield earlier, next(over, at), False


def find_hazards(sequence: Sequence, items: list[list[Access]], loop: For | None, policy: Policy) -> list[Hazard]:
    """The hazards among a block's statements, given what each touches; of like ones, only the latest."""
    hazards: list[Hazard] = []
    history = _History(sequence, policy.remembered)
    for target, accesses in enumerate(items):
        seen: dict[object, int] = {}
        for later in accesses:
            for earlier, source, exact in history.candidates(later, target):
                kind = (earlier.queue, earlier.after, sequence.innermost(source), later.queue, later.before)
                if seen.get(kind, -1) < source and policy.covers(earlier, later):
                    if not exact or overlap(earlier, later):
                        seen[kind] = source
                        hazards.append(Hazard(earlier, source, later, target))
        for access in accesses:
            history.add(access, target)
    return hazards + (_carried(sequence, items, history, loop, policy) if loop else [])


def _carried(
    sequence: Sequence, items: list[list[Access]], history: _History, loop: For, policy: Policy
) -> list[Hazard]:
    hazards: list[Hazard] = []
    iterations = _Iterations(loop, sequence)
    # What an access waits for where it first stands, it has waited for wherever it stands again.
    met: set[tuple[Access, Guard | None]] = set()
    for target, accesses in enumerate(items):
        seen: dict[object, tuple[int, int]] = {}
        for later in accesses:
            apart = (
                loop.kind in ("blocks", "members") and later.buffer.space is Space.GM and not later.buffer.is_workspace
            )
            if (later, sequence.innermost(target)) in met or apart or (policy.in_pieces and later.writes):
                continue
            met.add((later, sequence.innermost(target)))
            for earlier, source, exact in history.candidates(later, len(sequence)):
                kind = (earlier.queue, earlier.after, sequence.innermost(source), later.queue, later.before)
                if seen.get(kind, (MAX_DISTANCE + 1, 0)) <= (1, -source) or earlier.streams & later.streams:
                    continue
                covered = policy.covers(earlier, later, is_own_loop=loop.span == later.span)
                covered = covered or (loop.kind in ("blocks", "members") and _share_a_tile(earlier, later))
                distance = (iterations.distance(earlier, later) if exact else 1) if covered else None
                if distance and (distance, -source) < seen.get(kind, (MAX_DISTANCE + 1, 0)):
                    seen[kind] = (distance, -source)
                    hazards.append(Hazard(earlier, source, later, target, distance))
    return hazards


def _share_a_tile(a: Access, b: Access) -> bool:
    """Whether two kinds of core meet on chip. An author's flags order one block, and not the blocks that take turns."""
    return a.queue.core is not b.queue.core and a.buffer.space is not Space.GM and (a.writes or b.writes)


class _Iterations:
    """Compares accesses that are made in different iterations of a loop."""

    def __init__(self, loop: For, sequence: Sequence) -> None:
        self._loop = loop
        self._changing = {stmt.var for stmt in sequence.statements if isinstance(stmt, Let)}
        self._further = Var("further", lo=1)
        self._within = Var("further", lo=1, hi=max(loop.iterations.hi - 1, 1))
        # A long body makes the same few accesses again and again.
        self.distance, self._moved = functools.cache(self._distance), functools.cache(self._after)

    def _after(self, access: Access, iterations: Expr | int) -> Access:
        """The access as it is made so many iterations later."""
        loop = self._loop
        return (
            access.widened(self._changing)
            .in_turn(loop)
            .substituted({loop.var: loop.var + iterations, loop.counter: loop.counter + iterations})
        )

    def _distance(self, earlier: Access, later: Access) -> int | None:
        """The fewest iterations after `earlier` that `later` can touch the same bytes, if it ever can."""
        earlier, counters = self._moved(earlier, 0), (self._loop.var, self._loop.counter)
        if self._moved(later, 0).variables.isdisjoint(counters) and earlier.variables.isdisjoint(counters):
            return 1 if overlap(earlier, self._moved(later, 0)) else None
        # The block around the loop orders what moves with the loop's variable, from one entry to the next.
        further = self._within if self._loop.var in earlier.variables else self._further
        for distance in range(1, MAX_DISTANCE + 1):
            if distance > further.hi:
                return None
            if overlap(earlier, self._moved(later, distance)):
                return distance
            if distance == 1 and not overlap(earlier, self._moved(later, further)):
                return None
        return MAX_DISTANCE
