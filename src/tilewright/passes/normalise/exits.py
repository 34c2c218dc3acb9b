"""Turn `while`, `break` and `continue` into counted loops and branches.

    for k in range(n):                  done = False
        if c: break             ->      for k in range(n) until done:
        rest                                if c: done = True
                                            else: rest

Every iteration then runs to its end, so flags placed in a loop's body stay paired on every path.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import FALSE, TRUE, ZERO, const, negate
from tilewright.ir.dtypes import BOOL
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Assign, Block, Break, Continue, For, If, Kernel, Let, Stmt, While, loop_var
from tilewright.ir.visit import map_bodies, rewrite
from tilewright.passes.context import Context

_FOREVER = 2**62


def structure_exits(kernel: Kernel, context: Context) -> Kernel:
    return dataclasses.replace(kernel, body=rewrite(kernel.body, _structure))


def _structure(loop: Stmt) -> Block | None:
    if isinstance(loop, While):
        body = (If(negate(loop.condition), (Break(),), span=loop.span), *loop.body)
        loop = For(loop_var("iteration", _FOREVER), ZERO, const(_FOREVER), body, stages=1, span=loop.span)
    if not isinstance(loop, For) or not _has(loop.body, (Break, Continue)):
        return None
    done, left = Var("done", BOOL, mutable=True), Var("left", BOOL, mutable=True)
    body = (Let(left, FALSE, span=loop.span), *_guarded(loop.body, done, left))
    if not _has(loop.body, (Break,)):
        return (dataclasses.replace(loop, body=body),)
    return Let(done, FALSE, span=loop.span), dataclasses.replace(loop, body=body, done=done)


def _has(block: Block, kinds: tuple[type, ...]) -> bool:
    """Whether one of these exits leaves the loop whose body this is."""
    return any(
        isinstance(stmt, kinds) or (isinstance(stmt, If) and _has(stmt.then + stmt.otherwise, kinds)) for stmt in block
    )


def _guarded(block: Block, done: Var, left: Var) -> Block:
    for at, stmt in enumerate(block):
        before, rest = block[:at], block[at + 1 :]
        if isinstance(stmt, (Break, Continue)):
            flags = (left, done) if isinstance(stmt, Break) else (left,)
            return (*before, *(Assign(flag, TRUE, span=stmt.span, core=stmt.core) for flag in flags))
        if isinstance(stmt, If) and _has((stmt,), (Break, Continue)):
            if stmt.then and isinstance(stmt.then[-1], (Break, Continue)):
                stmt, rest = dataclasses.replace(stmt, otherwise=stmt.otherwise + rest), ()
            after = (If(negate(left), _guarded(rest, done, left), span=stmt.span),) if rest else ()
            return (*before, map_bodies(stmt, lambda body: _guarded(body, done, left)), *after)
    return block
