"""Give each of the Cube's tiles the one shape in which its matmuls see it.

    q: [64, 128]; view: [4, 16, 128] of q           for t in range(4):
    copy(view, Q[:, group])                    ->       copy(q[t * 16 : +16], Q[t, group])
    gemm(s, q, k)                                   gemm(s, q, k)

A view sees a tile as dense rows, but the Cube's memories hold fractals, whose order depends on the matrix's shape.
Copies through a view with the same rows are restated here. Vector work goes through the tile's copy in UB, where any
view is right. A tile with other such uses is moved to UB by `move_misaligned_tiles`.
"""

from __future__ import annotations

import dataclasses
import math

from tilewright.analysis.liveness import Liveness
from tilewright.errors import CompileError
from tilewright.ir.algebra import ZERO, all_of, at_most, flatten, less, maximum, minimum, select, unflatten
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space
from tilewright.ir.effects import operands_of, own_effects, written_in
from tilewright.ir.expr import Const, Expr, Var
from tilewright.ir.overlap import reach, share_memory
from tilewright.ir.stmt import Block, For, Freedom, Kernel, Stmt, loop_var
from tilewright.ir.tile_ops import Copy, Gemm, Map
from tilewright.ir.tiles import filled, scratch_like
from tilewright.ir.visit import buffers_in, rewrite, substitute, walk, with_tiles
from tilewright.passes.context import Context
from tilewright.target.fractals import fractal_order, is_foreign


def unify_cube_views(kernel: Kernel, context: Context) -> Kernel:
    _check_pinned(kernel, context)
    if kernel.vid:
        kernel = dataclasses.replace(kernel, body=rewrite(kernel.body, _computed_in_ub))
    for tile in dict.fromkeys(view.root for view in buffers_in(kernel.body) if is_foreign(view)):
        kernel = _apart(kernel, tile) or _unified(kernel, tile)
    return kernel


def _computed_in_ub(stmt: Stmt) -> Block | None:
    """Where the author divides work, each Vector core computes its part of an operand in UB and copies only that."""
    if not (isinstance(stmt, Map) and stmt.buffer.space is Space.L1) or isinstance(stmt.value, Const):
        return None
    *sources, target = operands_of(stmt)
    if not target.exact or None in target.axes or any(each.region.buffer.root is stmt.buffer.root for each in sources):
        return None
    part = scratch_like(target.region, Space.UB, span=stmt.span)
    position = [stmt.vars[axis] for axis in target.axes if axis is not None]
    computed = dataclasses.replace(stmt, buffer=part.buffer, indices=part.element(position))
    return computed, Copy(target.region, part, span=stmt.span, core=Core.VECTOR)


def _check_pinned(kernel: Kernel, context: Context) -> None:
    """Refuse to pass data between tiles of different shapes that are pinned over each other."""
    roots = dict.fromkeys(tile.root for tile in buffers_in(kernel.body) if tile.space.core is Core.CUBE)
    pinned = [tile for tile in roots if tile.address is not None]
    clashes = [(a, b) for a in pinned for b in pinned if share_memory(a, b) and fractal_order(a) != fractal_order(b)]
    if not clashes:
        return
    written = written_in(kernel.body)
    aliased = Liveness(kernel).aliased() if Freedom.FLAGS in kernel.freedom else set()
    for source, reader in clashes:
        if source in written and (reader not in written or {source, reader} <= aliased):
            raise CompileError(
                f"`{reader.name}` is pinned over `{source.name}` and may read its data, but {reader.space.value} lays "
                "out tiles of different shapes differently",
                reader.span,
                f"Pin neither, and make `{reader.name}` a T.reshape of `{source.name}`.",
            )


def _apart(kernel: Kernel, tile: Buffer) -> Kernel | None:
    """The kernel with a tile for each order of fractals, if the views only take turns in the same bytes."""
    views = [view for view in buffers_in(kernel.body) if view.root is tile]

    def separated(address: int | None) -> Kernel:
        owners: dict[tuple[int, ...], Buffer] = {}
        mapping = {}
        for view in sorted(views, key=lambda view: -view.size_bytes):
            own = dataclasses.replace(view, base=None, address=address, declared=True)
            owner = owners.setdefault(fractal_order(view), own)
            mapping[view] = owner if owner is own else dataclasses.replace(view, base=owner)
        return substitute(kernel, mapping)

    before, trial = set(buffers_in(kernel.body)), separated(2**40)  # an address that no other tile has
    return separated(tile.address) if Liveness(trial).aliased() <= before else None


