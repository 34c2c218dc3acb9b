"""Move to UB each tile of the Cube's that is used in parts which do not line up with its fractals.

The Cube reads, writes and fills whole lines of 32 bytes, and accumulates into whole fractals. UB has no such grain, and
`shadow_tiles` brings the part that each matmul needs from there and back. That is slow, but gives the right values.
Where the author's addresses, flags or division of work keep a tile in place, such a part is refused, at run time if
need be.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TypeGuard

from tilewright.analysis.cores import needed_scalars
from tilewright.analysis.liveness import Liveness
from tilewright.analysis.manual_sync import orders_cores_by_hand
from tilewright.analysis.tiles import filled_from_ub, rest_is_unobserved
from tilewright.errors import CompileError
from tilewright.ir.algebra import ONE, TRUE, all_of, is_zero, less
from tilewright.ir.buffer import FRACTAL_ROWS, Axis, Buffer, Core, Region, Space
from tilewright.ir.effects import own_effects, written_in
from tilewright.ir.expr import Const, Var
from tilewright.ir.overlap import reach, regions_may_overlap, widen_region
from tilewright.ir.stmt import Block, Dump, For, Kernel, Stmt, Stop
from tilewright.ir.tile_ops import Copy, Gemm, Map
from tilewright.ir.tiles import branch
from tilewright.ir.visit import bodies, bound_in, buffers_in, own_buffers, rewrite, substitute, walk
from tilewright.passes.context import Context
from tilewright.target.fractals import Window, divides, is_foreign

_DIVIDED = "the two Vector cores divide work on it, or on a tensor that it is copied to or from"


def move_misaligned_tiles(kernel: Kernel, context: Context) -> Kernel:
    uses = [(tile.root, stmt) for stmt in walk(kernel.body) for tile in _misaligned(stmt, kernel)]
    splices = list(_ragged_splices(kernel))
    uses += [(load.dst.buffer.root, load) for load in splices]
    moved: dict[Buffer, Buffer] = {}
    obstacles = {tile: _obstacle(tile, kernel, context) for tile in dict.fromkeys(tile for tile, _ in uses)}
    in_parts = filled_from_ub(kernel.body) if uses and kernel.vid else []
    for tile, stmt in uses:
        if tile in moved or (obstacles[tile] and (tile not in in_parts or obstacles[tile] is not _DIVIDED)):
            continue
        if obstacles[tile]:  # workspace is the one memory in which both Vector cores' parts meet
            moved[tile] = Buffer.scratch(tile.name, tile.dims, tile.dtype, Space.GM, tile.span)
        else:
            moved[tile] = dataclasses.replace(tile, space=Space.UB, layout=None)
        context.warn(
            f"this part of `{tile.name}` does not line up with the Cube's fractals, so the tile is kept in "
            f"{moved[tile].space.value} and is copied for each matmul, which is slow; keep to one shape, and start and "
            f"end parts at multiples of {max(FRACTAL_ROWS, tile.dtype.per_block)}",
            stmt.span,
        )
    checks: dict[Stmt, Block] = {}
    for tile, stmt in uses:
        if tile not in moved and (obstacle := obstacles[tile]):
            checks[stmt] = (*_refusal(stmt, tile, obstacle, stmt in splices, kernel), stmt)
    if checks:
        kernel = dataclasses.replace(kernel, body=rewrite(kernel.body, lambda s: None if bodies(s) else checks.get(s)))
    return substitute(kernel, moved)


def _obstacle(tile: Buffer, kernel: Kernel, context: Context) -> str | None:
    """What keeps a tile from moving to UB."""
    if tile.address is not None:
        return "it is pinned"
    if any(view.dtype.bits < 8 for view in buffers_in(kernel.body) if view.root is tile):
        return "its elements are smaller than a byte"
    if not context.config.auto_sync or orders_cores_by_hand(kernel.body):
        return "the kernel's own flags expect it where it is"
    if kernel.vid and not _is_the_same_for_both(tile, kernel):
        return _DIVIDED
    return None


def _is_the_same_for_both(tile: Buffer, kernel: Kernel) -> bool:
    """Whether each Vector core can hold all of a tile without needing anything that the other one has."""
    users = [stmt for stmt in walk(kernel.body) if any(effect.buffer is tile for effect in own_effects(stmt))]
    if tile.space is not Space.L0C and any(s.core is Core.VECTOR and tile in written_in((s,)) for s in users):
        return False
    on_cube = rewrite(kernel.body, lambda s: () if isinstance(s, Copy) and s.dst.buffer.space is Space.UB else None)
    if kernel.vid in needed_scalars(on_cube, Core.CUBE):
        return False
    return not _shares_a_tensor(users, kernel)


def _shares_a_tensor(users: list[Stmt], kernel: Kernel) -> bool:
    """Whether one of a tile's users touches a tensor that other Vector work does too, and either writes it."""
    on_vector = {*users, *(stmt for stmt in walk(kernel.body) if stmt.core is not Core.CUBE)}
    touching: dict[Buffer, dict[Stmt, bool]] = {}
    for stmt in on_vector:
        for effect in own_effects(stmt):
            if effect.buffer.space is Space.GM:
                touching.setdefault(effect.buffer, {})[stmt] = effect.writes
    return any(len(by) > 1 and any(by.values()) and not by.keys().isdisjoint(users) for by in touching.values())


