"""Threads and warps, and what else a whole launch has."""

from __future__ import annotations

from tilewright.frontend.builder import emit
from tilewright.frontend.control import leave_block
from tilewright.ir.stmt import SyncGrid
from tilewright.language.memory import alloc_global

__all__ = ["alloc_buffer", "alloc_global", "sync_global", "sync_grid", "thread_return"]


def sync_grid() -> None:
    """A barrier over all blocks of the grid, however many there are."""
    emit(SyncGrid())


def thread_return() -> None:
    """Ends this thread's work in the T.Kernel block."""
    leave_block()


sync_global = sync_grid
alloc_buffer = alloc_global