def _unified(kernel: Kernel, tile: Buffer) -> Kernel:
    multiplied = [view for stmt in walk(kernel.body) for view in _matrices_of(stmt) if view.root is tile]
    orders = {fractal_order(view) for view in multiplied}
    if len(orders) == 1 and is_foreign(view := multiplied[0]) and _bits(view) == _bits(tile):
        root = dataclasses.replace(tile, shape=view.shape, dtype=view.dtype)
        others = [other for other in buffers_in(kernel.body) if other.root is tile]
        mapping = {other: dataclasses.replace(other, base=root, address=None) for other in others}
        mapping.update((other, root) for other in others if (other.shape, other.dtype) == (root.shape, root.dtype))
        kernel, tile = with_tiles(kernel, substitute(kernel.body, mapping), {tile: root}), root
    return dataclasses.replace(kernel, body=rewrite(kernel.body, lambda stmt: _restated(stmt, tile)))


def _matrices_of(stmt: Stmt) -> list[Buffer]:
    """The tiles that a statement hands to the Cube as they lie."""
    if isinstance(stmt, Gemm):
        return [effect.region.buffer for effect in own_effects(stmt)]
    is_staging = isinstance(stmt, Copy) and stmt.dst.buffer.space in (Space.L0A, Space.L0B)
    return [stmt.src.buffer] if isinstance(stmt, Copy) and is_staging else []


def _bits(tile: Buffer) -> int:
    return math.prod(tile.dims) * tile.dtype.bits


def _restated(stmt: Stmt, tile: Buffer) -> Block | None:
    """A fill or a copy through a foreign view of `tile`, on the tile itself."""

    def is_restatable(view: Buffer) -> bool:
        return view.root is tile and is_foreign(view) and view.dtype is tile.dtype

    if isinstance(stmt, Map) and isinstance(stmt.value, Const) and is_restatable(stmt.buffer):
        written, value = own_effects(stmt)[-1], stmt.value
        if written.exact and written.region == stmt.buffer.whole() and _bits(stmt.buffer) == _bits(tile):
            return (filled(tile.whole(), value, stmt),)
    if isinstance(stmt, Copy) and stmt.dst.buffer.root is not stmt.src.buffer.root:
        for side in (stmt.dst, stmt.src):
            if is_restatable(side.buffer) and side.buffer.dims[-1] == tile.dims[-1] and len(tile.shape) > 1:
                return _by_matrices(stmt, side is stmt.dst)
    return None


def _by_matrices(copy: Copy, writes: bool) -> Block | None:
    """The copy in pieces that each lie within one matrix of the tile, which it `writes` or else reads."""
    own, other = (copy.dst, copy.src) if writes else (copy.src, copy.dst)
    view, tile, height = own.buffer, own.buffer.root, own.buffer.root.dims[-2]

    def with_sides(mine: Region, theirs: Region) -> Copy:
        return dataclasses.replace(copy, dst=mine if writes else theirs, src=theirs if writes else mine)

    def in_loop(iteration: Var, count: Expr, piece: Copy) -> Block | None:
        body = _by_matrices(piece, writes)
        return body and (For(iteration, ZERO, count, body, stages=1, span=copy.span),)

    if own.kept[0] < len(own.axes) - 2:
        if len(own.kept) <= 1 + copy.transpose:
            return None
        at = loop_var("matrix", own.shape[0])
        present = less(at, other.shape[0])
        piece, position = other.part(0, at, None), other.part(0, at, None).starts[other.kept[0]]
        if other.buffer.space is Space.GM:
            present = all_of(present, at_most(0, position), less(position, other.buffer.shape[other.kept[0]]))
        piece = piece.part(0, 0, select(present, piece.shape[0], 0))
        return in_loop(at, own.shape[0], with_sides(own.part(0, at, None), piece))
    rows = own.axes[-2] if len(own.axes) > 1 else Axis(ZERO)
    *batch, row = unflatten(flatten(own.starts[:-1], view.shape[:-1]), tile.shape[:-1])
    if not batch or height % (1, *view.dims)[-2] == 0 or (row + reach(rows)).hi <= height:
        axes = (*map(Axis, batch), Axis(row, rows.extent, rows.step), own.axes[-1])
        return (with_sides(Region(tile, axes), other),)
    if row is not ZERO or rows.step != 1 or reach(rows).divisor % height:
        return None
    at, across = loop_var("matrix", reach(rows) // height), int(copy.transpose)
    left = maximum(minimum(other.shape[across] - at * height, height), 0)
    pieces = own.part(0, at * height, height), other.part(across, at * height, left)
    return in_loop(at, reach(rows) // height, with_sides(*pieces))
