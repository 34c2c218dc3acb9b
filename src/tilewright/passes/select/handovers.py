"""Lays the source of each copy from UB to L1 out in fractals, and selects that copy.

    p[i, j] = ...               ->      p[j // 16, i, j % 16] = ...
    copy(p, p_l1[rows])                 one burst for each column of fractals

The columns of fractals lie an odd number of blocks apart, so that the blocks of a row are in different banks.
Instructions on tiles would fill them a block at a time, so work that does not fit registers is first done in rows.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import ZERO, index, load
from tilewright.ir.buffer import Buffer
from tilewright.ir.domains import domain_of, map_over, materialised, new_domain
from tilewright.ir.instr import Instr, Operand, record
from tilewright.ir.interface import Use
from tilewright.ir.stmt import Block, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Handover, Map
from tilewright.ir.visit import rewrite, substitute, walk
from tilewright.passes.context import Context
from tilewright.passes.select.registers import fits_registers
from tilewright.target import instructions as isa
from tilewright.target.fractals import Window
from tilewright.transforms.arithmetic.casts import nearest


def lay_out_handovers(kernel: Kernel, context: Context) -> Kernel:
    """Afterwards a handover's source is the tile in fractals, of which its region only names the whole."""
    tiles = {stmt.src.buffer: _in_fractals(stmt.src.buffer) for stmt in walk(kernel.body) if isinstance(stmt, Handover)}

    def rule(stmt: Stmt) -> Stmt | Block | None:
        if isinstance(stmt, Handover):
            return dataclasses.replace(stmt, src=tiles[stmt.src.buffer].whole())
        if isinstance(stmt, Copy) and stmt.dst.buffer in tiles:
            domain = new_domain(*stmt.dst.shape)
            value = nearest(load(stmt.src.buffer, stmt.src.element(tuple(domain))), stmt.dst.buffer.dtype)
            plain = map_over(domain, load(stmt.dst.buffer, tuple(domain)), value)
            stmt = dataclasses.replace(plain, span=stmt.span, core=stmt.core)
        if not (isinstance(stmt, Map) and stmt.buffer in tiles):
            return None
        (row, column), line = stmt.indices, stmt.buffer.dtype.per_block
        packing = dataclasses.replace(stmt, buffer=tiles[stmt.buffer], indices=(column // line, row, column % line))
        if fits_registers(packing, context):
            return packing
        in_rows, element = materialised(domain_of(stmt), stmt.value)
        return dataclasses.replace(in_rows, span=stmt.span, core=stmt.core), dataclasses.replace(packing, value=element)

    return substitute(dataclasses.replace(kernel, body=rewrite(kernel.body, rule)), tiles) if tiles else kernel


def _in_fractals(tile: Buffer) -> Buffer:
    (rows, columns), line = tile.dims, tile.dtype.per_block
    return dataclasses.replace(tile, shape=tuple(map(index, (columns // line, rows | 1, line))), padding=0)


def select_handover(stmt: Handover, context: Context) -> list[Stmt]:
    tile, window = stmt.src.buffer, Window.of(stmt.dst)
    assert window
    (bursts, pitch, line), rows = tile.dims, int(window.rows.hi)
    source = Operand(tile, tile.dtype, Use.READ, ZERO, index(rows * line), index(bursts), index(pitch * line))
    params = record(
        "DataCopyParams",
        blockCount=("uint16_t", bursts),
        blockLen=("uint16_t", rows),
        srcStride=("uint16_t", pitch - rows),
        dstStride=("uint16_t", window.pitch // line - rows),
    )
    return [Instr(isa.HAND_TO_L1, (window.operand(Use.WRITE), source, params))]
