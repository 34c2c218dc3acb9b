"""Decide whether the problem, as it was written, is large enough for other block and loop sizes to be worth having.

If it is, `num_stages=1` counts as saying nothing: on a GPU it saves shared memory, and warps still overlap the work.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cost import is_large
from tilewright.ir.stmt import For, Freedom, Kernel, Stmt
from tilewright.ir.visit import rewrite
from tilewright.passes.context import Context


def assess_size(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.PIPES | Freedom.TILES in kernel.freedom and is_large(
        kernel, context.chip, context.config.thresholds.large_cycles
    ):
        body = rewrite(kernel.body, _without_one_stage)
        return dataclasses.replace(kernel, body=body, freedom=kernel.freedom | Freedom.SIZES)
    return kernel


def _without_one_stage(stmt: Stmt) -> Stmt | None:
    return dataclasses.replace(stmt, stages=0) if isinstance(stmt, For) and stmt.stages == 1 else None
