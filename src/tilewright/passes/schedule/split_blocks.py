"""Halve the blocks of a long matmul whose grid would leave most cores idle: the reverse of coarsening."""

from __future__ import annotations

from tilewright.ir.algebra import as_int, product
from tilewright.ir.stmt import Freedom, Kernel
from tilewright.ir.tile_ops import Gemm
from tilewright.ir.visit import walk
from tilewright.passes.context import Context
from tilewright.transforms.halve import halved


def split_blocks(kernel: Kernel, context: Context) -> Kernel:
    blocks, parts = as_int(product(kernel.grid)), 1
    if not blocks or 2 * blocks > context.chip.cube_cores or not context.config.merge_tiles:
        return kernel
    if not any(isinstance(stmt, Gemm) for stmt in walk(kernel.body)) or Freedom.SIZES not in kernel.freedom:
        return kernel
    while 2 * blocks * parts <= context.chip.cube_cores and (smaller := halved(kernel)):
        kernel, parts = smaller, 2 * parts
    if parts > 1:
        context.explain(
            f"Each block's rows are divided among {parts} cores, as the grid has only {blocks}.", kernel.span
        )
    return kernel
