"""GM to L1: rows become fractals on the way, unless the tensor was packed ahead of time."""

from __future__ import annotations

import dataclasses
import functools

from tilewright.ir.algebra import ONE, TRUE, ZERO, at_most, ceildiv, flatten, index, is_zero
from tilewright.ir.buffer import FRACTAL_ROWS
from tilewright.ir.dtypes import FLOAT8_E8M0, INT8, UINT32, DType
from tilewright.ir.expr import Expr
from tilewright.ir.instr import Instr, Use
from tilewright.ir.stmt import Copy, Pipe, Stmt
from tilewright.ir.tiles import branch
from tilewright.passes.select.cube.block_scales import load_scales
from tilewright.passes.select.cube.fills import can_fill, fill
from tilewright.passes.select.cube.fractals import divides, recount, strided
from tilewright.passes.select.cube.transfers import Obstacle, Transfer, fills_destination, record, repeat
from tilewright.passes.select.cube.unit import CubeUnit

_MAX_GAP_BLOCKS = 65535
_CARRIERS = {4: INT8, 64: UINT32}  # the conversion to fractals takes elements of 8, 16 and 32 bits


def l1_load_obstacle(copy: Copy) -> Obstacle | None:
    """What keeps the Cube core from doing this copy on its own."""
    dst, src = copy.dst.buffer, copy.src.buffer
    move = Transfer.of(copy)
    line = dst.dtype.per_block
    if dst.dtype is not src.dtype or copy.relu or copy.atomic or copy.scale is not None:
        return Obstacle(
            f"a copy from {src.name} ({src.dtype}) into {dst.name} ({dst.dtype}) in L1 cannot change the values",
            "Convert them in UB first.",
        )
    if not move.dst.is_matrix() or not divides(line, move.dst.origin[-1]):
        return Obstacle(
            f"a copy into {dst.name} in L1 must skip nothing and start at a multiple of {line} columns, "
            f"not at column {move.dst.origin[-1]}",
            "Move the piece to such a column, or put the tile together in UB.",
        )
    if move.src.stride(move.src.column_axis) is not ONE:
        return Obstacle(
            f"the columns of {dst.name} lie {move.src.stride(move.src.column_axis)} elements apart in {src.name}, "
            "and a copy into L1 takes only neighbours",
            "Copy the tile as it lies, and transpose it in T.gemm.",
        )
    if copy.pad is not None and not is_zero(copy.pad):
        whole_lines = divides(line, move.columns) or move.columns is (copy.dst.axes[-1].extent or ONE)
        if not (whole_lines and can_fill(copy.pad)):
            return Obstacle(
                f"a copy into L1 can pad a row's last {line} columns only with zeros, not with {copy.pad}",
                "Pad the tile in UB.",
            )
    if src.layout == "zN":
        return _packed_obstacle(move)
    if src.dtype.bits < 8 and not all(divides(2, n) for n in (move.src.origin[-1], src.shape[-1], move.columns)):
        return Obstacle(
            f"{src.name} holds two {src.dtype} values in a byte, so its width and the columns copied must be even",
            "Pad the tensor with a column of zeros.",
        )
    return None


def _packed_obstacle(move: Transfer) -> Obstacle | None:
    tensor = move.src.buffer
    line = tensor.dtype.per_block
    if len(tensor.shape) < 2 or not (divides(FRACTAL_ROWS, tensor.shape[-2]) and divides(line, tensor.shape[-1])):
        return Obstacle(
            f"{tensor.name} is packed in NZ, so its shape {tensor.shape} must be whole {FRACTAL_ROWS}x{line} fractals",
            "Declare it with the shape that tilewright.layouts.pack_nz returns.",
        )
    whole_lines = divides(line, move.columns) or move.dst.window(move.rows, move.columns).ends_cleanly(1, line)
    if not (move.src.is_matrix() and divides(line, move.src.origin[-1]) and whole_lines):
        return Obstacle(
            f"{tensor.name} is packed in NZ, so a copy takes its columns {line} at a time, from a multiple of {line}",
            "Choose such a tile, or pass the tensor unpacked.",
        )
    return None


def load_l1(copy: Copy, unit: CubeUnit) -> list[Stmt]:
    """The copy, after a fill if it leaves part of its destination to be padded."""
    if copy.dst.buffer.dtype is FLOAT8_E8M0:
        return load_scales(copy)
    if obstacle := l1_load_obstacle(copy):
        raise obstacle.error(copy.span)
    emit = _copy_fractals if copy.src.buffer.layout == "zN" else functools.partial(_convert_rows, unit=unit)
    padding = [] if copy.pad is None else fill(copy.dst, copy.pad, copy.span)
    if not padding:
        return Transfer.of(copy).each(emit)
    return list(branch(fills_destination(copy), Transfer.of(copy).each(emit), padding + Transfer.of(copy).each(emit)))


def _convert_rows(move: Transfer, unit: CubeUnit) -> list[Stmt]:
    dtype = move.src.buffer.dtype
    carrier = _CARRIERS.get(dtype.bits, dtype)
    if move.rows is ONE:
        return [_nd2nz(move, unit, carrier, ZERO, ONE, None)]
    pitch = recount(move.src.stride(move.src.row_axis), dtype, carrier)
    fits = TRUE if unit.max_row_pitch >= 2**32 else at_most(pitch, unit.max_row_pitch)  # no memory holds a longer row
    row_by_row = repeat("row", move.rows, lambda row: [_nd2nz(move, unit, carrier, row, ONE, None)])
    return list(branch(fits, [_nd2nz(move, unit, carrier, ZERO, move.rows, pitch)], row_by_row))


def _nd2nz(move: Transfer, unit: CubeUnit, carrier: DType, first: Expr, rows: Expr, pitch: Expr | None) -> Instr:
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
    return Instr("DataCopy", Pipe.MTE2, (window.operand(Use.WRITE, carrier), src, params))


def _copy_fractals(move: Transfer) -> list[Stmt]:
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
        return [Instr("DataCopy", Pipe.MTE2, (dst, dataclasses.replace(src, box=move.src.region), params))]

    count = ceildiv(move.columns, index(line))
    one_by_one = repeat("strip", count, lambda at: strips(at, ONE))
    return list(branch(at_most(height - move.rows, _MAX_GAP_BLOCKS), strips(ZERO, count), one_by_one))
