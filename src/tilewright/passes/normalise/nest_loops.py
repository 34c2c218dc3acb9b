"""Make two loops of one that its author synchronises at every so many iterations.

    for r in range(128):                           for batch in range(4):
        if r % 32 == 0: wait(...)                      wait(...)
        copy(rows[r % 32], ...)            ->          for r in range(32): copy(rows[r], ...)
        if r % 32 == 31: set(...); store               set(...); store

It is then plain what the author's flags order, and the compiler has no need to wait in each iteration.
"""

from __future__ import annotations

import dataclasses
import itertools

from tilewright.analysis.bindings import inline_lets
from tilewright.analysis.manual_sync import has_manual_sync
from tilewright.ir.algebra import FALSE, ZERO, as_int, const
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.stmt import Block, For, If, Kernel, Let, Stmt, loop_var
from tilewright.ir.tiles import branch
from tilewright.ir.visit import rewrite, subexpressions, substitute, variables_in
from tilewright.passes.context import Context


def nest_loops(kernel: Kernel, context: Context) -> Kernel:
    if not (context.config.auto_sync and has_manual_sync(kernel.body)):
        return kernel
    return dataclasses.replace(kernel, body=rewrite(kernel.body, _nested))


def _nested(loop: Stmt) -> For | None:
    if not (isinstance(loop, For) and loop.start is ZERO and loop.done is FALSE and loop.stop.is_pure):
        return None
    if not any(isinstance(stmt, If) and has_manual_sync(stmt.then) for stmt in loop.body):
        return None
    body = inline_lets(loop.body, lambda value: value.is_pure)
    conditions = (stmt.condition for stmt in body if isinstance(stmt, If))
    remainders = (part for each in conditions for part in subexpressions(each) if isinstance(part, Op))
    periods = {
        as_int(part.args[1]) or 0 for part in remainders if part.name == "floormod" and loop.var in part.variables
    }
    for period in sorted(each for each in periods if each > 2 and loop.stop.divisor % each == 0):
        if nested := _with_period(loop, body, period):
            return nested
    return None


def _with_period(loop: For, body: Block, period: int) -> For | None:
    batch, inner = loop_var(f"{loop.var.name}_batch", loop.stop // period), loop_var(loop.var.name, period)

    def at(position: Expr, block: Block) -> Block:
        placed = substitute(block, {loop.var: batch * period + position})
        return rewrite(
            placed, lambda s: branch(s.condition, s.then, s.otherwise, s.span) if isinstance(s, If) else None
        )

    def count_skipped(block: Block, first: int) -> int:
        others = Var("others", lo=first, hi=first + period - 2)
        return len(list(itertools.takewhile(lambda stmt: not at(others, (stmt,)), block)))

    head, tail = count_skipped(body, 1), len(body) - count_skipped(body[::-1], 0)
    middle = body[head:tail]
    named = {stmt.var for stmt in middle if isinstance(stmt, Let)}
    if len(middle) in (0, len(body)) or not named.isdisjoint(variables_in(body[tail:])):
        return None
    rows = For(inner, ZERO, const(period), at(inner, middle), span=loop.span, core=loop.core)
    whole = (*at(ZERO, body[:head]), rows, *at(const(period - 1), body[tail:]))
    return dataclasses.replace(loop, var=batch, stop=loop.stop // period, body=whole)
