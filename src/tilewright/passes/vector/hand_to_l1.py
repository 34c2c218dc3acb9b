"""Where UB reaches L1, let the Vector cores write a matmul's operand there directly instead of through workspace.

    copy(p, workspace[vid * 64 : +64])      ->      copy(p, p_l1[vid * 64 : +64])
    copy(workspace, p_l1)

L1 holds fractals, and this copy cannot make them. Selection therefore lays the source out in fractals as it is written,
so a source that has other uses is first copied to a tile of its own.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.lifetimes import Occupancy, live_ranges
from tilewright.analysis.liveness import Liveness
from tilewright.ir.algebra import as_int
from tilewright.ir.buffer import FRACTAL_ROWS, Buffer, Core, Region, Space
from tilewright.ir.effects import effects_in, own_effects, written_in
from tilewright.ir.stmt import Block, Freedom, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Handover, Map
from tilewright.ir.visit import bodies, own_buffers, rewrite, viewed_in, walk
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import MAX_TRIALS, Context
from tilewright.target.cube import cube_unit
from tilewright.target.registers import can_pack_fractals


def hand_to_l1(kernel: Kernel, context: Context) -> Kernel:
    automatic = context.config.auto_cross_core_sync and Freedom.FLAGS in kernel.freedom
    if not (cube_unit(context.chip).ub_reaches_l1 and automatic and kernel.vid and kernel.vector_cores == 2):
        return kernel
    for fetch in [stmt for stmt in walk(kernel.body) if isinstance(stmt, Copy) and _is_whole_fetch(stmt)][:MAX_TRIALS]:
        body = _handed(kernel, fetch)
        if body is not None and context.may_spend(Allowance.STAGING, Space.UB):
            ranges = live_ranges(body, Liveness(dataclasses.replace(kernel, body=body)).carried)
            rooms = {Space.UB: context.chip.ub_bytes - context.scratch_bytes // 4, Space.L1: context.chip.l1_bytes}
            if all(Occupancy(ranges, space).peak({}) <= room for space, room in rooms.items()):
                context.explain(f"{fetch.dst.buffer.name} goes from UB straight to L1.", fetch.span)
                kernel = dataclasses.replace(kernel, body=body)
    return kernel


def _is_plain(copy: Copy) -> bool:
    return copy.only_converts and copy.dst.buffer.dtype is copy.src.buffer.dtype


def _is_whole_fetch(copy: Copy) -> bool:
    """Whether a copy fills a matrix in L1, of whole fractals, from a workspace of its shape."""
    tile, workspace = copy.dst.buffer, copy.src.buffer
    if not (tile.space is Space.L1 and workspace.is_workspace and len(tile.shape) == 2 and _is_plain(copy)):
        return False
    is_free = tile.base is None and tile.address is None and tile.layout is None and tile.dtype.bits in (16, 32)
    is_whole = copy.dst == tile.whole() and copy.src == workspace.whole()
    return is_free and is_whole and all(size % FRACTAL_ROWS == 0 for size in tile.dims)


def _uses(kernel: Kernel, buffer: Buffer) -> list[Stmt]:
    return [stmt for stmt in walk(kernel.body) if any(each.root is buffer for each in own_buffers(stmt))]


def _handed(kernel: Kernel, fetch: Copy) -> Block | None:
    tile, workspace = fetch.dst.buffer, fetch.src.buffer
    stores = [stmt for stmt in _uses(kernel, workspace) if stmt is not fetch]
    if len(stores) != 1 or not isinstance(store := stores[0], Copy) or not _takes_own_rows(store, workspace, kernel):
        return None
    if any(tile in written_in([stmt]) for stmt in _uses(kernel, tile) if stmt is not fetch and not bodies(stmt)):
        return None
    if not _is_unseen_until(kernel.body, store, fetch):
        return None
    source, first = store.src, list[Stmt]()
    if not _is_its_own(kernel, store):
        shape = [int(extent.hi) for extent in source.shape]
        source = Buffer.scratch(f"{tile.name}_fractals", shape, tile.dtype, Space.UB, store.span).whole()
        first.append(Copy(source, store.src, span=store.span, core=Core.VECTOR))
    handover = Handover(Region(tile, store.dst.axes), source, span=store.span, core=Core.VECTOR)
    return rewrite(kernel.body, lambda stmt: (*first, handover) if stmt is store else () if stmt is fetch else None)


def _takes_own_rows(store: Copy, workspace: Buffer, kernel: Kernel) -> bool:
    """Whether each Vector core stores a box of its own from UB, which is whole blocks wide."""
    if store.src.buffer.space is not Space.UB or store.dst.buffer is not workspace or not _is_plain(store):
        return False
    sizes, line = [as_int(extent) for extent in store.dst.shape], workspace.dtype.per_block
    if len(sizes) != 2 or not all(sizes) or any(axis.step != 1 for axis in store.dst.axes):
        return False
    ends = (axis.start + extent for axis, extent in zip(store.dst.axes, store.dst.shape, strict=True))
    is_inside = all(end.hi <= size for end, size in zip(ends, workspace.dims, strict=True))
    is_inside &= all(start.lo >= 0 and start.is_pure for start in store.dst.starts)
    is_divided = any(kernel.vid in start.variables for start in store.dst.starts)
    return is_inside and is_divided and store.dst.starts[1].divisor % line == store.dst.shape[1].divisor % line == 0


def _is_unseen_until(block: Block, store: Copy, fetch: Copy) -> bool:
    """Whether the fetch follows the store, and nothing uses the tile that it fills from the one to the other."""
    for body in (block, *(body for stmt in walk(block) for body in bodies(stmt))):
        places = [at for at, stmt in enumerate(body) if stmt is fetch or any(each is store for each in walk([stmt]))]
        if len(places) == 2 and body[places[1]] is fetch:
            return all(effect.buffer is not fetch.dst.buffer for effect in effects_in(body[places[0] : places[1]]))
    return False


def _is_its_own(kernel: Kernel, store: Copy) -> bool:
    """Whether the source is a whole tile that one other statement fills, in a way that can make fractals."""
    tile = store.src.buffer
    if tile.base or tile.address is not None or len(tile.shape) != 2 or store.src != tile.whole():
        return False
    others = [stmt for stmt in _uses(kernel, tile) if stmt is not store]
    if len(others) != 1 or tile in viewed_in(others) or not can_pack_fractals(tile.shape[1]):
        return False
    (maker,) = others
    effects = own_effects(maker)
    own = [effect for effect in effects if effect.buffer is tile]
    is_one_write = len(own) == 1 and own[0].writes and own[0].exact and own[0].region == tile.whole()
    is_in_ub = all(effect.buffer.space is Space.UB for effect in effects)
    return is_one_write and is_in_ub and (isinstance(maker, Map) or (isinstance(maker, Copy) and maker.only_converts))
