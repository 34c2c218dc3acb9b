"""Give each Vector core blocks of its own, where two that shared a block would repeat work or halve small tiles."""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cores import cores_in
from tilewright.analysis.vector_cost import Room, steady_cycles
from tilewright.ir.algebra import as_int, product
from tilewright.ir.buffer import Core, Space, divide_up
from tilewright.ir.stmt import For, Freedom, Kernel, Stmt
from tilewright.ir.visit import rewrite
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context
from tilewright.target.memories import capacity
from tilewright.transforms.halve import halved

_TEMPORARIES_BYTES = 8 * 1024
_EVEN_SHARE = 0.65  # of a block's time, that half of it may take
_LONG_CYCLES = 20_000  # of a block that is worth sharing in case the grid turns out small


def own_blocks(kernel: Kernel, context: Context) -> Kernel:
    is_vector_work = cores_in(kernel.body) == {Core.VECTOR} and not kernel.holds_cube
    if not (is_vector_work and Freedom.SIZES in kernel.freedom and kernel.vector_cores == 2):
        return kernel
    if _is_better_shared(kernel, context) or not context.may_spend(Allowance.OWN_BLOCKS, Space.UB):
        return kernel
    context.explain("Each Vector core has blocks of its own.", kernel.span)
    is_tight = Room(kernel.body).size_bytes(2) > capacity(context.chip, Space.UB) - _TEMPORARIES_BYTES
    body = rewrite(kernel.body, _as_room_allows) if is_tight else kernel.body
    return dataclasses.replace(kernel, body=body, vector_cores=1)


def _as_room_allows(loop: Stmt) -> Stmt | None:
    """Twice as many cores gain more than the stages that the author asked for."""
    return dataclasses.replace(loop, stages=0) if isinstance(loop, For) and loop.stages > 1 else None


def _is_better_shared(kernel: Kernel, context: Context) -> bool:
    cores, blocks = context.chip.vector_cores, as_int(product(kernel.grid))
    room, limit = Room(kernel.body), capacity(context.chip, Space.UB) - _TEMPORARIES_BYTES
    if room.size_bytes(1) > limit or (blocks is not None and 2 * blocks <= cores):
        return True
    halves = halved(kernel)
    whole, half = steady_cycles(kernel.body), steady_cycles((halves or kernel).body)
    if half > _EVEN_SHARE * whole:
        return False
    if room.size_bytes(2) > limit - 2 * _TEMPORARIES_BYTES:
        return True
    if blocks is None:
        return whole > _LONG_CYCLES
    return half * divide_up(2 * blocks, cores) < whole * divide_up(blocks, cores)
