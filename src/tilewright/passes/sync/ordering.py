"""What the edges of one block imply, alone and in chains, within a trip and across trips.

Time runs in thirds of a statement: the waits before statement `i` are at `3i - 1`, and the sets after it at `3i + 1`.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tilewright.ir.buffer import Core
from tilewright.ir.stmt import Pipe
from tilewright.passes.sync.accesses import Lane

_PIPES = {
    Core.CUBE: (Pipe.S, Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.FIX),
    Core.VECTOR: (Pipe.S, Pipe.MTE2, Pipe.V, Pipe.MTE3),
}
LANES = {core: tuple(Lane(core, pipe) for pipe in pipes) for core, pipes in _PIPES.items()}


@dataclass(eq=False, slots=True)
class Edge:
    """`dst`'s work from statement `target` on follows `src`'s up to statement `source` of `distance` trips before.

    On one lane it is a barrier; between lanes, a flag. With pipe ALL it is a barrier over the whole core.
    """

    src: Lane
    source: int
    dst: Lane
    target: int
    distance: int = 0
    note: str = ""

    @property
    def is_flag(self) -> bool:
        return self.src != self.dst

    @property
    def crosses_cores(self) -> bool:
        return self.src.core is not self.dst.core


class Ordering:
    """The edges of a block of `length` statements, which repeat in every trip if it is a loop's body."""

    def __init__(self, length: int, repeats: bool) -> None:
        self.period = 3 * length
        self._repeats = repeats
        self._hops: dict[Lane, dict[Lane, list[tuple[int, int]]]] = {}

    def _times(self, edge: Edge) -> Iterable[tuple[list[tuple[int, int]], tuple[int, int]]]:
        times = (3 * edge.source + 1, 3 * edge.target - 1 + edge.distance * self.period)
        # A wait on the scalar pipe holds back all that is issued after it, and a cross-core wait is one.
        everything = edge.dst.pipe in (Pipe.S, Pipe.ALL) or edge.crosses_cores
        for src in LANES[edge.src.core] if edge.src.pipe is Pipe.ALL else (edge.src,):
            for dst in LANES[edge.dst.core] if everything else (edge.dst,):
                yield self._hops.setdefault(src, {}).setdefault(dst, []), times

    def add(self, edge: Edge) -> None:
        for hops, times in self._times(edge):
            bisect.insort(hops, times)

    def remove(self, edge: Edge) -> None:
        for hops, times in self._times(edge):
            hops.remove(times)

    def reached(self, lane: Lane, also: Collection[Lane], time: int, deadline: int) -> dict[Lane, float]:
        """When, by `deadline`, each lane has come to follow `lane`'s work up to `time`; those in `also` do already."""
        reached: dict[Lane, float] = dict.fromkeys(also, time)
        pending = [(lane, time), *((other, time) for other in also)]
        while pending:
            src, since = pending.pop()
            for dst, hops in self._hops.get(src, {}).items():
                arrival = self._arrival(hops, since, deadline)
                if arrival <= deadline and arrival < reached.get(dst, math.inf):
                    reached[dst] = arrival
                    pending.append((dst, int(arrival)))
        return reached

    def _arrival(self, hops: list[tuple[int, int]], since: int, deadline: int) -> float:
        """The earliest wait whose set comes at `since` or later."""
        best: float = deadline + 1
        trip = since // self.period if self._repeats else 0
        for offset in (trip * self.period, (trip + 1) * self.period) if self._repeats else (0,):
            for at in range(bisect.bisect_left(hops, (since - offset, 0)), len(hops)):
                fired, awaited = hops[at]
                if fired + offset >= best:
                    break
                best = min(best, awaited + offset)
        return best

    def orders(self, src: Lane, after: Collection[Lane], source: int, dsts: Collection[Lane], target: int) -> bool:
        """Whether one of `dsts` at statement `target` follows `src` at `source`. Later trips' targets count on."""
        return not self.reached(src, after, 3 * source, 3 * target).keys().isdisjoint(dsts)
