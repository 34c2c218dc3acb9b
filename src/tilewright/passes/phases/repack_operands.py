"""Copy an operand whose rows are misaligned to aligned workspace first, if the matmuls will load it many times.

Each such operand gets a phase of its own before the matmuls. Operands that are loaded only a few times, or are too
large for L2, are left to `realign_loads`, which needs no barrier and no copy of the whole.
"""

from __future__ import annotations

import dataclasses
import math

from tilewright.analysis.cost import is_large, tasks_of
from tilewright.ir.algebra import ZERO, as_int, const, is_zero, product
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space, divide_up, round_up
from tilewright.ir.stmt import Freedom, Kernel, Stmt, loop_var
from tilewright.ir.tile_ops import Copy, Gemm
from tilewright.ir.visit import own_buffers, own_loads, substitute, walk
from tilewright.passes.context import Context
from tilewright.target.cube import cube_unit

_L2_SHARE = 2 / 3
_ROW_ALIGNMENT = 512
_TILE_BYTES, _LONGEST_ROW_BYTES = 64 * 1024, 16 * 1024


def repack_operands(kernel: Kernel, context: Context) -> tuple[list[Kernel], Kernel]:
    """The phases that make the copies, and the kernel that reads them. All have the copies as further parameters."""
    alignment = cube_unit(context.chip).fast_row_bytes
    odd = [param for param in kernel.params if isinstance(param, Buffer) and _has_odd_rows(param, alignment)]
    if not odd or not any(isinstance(stmt, Gemm) for stmt in walk(kernel.body)):
        return [], kernel
    if Freedom.PIPES | Freedom.TILES not in kernel.freedom or not is_large(
        kernel, context.chip, context.config.thresholds.large_cycles
    ):
        return [], kernel
    copies: dict[Buffer, Buffer] = {}
    for tensor in odd:
        rows, columns = tensor.dims
        width = round_up(columns, _ROW_ALIGNMENT * 8 // tensor.dtype.bits)
        copy = Buffer(f"{tensor.name}_aligned", (const(rows), const(width)), tensor.dtype, Space.GM, tensor.span)
        fits = sum(it.size_bytes for it in (copy, *copies.values())) <= context.chip.l2_bytes * _L2_SHARE
        if fits and _times_loaded(tensor, kernel, context) >= context.config.thresholds.repacked_loads:
            context.explain(f"The rows of {tensor.name} are misaligned, so it is copied whole first.", tensor.span)
            copies[tensor] = copy
    if not copies:
        return [], kernel
    params = (*kernel.params, *copies.values())
    reader = dataclasses.replace(kernel, params=params, body=substitute(kernel.body, copies))
    return [_copying(reader, tensor, copy) for tensor, copy in copies.items()], reader


def _has_odd_rows(tensor: Buffer, alignment: int) -> bool:
    is_plain = len(tensor.shape) == 2 and tensor.layout is None and tensor.dtype.bits >= 8
    if not (is_plain and all(map(as_int, tensor.shape))):
        return False
    row_bytes = tensor.dtype.size_bytes(tensor.dims[1])
    return row_bytes % alignment != 0 and row_bytes > _ROW_ALIGNMENT


def _times_loaded(tensor: Buffer, kernel: Kernel, context: Context) -> float:
    """Or 0, if any use is not a load into L1 that is content with zeros beyond the end of a row."""

    def uses(stmt: Stmt) -> bool:
        return any(buffer.root is tensor for buffer in own_buffers(stmt))

    def is_load(stmt: Stmt) -> bool:
        if not (isinstance(stmt, Copy) and stmt.src.buffer is tensor and stmt.dst.buffer.space is Space.L1):
            return False
        pads_with_zero = stmt.pad is None or is_zero(stmt.pad)
        return pads_with_zero and not any(element.buffer.root is tensor for element in own_loads(stmt))

    if not all(is_load(stmt) for stmt in walk(kernel.body) if uses(stmt)):
        return 0
    loads = [(task.stmt, task.times) for task in tasks_of(kernel.body, context.chip) if uses(task.stmt)]
    elements = sum(product(load.dst.shape).lo * times for load, times in loads if isinstance(load, Copy))
    return elements * product(kernel.grid).lo / math.prod(tensor.dims)


def _copying(kernel: Kernel, tensor: Buffer, copy: Buffer) -> Kernel:
    (rows, columns), item = copy.dims, copy.dtype.bits // 8
    pieces = divide_up(columns * item, _LONGEST_ROW_BYTES)
    width = round_up(divide_up(columns, pieces), _ROW_ALIGNMENT // item)
    height = _TILE_BYTES // (width * item) // 2 * 2
    grid = (const(divide_up(columns, width)), const(divide_up(rows, height)))
    x, y = loop_var("x", grid[0]), loop_var("y", grid[1])
    tile = Buffer.scratch(f"{tensor.name}_rows", (height, width), tensor.dtype, Space.UB, tensor.span)
    domain = (Axis(y * height, ZERO + height), Axis(x * width, ZERO + width))
    body = (
        Copy(tile.whole(), Region(tensor, domain), pad=const(0, tensor.dtype), span=tensor.span, core=Core.VECTOR),
        Copy(Region(copy, domain), tile.whole(), span=tensor.span, core=Core.VECTOR),
    )
    return dataclasses.replace(kernel, grid=grid, block_vars=(x, y), body=body, buffers=())
