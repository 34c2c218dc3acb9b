"""Insert the flags and barriers that make the pipes, and the two kinds of core, agree with program order.

Both cores' instructions still stand in one sequence here, so a transfer through GM is a hazard like any other, and
every wait comes after its set in an order that can run: nothing inserted here can deadlock.

For each block, `plan` has `accesses` find the bytes that each statement touches and `hazards` the pairs that conflict.
`cover` orders those with as few edges as it can, asking `ordering` what the edges so far imply. `events` gives the
edges ids and writes them out. An edge joins two statements of one loop body, and a path that skips one of its ends
passes a copy of that end; so it is paired whichever branches are skipped and however few iterations a loop makes.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.stmt import Barrier, Block, Kernel, Pipe, Stmt, WaitCrossFlag
from tilewright.ir.visit import rewrite
from tilewright.passes.context import Context
from tilewright.passes.sync.events import written_out
from tilewright.passes.sync.plan import plan_kernel
from tilewright.target.cube import cube_unit


def insert_sync(kernel: Kernel, context: Context) -> Kernel:
    body = written_out(plan_kernel(kernel, context), kernel, context.config.thresholds)
    if cube_unit(context.chip).waits_by_pipe:
        body = rewrite(body, _on_a_named_pipe)
    return dataclasses.replace(kernel, body=body)


def _on_a_named_pipe(stmt: Stmt) -> Block | None:
    """Where a cross-core wait holds one pipe, that may not be the scalar pipe. A barrier then holds the whole core."""
    if not (isinstance(stmt, WaitCrossFlag) and stmt.pipe is None):
        return None
    return dataclasses.replace(stmt, pipe=Pipe.MTE2), Barrier(Pipe.ALL, span=stmt.span, core=stmt.core)
