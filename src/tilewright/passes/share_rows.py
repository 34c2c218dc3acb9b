"""Share the Vector work of a kernel that has no `vid` between the two Vector cores of each block.

    copy(X[r : r + 64], x)              copy(X[r + vid * 32 : +32], x)       x now has 32 rows
    x[i, j] = exp(x[i, j])      ->      x[i, j] = exp(x[i, j])

Tiles whose rows are not independent stay whole on both cores, and only the first stores them.
"""

from __future__ import annotations

import dataclasses
import itertools

from tilewright.ir.algebra import FALSE, ONE, ZERO, equal
from tilewright.ir.buffer import Core, Region, Space
from tilewright.ir.effects import own_effects
from tilewright.ir.expr import Expr, Var
from tilewright.ir.overlap import regions_may_overlap
from tilewright.ir.stmt import Block, Copy, Dump, If, Kernel, Print, Stmt
from tilewright.ir.tiles import branch
from tilewright.ir.visit import bodies, fresh_copy, substitute
from tilewright.passes.context import Context
from tilewright.passes.cores import cores_in
from tilewright.passes.liveness import Liveness
from tilewright.passes.rows import Rows


def share_rows(kernel: Kernel, context: Context) -> Kernel:
    if kernel.vid or kernel.vector_cores == 1 or Core.VECTOR not in cores_in(kernel.body):
        return kernel if kernel.vid else dataclasses.replace(kernel, vector_cores=1)
    vid = Var("vid", lo=0, hi=1)

    def band(height: int) -> tuple[Expr, int]:
        return vid * -(-height // 2), -(-height // 2)

    def on_first_core(stmt: Stmt) -> Block:
        stores = any(effect.writes and effect.buffer.space is Space.GM for effect in own_effects(stmt))
        once = stmt.core is not Core.CUBE and (stores or isinstance(stmt, (Print, Dump)))
        return branch(equal(vid, 0), (stmt,), span=stmt.span) if once else (stmt,)

    for liveness in (Liveness(kernel), None):
        rows = Rows.find(kernel.body, liveness)
        body = rows.restrict(kernel.body, band, on_first_core)
        if rows.axes and not _cores_meet(body, vid):
            halves = {buffer: rows.shrunk(buffer, band) for buffer in rows.axes}
            names = ", ".join(f"`{buffer.name}`" for buffer in halves)
            context.explain(f"each Vector core takes half the rows of {names}", kernel.span)
            buffers = tuple(halves.get(buffer, buffer) for buffer in kernel.buffers)
            return dataclasses.replace(kernel, body=rows.localise(body, band, halves), vid=vid, buffers=buffers)
    context.explain("one Vector core runs each block: the rows of its tiles are not independent", kernel.span)
    return dataclasses.replace(kernel, vector_cores=1)


def _cores_meet(block: Block, vid: Var) -> bool:
    """Whether one Vector core may write GM that the other touches; nothing would order the two."""
    first, second = (_gm_accesses(substitute(fresh_copy(block), {vid: half})) for half in (ZERO, ONE))
    return any(
        "write" in (a_kind, b_kind) or a_kind != b_kind
        for buffer in first.keys() & second.keys()
        if any(kind != "read" for _, kind in first[buffer] + second[buffer])
        for (a, a_kind), (b, b_kind) in itertools.product(first[buffer], second[buffer])
        if regions_may_overlap(a, b)
    )


def _gm_accesses(block: Block) -> dict[object, list[tuple[Region, str]]]:
    found: dict[object, list[tuple[Region, str]]] = {}
    pending = list(block)
    while pending:
        stmt = pending.pop()
        if not (isinstance(stmt, If) and stmt.condition is FALSE):
            pending += itertools.chain(*bodies(stmt))
        for effect in own_effects(stmt) if stmt.core is not Core.CUBE else ():
            if effect.buffer.space is Space.GM:
                adds = isinstance(stmt, Copy) and stmt.atomic
                found.setdefault(effect.buffer, []).append(
                    (effect.region, "add" if adds else "write" if effect.writes else "read")
                )
    return found
