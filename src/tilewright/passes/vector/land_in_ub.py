"""Where Fixpipe reaches UB, hand an accumulator to the Vector cores directly instead of through workspace.

    copy(workspace, acc)                            copy(x, acc), half of its rows to each Vector core
    copy(x, workspace[vid * 64 : +64])      ->

If the Vector cores take it piece by piece, it lands in a tile of its own, where UB has room for one.

An author who announces the tile with a cross-core flag has written each core's program on its own. The Vector cores
may then take it in another loop, where no fetch could stand, so it must arrive before the flag does.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator

from tilewright.analysis.lifetimes import Occupancy, live_ranges
from tilewright.analysis.liveness import Liveness
from tilewright.analysis.manual_sync import orders_cores_by_hand
from tilewright.errors import CompileError
from tilewright.ir.algebra import cast, load
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space
from tilewright.ir.effects import effects_in
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Block, For, Freedom, Kernel, SetCrossFlag, Stmt
from tilewright.ir.tile_ops import Copy, Fixpipe
from tilewright.ir.tiles import elementwise
from tilewright.ir.visit import bodies, own_buffers, rewrite, variables_in, walk
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import MAX_TRIALS, Context
from tilewright.target.cube import cube_unit
from tilewright.target.memories import capacity
from tilewright.target.routes import may_land


def land_in_ub(kernel: Kernel, context: Context) -> Kernel:
    if orders_cores_by_hand(kernel.body):
        return _landed_before_flags(kernel, context)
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


def _landed_before_flags(kernel: Kernel, context: Context) -> Kernel:
    copies = [stmt for stmt in walk(kernel.body) if isinstance(stmt, Copy)]
    stores = {it.dst.buffer: it for it in copies if it.src.buffer.space is Space.L0C and it.dst.buffer.is_workspace}
    fetches = {id(copy): copy for copy in copies if copy.src.buffer in stores}
    tiles = {fetch.dst.buffer.root for fetch in _stranded(kernel.body, kernel.body, fetches)}
    changes: dict[int, Block] = {}
    for fetch in (fetch for fetch in fetches.values() if fetch.dst.buffer.root in tiles):
        store = stores[fetch.src.buffer]
        if not (cube_unit(context.chip).fixpipe_reaches_ub and _fills_directly(kernel, store, fetch, copies)):
            raise CompileError(
                f"`{fetch.dst.buffer.name}` cannot reach the Vector cores before the flag that announces it.",
                store.span,
                "Only a 950 does that, for a whole accumulator that keeps its type and is split by rows. Pass it "
                "through a tensor, or leave out the scopes and the cross-core flags.",
            )
        context.explain(f"{store.src.buffer.name} goes from L0C straight to UB.", store.span)
        changes[id(store)] = (Fixpipe.of(store, dst=fetch.dst, split_rows=kernel.vector_cores == 2),)
        changes[id(fetch)] = ()
    return dataclasses.replace(kernel, body=rewrite(kernel.body, lambda stmt: changes.get(id(stmt))))


def _stranded(block: Block, around: Block, fetches: dict[int, Copy], is_loop: bool = False) -> Iterator[Copy]:
    """The fetches of announced tiles that no use follows in program order, or not before the next fetch.

    `around` is the body of the innermost loop that announces tiles, if `is_loop`, and otherwise the kernel's.
    """
    for at, stmt in enumerate(block):
        for body in bodies(stmt):
            announces = isinstance(stmt, For) and _announces(body)
            yield from _stranded(body, body if announces else around, fetches, is_loop or announces)
        if id(stmt) not in fetches or not _announces(around):
            continue
        fetch = fetches[id(stmt)]
        uses = [it for it in walk(around) if any(b.root is fetch.dst.buffer.root for b in own_buffers(it))]
        if not is_loop:
            uses = uses[[id(use) for use in uses].index(id(fetch)) :]
        adjacent = itertools.takewhile(lambda it: id(it) in fetches, block[at + 1 :])
        if all(id(use) in fetches for use in uses) or any(fetches[id(it)].dst == fetch.dst for it in adjacent):
            yield fetch


def _announces(block: Block) -> bool:
    return any(isinstance(stmt, SetCrossFlag) and stmt.core is Core.CUBE and stmt.mode == 2 for stmt in walk(block))


def _fills_directly(kernel: Kernel, store: Copy, fetch: Copy, copies: list[Copy]) -> bool:
    """Whether the one fetch takes just its own core's rows, unchanged, into whole rows of a tile."""
    landing = _landing(kernel, store) if may_land(store) else None
    if landing is None or sum(copy.src.buffer is fetch.src.buffer for copy in copies) > 1:
        return False
    tile = fetch.dst.buffer
    rows_are_whole = fetch.dst.axes[-1] == tile.whole().axes[-1] and all(axis.step == 1 for axis in fetch.dst.axes)
    is_one_place = kernel.vid not in variables_in((Copy(fetch.dst, fetch.dst),))
    is_unchanged = _own_rows(fetch, kernel, landing) == landing.whole() and tile.dtype is landing.dtype
    return rows_are_whole and is_one_place and is_unchanged


def _landing(kernel: Kernel, store: Copy) -> Buffer | None:
    """A tile for one Vector core's rows of the accumulator, if they divide evenly."""
    height, width = store.dst.buffer.dims
    if height % kernel.vector_cores or (kernel.vector_cores == 2) != (kernel.vid is not None):
        return None
    shape = (height // kernel.vector_cores, width)
    return Buffer.scratch(f"{store.src.buffer.name}_landing", shape, store.dst.buffer.dtype, Space.UB, store.span)


def _landed(kernel: Kernel, store: Copy) -> Block | None:
    workspace, landing = store.dst.buffer, _landing(kernel, store)
    if landing is None:
        return None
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
