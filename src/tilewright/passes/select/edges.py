"""Copies that may start before a tensor does. The instructions stop only at a tensor's far end.

copy(x, X[first : +64])      ->      if first < 0: fill x; copy(x[-first:], X[0 : 64 + first])
                                     else:         copy(x, X[first : +64])
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import ONE, ZERO, cast, ceildiv, const, less, maximum, minimum
from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.domains import has_whole_blocks, is_aligned, new_domain, serial_loops
from tilewright.ir.edges import HALO, can_pad_ahead, tensor_side
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Barrier, Let, Pipe, Stmt
from tilewright.ir.tile_ops import Copy, Fixpipe
from tilewright.ir.tiles import elementwise
from tilewright.target.matrix_copies import MatrixCopy


def from_the_edge(copy: Copy, dimensions: list[int]) -> list[Stmt]:
    """Statements that do a copy of which some part lies before its tensor, along these dimensions."""
    if isinstance(copy, Fixpipe) and copy.unit_flag:
        return _after_release(copy, dimensions)
    loads = tensor_side(copy) is copy.src
    tensor, tile = (copy.src, copy.dst) if loads else (copy.dst, copy.src)
    body: list[Stmt] = []
    if loads and (copy.pad is not None or tile.buffer.space is Space.L1):  # a matmul counts on zeros
        padding = const(0, tile.buffer.dtype) if copy.pad is None else cast(copy.pad, tile.buffer.dtype)
        body.append(elementwise(tile, lambda _: padding, copy.span))
    beside = copy.pad if loads and has_whole_blocks(tile) and tile.buffer.dtype is tensor.buffer.dtype else None
    scale, last = copy.scale, len(tile.kept) - 1
    is_ragged = False
    for dimension in dimensions:
        axis = tensor.axes[tensor.kept[dimension]]
        across = copy.source_axes[dimension]
        size = tile.buffer.dims[tile.kept[across]]
        outside = minimum(maximum(ceildiv(-axis.start, axis.step), 0), size)
        skipped = Var.like(outside, "skipped")
        body.append(Let(skipped, outside))
        tensor, tile = _without_first(tensor, dimension, skipped), _without_first(tile, across, skipped)
        if isinstance(scale, Region) and dimension == last:
            scale = _without_first(scale, len(scale.kept) - 1, skipped)
        is_ragged |= axis.start.lo < -HALO and not is_aligned(tile.starts[-1], tile.buffer.dtype)
    dst, src = (tile, tensor) if loads else (tensor, tile)
    inside = dataclasses.replace(copy, dst=dst, src=src, scale=scale, beside=beside)
    if is_ragged and not can_pad_ahead(inside) and tile.buffer.space is Space.UB and tile.buffer.dtype.bits >= 8:
        # That takes no room in UB. The barriers keep the scalar unit's part from costing the usual path any waits.
        return [Barrier(Pipe.ALL), *body, *_element_by_element(inside), Barrier(Pipe.ALL)]
    return [*body, inside]


def _after_release(copy: Fixpipe, dimensions: list[int]) -> list[Stmt]:
    """The unit flag wants every row taken, so all go to workspace first, and an ordinary copy follows."""
    move, tile = MatrixCopy.of(copy), copy.src.buffer
    unused = Buffer.scratch(f"{tile.name}_unused", tile.dims, tile.dtype, Space.GM, copy.span).whole()
    release = Fixpipe(unused.part(0, 0, move.rows).part(1, 0, move.columns), copy.src, unit_flag=True)
    plain = dataclasses.replace(copy, unit_flag=False, packed=(move.rows, move.columns))
    return [release, Barrier(Pipe.ALL), *from_the_edge(plain, dimensions), Barrier(Pipe.ALL)]


def _without_first(region: Region, dimension: int, count: Expr) -> Region:
    return region.part(dimension, count, maximum(region.shape[dimension] - count, 0))


def _element_by_element(copy: Copy) -> list[Stmt]:
    order = list(copy.source_axes)
    domain = new_domain(*(minimum(size, copy.src.shape[at]) for size, at in zip(copy.dst.shape, order, strict=True)))
    dst, src = copy.dst, copy.src
    for dimension, (var, at) in enumerate(zip(domain, order, strict=True)):
        dst, src = dst.part(dimension, var, ONE), src.part(at, var, ONE)
    return serial_loops(domain, [dataclasses.replace(copy, dst=dst, src=src, pad=None)])


def starts_early(copy: Copy, dimensions: list[int]) -> list[Expr]:
    tensor = tensor_side(copy)
    return [less(tensor.axes[tensor.kept[at]].start, ZERO) for at in dimensions] if tensor else []
