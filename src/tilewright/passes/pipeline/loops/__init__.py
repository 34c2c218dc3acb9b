"""Overlap the iterations of loops.

    for k in pipelined(n, stages=2):            for t in range(n + 1):
        copy(A[k], a)                   ->          if t < n:  copy(A[t], a@(t % 2))
        gemm(a, b, acc)                             if t >= 1: gemm(a@((t - 1) % 2), b, acc)

`stages` gives each statement a stage offset from its dependences, and `versions` gives each tile the copies that the
offsets and the overlap need. `skew` builds the loop, whose first iterations are the prologue and whose last are the
epilogue; the guards make that right for any number of iterations. Loops that the author did not pipeline are treated
the same way, as far as spare memory allows.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass

from tilewright.analysis.liveness import Liveness
from tilewright.ir.algebra import ZERO
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Block, For, Kernel, Let, Stmt
from tilewright.ir.visit import map_bodies, substitute, walk
from tilewright.passes.context import Context
from tilewright.passes.pipeline.loops.skew import skewed
from tilewright.passes.pipeline.loops.versions import LoopSchedule, Planner


def pipeline_loops(kernel: Kernel, context: Context) -> Kernel:
    liveness = Liveness(kernel)
    planner = Planner(kernel, liveness, context)
    plans: dict[Var, LoopSchedule] = {}
    for loop in _innermost_first(kernel.body):
        if plan := planner.plan(loop):
            plans[loop.var] = plan
    builder = _Builder(plans, liveness, planner.versions)
    kernel = dataclasses.replace(kernel, body=builder.build(kernel.body))
    return substitute(
        kernel, {buffer: dataclasses.replace(buffer, versions=n) for buffer, n in planner.versions.items()}
    )


def _innermost_first(block: Block) -> list[For]:
    loops = [stmt for stmt in walk(block) if isinstance(stmt, For)]
    depth = Counter(inner.var for loop in loops for inner in walk(loop.body) if isinstance(inner, For))
    return sorted(loops, key=lambda loop: -depth[loop.var])


@dataclass
class _Builder:
    """`heads` has, for each loop that prefetches across another, the iteration at which its next entry starts."""

    plans: dict[Var, LoopSchedule]
    liveness: Liveness
    versions: dict[Buffer, int]
    heads: dict[Var, Var] = dataclasses.field(default_factory=dict)

    def build(self, block: Block) -> Block:
        return tuple(new for stmt in block for new in self._built(stmt))

    def _built(self, stmt: Stmt) -> Block:
        if not isinstance(stmt, For):
            return (map_bodies(stmt, self.build),)
        carries = [buffer for buffer in self.liveness.carried(stmt) if buffer.space.core or buffer.is_workspace]
        before: list[Stmt] = []
        for inner in (each.var for each in walk(stmt.body) if isinstance(each, For) and each.var in self.plans):
            if (approach := self.plans[inner].prefetches_across) and approach.outer.var is stmt.var:
                carries += self.plans[inner].prefetched
                self.heads[inner] = Var(f"{inner.name}_loaded", lo=0, hi=self.plans[inner].lead, mutable=True)
                before.append(Let(self.heads[inner], ZERO, span=stmt.span))
        loop = dataclasses.replace(stmt, carries=tuple(sorted(carries, key=lambda buffer: buffer.serial)))
        if (plan := self.plans.get(stmt.var)) is None:
            return *before, dataclasses.replace(loop, body=self.build(stmt.body))
        return *before, *skewed(loop, plan, self.versions, self._built, self.heads.get(stmt.var))
