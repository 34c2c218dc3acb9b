"""Each tile's memory and each statement's core. The reference interpreter starts from the same two steps."""

from __future__ import annotations

import dataclasses

from tilewright.ir.buffer import Space, is_on_chip
from tilewright.ir.stmt import Freedom, Kernel
from tilewright.passes.context import Context
from tilewright.transforms import cores, spaces


def infer_spaces(kernel: Kernel, context: Context) -> Kernel:
    is_unnamed = all(tile.space in (Space.SHARED, Space.FRAGMENT) for tile in kernel.buffers if is_on_chip(tile))
    return dataclasses.replace(spaces.infer_spaces(kernel), freedom=Freedom.MEMORIES if is_unnamed else Freedom.NONE)


def assign_cores(kernel: Kernel, context: Context) -> Kernel:
    return cores.assign_cores(kernel)
