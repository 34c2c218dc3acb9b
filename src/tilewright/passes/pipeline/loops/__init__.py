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
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Block, For, Kernel, Stmt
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
    kernel = dataclasses.replace(kernel, body=builder.build(kernel.body, None))
    return substitute(
        kernel, {buffer: dataclasses.replace(buffer, versions=n) for buffer, n in planner.versions.items()}
    )


def _innermost_first(block: Block) -> list[For]:
    loops = [stmt for stmt in walk(block) if isinstance(stmt, For)]
    depth = Counter(inner.var for loop in loops for inner in walk(loop.body) if isinstance(inner, For))
    return sorted(loops, key=lambda loop: -depth[loop.var])


@dataclass
class _Builder:
    plans: dict[Var, LoopSchedule]
    liveness: Liveness
    versions: dict[Buffer, int]

    def build(self, block: Block, parent: For | None) -> Block:
        return tuple(new for stmt in block for new in self._built(stmt, parent))

    def _built(self, stmt: Stmt, parent: For | None) -> Block:
        if not isinstance(stmt, For):
            return (map_bodies(stmt, lambda body: self.build(body, None)),)
        plan = self.plans.get(stmt.var)
        carries = [buffer for buffer in self.liveness.carried(stmt) if buffer.space.core or buffer.is_workspace]
        inner_plans = (self.plans.get(inner.var) for inner in stmt.body if isinstance(inner, For))
        carries += [tile for inner in inner_plans if inner and inner.prefetches_across for tile in inner.crossing]
        loop = dataclasses.replace(stmt, carries=tuple(sorted(carries, key=lambda buffer: buffer.serial)))
        if plan is None:
            return (dataclasses.replace(loop, body=self.build(stmt.body, stmt)),)
        return skewed(
            loop, plan, self.versions, lambda unit: self._built(unit, stmt), parent if plan.prefetches_across else None
        )
