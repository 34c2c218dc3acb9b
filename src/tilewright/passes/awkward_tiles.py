"""Move to UB each tile of the Cube's that is used in parts which do not line up with its fractals.

The Cube reads, writes and fills whole lines of 32 bytes, and accumulates into whole fractals. UB has no such grain, and
`mirror_tiles` brings the part that each product needs from there and back. That is slow, but gives the right values.
Where the author's addresses, flags or division of work keep a tile in place, such a part is refused, at run time if
need be.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from tilewright.errors import CompileError
from tilewright.ir.algebra import ONE, TRUE, ZERO, all_of, is_zero, less
from tilewright.ir.buffer import FRACTAL_ROWS, Axis, Buffer, Core, Region, Space
from tilewright.ir.effects import effects_in, own_effects, written_in
from tilewright.ir.expr import Const
from tilewright.ir.overlap import reach, regions_may_overlap, widen_region
from tilewright.ir.stmt import Block, Copy, Dump, For, Gemm, Kernel, Map, Stmt, Stop
from tilewright.ir.tiles import branch
from tilewright.ir.visit import bodies, bound_in, buffers_in, own_buffers, rewrite, substitute, walk
from tilewright.passes.context import Context
from tilewright.passes.cores import has_manual_hand_offs
from tilewright.passes.cube_views import is_foreign
from tilewright.passes.freedom import divides_work
from tilewright.passes.liveness import Liveness
from tilewright.passes.route_copies import filled_from_ub
from tilewright.passes.select.cube.fractals import Window, divides
from tilewright.passes.split_cores import needed_scalars


def move_awkward_tiles(kernel: Kernel, context: Context) -> Kernel:
    uses = [(tile.root, stmt) for stmt in walk(kernel.body) for tile in _misaligned(stmt, kernel)]
    splices = list(_ragged_splices(kernel))
    uses += [(load.dst.buffer.root, load) for load in splices]
    moved: dict[Buffer, Buffer] = {}
    obstacles = {tile: _obstacle(tile, kernel, context) for tile in dict.fromkeys(tile for tile, _ in uses)}
    for tile, stmt in uses:
        if tile not in moved and obstacles[tile] is None:
            moved[tile] = dataclasses.replace(tile, space=Space.UB, layout=None)
            context.warn(
                f"this part of `{tile.name}` does not line up with the Cube's fractals, so the tile is kept in UB and "
                "passes through global memory for each product, which is slow; keep to one shape, and start and end "
                f"parts at multiples of {max(FRACTAL_ROWS, tile.dtype.per_block)}",
                stmt.span,
            )
    checks: dict[Stmt, Block] = {}
    for tile, stmt in uses:
        if obstacle := obstacles[tile]:
            checks[stmt] = (*_refusal(stmt, tile, obstacle, stmt in splices, kernel), stmt)
    if checks:
        kernel = dataclasses.replace(kernel, body=rewrite(kernel.body, lambda s: None if bodies(s) else checks.get(s)))
    if moved and not divides_work(kernel):
        kernel = dataclasses.replace(kernel, vid=None)
    return substitute(kernel, moved)


def _obstacle(tile: Buffer, kernel: Kernel, context: Context) -> str | None:
    """What keeps a tile from moving to UB."""
    if tile.address is not None:
        return "it is pinned"
    if any(view.dtype.bits < 8 for view in buffers_in(kernel.body) if view.root is tile):
        return "its elements are smaller than a byte"
    if not context.config.auto_sync or has_manual_hand_offs(kernel.body):
        return "the kernel's own flags expect it where it is"
    if divides_work(kernel) and not _is_the_same_for_both(tile, kernel):
        return "the two Vector cores divide work on it, or on a tensor that it is copied to or from"
    return None


def _is_the_same_for_both(tile: Buffer, kernel: Kernel) -> bool:
    """Whether each Vector core can hold all of a tile without needing anything that the other one has."""
    users = [stmt for stmt in walk(kernel.body) if any(effect.buffer is tile for effect in own_effects(stmt))]
    if tile.space is not Space.L0C and any(s.core is Core.VECTOR and tile in written_in((s,)) for s in users):
        return False
    on_cube = rewrite(kernel.body, lambda s: () if isinstance(s, Copy) and s.dst.buffer.space is Space.UB else None)
    if kernel.vid in needed_scalars(on_cube, Core.CUBE):
        return False
    on_vector = [*users, *(stmt for stmt in walk(kernel.body) if stmt.core is not Core.CUBE and stmt not in users)]
    touched = [(stmt, effect) for stmt in on_vector for effect in own_effects(stmt) if effect.buffer.space is Space.GM]
    return not any(
        stmt is not other and mine.buffer is theirs.buffer and (mine.writes or theirs.writes)
        for stmt, mine in touched
        if stmt in users
        for other, theirs in touched
    )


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
    loads = [
        s for s in writers if isinstance(s, Copy) and s.dst.buffer.space is Space.L1 and not _ends_on_a_line(s.dst)
    ]
    if not loads:
        return
    loaded_whole, changing = filled_from_ub(kernel.body), set(bound_in(kernel.body))
    loops, liveness = [stmt for stmt in walk(kernel.body) if isinstance(stmt, For)], Liveness(kernel)
    for load in loads:
        tile, columns = load.dst.buffer, load.dst.axes[-1]
        end = columns.start + reach(columns)
        rest = Region(tile, (*load.dst.axes[:-1], Axis(end, -end % tile.dtype.per_block)))
        written = (own_effects(other)[-1].region for other in writers)
        others = [part for part in written if part.buffer.root is tile.root and part.axes[-1] != columns]
        if not end.is_pure or end.variables & changing:  # an earlier iteration may have loaded more
            around = (loop for loop in loops if any(stmt is load for stmt in walk(loop.body)))
            others += [tile.whole() for loop in around if tile.root in liveness.carried(loop)]
        overlaps = (regions_may_overlap(widen_region(rest, changing), widen_region(o, changing)) for o in others)
        if tile not in loaded_whole and any(overlaps):
            yield load


def _is_zero_fill(stmt: Stmt) -> bool:
    return isinstance(stmt, Map) and is_zero(stmt.value)


def rest_is_unobserved(gemm: Gemm, dimension: int, kernel: Kernel) -> bool:
    """Whether the kernel uses the accumulator's rows (0) or columns (1) only as far as this product goes."""
    tile, at = gemm.c.buffer, dimension - 2
    axis = gemm.c.axes[at]
    if axis.start is not ZERO or axis.extent is None or not axis.extent.is_pure:
        return False
    if axis.extent is tile.shape[at]:
        return True
    uses = [effect.region for effect in effects_in(kernel.body) if effect.buffer is tile.root]
    # An accumulation whose extent changes on the way could come back to what an earlier part has spoilt.
    return not axis.extent.variables & gemm.init.variables and all(
        use.buffer is tile and (use.axes[at].start + (use.axes[at].extent or 1) - axis.extent).hi <= 0 for use in uses
    )
