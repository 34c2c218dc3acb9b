"""Loops of which data selects only some iterations, as in block-sparse attention.

Stages that stood a fixed number of iterations apart would seldom both have work. So the selected iterations are counted
first, and each stage finds its next one with a cursor of its own.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.ir.algebra import FALSE, TRUE, ZERO
from tilewright.ir.dtypes import BOOL
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Assign, Block, For, If, Let, Stmt
from tilewright.ir.visit import fresh_copy, own_loads
from tilewright.passes.pipeline.loops.stages import Body


@dataclass(frozen=True)
class Selection:
    """`loop` does nothing unless `condition` holds, which the `scalars` lead up to."""

    loop: For
    scalars: Block
    condition: Expr

    @classmethod
    def of(cls, loop: For, body: Body) -> Selection | None:
        *scalars, last = loop.body
        is_filter = isinstance(last, If) and all(isinstance(stmt, Let) for stmt in scalars)
        if isinstance(last, If) and is_filter and all(map(body.is_transparent, loop.body)):
            return cls(loop, tuple(scalars), last.condition) if any(map(own_loads, loop.body)) else None
        return None

    def counted(self) -> tuple[Block, Var]:
        """Statements that count the selected iterations, and their number."""
        tally, count = Var("tally", lo=0, mutable=True), Var("selected", lo=0, hi=self.loop.iterations.hi)
        scan = self._scan(self.loop.start, (Assign(tally, tally + 1),), FALSE)
        return (Let(tally, ZERO), scan, Let(count, tally)), count

    def cursor(self) -> tuple[Let, Block]:
        """A new cursor, and statements that move it on and bind the loop's variable."""
        after, found = Var("after", lo=self.loop.start.lo, mutable=True), Var("found", BOOL, mutable=True)
        scan = self._scan(after, (Assign(found, TRUE), Assign(after, self.loop.var + 1)), found)
        return Let(after, self.loop.start), (Let(found, FALSE), scan, Let(self.loop.var, after - 1))

    def _scan(self, start: Expr, action: Block, done: Expr) -> Stmt:
        body = (*self.scalars, If(self.condition, action))
        return fresh_copy((For(self.loop.var, start, self.loop.stop, body, done=done, span=self.loop.span),))[0]
