"""Makes one Map of higher rank from a loop that does the same thing to each row.

    for h in range(M):                     becomes     for h, j in Map(M, N):
        T.tile.sub(s[h, :], s[h, :], m[h])                 s[h, j] = s[h, j] - m[h]

One instruction then covers many rows, and `m` is spread by the vector unit instead of being read number by number.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.bindings import inline_lets
from tilewright.analysis.dependence import conflict
from tilewright.ir.algebra import FALSE
from tilewright.ir.buffer import Space
from tilewright.ir.domains import target_of
from tilewright.ir.stmt import For, Kernel, Let, Stmt, loop_var
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import own_loads, own_variables, rewrite, substitute
from tilewright.passes.context import Context


def fuse_rows(kernel: Kernel, context: Context) -> Kernel:
    def fuse(stmt: Stmt) -> list[Stmt] | None:
        if not isinstance(stmt, For) or stmt.kind != "serial" or stmt.done is not FALSE:
            return None
        fused = _fused(stmt)
        if fused:
            context.explain(
                "the iterations of this loop are independent, so each statement does all at once", stmt.span
            )
        return fused

    return dataclasses.replace(kernel, body=rewrite(kernel.body, fuse))


def _fused(loop: For) -> list[Stmt] | None:
    if not all(isinstance(stmt, (Let, Map)) for stmt in loop.body) or not loop.iterations.is_pure:
        return None
    body = inline_lets(loop.body)
    maps = [stmt for stmt in body if isinstance(stmt, Map) and _can_gain_a_dimension(stmt, loop)]
    if not maps or len(maps) < len(body) or conflict(loop.var, maps):
        return None
    fused: list[Stmt] = []
    for stmt in maps:
        row = loop_var(loop.var.name, loop.iterations)
        stmt = substitute(stmt, {loop.var: loop.start + row})
        fused.append(dataclasses.replace(stmt, vars=(row, *stmt.vars), extents=(loop.iterations, *stmt.extents)))
    return fused


def _can_gain_a_dimension(stmt: Map, loop: For) -> bool:
    """Whether all that moves with the loop lies in UB, and the Map is as large in every iteration."""
    moving = [element for element in own_loads(stmt) if loop.var in element.variables]
    in_ub = all(element.buffer.space is Space.UB for element in (target_of(stmt), *moving))
    is_even = not any(loop.var in extent.variables or extent.loads for extent in stmt.extents)
    return in_ub and is_even and loop.counter not in own_variables(stmt)
