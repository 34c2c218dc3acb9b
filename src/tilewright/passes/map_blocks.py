"""Run any grid on the chip's cores in one launch: core `c` of `n` takes blocks `c`, `c + n`, `c + 2n`, ...

A kernel that its author synchronises keeps one hardware block for each block of its grid.
"""

from __future__ import annotations

import dataclasses

from tilewright.errors import CompileError
from tilewright.ir.algebra import ZERO, as_int, ceildiv, maximum, minimum, product, unflatten
from tilewright.ir.buffer import Core, Space
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Block, Copy, For, Kernel, Let, SyncAll, loop_var
from tilewright.ir.visit import walk
from tilewright.passes.context import Context
from tilewright.passes.cores import cores_in, has_manual_cross_core_sync, has_manual_sync

_BAND = 8  # rows of blocks that a wave of matmul blocks is kept within, so that it shares operands in L2


def uses_cube_group(kernel: Kernel) -> bool:
    """Whether each block takes a Cube core, and with it that core's Vector cores."""
    return Core.CUBE in cores_in(kernel.body) or has_manual_cross_core_sync(kernel.body)


def resident_blocks(kernel: Kernel, context: Context) -> int:
    """How many blocks the chip runs at once."""
    return context.chip.cube_cores if uses_cube_group(kernel) else context.chip.vector_cores // kernel.vector_cores


def map_blocks(kernel: Kernel, context: Context) -> Kernel:
    blocks, cores = product(maximum(size, 0) for size in kernel.grid), resident_blocks(kernel, context)
    barrier = next((stmt for stmt in walk(kernel.body) if isinstance(stmt, SyncAll)), None)
    if barrier and blocks.lo > cores:
        raise CompileError(
            f"`T.sync_all` needs every block running at once, but the grid has {blocks} blocks "
            f"and {context.chip.name} runs {cores}",
            barrier.span,
            f"Launch at most {cores} blocks and loop over the work inside them.",
        )
    if blocks.hi <= cores or has_manual_sync(kernel.body) or not context.config.auto_sync:
        block = loop_var("block", blocks)
        body = _block_ids(kernel, block, banded=False) + kernel.body
        return dataclasses.replace(kernel, grid=(blocks,), block_vars=(block,), body=body)
    core = loop_var("core", cores)
    waves = ceildiv(blocks - core, cores)
    wave = loop_var("wave", waves)
    banded = context.config.reschedule and _shares_along_both_axes(kernel)
    body = _block_ids(kernel, wave * cores + core, banded) + kernel.body
    loop = For(wave, ZERO, waves, body, kind="blocks", span=kernel.span)
    return dataclasses.replace(kernel, grid=(minimum(blocks, cores),), block_vars=(core,), body=(loop,))


def _shares_along_both_axes(kernel: Kernel) -> bool:
    """Whether the blocks of a row load one same operand, and those of a column another, as in a matmul."""
    loads = (stmt.src for stmt in walk(kernel.body) if isinstance(stmt, Copy) and stmt.dst.buffer.space is Space.L1)
    axes = {
        tuple(any(var in start.variables for start in src.starts) for var in kernel.block_vars[:2]) for src in loads
    }
    return {(True, False), (False, True)} <= axes


def _block_ids(kernel: Kernel, number: Expr, banded: bool) -> Block:
    """Bind the block variables for the block of that number. The first one runs fastest, as on a GPU."""
    ids = unflatten(number, kernel.grid[::-1])[::-1]
    if banded and len(ids) > 1 and min(as_int(size) or _BAND + 1 for size in kernel.grid[:2]) > _BAND:
        width, height = kernel.grid[:2]
        in_plane = number % (width * height) if len(ids) > 2 else number
        top, in_band = in_plane // (width * _BAND) * _BAND, in_plane % (width * _BAND)
        rows = _BAND if height.divisor % _BAND == 0 else maximum(minimum(height - top, _BAND), 1)
        ids = (in_band // rows, top + in_band % rows, *ids[2:])
    return tuple(Let(var, value, span=kernel.span) for var, value in zip(kernel.block_vars, ids, strict=True))
