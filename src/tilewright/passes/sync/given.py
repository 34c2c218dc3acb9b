"""What the author's own flags and barriers are sure to order."""

from __future__ import annotations

import bisect
from collections.abc import Iterator

from tilewright.analysis.bindings import Bindings
from tilewright.ir.buffer import Core
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Barrier, For, Pipe, SetFlag, SyncAll, WaitFlag
from tilewright.ir.visit import substitute
from tilewright.passes.sync.accesses import Queue
from tilewright.passes.sync.hazards import MAX_DISTANCE
from tilewright.passes.sync.ordering import Edge
from tilewright.passes.sync.sequence import Guard, Sequence

Event = tuple[Queue, Queue, Expr]


def given_edges(sequence: Sequence, loop: For | None, cores: list[Core], bindings: Bindings) -> Iterator[Edge]:
    """A wait follows every earlier set of its id."""
    sets: dict[tuple[Event, Guard | None], list[int]] = {}
    waits: list[tuple[Event, int]] = []
    for at, stmt in enumerate(sequence.statements):
        for core in [stmt.core] if stmt.core else cores:
            if isinstance(stmt, (Barrier, SyncAll)):
                queue = Queue(core, stmt.pipe if isinstance(stmt, Barrier) else Pipe.ALL)
                for other in cores if isinstance(stmt, SyncAll) and not stmt.core else [core]:
                    yield Edge(queue, at - 1, queue._replace(core=other), at + 1, guard=sequence.innermost(at))
            elif isinstance(stmt, (SetFlag, WaitFlag)) and stmt.id.is_pure:
                event = (Queue(core, stmt.src), Queue(core, stmt.dst), bindings.expanded(stmt.id, stmt.id.variables))
                if isinstance(stmt, SetFlag):
                    sets.setdefault((event, sequence.innermost(at)), []).append(at)
                else:
                    waits.append((event, at))
    yield from filter(None, (_edge_to(event, at, sets, sequence, loop) for event, at in waits))


def _edge_to(
    event: Event, at: int, sets: dict[tuple[Event, Guard | None], list[int]], sequence: Sequence, loop: For | None
) -> Edge | None:
    """From the nearest set that is sure to come before a wait, in its own iteration or an earlier one."""
    src, dst, number = event
    for distance in range(MAX_DISTANCE if loop else 1):
        then = substitute(number, {loop.var: loop.var + distance}) if loop and distance else number
        around = () if distance else sequence.guards[at]
        sure = (sets.get(((src, dst, then), guard), []) for guard in (None, *around))
        end = len(sequence) if distance else at
        if found := [places[count - 1] for places in sure if (count := bisect.bisect(places, end))]:
            return Edge(src, max(found), dst, at, distance, sequence.innermost(at))
    return None
