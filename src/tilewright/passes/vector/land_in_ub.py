"""Where Fixpipe reaches UB, hand an accumulator to the Vector cores directly instead of through workspace.

    copy(workspace, acc)                            copy(x, acc), half of its rows to each Vector core
    copy(x, workspace[vid * 64 : +64])      ->

If the Vector cores take it piece by piece, it lands in a tile of its own, where UB has room for one.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.lifetimes import Occupancy, live_ranges
from tilewright.analysis.liveness import Liveness
from tilewright.ir.algebra import cast, load
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space
from tilewright.ir.effects import effects_in
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Block, Freedom, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Fixpipe
from tilewright.ir.tiles import elementwise
from tilewright.ir.visit import bodies, own_buffers, rewrite, walk
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import MAX_TRIALS, Context
from tilewright.target.cube import cube_unit
from tilewright.target.memories import capacity
from tilewright.target.routes import may_land


def land_in_ub(kernel: Kernel, context: Context) -> Kernel:
    automatic = context.config.auto_cross_core_sync and Freedom.FLAGS in kernel.freedom
    if not (cube_unit(context.chip).fixpipe_reaches_ub and automatic):
        return kernel
    for store in [stmt for stmt in walk(kernel.body) if isinstance(stmt, Copy) and may_land(stmt)][:MAX_TRIALS]:
        body = _landed(kernel, store)
        if body is not None and context.may_spend(Allowance.STAGING, Space.UB):
            ranges = live_ranges(body, Liveness(dataclasses.replace(kernel, body=body)).carried)
            if Occupancy(ranges, Space.UB).peak({}) + context.scratch_bytes // 4 <= capacity(context.chip, Space.UB):
                context.explain(f"{store.src.buffer.name} goes from L0C straight to UB.", store.span)
                kernel = dataclasses.replace(kernel, body=body)
    return kernel


def _landed(kernel: Kernel, store: Copy) -> Block | None:
    workspace = store.dst.buffer
    height, width = workspace.dims
    if height % kernel.vector_cores or (kernel.vector_cores == 2) != (kernel.vid is not None):
        return None
    height //= kernel.vector_cores
    landing = Buffer.scratch(f"{store.src.buffer.name}_landing", (height, width), workspace.dtype, Space.UB, store.span)
    fetches: dict[int, tuple[Copy, Region]] = {}
    for stmt in walk(kernel.body):
        if stmt is not store and any(buffer.root is workspace for buffer in own_buffers(stmt)):
            if not isinstance(stmt, Copy) or (part := _own_rows(stmt, kernel, landing)) is None:
                return None
            fetches[id(stmt)] = stmt, part
    direct = _direct_target(kernel.body, store, list(fetches.values()))

    def rule(stmt: Stmt) -> Stmt | Block | None:
        if stmt is store:
            return Fixpipe.of(store, dst=direct or landing.whole(), split_rows=kernel.vector_cores == 2)
        if id(stmt) not in fetches:
            return None
        return () if direct else _moved(*fetches[id(stmt)])

    return rewrite(kernel.body, rule)


def _own_rows(fetch: Copy, kernel: Kernel, landing: Buffer) -> Region | None:
    """The part of the landing tile that a fetch takes, if it keeps to its own core's rows."""
    plain = not (fetch.transpose or fetch.relu or fetch.scale) and fetch.dst.shape == fetch.src.shape
    if not plain or fetch.dst.buffer.space is not Space.UB or fetch.src.buffer.base:
        return None
    rows, columns = fetch.src.axes
    first: Expr = rows.start - (kernel.vid * landing.dims[0] if kernel.vid else 0)
    inside = rows.step == 1 and first.lo >= 0 and (first + (rows.extent or 1)).hi <= landing.dims[0]
    return Region(landing, (Axis(first, rows.extent), columns)) if inside else None


def _direct_target(block: Block, store: Copy, fetches: list[tuple[Copy, Region]]) -> Region | None:
    """The tile that the one fetch fills, if the Cube may as well fill it at the time of the store."""
    if len(fetches) != 1:
        return None
    fetch, part = fetches[0]
    if part != part.buffer.whole() or fetch.dst != fetch.dst.buffer.whole():
        return None
    for body in (block, *(body for stmt in walk(block) for body in bodies(stmt))):
        places = [at for at, stmt in enumerate(body) if stmt is store or stmt is fetch]
        if len(places) == 2 and body[places[0]] is store and fetch.dst.buffer.dtype is part.buffer.dtype:
            untouched = all(
                effect.buffer is not fetch.dst.buffer.root for effect in effects_in(body[places[0] : places[1]])
            )
            return fetch.dst if untouched else None
    return None


def _moved(fetch: Copy, part: Region) -> Stmt:
    def value_at(position: tuple[Expr, ...]) -> Expr:
        value, dtype = load(part.buffer, part.element(position)), fetch.dst.buffer.dtype
        return value if value.dtype is dtype else cast(value, dtype, "cast_rint")

    return dataclasses.replace(elementwise(fetch.dst, value_at, fetch.span), core=Core.VECTOR)
