"""Fold each `T.clear` of an accumulator into the first Mmad after it.

    clear(acc)                          if n == 0: clear(acc)
    for k in range(n):          ->      for k in range(n):
        gemm(a, b, acc)                     gemm(a, b, acc, init=(k == 0))

Where no first Mmad is certain the clear stays, and later becomes a matmul of zeros: only Mmad writes L0C.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.tiles import is_clear
from tilewright.ir.algebra import FALSE, TRUE, all_of, any_of, at_most, equal
from tilewright.ir.buffer import Buffer
from tilewright.ir.effects import effects_in
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Block, For, Kernel, Stmt
from tilewright.ir.tile_ops import Gemm, Map
from tilewright.ir.tiles import branch
from tilewright.ir.visit import map_bodies
from tilewright.passes.context import Context


def fold_clears(kernel: Kernel, context: Context) -> Kernel:
    return dataclasses.replace(kernel, body=_fold(kernel.body))


def _fold(block: Block) -> Block:
    result: list[Stmt] = []
    rest = [map_bodies(stmt, _fold) for stmt in block]
    skipped: dict[int, Block] = {}  # what stands in for a loop of no iterations
    for at in range(len(rest)):
        clear = rest[at]
        result += skipped.get(at, ())
        if not (isinstance(clear, Map) and is_clear(clear) and len(clear.buffer.shape) == 2):
            result.append(clear)
            continue
        use = _first_use(rest, clear.buffer, at + 1)
        folded = None if use is None else _initialising(rest[use], clear.buffer, TRUE)
        if use is None or folded is None:
            result.append(clear)
            continue
        rest[use] = folded
        if isinstance(folded, For):
            empty = at_most(folded.stop, folded.start)
            skipped[use] = skipped.get(use, ()) + branch(empty, (clear,), (), clear.span)
    return tuple(result)


def _first_use(block: list[Stmt] | Block, buffer: Buffer, start: int = 0) -> int | None:
    uses = (at for at in range(start, len(block)) if any(e.buffer is buffer for e in effects_in((block[at],))))
    return next(uses, None)


def _initialising(stmt: Stmt, buffer: Buffer, first: Expr) -> Stmt | None:
    """The statement with its first Mmad starting from zero when `first` holds, if one is sure to come first."""
    if isinstance(stmt, Gemm) and stmt.c == buffer.whole() and stmt.bias is None:
        return dataclasses.replace(stmt, init=any_of(stmt.init, first))
    if not isinstance(stmt, For) or stmt.done is not FALSE or not stmt.iterations.is_pure:
        return None
    use = _first_use(stmt.body, buffer)
    if use is None or (first is not TRUE and stmt.iterations.lo < 1):
        return None
    inner = _initialising(stmt.body[use], buffer, all_of(first, equal(stmt.var, stmt.start)))
    return inner and dataclasses.replace(stmt, body=(*stmt.body[:use], inner, *stmt.body[use + 1 :]))
