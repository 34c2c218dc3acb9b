"""Move arrays that overflow UB to workspace, as a GPU spills registers, once nothing else is left to give up.

    own: UB float32[256, 256]               ->      own: GM float32[256, 256]
    for j, t in parallel(256, 256): own[j, t] += 1

Only tiles that are used element by element can go. Vectorising then brings them through UB in strips, like any tensor.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.atomics import Atomic
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Dump, Freedom, Kernel
from tilewright.ir.visit import buffers_in, own_buffers, substitute, viewed_in, walk
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context


def spill_arrays(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.MEMORIES not in kernel.freedom:
        return kernel
    on_tiles = (stmt for stmt in walk(kernel.body) if isinstance(stmt, (TileOp, Atomic, Dump)))
    staying = viewed_in(kernel.body) | {tile.root for stmt in on_tiles for tile in own_buffers(stmt)}
    arrays = [tile for tile in buffers_in(kernel.body) if tile.space is Space.UB and tile.root not in staying]
    cutbacks = context.cutbacks(Allowance.ARRAYS, Space.UB) if arrays else 0
    moved: dict[Buffer, Buffer] = {}
    for tile in sorted(arrays, key=lambda tile: -tile.size_bytes)[: 2**cutbacks // 2]:
        context.warn(f"`{tile.name}` does not fit in UB, so it is kept in global memory, which is slow", tile.span)
        moved[tile] = Buffer.scratch(tile.name, tile.dims, tile.dtype, Space.GM, tile.span)
    if not moved:
        return kernel
    tiles = tuple(tile for tile in kernel.buffers if tile not in moved)
    return dataclasses.replace(kernel, body=substitute(kernel.body, moved), buffers=tiles)
