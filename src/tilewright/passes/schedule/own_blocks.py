"""Give each Vector core blocks of its own, where two that shared a block would repeat work or halve small tiles."""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cores import cores_in
from tilewright.analysis.vector_cost import Room, steady_cycles
from tilewright.ir.algebra import as_int, product
from tilewright.ir.buffer import Core, Space, divide_up
from tilewright.ir.stmt import Freedom, Kernel
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context
from tilewright.target.memories import capacity
from tilewright.transforms.halve import halved

_TEMPORARIES_BYTES = 24 * 1024
_LONG_CYCLES = 20_000  # of a block that is worth sharing in case the grid turns out small


def own_blocks(kernel: Kernel, context: Context) -> Kernel:
    is_vector_work = cores_in(kernel.body) == {Core.VECTOR} and not kernel.holds_cube
    if not (is_vector_work and Freedom.SIZES in kernel.freedom and kernel.vector_cores == 2):
        return kernel
    if _is_better_shared(kernel, context) or not context.may_spend(Allowance.OWN_BLOCKS, Space.UB):
        return kernel
    context.explain("Each Vector core has blocks of its own.", kernel.span)
    return dataclasses.replace(kernel, vector_cores=1)


def _is_better_shared(kernel: Kernel, context: Context) -> bool:
    cores, blocks = context.chip.vector_cores, as_int(product(kernel.grid))
    room, limit = Room(kernel.body), capacity(context.chip, Space.UB) - _TEMPORARIES_BYTES
    if room.size_bytes(1) > limit or (blocks is not None and 2 * blocks <= cores):
        return True
    halves = halved(kernel)
    if halves is None:
        return False
    if room.size_bytes(2) > limit:
        return True
    whole, half = steady_cycles(kernel.body), steady_cycles(halves.body)
    if blocks is None:
        return whole > _LONG_CYCLES and half < 0.55 * whole
    return half * divide_up(2 * blocks, cores) < whole * divide_up(blocks, cores)
