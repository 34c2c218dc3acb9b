"""Warn of what makes a kernel slow and only its author can change. It changes nothing."""

from __future__ import annotations

import math

from tilewright.analysis.cores import resident_blocks
from tilewright.analysis.lifetimes import busiest, live_ranges
from tilewright.analysis.liveness import Liveness
from tilewright.ir.algebra import as_int, product
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.stmt import Block, For, Freedom, Kernel
from tilewright.ir.tile_ops import Copy, Gemm
from tilewright.ir.visit import bodies, walk
from tilewright.passes.context import Context
from tilewright.target.memories import capacity

_WORTH_SPLITTING_BYTES = 128 * 1024  # a block that moves less than this is over in about the time of a launch
_BUSY_SHARE = 0.6
_FED_REUSE = 40  # multiply-adds for each element loaded into L1; a 128x128 tile makes 64, and a 64x64 one 32
_NEARLY_FULL = 0.92


def advise(kernel: Kernel, context: Context) -> Kernel:
    if context.config.advise:
        _idle_cores(kernel, context)
        _starved_cube(kernel, context)
        _full_memories(kernel, context)
    return kernel


def _bytes_moved(block: Block) -> float:
    """At least this much passes to and from GM."""
    total: float = 0
    for stmt in block:
        if isinstance(stmt, Copy) and Space.GM in (stmt.src.buffer.space, stmt.dst.buffer.space):
            tile = stmt.dst if stmt.src.buffer.space is Space.GM else stmt.src
            total += max(product(tile.shape).lo, 0) * tile.buffer.dtype.bits / 8
        iterations = stmt.iterations.lo if isinstance(stmt, For) else 1
        total += iterations * max(map(_bytes_moved, bodies(stmt)), default=0)
    return total


def _idle_cores(kernel: Kernel, context: Context) -> None:
    blocks, cores = as_int(product(kernel.grid)), resident_blocks(kernel, context.chip)
    if not blocks or _bytes_moved(kernel.body) < _WORTH_SPLITTING_BYTES:
        return
    busy = blocks / (math.ceil(blocks / cores) * cores)
    if busy < _BUSY_SHARE:
        context.warn(
            f"the grid leaves cores idle: {context.chip.name} runs {cores} blocks at once and the grid has {blocks}, "
            f"so they are busy {busy:.0%} of the time. Smaller tiles would give more blocks.",
            kernel.span,
        )


def _starved_cube(kernel: Kernel, context: Context) -> None:
    if product(kernel.grid).hi <= resident_blocks(kernel, context.chip):
        return  # larger tiles would only idle cores
    if Freedom.SIZES in kernel.freedom and context.config.merge_tiles:
        return  # the sizes are the compiler's choice
    for loop in (stmt for stmt in walk(kernel.body) if isinstance(stmt, For)):
        loads = (stmt for stmt in loop.body if isinstance(stmt, Copy) and not stmt.src.buffer.is_workspace)
        loaded: set[Buffer] = {copy.dst.buffer for copy in loads if copy.src.buffer.space is Space.GM}
        for gemm in (stmt for stmt in loop.body if isinstance(stmt, Gemm) and {stmt.a.buffer, stmt.b.buffer} <= loaded):
            rows, columns = gemm.c.buffer.dims[-2:]
            if rows * columns < _FED_REUSE * (rows + columns):
                context.warn(
                    f"this {rows}x{columns} tile starves the Cube: loading its operands takes longer than multiplying "
                    "them. A tile of 128x128 or more keeps it fed.",
                    gemm.span,
                )


def _full_memories(kernel: Kernel, context: Context) -> None:
    ranges = live_ranges(kernel.body, Liveness(kernel).carried)
    for space in (Space.UB, Space.L1):
        tiles = {tile: live for tile, live in ranges.items() if tile.space is space and tile.declared}
        taken, _ = busiest((live.first, live.last, tile.size_bytes) for tile, live in tiles.items())
        if _NEARLY_FULL <= (share := taken / capacity(context.chip, space)) <= 1:
            largest = max(tiles, key=lambda tile: tile.size_bytes)
            context.warn(
                f"{space.value} is nearly full ({share:.0%}), which leaves no room to overlap copies with arithmetic; "
                f"`{largest.name}` takes {largest.size_bytes // 1024} KiB. Smaller tiles may run faster.",
                largest.span,
            )
