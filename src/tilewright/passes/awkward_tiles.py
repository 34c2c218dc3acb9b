"""Move to UB each tile of the Cube's that is used in parts which do not line up with its fractals.

The Cube reads, writes and fills whole lines of 32 bytes, and accumulates into whole fractals. UB has no such grain, and
`mirror_tiles` brings the part that each product needs from there and back. That is slow, but gives the right values.
Where the author has pinned the tile, or sets flags or divides work by hand, selection refuses such parts.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from tilewright.ir.algebra import ONE, ZERO, is_zero
from tilewright.ir.buffer import FRACTAL_ROWS, Buffer, Region, Space
from tilewright.ir.effects import effects_in, own_effects
from tilewright.ir.stmt import Copy, Gemm, Kernel, Map, Stmt
from tilewright.ir.visit import substitute, viewed_in, walk
from tilewright.passes.context import Context
from tilewright.passes.freedom import is_coordinated_by_hand
from tilewright.passes.route_copies import filled_from_ub
from tilewright.passes.select.cube.fractals import Window, divides


def move_awkward_tiles(kernel: Kernel, context: Context) -> Kernel:
    uses = [(tile, stmt) for stmt in walk(kernel.body) for tile in _misaligned(stmt, kernel)]
    uses += [(load.dst.buffer, load) for load in ragged_splices(kernel)]
    if not uses or is_coordinated_by_hand(kernel, context):
        return kernel
    viewed = viewed_in(kernel.body)
    moved: dict[Buffer, Buffer] = {}
    for tile, stmt in uses:
        if tile not in moved and tile.root not in viewed and tile.address is None and tile.dtype.bits >= 8:
            moved[tile] = dataclasses.replace(tile, space=Space.UB, layout=None)
            context.warn(
                f"this part of `{tile.name}` does not line up with the Cube's fractals, so the tile is kept in UB and "
                "passes through global memory for each product, which is slow; start and end parts at multiples of "
                f"{max(FRACTAL_ROWS, tile.dtype.per_block)}",
                stmt.span,
            )
    return dataclasses.replace(substitute(kernel, moved), vid=None) if moved else kernel


def _misaligned(stmt: Stmt, kernel: Kernel) -> Iterator[Buffer]:
    """The tiles of which a statement takes a part that no instruction can."""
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


def ragged_splices(kernel: Kernel) -> Iterator[Copy]:
    """Loads into L1 that end inside a line, whose rest they set to zero, where other data may lie."""
    writers = [stmt for stmt in walk(kernel.body) if isinstance(stmt, (Copy, Map))]
    loaded_whole = filled_from_ub(kernel.body)
    for load in writers:
        if isinstance(load, Copy) and load.dst.buffer.space is Space.L1 and load.dst.buffer not in loaded_whole:
            written = (own_effects(other)[-1].region for other in writers if not _is_zero_fill(other))
            others = (part for part in written if part.buffer is load.dst.buffer and part.axes[-1] != load.dst.axes[-1])
            if not _ends_on_a_line(load.dst) and any(others):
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
