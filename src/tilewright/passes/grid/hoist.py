"""Take Vector work that is the same in every iteration out of its loop, which may be the loop over a core's blocks.

for t in blocks:                          copy(w, W); limit = exp(low)
    copy(w, W)                    ->      for t in blocks:
    x[j] = min(x[j], exp(low)) * w[j]         x[j] = min(x[j], limit) * w[j]
"""

from __future__ import annotations

import dataclasses
from collections import Counter

from tilewright.analysis.cores import cores_in
from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.effects import effects_in, own_effects, written_in
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Block, For, Freedom, Kernel, Let, Stmt
from tilewright.ir.tile_ops import Copy, Map
from tilewright.ir.visit import bound_in, own_loads, own_variables, rewrite, subexpressions, substitute
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context
from tilewright.target.vector import vector_unit
from tilewright.transforms.arithmetic.expand import on_scalar_unit
from tilewright.transforms.arithmetic.scalar import scalar_form


def hoist_invariants(kernel: Kernel, context: Context) -> Kernel:
    return kernel if Core.CUBE in cores_in(kernel.body) else _hoisted(kernel, context)


def hoist_beside_matmuls(kernel: Kernel, context: Context) -> Kernel:
    """Beside matmuls it is done early, since a tile that is loaded anew keeps its loop from being coarsened."""
    return _hoisted(kernel, context) if Core.CUBE in cores_in(kernel.body) else kernel


def _hoisted(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.PIPES | Freedom.TILES | Freedom.SIZES not in kernel.freedom:
        return kernel
    writers = Counter(effect.buffer for effect in effects_in(kernel.body) if effect.writes)

    def hoisted(loop: Stmt) -> Block | None:
        if not isinstance(loop, For) or loop.iterations.hi <= 1:
            return None
        inner, changing = set(bound_in((loop,))), written_in(loop.body)
        before: list[Stmt] = []
        body: list[Stmt] = []
        for stmt in loop.body:
            if _is_invariant(stmt, inner, changing, writers) and context.may_spend(Allowance.STAGING, Space.UB):
                before.append(stmt)
                changing -= written_in((stmt,))
            else:
                body.append(_with_named_functions(stmt, inner, before, context))
        return (*before, dataclasses.replace(loop, body=tuple(body))) if before else None

    return dataclasses.replace(kernel, body=rewrite(kernel.body, hoisted))


def _is_invariant(stmt: Stmt, inner: set[Var], changing: set[Buffer], writers: Counter[Buffer]) -> bool:
    """Whether a statement is the only one that fills its tile, and fills it the same way each time."""
    if not isinstance(stmt, (Copy, Map)) or any(element.buffer.space is Space.GM for element in own_loads(stmt)):
        return False
    *reads, write = own_effects(stmt)
    is_fixed = not any(var.mutable or var in inner for var in own_variables(stmt) - set(stmt.binds))
    is_own = write.buffer.space is Space.UB and writers[write.buffer] == 1
    return is_fixed and is_own and changing.isdisjoint(read.buffer for read in reads)


def _with_named_functions(stmt: Stmt, inner: set[Var], before: list[Stmt], context: Context) -> Stmt:
    """A Map with names for its fixed numbers that take a trip to the vector unit; `before` gets their bindings."""
    for part in reversed(subexpressions(stmt.value) if isinstance(stmt, Map) else []):
        is_fixed = part.is_pure and part.variables and inner.isdisjoint(part.variables)
        if is_fixed and not on_scalar_unit(part) and isinstance(stmt, Map) and part in subexpressions(stmt.value):
            steps, value = scalar_form(part, vector_unit(context.chip), stmt.span)
            let = Let(Var("number", part.dtype), value)
            before += (dataclasses.replace(step, span=stmt.span, core=Core.VECTOR) for step in (*steps, let))
            stmt = substitute(stmt, {part: let.var})
    return stmt
