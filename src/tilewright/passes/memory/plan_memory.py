"""Give every tile its address.

Tiles whose live ranges do not meet may share bytes. But sharing between pipes costs a wait, so the planner tries the
kinds of sharing from the cheapest to the dearest and stops at the first that fits.
"""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from tilewright.analysis.cores import active_cores
from tilewright.analysis.intervals import Interval, IntervalSet
from tilewright.analysis.lifetimes import LiveRange, busiest, live_ranges
from tilewright.errors import CompileError
from tilewright.ir.buffer import Buffer, Space, round_up
from tilewright.ir.instr import Instr
from tilewright.ir.interface import Use
from tilewright.ir.stmt import Freedom, Kernel, Pipe
from tilewright.ir.visit import substitute, walk
from tilewright.passes.budgets import Allowance, DoesNotFit
from tilewright.passes.context import Context
from tilewright.passes.memory.banks import Banks
from tilewright.target.memories import capacity
from tilewright.target.vector import vector_unit

_ALWAYS = (0, 1 << 60)
_WAYS_WITHOUT_WAITS = 4


def plan_memory(kernel: Kernel, context: Context) -> Kernel:
    ranges = live_ranges(kernel.body, lambda loop: loop.carries)
    instructions = [stmt for stmt in walk(kernel.body) if isinstance(stmt, Instr)]
    moved: dict[Buffer, bool] = {}  # by another pipe than the vector unit's, and whether such a one writes it
    for operand in (each for call in instructions if call.pipe is not Pipe.V for each in call.operands):
        moved[operand.buffer.root] = moved.get(operand.buffer.root, False) or Use.WRITE in operand.use
    selects = any(call.opcode.takes_top_of_ub for call in instructions)
    reserve = vector_unit(context.chip).select_reserve_bytes if selects else 0
    placed: dict[Buffer, Buffer] = {}
    for space in dict.fromkeys(tile.space for tile in ranges if tile.space.core):
        tiles = {tile: live for tile, live in ranges.items() if tile.space is space}
        limit = capacity(context.chip, space) - (reserve if space is Space.UB else 0)
        banks = Banks(kernel.body, context.chip) if space is Space.UB and context.config.reschedule else None
        overlaps = space is Space.UB and Freedom.SIZES in kernel.freedom and len(active_cores(kernel)) == 2
        addresses = next(filter(None, _attempts(tiles, moved, banks, limit, overlaps, context)), None)
        if addresses is None:
            raise _overflow(space, tiles, limit, context)
        for tile, address in addresses.items():
            placed[tile] = dataclasses.replace(tile, address=address, planned=tile.address is None)
    return substitute(kernel, placed)


def _attempts(
    tiles: Mapping[Buffer, LiveRange],
    moved: Mapping[Buffer, bool],
    banks: Banks | None,
    limit: int,
    overlaps: bool,
    context: Context,
) -> Iterator[dict[Buffer, int] | None]:
    """Where Vector work `overlaps` the Cube's, fewer versions cost less than a load that waits for its bytes."""

    def exact(tile: Buffer) -> Interval:
        kept_apart = tile.declared and not context.config.memory_planning
        return _ALWAYS if kept_apart else (tiles[tile].first, tiles[tile].last)

    def whole_loop(tile: Buffer) -> Interval:
        return min(exact(tile)[0], tiles[tile].loop[0]), max(exact(tile)[1], tiles[tile].loop[1])

    declared_first = sorted(tiles, key=lambda tile: (not tile.declared, tile.serial))
    largest_first = sorted(declared_first, key=lambda tile: -tile.size_bytes)
    longest_first = sorted(largest_first, key=lambda tile: exact(tile)[0] - exact(tile)[1])
    # Vector instructions wait for one another anyway, so their temporaries share bytes for nothing.
    ways: list[tuple[list[Buffer], Callable[[Buffer], Interval]]] = [
        (declared_first, lambda tile: _ALWAYS if tile.declared or tile in moved else exact(tile)),
        (largest_first, lambda tile: _ALWAYS if tile in moved else exact(tile)),
        (largest_first, lambda tile: whole_loop(tile) if tile in moved else exact(tile)),
        (largest_first, lambda tile: whole_loop(tile) if moved.get(tile) or tile.versions > 1 else exact(tile)),
        (largest_first, lambda tile: whole_loop(tile) if tile.versions > 1 else exact(tile)),
        (largest_first, exact),
        (longest_first, exact),
        (sorted(largest_first, key=lambda tile: exact(tile)[0]), exact),
    ]
    for number, (order, interval) in enumerate(ways):
        if number == _WAYS_WITHOUT_WAITS and overlaps and context.may_spend(Allowance.APART, Space.UB):
            return
        if banks and banks.phases:
            yield _pack(order, interval, limit, banks, range(0, limit, banks.layer_bytes))
            yield _pack(order, interval, limit, banks)
        yield _pack(order, interval, limit)


