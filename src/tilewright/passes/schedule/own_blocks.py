"""Give each Vector core blocks of its own, where two that shared a block would repeat work or halve small tiles."""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cores import cores_in
from tilewright.analysis.vector_cost import Room, steady_cycles
from tilewright.ir.algebra import TRUE, as_int, ceildiv, less, maximum, product, unflatten
from tilewright.ir.buffer import Core, Space, divide_up
from tilewright.ir.expr import Var
from tilewright.ir.stmt import For, Freedom, Kernel, Let, Stmt, loop_var
from tilewright.ir.tiles import branch
from tilewright.ir.visit import buffers_in, rewrite
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context
from tilewright.target.memories import capacity
from tilewright.transforms.halve import halved

_TEMPORARIES_BYTES = 8 * 1024
_EVEN_SHARE = 0.65  # of a block's time, that half of it may take
_LONG_CYCLES = 20_000  # of a block that is worth sharing in case the grid turns out small


def own_blocks(kernel: Kernel, context: Context) -> Kernel:
    is_vector_work = cores_in(kernel.body) == {Core.VECTOR}
    if not (is_vector_work and Freedom.SIZES in kernel.freedom and kernel.vector_cores == 2):
        return kernel
    if _is_better_shared(kernel, context) or not context.may_spend(Allowance.OWN_BLOCKS, Space.UB):
        return kernel
    context.explain("Each Vector core has blocks of its own.", kernel.span)
    is_tight = Room(kernel.body).size_bytes(2) > capacity(context.chip, Space.UB) - _TEMPORARIES_BYTES
    body = rewrite(kernel.body, _as_room_allows) if is_tight else kernel.body
    kernel = dataclasses.replace(kernel, body=body)
    return _in_pairs(kernel) if kernel.holds_cube else dataclasses.replace(kernel, vector_cores=1)


def _in_pairs(kernel: Kernel) -> Kernel:
    """A launch that has other phases starts the Vector cores in pairs, so each pair takes two blocks."""
    blocks, vid = product(maximum(size, 0) for size in kernel.grid), Var("vid", lo=0, hi=1)
    pair = loop_var("pair", ceildiv(blocks, 2))
    ids = unflatten(pair * 2 + vid, kernel.grid[::-1])[::-1]
    lets = (Let(var, value, span=kernel.span) for var, value in zip(kernel.block_vars, ids, strict=True))
    body = branch(TRUE if blocks.divisor % 2 == 0 else less(pair * 2 + vid, blocks), (*lets, *kernel.body))
    grid = (ceildiv(blocks, 2),)
    return dataclasses.replace(kernel, grid=grid, block_vars=(pair,), body=body, vid=vid, divided_by="compiler")


def _as_room_allows(loop: Stmt) -> Stmt | None:
    """Twice as many cores gain more than the stages that the author asked for."""
    return dataclasses.replace(loop, stages=0) if isinstance(loop, For) and loop.stages > 1 else None


def _is_better_shared(kernel: Kernel, context: Context) -> bool:
    cores, blocks = context.chip.vector_cores, as_int(product(kernel.grid))
    room, limit = Room(kernel.body), capacity(context.chip, Space.UB) - _TEMPORARIES_BYTES
    if room.size_bytes(1) > limit or (blocks is not None and 2 * blocks <= cores):
        return True
    if kernel.holds_cube and any(buffer.is_workspace for buffer in buffers_in(kernel.body)):
        return True  # a pair has one share of the workspace
    halves = halved(kernel)
    whole, half = steady_cycles(kernel.body), steady_cycles((halves or kernel).body)
    if half > _EVEN_SHARE * whole:
        return False
    if kernel.holds_cube or room.size_bytes(2) > limit - 2 * _TEMPORARIES_BYTES:
        return True
    if blocks is None:
        return whole > _LONG_CYCLES
    return half * divide_up(2 * blocks, cores) < whole * divide_up(blocks, cores)
