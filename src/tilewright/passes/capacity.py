"""How much each memory holds, and when each tile needs its share of it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from tilewright.chips import Chip
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.stmt import Block, For, InSlots
from tilewright.ir.visit import bodies, own_buffers, own_loads


def capacity(chip: Chip, space: Space) -> int:
    return {
        Space.UB: chip.ub_bytes,
        Space.L1: chip.l1_bytes,
        Space.L0A: chip.l0a_bytes,
        Space.L0B: chip.l0b_bytes,
        Space.L0C: chip.l0c_bytes,
        Space.BT: chip.bias_table_bytes,
    }[space]


@dataclass(frozen=True, slots=True)
class LiveRange:
    """From a tile's first use to its last, in statements. `loop` is the same for the innermost loop around them."""

    first: int
    last: int
    loop: tuple[int, int]


def live_ranges(block: Block, carried: Callable[[For], Collection[Buffer]]) -> dict[Buffer, LiveRange]:
    """A tile is live all through a loop that uses it, unless all its uses are there and no trip hands it on."""
    uses: dict[Buffer, tuple[int, int]] = {}
    loops: list[tuple[int, int, set[Buffer], Collection[Buffer]]] = []
    clock = itertools.count()

    def visit(statements: Block) -> set[Buffer]:
        used: set[Buffer] = set()
        for stmt in statements:
            now = next(clock)
            named = [e.buffer for e in own_loads(stmt)] if isinstance(stmt, (For, InSlots)) else own_buffers(stmt)
            for buffer in named:
                uses[buffer.root] = (uses.get(buffer.root, (now,))[0], now)
                used.add(buffer.root)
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
    return {buffer: LiveRange(*used, around.get(buffer, used)) for buffer, used in uses.items()}


def busiest(ranges: Iterable[tuple[int, int, int]]) -> tuple[int, int]:
    """The most bytes that are live at once, and when, given each tile's first use, last use and size."""
    changes = sorted(change for first, last, size in ranges for change in ((first, 0, size), (last, 1, -size)))
    totals = itertools.accumulate(size for _, _, size in changes)
    return max(((total, when) for total, (when, _, _) in zip(totals, changes, strict=True)), default=(0, 0))


def peak_bytes(
    block: Block, space: Space, slots: Mapping[Buffer, int], carried: Callable[[For], Collection[Buffer]]
) -> int:
    """What a memory must hold if tiles get these slots. Rotation is of use only to a tile that keeps its own bytes."""
    return busiest(
        (*(live.loop if tile in slots else (live.first, live.last)), tile.slot_bytes * slots.get(tile, 1))
        for tile, live in live_ranges(block, carried).items()
        if tile.space is space
    )[0]
