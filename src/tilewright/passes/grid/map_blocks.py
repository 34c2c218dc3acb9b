"""Run any grid on the chip's cores in one launch: core `c` of `n` takes blocks `c`, `c + n`, `c + 2n`, ...

A kernel that its author synchronises keeps one hardware block for each block of its grid.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cores import cores_in, resident_blocks
from tilewright.errors import CompileError
from tilewright.ir.algebra import ZERO, ceildiv, maximum, minimum, product, unflatten
from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Block, For, Freedom, Kernel, Let, SyncAll, loop_var
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import walk
from tilewright.passes.context import Context

# Rows of blocks in a band. A few are best while the columns' operand stays in L2 from band to band, since lines that
# many cores read at once are slow; CATLASS's examples use 3 as well. Otherwise more rows share each fetch from HBM.
_BAND_IN_L2, _BAND_FROM_HBM = 3, 6
_L2_SHARE = 0.75


def map_blocks(kernel: Kernel, context: Context) -> Kernel:
    blocks, cores = product(maximum(size, 0) for size in kernel.grid), resident_blocks(kernel, context.chip)
    barrier = next((stmt for stmt in walk(kernel.body) if isinstance(stmt, SyncAll)), None)
    if barrier and blocks.lo > cores:
        raise CompileError(
            f"`T.sync_all` needs every block running at once, but the grid has {blocks} blocks "
            f"and {context.chip.name} runs {cores}",
            barrier.span,
            f"Launch at most {cores} blocks and loop over the work inside them.",
        )
    if blocks.hi <= cores or Freedom.FLAGS not in kernel.freedom:
        block = loop_var("block", blocks)
        body = _block_ids(kernel, block, None) + kernel.body
        return dataclasses.replace(kernel, grid=(blocks,), block_vars=(block,), body=body)
    core = loop_var("core", cores)
    waves = ceildiv(blocks - core, cores)
    wave = loop_var("wave", waves)
    band = _band_height(kernel, context) if context.config.reschedule else None
    body = _block_ids(kernel, wave * cores + core, band) + kernel.body
    loop = For(wave, ZERO, waves, body, kind="blocks", span=kernel.span)
    return dataclasses.replace(kernel, grid=(minimum(blocks, cores),), block_vars=(core,), body=(loop,))


def _band_height(kernel: Kernel, context: Context) -> int | None:
    """Where each row of blocks shares one operand and each column another, blocks go down the columns of a band."""
    shared: dict[tuple[bool, ...], list[Buffer]] = {}
    for stmt in walk(kernel.body):
        if isinstance(stmt, Copy) and stmt.src.buffer.space is Space.GM and not stmt.src.buffer.is_workspace:
            position = {var for start in stmt.src.starts for var in start.variables}
            shared.setdefault(tuple(var in position for var in kernel.block_vars[:2]), []).append(stmt.src.buffer)
    if Core.CUBE not in cores_in(kernel.body) or not {(True, False), (False, True)} <= shared.keys():
        return None
    total = sum(product(tensor.shape[-2:]).lo * tensor.dtype.bits / 8 for tensor in set(shared[True, False]))
    band = _BAND_IN_L2 if total <= context.chip.l2_bytes * _L2_SHARE else _BAND_FROM_HBM
    return int(min(kernel.grid[1].hi, band))


def _block_ids(kernel: Kernel, number: Expr, band: int | None) -> Block:
    """Bind the block variables for the block of that number. With no band the first runs fastest, as on a GPU."""
    ids = unflatten(number, kernel.grid[::-1])[::-1]
    if band:
        width, height = kernel.grid[:2]
        in_plane = number % (width * height) if len(ids) > 2 else number
        top, in_band = in_plane // (width * band) * band, in_plane % (width * band)
        if height.hi <= band:
            top, in_band = ZERO, in_plane
        rows = band if height.divisor % band == 0 else maximum(minimum(height - top, band), 1)
        ids = (in_band // rows, top + in_band % rows, *ids[2:])
    return tuple(Let(var, value, span=kernel.span) for var, value in zip(kernel.block_vars, ids, strict=True))