def _refusal(stmt: Stmt, tile: Buffer, obstacle: str, is_splice: bool, kernel: Kernel) -> Block:
    """Refuse a use that would give wrong values in a tile that stays. Selection refuses what has no instruction."""
    stays = f"`{tile.name}` cannot be kept in UB instead, because {obstacle}"
    if view := next((view for view in own_buffers(stmt) if view.root is tile and is_foreign(view)), None):
        raise CompileError(
            f"{tile.space.value} holds `{tile.name}` in fractals, so it cannot be seen as {view.dims}; {stays}",
            stmt.span,
            "Use the tile in one shape, or with rows of one length.",
        )
    region = own_effects(stmt)[-1].region
    if is_splice:
        ends = [(region.axes[-1], tile.shape[-1], tile.dtype.per_block, "columns")]
    elif isinstance(stmt, Gemm) and region.buffer.root is tile:
        sides = zip(region.axes[-2:], region.buffer.shape[-2:], ("rows", "columns"), strict=True)
        ends = [
            (axis, size, FRACTAL_ROWS, name)
            for at, (axis, size, name) in enumerate(sides)
            if not rest_is_unobserved(stmt, at, kernel)
        ]
    else:
        return ()
    stops: Block = ()
    for axis, size, multiple, name in ends:
        if not divides(multiple, axis.start):
            return ()
        count = reach(axis)
        overruns = all_of(less(0, count), less(0, count % multiple), less(axis.start + count, size))
        reason = f"the Cube writes {multiple} {name} of `{tile.name}` at a time, and those after this part are in use"
        if overruns is TRUE:
            raise CompileError(f"{reason}; {stays}", stmt.span, f"Make the part a multiple of {multiple} {name}.")
        stops += branch(overruns, [Stop(reason, span=stmt.span, core=Core.CUBE)], span=stmt.span)
    return stops


def _misaligned(stmt: Stmt, kernel: Kernel) -> Iterator[Buffer]:
    """The tiles of which a statement takes a part that no instruction can."""
    if isinstance(stmt, (Gemm, Copy, Dump)) or (isinstance(stmt, Map) and isinstance(stmt.value, Const)):
        yield from (effect.region.buffer for effect in own_effects(stmt) if is_foreign(effect.region.buffer))
    regions: list[Region] = []
    match stmt:
        case Gemm(c, a, b):
            regions = [a, b, *filter(None, [stmt.bias])]
            window = Window.of(c)
            if c.buffer.space is Space.L0C and (window is None or not _takes_whole_fractals(stmt, window, kernel)):
                yield c.buffer
        case Copy(dst, src) if Space.UB not in (dst.buffer.space, src.buffer.space):
            regions = [dst, src]
        case Copy(dst) if dst.buffer.space is Space.L1 and dst.buffer not in filled_from_ub(kernel.body):
            regions = [dst]
        case Map(buffer=Buffer(space=Space.L1)):
            regions = [own_effects(stmt)[-1].region]
            if not _ends_on_a_line(regions[0]):
                yield stmt.buffer
    for region in regions:
        steps = any(axis.step != 1 for axis in region.axes[-2:])
        if region.buffer.space is Space.L1 and (steps or not divides(region.buffer.dtype.per_block, region.starts[-1])):
            yield region.buffer


def _takes_whole_fractals(gemm: Gemm, c: Window, kernel: Kernel) -> bool:
    ends = (c.ends_cleanly(at, FRACTAL_ROWS) or rest_is_unobserved(gemm, at, kernel) for at in (0, 1))
    return divides(FRACTAL_ROWS, c.row) and divides(FRACTAL_ROWS, c.column) and all(ends)


def _ends_on_a_line(region: Region) -> bool:
    window = Window(region.buffer, region.starts, ONE, region.axes[-1].extent or ONE)
    return window.ends_cleanly(1, window.line)


def _ragged_splices(kernel: Kernel) -> Iterator[Copy]:
    """Loads into L1 that end inside a line, whose rest they set to zero, where other data may lie."""
    writers = [stmt for stmt in walk(kernel.body) if isinstance(stmt, (Copy, Map)) and not _is_zero_fill(stmt)]
    loads = list(filter(_is_ragged_load, writers))
    if not loads:
        return
    loaded_whole, changing = filled_from_ub(kernel.body), set(bound_in(kernel.body))
    loops, liveness = [stmt for stmt in walk(kernel.body) if isinstance(stmt, For)], Liveness(kernel)
    for load in loads:
        tile, end = load.dst.buffer, load.dst.starts[-1] + reach(load.dst.axes[-1])
        written = (own_effects(other)[-1].region for other in writers)
        others = [part for part in written if part.buffer.root is tile.root and part.axes[-1] != load.dst.axes[-1]]
        if not end.is_pure or end.variables & changing:  # an earlier iteration may have loaded more
            others += [
                tile.whole() for loop in loops if load in walk(loop.body) and tile.root in liveness.carried(loop)
            ]
        rest = Region(tile, (*load.dst.axes[:-1], Axis(end, -end % tile.dtype.per_block)))
        if tile not in loaded_whole and _meets_any(rest, others, changing):
            yield load


def _meets_any(region: Region, others: list[Region], changing: set[Var]) -> bool:
    return any(regions_may_overlap(widen_region(region, changing), widen_region(each, changing)) for each in others)


def _is_ragged_load(stmt: Stmt) -> TypeGuard[Copy]:
    return isinstance(stmt, Copy) and stmt.dst.buffer.space is Space.L1 and not _ends_on_a_line(stmt.dst)


def _is_zero_fill(stmt: Stmt) -> bool:
    return isinstance(stmt, Map) and is_zero(stmt.value)
