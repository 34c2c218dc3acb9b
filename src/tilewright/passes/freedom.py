"""What the author has left to the compiler: the flags, the places of tiles, and the schedule."""

from __future__ import annotations

from tilewright.ir.algebra import as_int
from tilewright.ir.buffer import Core
from tilewright.ir.stmt import Kernel
from tilewright.ir.visit import buffers_in, variables_in
from tilewright.passes.context import Context
from tilewright.passes.cores import has_manual_sync
from tilewright.passes.workload import BLOCK_CYCLES, cycles, tasks_of, uses_cube, waves

_WORTHWHILE_CYCLES = {True: 32_000, False: 8_000}  # a kernel, with products or without, that is faster keeps its tiles


def places_all_flags(kernel: Kernel, context: Context) -> bool:
    """Whether the order between a core's pipes is the compiler's alone."""
    return context.config.auto_sync and not has_manual_sync(kernel.body)


def may_rearrange(kernel: Kernel, context: Context) -> bool:
    """Whether work may move to another pipe, which flags placed by hand would not expect."""
    return context.config.reschedule and places_all_flags(kernel, context)


def divides_work(kernel: Kernel) -> bool:
    """Whether the author divides work between the two Vector cores."""
    return kernel.vid is not None and (
        kernel.vid in variables_in(kernel.body)
        or any(tile.space.core is Core.VECTOR for tile in buffers_in(kernel.body))
    )


def is_scheduled_by_hand(kernel: Kernel, context: Context) -> bool:
    """Whether the author synchronises, divides work, or has a say in where tiles lie."""
    pins = any(tile.root.address is not None for tile in buffers_in(kernel.body))
    return pins or not context.config.memory_planning or divides_work(kernel) or not places_all_flags(kernel, context)


def may_reschedule(kernel: Kernel, context: Context) -> bool:
    """Whether the schedule is the compiler's to choose, and the problem large enough for it to matter."""
    body = kernel.body
    if not context.config.reschedule or context.thrift >= 2 or is_scheduled_by_hand(kernel, context):
        return False
    if context.is_large is None and any(as_int(size) is None for size in kernel.grid):
        context.is_large = True
    elif context.is_large is None:
        block = cycles((task, 1) for task in tasks_of(body, context.chip)) + BLOCK_CYCLES
        total = block * waves(kernel, context.chip, [1] * len(kernel.grid))
        context.is_large = total >= _WORTHWHILE_CYCLES[uses_cube(body)]
    return context.is_large
