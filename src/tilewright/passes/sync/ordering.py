"""What the edges of one block imply, alone and in chains, within an iteration and across iterations.

Time runs in thirds of a statement: the waits before statement `i` are at `3i - 1`, and the sets after it at `3i + 1`.
"""

from __future__ import annotations

import bisect
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from tilewright.ir.stmt import Pipe
from tilewright.passes.sync.accesses import Queue
from tilewright.passes.sync.sequence import Guard, Sequence
from tilewright.target.pipes import PIPES

QUEUES = {core: tuple(Queue(core, pipe) for pipe in pipes) for core, pipes in PIPES.items()}

Hop = tuple[int, int]  # when it is set, and when it is awaited
Hops = dict[
    tuple[Guard, int] | None, list[Hop]
]  # by the branch that they depend on, and how many iterations on that is


@dataclass(eq=False, slots=True)
class Edge:
    """`dst`'s work from statement `target` on follows `src`'s up to statement `source` of `distance` iterations before.

    On one queue it is a barrier; between queues, a flag. With pipe ALL it is a barrier over the whole core.
    An edge with a `guard` exists only when that branch is taken, in the iteration of its target.
    """

    src: Queue
    source: int
    dst: Queue
    target: int
    distance: int = 0
    guard: Guard | None = None
    note: str = ""
    holds_one_pipe: bool = False  # of an edge between cores, whose wait otherwise holds the whole core

    @property
    def is_flag(self) -> bool:
        return self.src != self.dst

    @property
    def crosses_cores(self) -> bool:
        return self.src.core is not self.dst.core

    @property
    def holds_core(self) -> bool:
        """Whether its wait holds back all that is issued after it, as one on the scalar pipe does."""
        return self.dst.pipe in (Pipe.S, Pipe.ALL) or (self.crosses_cores and not self.holds_one_pipe)


class Ordering:
    """The edges of a block, which repeat in every iteration if it is a loop's body."""

    def __init__(self, sequence: Sequence, repeats: bool, edges: Iterable[Edge] = ()) -> None:
        self._guards, self._period = sequence.guards, 3 * len(sequence)
        self._repeats = repeats
        self._hops: dict[Queue, dict[Queue, Hops]] = {}
        for edge in edges:
            self.add(edge)

    def _places(self, edge: Edge) -> Iterable[tuple[list[Hop], Hop]]:
        hop = (3 * edge.source + 1, 3 * edge.target - 1 + edge.distance * self._period)
        branch = (edge.guard, edge.distance) if edge.guard else None
        for src in QUEUES[edge.src.core] if edge.src.pipe is Pipe.ALL else (edge.src,):
            for dst in QUEUES[edge.dst.core] if edge.holds_core else (edge.dst,):
                yield self._hops.setdefault(src, {}).setdefault(dst, {}).setdefault(branch, []), hop

    def add(self, edge: Edge) -> None:
        for hops, hop in self._places(edge):
            bisect.insort(hops, hop)

    def remove(self, edge: Edge) -> None:
        for hops, hop in self._places(edge):
            del hops[bisect.bisect_left(hops, hop)]

    def reached(self, queue: Queue, also: Collection[Queue], source: int, target: int) -> dict[Queue, int]:
        """When, up to statement `target`, each queue comes to follow `queue`'s work up to statement `source`.

        The queues in `also` do already. Both statements are taken to run, and so are the branches around them.
        """
        return dict(self.arrivals(queue, also, source, target))

    def arrivals(
        self, queue: Queue, also: Collection[Queue], source: int, target: int, *, skipping: bool = False
    ) -> Iterator[tuple[Queue, int]]:
        """The same as each time is found or bettered. With `skipping`, branches around `source` alone may not run."""
        taken = {*(() if skipping else self._branches(source)), *self._branches(target)}
        reached = dict.fromkeys(also, 3 * source)
        yield from reached.items()
        pending = [(other, 3 * source) for other in (queue, *also)]
        for src, since in pending:
            for dst, hops in self._hops.get(src, {}).items():
                best = reached.get(dst, 3 * target + 1)
                if (arrival := self._arrival(hops, since, best, taken)) < best:
                    reached[dst] = arrival
                    pending.append((dst, arrival))
                    yield dst, arrival

    def _branches(self, at: int) -> list[tuple[Guard, int]]:
        """The branches around a statement, each with the iteration that it is in."""
        iteration, at = divmod(at, len(self._guards)) if self._repeats else (0, at)
        return [(guard, iteration) for guard in self._guards[at]] if 0 <= at < len(self._guards) else []

    def _arrival(self, hops: Hops, since: int, best: int, taken: Collection[tuple[Guard, int]]) -> int:
        """The earliest wait whose set comes at `since` or later, or `best` if none is before that."""
        for iteration in range(since // self._period, (best - 1) // self._period + 1) if self._repeats else (0,):
            offset = iteration * self._period
            for branch in (None, *taken):
                if not (usable := hops.get(branch and (branch[0], branch[1] - iteration))):
                    continue
                for at in range(bisect.bisect_left(usable, (since - offset,)), len(usable)):
                    fired, awaited = usable[at]
                    if fired + offset >= best:
                        break
                    best = min(best, awaited + offset)
        return best
