"""Cut each block of a grid into two, which take half of its rows each.

    for block in grid(4):                       for block, half in grid(4, 2):
        acc[128, 128] += a[128, :] @ b    ->        acc[64, 128] += a[half * 64 : +64, :] @ b

Only rows are divided. Narrower tiles would make the rows of a copy shorter, and so slower for each byte.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.dependence import conflict
from tilewright.ir.algebra import const
from tilewright.ir.buffer import FRACTAL_ROWS, Space, is_on_chip
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, Dump, Kernel, Print, Stmt
from tilewright.ir.tile_ops import Gemm
from tilewright.ir.visit import walk, with_tiles
from tilewright.transforms.split import RowSplit


def halved(kernel: Kernel) -> Kernel | None:
    """None if the rows are not independent."""
    half, whole_effects = Var("half", lo=0, hi=1), []
    rows = RowSplit.find(kernel.body, with_matmuls=True)

    def band(height: int) -> tuple[Expr, int]:
        return half * (height // 2), height // 2

    def uncut(stmt: Stmt) -> Block:
        if isinstance(stmt, (Gemm, Print, Dump)) or any(buffer.space is Space.GM for buffer in written_in((stmt,))):
            whole_effects.append(stmt)
        return (stmt,)

    grain = FRACTAL_ROWS if any(isinstance(stmt, Gemm) for stmt in walk(kernel.body)) else 1
    if not rows.axes or any(rows.height(tile) % (2 * grain) for tile in rows.axes):
        return None
    body = rows.restrict(kernel.body, band, uncut)
    if whole_effects or conflict(half, body, is_private=is_on_chip):
        return None
    halves = {tile: rows.shrunk(tile, band) for tile in rows.axes}
    kernel = with_tiles(kernel, rows.localise(body, band, halves), halves)
    return dataclasses.replace(kernel, grid=(*kernel.grid, const(2)), block_vars=(*kernel.block_vars, half))
