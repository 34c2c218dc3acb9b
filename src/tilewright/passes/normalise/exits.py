"""Turn `while`, `break` and `continue` into counted loops and branches.

    for k in range(n):                  done = False
        if c: break             ->      for k in range(n) until done:
        rest                                if c: done = True
                                            else: rest

Every iteration then runs to its end, so flags placed in a loop's body stay paired on every path.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import FALSE, ZERO, const, negate
from tilewright.ir.dtypes import BOOL
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Block, Break, Continue, For, If, Kernel, Let, Stmt, While, loop_var
from tilewright.ir.visit import rewrite
from tilewright.passes.context import Context
from tilewright.transforms.exits import has_exit, with_exit_flags

_FOREVER = 2**62


def structure_exits(kernel: Kernel, context: Context) -> Kernel:
    return dataclasses.replace(kernel, body=rewrite(kernel.body, _structure))


def _structure(loop: Stmt) -> Block | None:
    if isinstance(loop, While):
        body = (If(negate(loop.condition), (Break(),), span=loop.span), *loop.body)
        loop = For(loop_var("iteration", _FOREVER), ZERO, const(_FOREVER), body, stages=1, span=loop.span)
    if not isinstance(loop, For) or not has_exit(loop.body, (Break, Continue)):
        return None
    done, left = Var("done", BOOL, mutable=True), Var("left", BOOL, mutable=True)
    body = (Let(left, FALSE, span=loop.span), *with_exit_flags(loop.body, done, left))
    if not has_exit(loop.body, (Break,)):
        return (dataclasses.replace(loop, body=body),)
    return Let(done, FALSE, span=loop.span), dataclasses.replace(loop, body=body, done=done)
