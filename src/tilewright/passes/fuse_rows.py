"""Makes one Map of higher rank from a loop that does the same thing to each row.

    for h in range(M):                     becomes     for h, j in Map(M, N):
        T.tile.sub(s[h, :], s[h, :], m[h])                 s[h, j] = s[h, j] - m[h]

One instruction then covers many rows, and `m` is spread by the vector unit instead of being read number by number.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import FALSE
from tilewright.ir.buffer import Space
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import For, Kernel, Let, Map, Stmt, loop_var
from tilewright.ir.visit import bound_in, rewrite, substitute, variables_in
from tilewright.passes.boxes import share_memory
from tilewright.passes.context import Context
from tilewright.passes.independence import accesses, trips_are_independent


def fuse_rows(kernel: Kernel, context: Context) -> Kernel:
    def fuse(stmt: Stmt) -> list[Stmt] | None:
        if not isinstance(stmt, For) or stmt.kind != "serial" or stmt.done is not FALSE:
            return None
        fused = _fused(stmt)
        if fused:
            context.explain("the trips of this loop are independent, so each statement does all at once", stmt.span)
        return fused

    return dataclasses.replace(kernel, body=rewrite(kernel.body, fuse))


def _fused(loop: For) -> list[Stmt] | None:
    named: dict[Var, Expr] = {}
    maps: list[Map] = []
    for stmt in loop.body:
        if isinstance(stmt, Let) and not stmt.var.mutable:
            named[stmt.var] = substitute(stmt.value, named)
        elif isinstance(stmt, Map) and stmt.buffer.space is Space.UB:
            maps.append(substitute(stmt, named))
        else:
            return None
    if not maps or not loop.trips.is_pure or loop.turn in variables_in(maps):
        return None
    reads, writes = accesses(maps)
    held = [element for value in named.values() for element in value.loads]
    if any(share_memory(element.buffer, target.buffer) for element in held for target in writes):
        return None
    if any(loop.var in element.variables and element.buffer.space is not Space.UB for element in reads):
        return None
    if any(loop.var in extent.variables or extent.loads for stmt in maps for extent in stmt.extents):
        return None
    if not trips_are_independent(loop.var, maps, bound_in(maps)):
        return None
    fused: list[Stmt] = []
    for stmt in maps:
        row = loop_var(loop.var.name, loop.trips)
        stmt = substitute(stmt, {loop.var: loop.start + row})
        fused.append(dataclasses.replace(stmt, vars=(row, *stmt.vars), extents=(loop.trips, *stmt.extents)))
    return fused
