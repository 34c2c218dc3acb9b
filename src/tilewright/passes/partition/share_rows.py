"""Share the Vector work of a kernel that has no `vid` between the two Vector cores of each block.

    copy(X[r : r + 64], x)              copy(X[r + vid * 32 : +32], x)       x now has 32 rows
    x[i, j] = exp(x[i, j])      ->      x[i, j] = exp(x[i, j])

Tiles whose rows are not independent stay whole on both cores, and only the first stores them.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cores import cores_in
from tilewright.analysis.dependence import conflict
from tilewright.analysis.liveness import Liveness
from tilewright.ir.algebra import equal
from tilewright.ir.buffer import Core, Space, divide_up, is_on_chip
from tilewright.ir.effects import own_effects
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, Dump, Kernel, Print, Stmt
from tilewright.ir.tiles import branch
from tilewright.ir.visit import with_tiles
from tilewright.passes.context import Context
from tilewright.transforms.split import RowSplit


def share_rows(kernel: Kernel, context: Context) -> Kernel:
    if kernel.vid or kernel.vector_cores == 1 or Core.VECTOR not in cores_in(kernel.body):
        return kernel if kernel.vid else dataclasses.replace(kernel, vector_cores=1)
    vid = Var("vid", lo=0, hi=1)

    def band(height: int) -> tuple[Expr, int]:
        return vid * divide_up(height, 2), divide_up(height, 2)

    def on_first_core(stmt: Stmt) -> Block:
        stores = any(effect.writes and effect.buffer.space is Space.GM for effect in own_effects(stmt))
        once = stmt.core is not Core.CUBE and (stores or isinstance(stmt, (Print, Dump)))
        return branch(equal(vid, 0), (stmt,), span=stmt.span) if once else (stmt,)

    flows = Liveness(kernel)
    aliased = flows.aliased()
    for liveness in (flows, None):
        rows = RowSplit.find(kernel.body, liveness, whole=aliased)
        body = rows.restrict(kernel.body, band, on_first_core)
        if rows.axes and not conflict(vid, body, is_private=is_on_chip, ignores=lambda s: s.core is Core.CUBE):
            halves = {buffer: rows.shrunk(buffer, band) for buffer in rows.axes}
            names = ", ".join(f"`{buffer.name}`" for buffer in halves)
            context.explain(f"each Vector core takes half the rows of {names}", kernel.span)
            kernel = with_tiles(kernel, rows.localise(body, band, halves), halves)
            return dataclasses.replace(kernel, vid=vid, divided_by="compiler")
    context.explain("one Vector core runs each block: the rows of its tiles are not independent", kernel.span)
    return dataclasses.replace(kernel, vector_cores=1)
