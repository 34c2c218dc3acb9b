"""A matmul cannot transpose what is in L0A or L0B, so such a tile is turned round, and its loads transpose instead."""

from __future__ import annotations

import dataclasses

from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.stmt import Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Gemm
from tilewright.ir.visit import own_buffers, rewrite, viewed_in, walk


def with_turned_operands(kernel: Kernel) -> Kernel:
    """Only a tile that every matmul takes transposed, and that nothing but copies fill, is turned."""
    tiles = {tile for tile in kernel.buffers if tile.space in (Space.L0A, Space.L0B)}
    if not tiles:
        return kernel
    tiles &= {region.buffer for stmt in walk(kernel.body) if isinstance(stmt, Gemm) for region in _turnable(stmt)}
    for stmt in walk(kernel.body):
        tiles -= set(own_buffers(stmt)) - {region.buffer for region in _turnable(stmt)}
    turned = {tile: _turned(tile) for tile in tiles - viewed_in(kernel.body)}

    def turn(stmt: Stmt) -> Stmt | None:
        for field, flag in _FIELDS.get(type(stmt), ()):
            if (region := getattr(stmt, field)).buffer in turned:
                *stack, rows, columns = region.axes
                changes = {field: Region(turned[region.buffer], (*stack, columns, rows)), flag: not getattr(stmt, flag)}
                stmt = dataclasses.replace(stmt, **changes)  # type: ignore[arg-type]
        return stmt

    buffers = tuple(turned.get(tile, tile) for tile in kernel.buffers)
    return dataclasses.replace(kernel, body=rewrite(kernel.body, turn), buffers=buffers) if turned else kernel


_FIELDS: dict[type, tuple[tuple[str, str], ...]] = {
    Copy: (("dst", "transpose"),),
    Gemm: (("a", "transpose_a"), ("b", "transpose_b")),
}


def _turnable(stmt: Stmt) -> list[Region]:
    """Its matrices that are a copy's destination or a transposed operand."""
    fields = _FIELDS.get(type(stmt), ())
    regions = [getattr(stmt, field) for field, flag in fields if isinstance(stmt, Copy) or getattr(stmt, flag)]
    return [region for region in regions if region.kept[-2:] == (len(region.axes) - 2, len(region.axes) - 1)]


def _turned(tile: Buffer) -> Buffer:
    return dataclasses.replace(tile, shape=(*tile.shape[:-2], *tile.shape[:-3:-1]))
