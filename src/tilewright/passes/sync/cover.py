"""Cover a block's hazards with as few edges as will do."""

from __future__ import annotations

from collections import Counter

from tilewright.ir.buffer import Core
from tilewright.ir.stmt import Pipe
from tilewright.passes.sync.accesses import Access, Queue
from tilewright.passes.sync.hazards import Hazard
from tilewright.passes.sync.ordering import Edge, Ordering
from tilewright.passes.sync.sequence import Guard, Sequence


class Cover:
    """`queues` holds the queues on which each statement works."""

    def __init__(self, sequence: Sequence, queues: list[set[Queue]], ordering: Ordering, waits_by_pipe: bool) -> None:
        self._sequence, self._queues, self._ordering = sequence, queues, ordering
        self._waits_by_pipe = waits_by_pipe

    def edges(self, hazards: list[Hazard]) -> list[Edge]:
        """Flags first, the tightest first, since each may imply others; then the barriers that are still missing."""
        between = [hazard for hazard in hazards if hazard.earlier.queue != hazard.later.queue]
        between.sort(key=lambda hazard: (hazard.distance > 0, self._span(hazard), hazard.target))
        flags = self._without_implied(self._add_missing(between))
        same_queue = [hazard for hazard in hazards if hazard.earlier.queue == hazard.later.queue]
        for hazard in same_queue:
            if hazard.distance > 1 and hazard.later.queue.pipe is not Pipe.V:
                self._unguard_for(hazard, flags)
        within = [hazard for hazard in same_queue if not hazard.distance]
        barriers = self._add_missing(within)
        carried = sorted((h for h in same_queue if h.distance), key=lambda h: (h.distance, h.target))
        across = self._add_missing(carried)
        if across:  # which may do the work of some of the others
            for edge in barriers:
                self._ordering.remove(edge)
            barriers = self._add_missing(within)
            across += self._add_missing(carried)  # one that was dropped may have been doing such work itself
        return flags + across + barriers

    def _span(self, link: Hazard | Edge) -> int:
        return link.target + link.distance * len(self._sequence) - link.source

    def _is_ordered(self, hazard: Hazard, skipping: bool = False) -> bool:
        a, b = hazard.earlier, hazard.later
        target = hazard.source + self._span(hazard)
        arrivals = self._ordering.arrivals(a.queue, a.after, hazard.source, target, skipping=skipping)
        return a.queue in b.before or any(queue == b.queue or queue in b.before for queue, _ in arrivals)

    def _add_missing(self, hazards: list[Hazard]) -> list[Edge]:
        added, met = [], Counter[object]()
        settled: dict[object, int] = {}  # up to where a queue's work is ordered, whichever of its branches are taken
        for hazard in hazards:
            a, b = hazard.earlier, hazard.later
            kind = (a.queue, a.after, b.queue, b.before, hazard.target, hazard.distance)
            if hazard.source <= settled.get(kind, -1):
                continue
            if not self._is_ordered(hazard):
                added.append(self._edge(hazard))
                self._ordering.add(added[-1])
            met[kind] += 1
            if met[kind] == 3 and self._is_ordered(hazard, skipping=True):  # the rest are further back
                settled[kind] = hazard.source
        return added

    def _unguard_for(self, hazard: Hazard, flags: list[Edge]) -> None:
        """Pass a flag on every path if that orders a version's reuse: a barrier would hold up every copy."""
        if self._is_ordered(hazard):
            return
        guards = {flag: flag.guard for flag in flags if flag.guard}
        for flag in guards:
            self._set_guard(flag, None)
        helps = self._is_ordered(hazard)
        for flag, guard in guards.items():
            self._set_guard(flag, guard)
            if helps and not self._is_ordered(hazard):
                self._set_guard(flag, None)

    def _set_guard(self, flag: Edge, guard: Guard | None) -> None:
        self._ordering.remove(flag)
        flag.guard = guard
        self._ordering.add(flag)

    def _without_implied(self, edges: list[Edge]) -> list[Edge]:
        """Drop the edges that later ones have made needless, whichever branches around their ends are taken."""
        kept = []
        for edge in sorted(edges, key=self._span, reverse=True):
            self._ordering.remove(edge)
            dst = Queue(edge.dst.core, Pipe.S) if edge.holds_core else edge.dst
            ends_apart = (self._sequence.innermost(edge.source), self._sequence.innermost(edge.target))
            reached = self._ordering.reached(edge.src, (), edge.source, edge.source + self._span(edge))
            if dst not in reached or ends_apart != (edge.guard, edge.guard):
                self._ordering.add(edge)
                kept.append(edge)
        return sorted(kept, key=lambda edge: edge.target)

    def _edge(self, hazard: Hazard) -> Edge:
        src, dst, sequence = hazard.earlier.queue, hazard.later.queue, self._sequence
        if src.core is dst.core is Core.CUBE and Pipe.S in (src.pipe, dst.pipe):
            src = dst = Queue(Core.CUBE, Pipe.ALL)  # the Cube has no events with its scalar pipe
        if src == dst:
            return Edge(src, hazard.target - 1, dst, hazard.target, 0, sequence.innermost(hazard.target), _note(hazard))
        # Flags between cores are passed on every path: the two Vector cores may branch apart, and neither kind of core
        # may run on unheard for long.
        everywhere = hazard.distance or src.core is not dst.core
        shared = [] if everywhere else sequence.shared(hazard.source, hazard.target)
        # An end leaves a branch that the other is not in, if that delays no work: the other path then needs no copy.
        source, target = hazard.source, hazard.target
        common = 0 if hazard.distance else len(sequence.shared(source, target))
        for left in reversed(sequence.guards[source][common:]):
            if any(src in self._queues[at] for at in range(source + 1, left.closing)):
                break
            source = left.closing
        holds_core = dst.pipe is Pipe.S or (src.core is not dst.core and not self._waits_by_pipe)
        for left in reversed(sequence.guards[target][common:]):
            passed = (queue for at in reversed(range(left.opening, target)) for queue in self._queues[at])
            if any(queue == dst or (holds_core and queue.core is dst.core) for queue in passed):
                break
            target = left.opening
        guard = shared[-1] if shared else None
        return Edge(src, source, dst, target, hazard.distance, guard, _note(hazard), holds_one_pipe=not holds_core)


def _note(hazard: Hazard) -> str:
    """What a wait protects, for the comment beside it."""
    a, b = hazard.earlier, hazard.later
    when = {0: "", 1: " last iteration"}.get(hazard.distance, f" {hazard.distance} iterations back")
    reuse = "" if a.buffer is b.buffer else f"its bytes reused by {b.buffer.name}, "
    return f"{a.buffer.name}: {_done(a)}{when}, {reuse}{_done(b)}"


def _done(access: Access) -> str:
    moved = access.buffer.space.core and access.queue.pipe is (Pipe.MTE2 if access.writes else Pipe.MTE3)
    word = ("loaded" if moved else "written") if access.writes else ("stored" if moved else "read")
    return word + (f" at line {access.span.line}" if access.span else "")
