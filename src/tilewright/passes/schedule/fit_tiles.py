"""Make tiles that were sized for a GPU fit, once nothing else is left to give up in the memory that they overflow.

The remedies come in the order of their cost: fewer stages, then blocks cut into bands of rows, and last an accumulator
that lives in UB, to which each matmul is added in parts that L0C can hold.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import const
from tilewright.ir.buffer import FRACTAL_ROWS, Buffer, Space, divide_up
from tilewright.ir.stmt import Block, For, Freedom, Kernel, Stmt
from tilewright.ir.tile_ops import Gemm
from tilewright.ir.tiles import repeat
from tilewright.ir.visit import buffers_in, rewrite, substitute
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context
from tilewright.target.memories import capacity
from tilewright.transforms.halve import halved
from tilewright.transforms.split import band_of

_PARTS_OF_L0C = 4  # a matmul that is added to UB is made in parts of about this share of L0C
_GRAIN = 2 * FRACTAL_ROWS  # of columns, so that an operand of bytes is cut between its lines


def fit_tiles(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.MEMORIES not in kernel.freedom:
        return kernel
    if cutbacks := context.cutbacks(Allowance.DECLARED_STAGES, Space.L1):
        kernel = _with_stages(kernel, 2 if cutbacks == 1 else 1, context)
    memories = (Space.L0A, Space.L0B, Space.L0C, Space.L1, Space.UB)
    halvings = {space: context.cutbacks(Allowance.WHOLE_BLOCKS, space) for space in memories}
    tightest = max(halvings, key=halvings.__getitem__)
    kernel = _in_bands(kernel, halvings[tightest], tightest, context)
    if count := context.cutbacks(Allowance.ACCUMULATORS, Space.L0C):
        kernel = _spilled(kernel, count, context)
    return kernel


def _with_stages(kernel: Kernel, most: int, context: Context) -> Kernel:
    def limited(loop: Stmt) -> Stmt | None:
        if not isinstance(loop, For) or loop.stages <= most:
            return None
        context.explain(f"To fit L1, the loop has num_stages={most} instead of {loop.stages}.", loop.span)
        return dataclasses.replace(loop, stages=most)

    return dataclasses.replace(kernel, body=rewrite(kernel.body, limited))


def _in_bands(kernel: Kernel, halvings: int, space: Space, context: Context) -> Kernel:
    parts = 1
    while parts < 2**halvings and (smaller := halved(kernel)):
        kernel, parts = smaller, 2 * parts
    if parts < 2**halvings:
        context.exhausted.add(Allowance.WHOLE_BLOCKS)
    if parts > 1:
        context.explain(f"To fit {space.value}, each block is split into {parts} bands of rows.", kernel.span)
    return kernel


def _spilled(kernel: Kernel, count: int, context: Context) -> Kernel:
    """The kernel with its `count` largest accumulators in UB."""
    accumulators = dict.fromkeys(tile.root for tile in buffers_in(kernel.body) if tile.space is Space.L0C)
    moved: dict[Buffer, Buffer] = {}
    for tile in sorted(accumulators, key=lambda tile: -tile.size_bytes)[:count]:
        context.explain(f"To fit L0C, `{tile.name}` lives in UB, and each matmul is added to it there.", tile.span)
        moved[tile] = dataclasses.replace(tile, space=Space.UB, layout=None)

    def in_parts(gemm: Stmt) -> Block | None:
        if not isinstance(gemm, Gemm) or gemm.c.buffer.root not in moved:
            return None
        height, width = (
            int(min(extent.hi, gemm.c.buffer.dims[at])) for extent, at in zip(gemm.c.shape, gemm.c.kept, strict=True)
        )
        column_bytes = gemm.c.buffer.dtype.size_bytes(max(height, 1))
        step = capacity(context.chip, Space.L0C) // _PARTS_OF_L0C // column_bytes // _GRAIN * _GRAIN or _GRAIN
        if width <= step:
            return None
        # Columns are cut, so that the two Vector cores can still share the rows.
        return tuple(repeat("part", const(divide_up(width, step)), lambda at: [band_of(gemm, 1, at * step, step)]))

    return substitute(dataclasses.replace(kernel, body=rewrite(kernel.body, in_parts)), moved)
