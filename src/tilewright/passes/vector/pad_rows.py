"""Gives UB tiles rows that start on blocks, where nothing can tell and instructions would otherwise need repacking.

A tile of 24 x 5 floats becomes one of 24 x 8, of which the last three columns are padding.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from tilewright.ir.algebra import as_int, index
from tilewright.ir.buffer import Buffer, Region, Space, round_up
from tilewright.ir.effects import accesses, operands_of
from tilewright.ir.expr import Load
from tilewright.ir.stmt import Dump, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Map, TileCall, is_vector_operation
from tilewright.ir.visit import buffers_in, own_buffers, substitute, viewed_in, walk
from tilewright.passes.context import Context


def pad_rows(kernel: Kernel, context: Context) -> Kernel:
    tiles = [buffer for buffer in buffers_in(kernel.body) if buffer.space is Space.UB]
    ragged = {tile for tile in tiles if _is_ragged(tile) and _is_affordable(tile, context)} - viewed_in(kernel.body)
    if not ragged:
        return kernel
    stmts = list(walk(kernel.body))
    ragged -= {tile for stmt in stmts for tile in _observed(stmt)}
    wanted = {tile for stmt in stmts if _works_by_rows(stmt) for tile in own_buffers(stmt)} & ragged
    groups = [set(own_buffers(stmt)) & ragged for stmt in stmts if isinstance(stmt, (Map, Copy))]
    while joining := [group for group in groups if group & wanted and not group <= wanted]:
        wanted = wanted.union(*joining)
    return substitute(kernel, {tile: _padded(tile) for tile in tiles if tile in wanted})


def _is_ragged(tile: Buffer) -> bool:
    """A single column is left dense: it is one value for each row of some other tile, and those lie side by side."""
    *rows, columns = tile.dims
    is_free = tile.base is None and tile.address is None
    return is_free and any(size > 1 for size in rows) and columns > 1 and columns % tile.dtype.per_block != 0


def _is_affordable(tile: Buffer, context: Context) -> bool:
    """Dense rows are only slower, so padding gives way when UB is short."""
    return _padded(tile).size_bytes - tile.size_bytes <= context.scratch_bytes // 2


def _observed(stmt: Stmt) -> Iterator[Buffer]:
    """Tiles whose bytes the statement sees in a row, or whose rows it runs past the end of."""
    if isinstance(stmt, Dump):
        yield from own_buffers(stmt)
    for operand in () if isinstance(stmt, Map) else operands_of(stmt):
        last, size = operand.region.axes[-1], operand.region.buffer.shape[-1]
        overruns = last.extent is not None and (last.start + last.extent - size).lo > 0
        if overruns or isinstance(stmt, TileCall):
            yield operand.region.buffer
    reads, writes = accesses([stmt]) if isinstance(stmt, Map) else ([], [])
    for element in reads + writes:
        if _wraps(element):
            yield element.buffer


def _wraps(element: Load) -> bool:
    """Whether the element is reached by counting through the whole tile, which only dense rows make cheap."""
    return len(element.indices) > 1 and bool(element.indices[-1].variables & element.indices[-2].variables)


def _works_by_rows(stmt: Stmt) -> bool:
    """Whether the statement does anything but run through whole tiles of one shape from end to end."""
    if isinstance(stmt, Copy):
        return not (_has_whole_rows(stmt.dst) and _has_whole_rows(stmt.src)) or stmt.transpose
    if isinstance(stmt, Map):
        reads, (target,) = accesses([stmt])
        moving = [element for element in (*reads, target) if not element.variables.isdisjoint(stmt.vars)]
        whole = tuple(stmt.vars), tuple(stmt.extents)
        return any((element.indices, element.buffer.shape) != whole for element in moving)
    return is_vector_operation(stmt) and not isinstance(stmt, TileCall)


def _has_whole_rows(region: Region) -> bool:
    """Whether its rows follow each other, and start on a block if it lies on chip."""
    last, buffer = region.axes[-1], region.buffer
    adjacent = region.kept == tuple(range(len(region.axes)))[-len(region.kept) :] if region.kept else False
    from_start = buffer.space is Space.GM or region == buffer.whole()
    return adjacent and from_start and last.extent is buffer.shape[-1] and as_int(last.start) == 0


def _padded(tile: Buffer) -> Buffer:
    pitch = round_up(tile.dims[-1], tile.dtype.per_block)
    return dataclasses.replace(
        tile, shape=(*tile.shape[:-1], index(pitch)), padding=tile.padding + pitch - tile.dims[-1]
    )
