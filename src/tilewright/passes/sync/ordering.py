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
from tilewright.passes.sync.sequence import Guard

_PIPES = {
    Core.CUBE: (Pipe.S, Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.FIX),
    Core.VECTOR: (Pipe.S, Pipe.MTE2, Pipe.V, Pipe.MTE3),
}
LANES = {core: tuple(Lane(core, pipe) for pipe in pipes) for core, pipes in _PIPES.items()}
_FOREVER = 1 << 60

Hop = tuple[int, int, int, int]  # when it is set and awaited, and the span of the branch that it depends on


@dataclass(eq=False, slots=True)
class Edge:
    """`dst`'s work from statement `target` on follows `src`'s up to statement `source` of `distance` trips before.

    On one lane it is a barrier; between lanes, a flag. With pipe ALL it is a barrier over the whole core.
    An edge with a `guard` exists only when that branch is taken, in the trip of its target.
    """

    src: Lane
    source: int
    dst: Lane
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


class Ordering:
    """The edges of a block of `length` statements, which repeat in every trip if it is a loop's body."""

    def __init__(self, length: int, repeats: bool, edges: Iterable[Edge] = ()) -> None:
        self._period = 3 * length
        self._repeats = repeats
        self._hops: dict[Lane, dict[Lane, list[Hop]]] = {}
        for edge in edges:
            self.add(edge)

    def _places(self, edge: Edge) -> Iterable[tuple[list[Hop], Hop]]:
        later = edge.distance * self._period
        span = (3 * edge.guard.opening + later, 3 * edge.guard.closing + later) if edge.guard else (-_FOREVER, _FOREVER)
        hop = (3 * edge.source + 1, 3 * edge.target - 1 + later, *span)
        # A wait on the scalar pipe holds back all that is issued after it, and so do most cross-core waits.
        everything = edge.dst.pipe in (Pipe.S, Pipe.ALL) or (edge.crosses_cores and not edge.holds_one_pipe)
        for src in LANES[edge.src.core] if edge.src.pipe is Pipe.ALL else (edge.src,):
            for dst in LANES[edge.dst.core] if everything else (edge.dst,):
                yield self._hops.setdefault(src, {}).setdefault(dst, []), hop

    def add(self, edge: Edge) -> None:
        for hops, hop in self._places(edge):
            bisect.insort(hops, hop)

    def remove(self, edge: Edge) -> None:
        for hops, hop in self._places(edge):
            hops.remove(hop)

    def reached(self, lane: Lane, also: Collection[Lane], source: int, target: int) -> dict[Lane, float]:
        """When, up to statement `target`, each lane comes to follow `lane`'s work up to statement `source`.

        The lanes in `also` do already. Both statements are taken to run, and so are the branches around them.
        """
        ends = (3 * source, 3 * target)
        reached: dict[Lane, float] = dict.fromkeys(also, ends[0])
        pending = [(lane, ends[0]), *((other, ends[0]) for other in also)]
        while pending:
            src, since = pending.pop()
            for dst, hops in self._hops.get(src, {}).items():
                arrival = self._arrival(hops, since, ends)
                if arrival <= ends[1] and arrival < reached.get(dst, math.inf):
                    reached[dst] = arrival
                    pending.append((dst, arrival))
        return reached

    def _arrival(self, hops: list[Hop], since: int, ends: tuple[int, int]) -> int:
        """The earliest wait whose set comes at `since` or later."""
        best = ends[1] + 1
        offset = since // self._period * self._period if self._repeats else 0
        while offset < best:
            for at in range(bisect.bisect_left(hops, (since - offset,)), len(hops)):
                fired, awaited, opening, closing = hops[at]
                if fired + offset >= best:
                    break
                if opening < ends[0] - offset < closing or opening < ends[1] - offset < closing:
                    best = min(best, awaited + offset)
            offset += self._period if self._repeats else _FOREVER
        return best
