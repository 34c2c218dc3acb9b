"""Note what the author has left to the compiler, before any pass adds flags or divides work itself.

A `vid` that makes no difference is dropped, so that the compiler may share the Vector work as it sees fit.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.manual_sync import has_manual_cross_core_sync, has_manual_sync
from tilewright.ir.buffer import Core, Space
from tilewright.ir.stmt import Freedom, Kernel, Print
from tilewright.ir.visit import buffers_in, variables_in, walk
from tilewright.passes.context import Context


def note_freedom(kernel: Kernel, context: Context) -> Kernel:
    config, freedom, has_vid = context.config, Freedom.NONE, kernel.vid is not None
    if kernel.vid and not _divides_work(kernel):
        kernel = dataclasses.replace(kernel, vid=None)
    if config.auto_sync and not has_manual_sync(kernel.body):
        freedom |= Freedom.FLAGS
        if config.reschedule:
            freedom |= Freedom.PIPES
        pins = any(tile.root.address is not None for tile in buffers_in(kernel.body))
        if config.memory_planning and not pins and not kernel.vid:
            freedom |= Freedom.TILES
            if config.reschedule and not has_vid:
                freedom |= kernel.freedom & Freedom.MEMORIES
    return dataclasses.replace(kernel, freedom=freedom)


def _divides_work(kernel: Kernel) -> bool:
    """Whether the kernel could tell that two Vector cores run it."""
    if kernel.vid in variables_in(kernel.body) or has_manual_cross_core_sync(kernel.body):
        return True
    statements = list(walk(kernel.body))
    on_vector = buffers_in(stmt for stmt in statements if stmt.core is Core.VECTOR)
    return (
        any(isinstance(stmt, Print) for stmt in statements)
        or any(tile.space is Space.UB for tile in buffers_in(kernel.body))
        or any(tensor.space is Space.GM for tensor in on_vector)
    )
