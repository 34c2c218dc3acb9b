"""Let Fixpipe do a ReLU or a cast on the way out of L0C, so that no Vector core is needed for it.

acc[i, j] = max(acc[i, j], 0)
copy(acc, staged)               ->      copy(acc, C, relu=True)
copy(staged, C)
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.liveness import Liveness
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.expr import Load
from tilewright.ir.floats import moved_value
from tilewright.ir.stmt import Block, Freedom, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Map
from tilewright.ir.visit import map_bodies
from tilewright.passes.context import Context
from tilewright.target.routes import fixpipe_can


def fold_stores(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.PIPES | Freedom.TILES not in kernel.freedom:
        return kernel
    liveness = Liveness(kernel)

    def folded(block: Block) -> Block:
        result: list[Stmt] = []
        store: Copy | None = None  # the original of the last statement so far, if that is a store to GM
        for stmt in reversed(block):
            direct = _joined(_as_copy(stmt), result[-1]) if store else None
            if store and direct and _between(result[-1]) not in liveness.live_after(store):
                if fixpipe_can(direct, context.chip):
                    context.explain("this is done by Fixpipe, on the way out of L0C", stmt.span)
                    result[-1] = direct
                    continue
            result.append(map_bodies(stmt, folded))
            store = stmt if isinstance(stmt, Copy) and stmt.dst.buffer.space is Space.GM else None
        return tuple(reversed(result))

    return dataclasses.replace(kernel, body=folded(kernel.body))


def _between(store: Stmt) -> Buffer | None:
    return store.src.buffer if isinstance(store, Copy) else None


def _as_copy(stmt: Stmt) -> Copy | None:
    """The statement as a copy of one whole tile into another, if it is no more than that."""
    if isinstance(stmt, Map) and stmt.indices == stmt.vars and stmt.extents == stmt.buffer.shape:
        source, relu = moved_value(stmt.value)
        if isinstance(source, Load) and source.indices == stmt.vars and source.buffer.shape == stmt.extents:
            return Copy(stmt.buffer.whole(), source.buffer.whole(), relu=relu)
    whole = isinstance(stmt, Copy) and (stmt.dst, stmt.src) == (stmt.dst.buffer.whole(), stmt.src.buffer.whole())
    return stmt if isinstance(stmt, Copy) and whole and stmt.dst.shape == stmt.src.shape else None


def _joined(first: Copy | None, store: Stmt) -> Copy | None:
    """One store that does both, if it rounds no differently."""
    if first is None or not isinstance(store, Copy) or store.src.buffer is not first.dst.buffer:
        return None
    source, between, target = first.src.buffer, first.dst.buffer, store.dst.buffer
    if source.space is not Space.L0C or between.space is Space.GM or between.base:
        return None
    if first.transpose or first.scale is not None:
        return None
    if between.dtype is not source.dtype and (between.dtype is not target.dtype or store.scale is not None):
        return None
    if first.relu and store.scale is not None:  # Fixpipe scales first
        return None
    return dataclasses.replace(store, src=dataclasses.replace(store.src, buffer=source), relu=store.relu or first.relu)
