"""Overlap the trips of loops.

    for k in pipelined(n, stages=2):            for t in range(n + 1):
        copy(A[k], a)                   ->          if t < n:  copy(A[t], a@(t % 2))
        gemm(a, b, acc)                             if t >= 1: gemm(a@((t - 1) % 2), b, acc)

`stages` gives each statement a lag in trips from its dependences, `slots` gives each tile the copies that the lags
and the overlap need, and `skew` builds the loop, whose first trips are the prologue and whose last are the epilogue.
The guards make that right for every trip count. Loops that the author did not pipeline are treated the same way as
far as spare memory allows.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from tilewright.ir.buffer import Buffer
from tilewright.ir.stmt import Block, For, Kernel, Stmt
from tilewright.ir.visit import map_bodies, substitute, walk
from tilewright.passes.context import Context
from tilewright.passes.liveness import Liveness
from tilewright.passes.pipeline.skew import skewed
from tilewright.passes.pipeline.slots import Plan, Planner


def pipeline_loops(kernel: Kernel, context: Context) -> Kernel:
    liveness = Liveness(kernel)
    planner = Planner(kernel, liveness, context)
    plans: dict[int, Plan] = {}
    for loop in _innermost_first(kernel.body):
        if plan := planner.plan(loop):
            plans[id(loop)] = plan
    builder = _Builder(plans, liveness, planner.slots)
    kernel = dataclasses.replace(kernel, body=builder.build(kernel.body, None))
    return substitute(kernel, {buffer: dataclasses.replace(buffer, slots=n) for buffer, n in planner.slots.items()})


def _innermost_first(block: Block) -> list[For]:
    loops = [stmt for stmt in walk(block) if isinstance(stmt, For)]
    depth = {id(loop): 0 for loop in loops}
    for loop in loops:
        for inner in walk(loop.body):
            if isinstance(inner, For):
                depth[id(inner)] += 1
    return sorted(loops, key=lambda loop: -depth[id(loop)])


@dataclass
class _Builder:
    plans: dict[int, Plan]
    liveness: Liveness
    slots: dict[Buffer, int]

    def build(self, block: Block, parent: For | None) -> Block:
        return tuple(new for stmt in block for new in self._built(stmt, parent))

    def _built(self, stmt: Stmt, parent: For | None) -> Block:
        if not isinstance(stmt, For):
            return (map_bodies(stmt, lambda body: self.build(body, None)),)
        plan = self.plans.get(id(stmt))
        carries = [buffer for buffer in self.liveness.carried(stmt) if buffer.space.core or buffer.is_workspace]
        carries += [b for inner in stmt.body if (p := self.plans.get(id(inner))) and p.runs_on for b in p.crossing]
        loop = dataclasses.replace(stmt, carries=tuple(sorted(carries, key=lambda buffer: buffer.serial)))
        if plan is None:
            return (dataclasses.replace(loop, body=self.build(stmt.body, stmt)),)
        return skewed(loop, plan, self.slots, lambda unit: self._built(unit, stmt), parent if plan.runs_on else None)
