"""Leave a tile in L1 as it lies in GM, and transpose it on its way into L0A or L0B instead.

    copy(a, A[...], transpose=True)      ->      copy(a, A[...])
    gemm(c, a, b)                                gemm(c, a, b, transpose_a=True)

The Cube core cannot transpose while it loads from GM, so such a copy would otherwise pass through the Vector cores.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.stmt import Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Gemm
from tilewright.ir.visit import own_buffers, rewrite, viewed_in, walk, with_tiles
from tilewright.passes.context import Context


def defer_transposes(kernel: Kernel, context: Context) -> Kernel:
    statements = list(walk(kernel.body))
    viewed = viewed_in(kernel.body)
    loaded = dict.fromkeys(
        stmt.dst.buffer for stmt in statements if isinstance(stmt, Copy) and _is_transposing_load(stmt)
    )
    transposed = {
        tile: dataclasses.replace(tile, shape=(*tile.shape[:-2], *tile.shape[:-3:-1]))
        for tile in loaded
        if tile.root not in viewed
        and all(_can_transpose(stmt, tile) for stmt in statements if tile in own_buffers(stmt))
    }

    def swapped(region: Region) -> Region:
        if region.buffer not in transposed:
            return region
        return Region(transposed[region.buffer], (*region.axes[:-2], *region.axes[:-3:-1]))

    def rule(stmt: Stmt) -> Stmt | None:
        if isinstance(stmt, Copy) and (stmt.dst.buffer in transposed or stmt.src.buffer in transposed):
            return dataclasses.replace(stmt, dst=swapped(stmt.dst), src=swapped(stmt.src), transpose=not stmt.transpose)
        if isinstance(stmt, Gemm):
            return dataclasses.replace(
                stmt,
                a=swapped(stmt.a),
                b=swapped(stmt.b),
                transpose_a=stmt.transpose_a != (stmt.a.buffer in transposed),
                transpose_b=stmt.transpose_b != (stmt.b.buffer in transposed),
            )
        return None

    return with_tiles(kernel, rewrite(kernel.body, rule), transposed) if transposed else kernel


def _is_transposing_load(copy: Copy) -> bool:
    return copy.transpose and (copy.src.buffer.space, copy.dst.buffer.space) == (Space.GM, Space.L1)


def _can_transpose(stmt: Stmt, tile: Buffer) -> bool:
    """Whether a use of the tile can take it transposed: it keeps both axes, and starts on a square of fractals."""
    if isinstance(stmt, Gemm) and all(
        side.buffer is not tile for side in (stmt.bias, stmt.sparse_index, *stmt.scales) if side
    ):
        regions = [stmt.a, stmt.b]
    elif isinstance(stmt, Copy) and (_is_transposing_load(stmt) or stmt.dst.buffer.space in (Space.L0A, Space.L0B)):
        regions = [stmt.dst, stmt.src]
    else:
        return False
    line = tile.dtype.per_block
    return all(
        all(axis.extent is not None for axis in region.axes[-2:]) and region.axes[-2].start.divisor % line == 0
        for region in regions
        if region.buffer is tile
    )
