"""Each tile's memory and each statement's core. The reference interpreter starts from the same two steps."""

from __future__ import annotations

from tilewright.ir.stmt import Kernel
from tilewright.passes.context import Context
from tilewright.transforms import cores, spaces


def infer_spaces(kernel: Kernel, context: Context) -> Kernel:
    return spaces.infer_spaces(kernel)


def assign_cores(kernel: Kernel, context: Context) -> Kernel:
    return cores.assign_cores(kernel)
