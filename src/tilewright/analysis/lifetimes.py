"""When each tile needs its bytes, and how full that makes a memory."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from tilewright.analysis.manual_sync import orders_cores_by_hand
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.stmt import Block, For, WithVersions
from tilewright.ir.visit import bodies, own_buffers, own_loads


@dataclass(frozen=True, slots=True)
class LiveRange:
    """From a tile's first use to its last, in statements. `loop` is the same for the innermost loop around them."""

    first: int
    last: int
    loop: tuple[int, int]


def live_ranges(block: Block, carried: Callable[[For], Collection[Buffer]]) -> dict[Buffer, LiveRange]:
    """A tile is live all through a loop that uses it, unless all its uses are there and no iteration hands it on.

    One that the other kind of core writes is live all through its own loop too, since the two cores do not keep step.
    If the author orders them, it is live all through the block.
    """
    uses: dict[Buffer, tuple[int, int]] = {}
    loops: list[tuple[int, int, set[Buffer], Collection[Buffer]]] = []
    clock, handed = itertools.count(), set[Buffer]()

    def visit(statements: Block) -> set[Buffer]:
        used: set[Buffer] = set()
        for stmt in statements:
            now = next(clock)
            named = [e.buffer for e in own_loads(stmt)] if isinstance(stmt, (For, WithVersions)) else own_buffers(stmt)
            for buffer in named:
                uses[buffer.root] = (uses.get(buffer.root, (now,))[0], now)
                used.add(buffer.root)
                if stmt.core and buffer.space.core not in (None, stmt.core):
                    handed.add(buffer.root)
            inner = set().union(*map(visit, bodies(stmt)))
            if isinstance(stmt, For):
                loops.append((now, next(clock), inner, carried(stmt)))
            used |= inner
        return used

    visit(block)
    around: dict[Buffer, tuple[int, int]] = {}
    for start, end, used, carries in loops:  # inner loops come first
        for buffer in used:
            first, last = uses[buffer]
            if buffer in carries or first <= start or last > end:
                uses[buffer] = (min(first, start), max(last, end))
            else:
                around.setdefault(buffer, (start, end))
    uses |= {tile: around[tile] for tile in handed & around.keys() if _is_within(uses[tile], around[tile])}
    if handed and orders_cores_by_hand(block):
        uses |= dict.fromkeys(handed, (0, next(clock)))
        around = {tile: loop for tile, loop in around.items() if tile not in handed}
    return {buffer: LiveRange(*used, around.get(buffer, used)) for buffer, used in uses.items()}


def _is_within(inner: tuple[int, int], outer: tuple[int, int]) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def busiest(ranges: Iterable[tuple[int, int, int]]) -> tuple[int, int]:
    """The most bytes that are live at once, and when, given each tile's first use, last use and size."""
    return max(((total, when) for when, _, total in _stretches(ranges)), default=(0, 0))


class Occupancy:
    """What one memory holds over time, as tiles get versions. Even one makes a tile live all through its loop."""

    def __init__(self, ranges: Mapping[Buffer, LiveRange], space: Space) -> None:
        self._ranges = {tile: live for tile, live in ranges.items() if tile.space is space}
        self._versions: dict[Buffer, int] = {}
        self._bytes = [0] * (max((max(live.last, live.loop[1]) for live in self._ranges.values()), default=0) + 1)
        self._peak = 0
        self._add((live.first, live.last, tile.version_bytes) for tile, live in self._ranges.items())

    def peak(self, versions: Mapping[Buffer, int]) -> int:
        """The most that it would hold if some tiles got these versions."""
        stretches = _stretches(self._growth(versions))
        return max([self._peak, *(max(self._bytes[start:end]) + more for start, end, more in stretches)])

    def grant(self, versions: Mapping[Buffer, int]) -> None:
        self._add(self._growth(versions))
        self._versions.update((tile, max(count, self._versions.get(tile, 1))) for tile, count in versions.items())

    def _growth(self, versions: Mapping[Buffer, int]) -> Iterator[tuple[int, int, int]]:
        for tile, count in versions.items():
            if (live := self._ranges.get(tile)) and count > (held := self._versions.get(tile, 0)):
                yield *live.loop, tile.version_bytes * count
                yield *(live.loop if held else (live.first, live.last)), -tile.version_bytes * max(held, 1)

    def _add(self, ranges: Iterable[tuple[int, int, int]]) -> None:
        for start, end, more in _stretches(ranges):
            self._bytes[start:end] = grown = [held + more for held in self._bytes[start:end]]
            self._peak = max(self._peak, *grown)


def _stretches(ranges: Iterable[tuple[int, int, int]]) -> Iterator[tuple[int, int, int]]:
    """The sum of some ranges, as its start, its end and its bytes for each stretch of time over which it is level."""
    steps: Counter[int] = Counter()
    for first, last, size in ranges:
        steps[first] += size
        steps[last + 1] -= size
    times = sorted(steps)
    return zip(times, times[1:], itertools.accumulate(steps[time] for time in times), strict=False)
