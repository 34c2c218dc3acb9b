"""GM to L1: rows become fractals on the way, unless the tensor was packed ahead of time."""

from __future__ import annotations

import dataclasses
import functools

from tilewright.ir.algebra import ONE, TRUE, ZERO, all_of, at_most, ceildiv, flatten, index
from tilewright.ir.dtypes import FLOAT8_E8M0, INT8, UINT32, DType
from tilewright.ir.expr import Expr
from tilewright.ir.instr import Instr, record
from tilewright.ir.interface import Use
from tilewright.ir.stmt import Stmt
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import branch, repeat
from tilewright.passes.select.cube.block_scales import load_scales
from tilewright.passes.select.cube.fills import fill
from tilewright.target import instructions as isa
from tilewright.target.cube import CubeUnit
from tilewright.target.fractals import recount, strided
from tilewright.target.matrix_copies import MatrixCopy, fills_destination
from tilewright.target.routes import l1_load_obstacle

_MAX_GAP_BLOCKS = 65535
_CARRIERS = {4: INT8, 64: UINT32}  # the conversion to fractals takes elements of 8, 16 and 32 bits


def load_l1(copy: Copy, unit: CubeUnit) -> list[Stmt]:
    """The copy, after a fill if it leaves part of its destination to be padded."""
    if copy.dst.buffer.dtype is FLOAT8_E8M0:
        return load_scales(copy)
    if obstacle := l1_load_obstacle(copy):
        raise obstacle.error(copy.span)
    emit = _copy_fractals if copy.src.buffer.layout == "zN" else functools.partial(_convert_rows, unit=unit)
    padding = [] if copy.pad is None else fill(copy.dst, copy.pad, copy.span)
    if not padding:
        return MatrixCopy.of(copy).each(emit)
    return list(
        branch(fills_destination(copy), MatrixCopy.of(copy).each(emit), padding + MatrixCopy.of(copy).each(emit))
    )


def _convert_rows(move: MatrixCopy, unit: CubeUnit) -> list[Stmt]:
    dtype = move.src.buffer.dtype
    carrier = _CARRIERS.get(dtype.bits, dtype)
    if move.rows is ONE:
        return [_nd2nz(move, unit, carrier, ZERO, ONE, None)]
    pitch = recount(move.src.stride(move.src.row_axis), dtype, carrier)
    fits = TRUE if unit.max_row_pitch >= 2**32 else at_most(pitch, unit.max_row_pitch)  # no memory holds a longer row
    if move.src.buffer.strides:  # rows may overlap, or all be the same one
        fits = all_of(fits, at_most(move.columns, move.src.stride(move.src.row_axis)))
    row_by_row = repeat("row", move.rows, lambda row: [_nd2nz(move, unit, carrier, row, ONE, None)])
    return list(branch(fits, [_nd2nz(move, unit, carrier, ZERO, move.rows, pitch)], row_by_row))


def _nd2nz(move: MatrixCopy, unit: CubeUnit, carrier: DType, first: Expr, rows: Expr, pitch: Expr | None) -> Instr:
    window = move.dst.window(move.rows, move.columns).part(first, 0, rows, move.columns)
    columns = recount(move.columns, move.src.buffer.dtype, carrier)
    params = record(
        "Nd2NzParams",
        ndNum=("uint16_t", 1),
        nValue=("uint16_t", rows),
        dValue=("uint16_t", columns),
        srcNdMatrixStride=("uint16_t", 0),
        srcDValue=(unit.row_pitch_type, pitch or columns),
        dstNzC0Stride=("uint16_t", window.pitch // window.line),
        dstNzNStride=("uint16_t", window.row_pitch // window.line),
        dstNzMatrixStride=("uint16_t", 0),
    )
    src = move.src.dense_operand(Use.READ, rows, move.columns, carrier, first)
    return Instr(isa.LOAD_L1, (window.operand(Use.WRITE, carrier), src, params))


def _copy_fractals(move: MatrixCopy) -> list[Stmt]:
    tensor, window = move.src.buffer, move.dst.window(move.rows, move.columns)
    *batch, height, width = tensor.shape
    *matrix, row, column = move.src.origin
    line = window.line
    carrier = _CARRIERS.get(tensor.dtype.bits, tensor.dtype)
    start = flatten(matrix, batch) * height * width + column * height + row * line

    def strips(first: Expr, count: Expr) -> list[Stmt]:
        dst = window.part(0, first * line, move.rows, count * line).operand(Use.WRITE, carrier)
        src = strided(tensor, Use.READ, start + first * line * height, move.rows * line, count, height * line, carrier)
        gaps = (ZERO, ZERO) if count is ONE else (height - move.rows, window.pitch // line - move.rows)
        params = record(
            "DataCopyParams",
            blockCount=("uint16_t", count),
            blockLen=("uint16_t", move.rows),
            srcGap=("uint16_t", gaps[0]),
            dstGap=("uint16_t", gaps[1]),
        )
        return [Instr(isa.LOAD_L1, (dst, dataclasses.replace(src, region=move.src.region), params))]

    count = ceildiv(move.columns, index(line))
    one_by_one = repeat("strip", count, lambda at: strips(at, ONE))
    return list(branch(at_most(height - move.rows, _MAX_GAP_BLOCKS), strips(ZERO, count), one_by_one))
