"""Decide whether the problem, as it was written, is large enough for other block and loop sizes to be worth having."""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cost import is_large
from tilewright.ir.stmt import Freedom, Kernel
from tilewright.passes.context import Context


def assess_size(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.PIPES | Freedom.TILES in kernel.freedom and is_large(
        kernel, context.chip, context.config.thresholds.large_cycles
    ):
        return dataclasses.replace(kernel, freedom=kernel.freedom | Freedom.SIZES)
    return kernel