def _pack(
    order: list[Buffer],
    interval: Callable[[Buffer], Interval],
    limit: int,
    banks: Banks | None = None,
    floors: Sequence[int] = (0,),
) -> dict[Buffer, int] | None:
    """Put each tile at the lowest address that is free for as long as it lives; pinned tiles stay where they are.

    With `banks`, that is the lowest from one of the `floors` up: the first at which the tile clashes least.
    """
    addresses: dict[Buffer, int] = {}
    taken: dict[tuple[int, int], IntervalSet] = {}  # by first byte and end; a long kernel uses the same ones again
    places: list[tuple[int, int]] = []

    def lowest_free(tile: Buffer, floor: int) -> int:
        period, phase = (banks.period, banks.phases[tile]) if banks and tile in banks.phases else (tile.alignment, 0)
        address, life = floor + phase, interval(tile)
        for start, end in places:
            if address + tile.size_bytes <= start:
                break
            if address < end and not taken[start, end].is_free(life):
                address = round_up(end - phase, period) + phase
        return address

    for tile in sorted(order, key=lambda tile: tile.address is None):
        life, size, address = interval(tile), tile.size_bytes, tile.address
        if address is None:
            free = [at for floor in floors if (at := lowest_free(tile, floor)) + size <= limit]
            address = min(free, key=lambda at: banks.clashes(tile, at, addresses) if banks else 0, default=limit)
        elif address < 0 or address % tile.alignment:
            message = f"`{tile.name}` is pinned at byte {address}, but tiles in {tile.space.value} start at multiples"
            raise CompileError(f"{message} of {tile.alignment}", tile.span, "Pin it to such an address.")
        if address + size > limit:
            return None
        addresses[tile] = address
        if (place := (address, address + size)) not in taken:
            taken[place] = IntervalSet()
            bisect.insort(places, place)
        taken[place].take(life)
    return addresses


def _bytes(count: int) -> str:
    return f"{count} bytes ({count / 1024:g} KiB)" if count >= 1024 and count % 256 == 0 else f"{count} bytes"


def _overflow(space: Space, tiles: Mapping[Buffer, LiveRange], limit: int, context: Context) -> DoesNotFit:
    need, when = busiest((live.first, live.last, tile.size_bytes) for tile, live in tiles.items())
    live_then = [tile for tile, live in tiles.items() if live.first <= when <= live.last]
    beyond = [tile for tile in tiles if tile.address is not None and tile.address + tile.size_bytes > limit]
    if beyond or need <= limit:  # the addresses are at fault, or the gaps between tiles
        live_then = beyond or list(tiles)
        need = max((tile.address or 0) + tile.size_bytes for tile in beyond) if beyond else _total(live_then)
    live_then.sort(key=lambda tile: (not tile.declared, -tile.size_bytes))
    full = capacity(context.chip, space)
    lines = [
        f"{space.value} buffer size exceeded: the kernel needs {_bytes(need)}, and {context.chip.name} has "
        + _bytes(full)
        + (f", of which a kernel that selects may use {_bytes(limit)}" if limit < full else "")
    ]
    for tile in live_then[:12]:
        versions = f" x {tile.versions} stages = {_bytes(tile.size_bytes)}" if tile.versions > 1 else ""
        origin = "" if tile.declared else ", a temporary of the compiler's"
        origin += "" if tile.address is None else f", pinned at {tile.address}"
        lines.append(
            f"  `{tile.name}` {_shape(tile.dims)} {tile.dtype}: {_bytes(tile.version_bytes)}{versions}{origin}"
        )
    return DoesNotFit(space, "\n".join(lines), live_then[0], _advice(live_then, limit, bool(beyond), context))


def _total(tiles: list[Buffer]) -> int:
    return sum(tile.size_bytes for tile in tiles)


def _shape(dims: tuple[int, ...]) -> str:
    return "x".join(map(str, dims))


def _advice(tiles: list[Buffer], limit: int, pinned: bool, context: Context) -> str:
    """A tiling that would fit: the longest side is halved, in every tile that has it, until all do."""
    if pinned:
        return "Pin it lower, or leave its address to the compiler."
    shapes = {tile: tile.dims for tile in tiles}

    def size(tile: Buffer) -> float:
        return tile.size_bytes * math.prod(shapes[tile]) / math.prod(tile.dims)

    while sum(map(size, tiles)) > limit and (side := max(shapes[max(tiles, key=size)])) > 1:
        for tile, dims in shapes.items():
            if side in dims:
                at = dims.index(side)
                shapes[tile] = (*dims[:at], side // 2, *dims[at + 1 :])
    smaller = [
        f"`{tile.name}` as {_shape(dims)}" for tile, dims in shapes.items() if dims != tile.dims and tile.declared
    ]
    ways = [f"smaller tiles ({', '.join(smaller[:6])} would fit)" if smaller else "smaller tiles"]
    stages = max(tile.versions for tile in tiles)
    fewer = [n for n in range(1, stages) if sum(tile.version_bytes * min(tile.versions, n) for tile in tiles) <= limit]
    ways += [f"num_stages={fewer[-1]}"] if fewer else []
    ways += [] if context.config.memory_planning else ["turning memory planning on"]
    return f"Try {', or '.join(ways)}."
