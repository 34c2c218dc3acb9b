"""Bring the cores up to date on a kernel whose operations have been moved between memories."""

from __future__ import annotations

import dataclasses
import math

from tilewright.analysis.cores import owner_of
from tilewright.ir.algebra import equal
from tilewright.ir.buffer import Core, Space, divide_up
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Block, Dump, Kernel, Stmt, Store
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import branch
from tilewright.ir.visit import rewrite
from tilewright.passes.context import Context
from tilewright.transforms.split import band_of


def retag_cores(kernel: Kernel, context: Context) -> Kernel:
    def tag(stmt: Stmt) -> Stmt | Block | None:
        core = owner_of(stmt)
        if core is None and isinstance(stmt, (Store, Copy, Dump)):
            core = stmt.core or Core.VECTOR
        if (
            kernel.vid
            and kernel.divided_by == "author"
            and (stmt.core, core) == (Core.CUBE, Core.VECTOR)
            and isinstance(stmt, Copy)
        ):
            if stmt.dst.buffer.space is Space.GM and not stmt.dst.buffer.is_workspace:
                return _stored_once(dataclasses.replace(stmt, core=core), kernel.vid)
        return dataclasses.replace(stmt, core=core) if core and core is not stmt.core else None

    return dataclasses.replace(kernel, body=rewrite(kernel.body, tag))


def _stored_once(store: Copy, vid: Var) -> Block:
    """A store of the Cube's that has passed to the Vector cores. Each takes half the rows, as authors divide them."""
    rows = store.src.shape[0].hi
    if store.transpose or math.isinf(rows):
        return branch(equal(vid, 0), (store,), span=store.span)
    half = divide_up(int(rows), 2)
    return (band_of(store, 0, vid * half, half),)
