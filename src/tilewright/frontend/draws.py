"""Numbering a kernel's draws of random numbers, so that the points of a `T.Parallel` need not take turns.

for i in Parallel(64):                       for i in Parallel(64):
    n = drawn; drawn += 1           ->           n = drawn + i
    x[i] = hash(n)                               x[i] = hash(n)
                                             drawn += 64
"""

from __future__ import annotations

import dataclasses
import math

from tilewright.frontend.builder import RandomStream
from tilewright.ir.algebra import ONE, ZERO, cast, index, maximum
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Assign, Block, For, Let, Parallel, Stmt, While
from tilewright.ir.visit import bodies, map_bodies, substitute, variables_in, walk


def with_numbered_draws(body: Block, stream: RandomStream) -> Block:
    counts, known = stream.launch.thread_counts, stream.launch.thread_vars
    thread = sum((var * math.prod(counts[:dimension]) for dimension, var in known.items()), ZERO)

    def visit(block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Parallel) and _can_number(stmt, stream.drawn):
                numbering = _Numbering(stream.drawn)
                loop = numbering.numbered((stmt,), ZERO, ONE)
                # The points of a block's loop belong to no thread, so they draw from the first one's stream.
                result += loop if stmt.per_thread else substitute(loop, {stream.thread: ZERO})
                result.append(
                    Assign(stream.drawn, stream.drawn + cast(numbering.total, stream.drawn.dtype), span=stmt.span)
                )
            else:
                result.append(map_bodies(stmt, visit))
        return tuple(result)

    return substitute(visit(body), {stream.thread: thread})


def _inner_loops(stmt: Stmt) -> list[Var]:
    return [stmt.var] if isinstance(stmt, For) else list(stmt.vars) if isinstance(stmt, Parallel) else []


def _can_number(loop: Parallel, drawn: Var) -> bool:
    """Whether the loop draws, and every loop around a draw inside it has a greatest length."""
    around = [stmt for stmt in walk(loop.body) if drawn in variables_in((stmt,))]
    is_bounded = all(math.isfinite(var.hi - var.lo) for stmt in around for var in _inner_loops(stmt))
    is_seeded_before = not any(isinstance(stmt, Let) and stmt.var is drawn for stmt in around)
    return bool(around) and is_bounded and is_seeded_before and not any(isinstance(stmt, While) for stmt in around)


@dataclasses.dataclass(slots=True)
class _Numbering:
    """Each place in the text that draws takes a run of numbers, one for each iteration of the loops around it."""

    drawn: Var
    total: Expr = ZERO

    def numbered(self, block: Block, iteration: Expr, iterations: Expr) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Assign) and stmt.var is self.drawn:
                self.total += iterations
            elif isinstance(stmt, Let) and stmt.value is self.drawn:
                result.append(
                    dataclasses.replace(stmt, value=self.drawn + cast(self.total + iteration, self.drawn.dtype))
                )
            elif bodies(stmt) and self.drawn in variables_in((stmt,)):
                result.append(self._within(stmt, iteration, iterations))
            else:
                result.append(stmt)
        return tuple(result)

    def _within(self, stmt: Stmt, iteration: Expr, iterations: Expr) -> Stmt:
        for at, var in enumerate(_inner_loops(stmt)):
            length = (
                maximum(stmt.extents[at], 0)
                if isinstance(stmt, Parallel) and math.isinf(var.hi)
                else index(int(var.hi - var.lo + 1))
            )
            iteration, iterations = iteration * length + var - int(var.lo), iterations * length
        return map_bodies(stmt, lambda body: self.numbered(body, iteration, iterations))
