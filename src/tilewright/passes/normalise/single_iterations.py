"""Replace each loop of one iteration by its body, so that nothing is kept apart from a next iteration that never comes.

Factories make such loops when two of their sizes happen to be equal, as in `T.serial(block // page)`.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import FALSE, ONE
from tilewright.ir.stmt import Block, For, Kernel, Stmt
from tilewright.ir.visit import rewrite, substitute
from tilewright.passes.context import Context


def unroll_single_iterations(kernel: Kernel, context: Context) -> Kernel:
    return dataclasses.replace(kernel, body=rewrite(kernel.body, _unrolled))


def _unrolled(stmt: Stmt) -> Block | None:
    if isinstance(stmt, For) and stmt.iterations is ONE and stmt.done is FALSE and stmt.start.is_pure:
        return substitute(stmt.body, {stmt.var: stmt.start})
    return None
