"""The scales of a block-scaled (MX) operand: one power of two for each 32 values along K.

A tile of them is [rows of the operand, K / 32]. In L1 its fractals are 16 rows by two scales, and run across first.
"""

from __future__ import annotations

import dataclasses

from tilewright.errors import CompileError, Span
from tilewright.ir.algebra import ONE, TRUE, ZERO, ceildiv, const, flatten, index, negate
from tilewright.ir.buffer import BLOCK_BYTES, FRACTAL_ROWS, VALUES_PER_SCALE
from tilewright.ir.dtypes import FLOAT8_E4M3, FLOAT8_E5M2, FLOAT16, DType
from tilewright.ir.expr import Expr
from tilewright.ir.instr import Instr, Operand, Struct, record
from tilewright.ir.interface import Use
from tilewright.ir.stmt import Stmt
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import branch
from tilewright.passes.select.cube.fills import fill_blocks
from tilewright.target import instructions as isa
from tilewright.target.fractals import Window, divides, strided
from tilewright.target.matrix_copies import MatrixCopy, fills_destination

_PAIR = FLOAT16  # two scales move as one element of 16 bits
_SCALED_TYPES = {
    FLOAT8_E4M3: dataclasses.replace(FLOAT8_E4M3, c_name="AscendC::mx_fp8_e4m3_t"),
    FLOAT8_E5M2: dataclasses.replace(FLOAT8_E5M2, c_name="AscendC::mx_fp8_e5m2_t"),
}


def block_scaled(operand: Operand) -> Operand:
    """An operand in L0A or L0B under the type that tells `Mmad` to apply its scales. FP4 always has scales."""
    return dataclasses.replace(operand, dtype=_SCALED_TYPES.get(operand.dtype, operand.dtype))


def _fractals(window: Window, use: Use, span: Span | None, dtype: DType | None = None) -> Operand:
    tile = window.buffer
    if not (divides(FRACTAL_ROWS, window.row) and divides(2, window.column) and divides(2, window.columns)):
        raise CompileError(
            f"the scales in {tile.name} are taken in pairs, from a multiple of {FRACTAL_ROWS} rows; "
            f"these are {window.columns} from row {window.row}, column {window.column}",
            span,
            f"Make K, and each tile's part of it, a multiple of {2 * VALUES_PER_SCALE}.",
        )
    *batch, height, width = tile.stored_dims
    start = (flatten(window.origin[:-2], batch) * height + window.row) * width + window.column * FRACTAL_ROWS
    runs = ceildiv(window.rows, FRACTAL_ROWS)
    return strided(tile, use, start, window.columns * FRACTAL_ROWS, runs, index(width * FRACTAL_ROWS), dtype)


def load_scales(copy: Copy) -> list[Stmt]:
    """GM to L1. Seen as pairs, the tile is the transposed matrix in ordinary fractals."""
    tile, tensor, whole = copy.dst.buffer, copy.src.buffer, Window.of(copy.dst)
    move = MatrixCopy.of(copy)
    pitch = move.src.stride(move.src.row_axis)
    in_pairs = divides(2, tensor.position(move.src.origin)) and (move.rows is ONE or divides(2, pitch))
    plain = move.dst.is_matrix() and move.src.stride(move.src.column_axis) is ONE and tensor.dtype is tile.dtype
    if whole is None or not (plain and in_pairs):
        raise CompileError(
            f"scales load into {tile.name} unchanged, as one matrix whose rows start at even places in {tensor.name}",
            copy.span,
            f"Store them as [rows, K / {VALUES_PER_SCALE}], with K a multiple of {2 * VALUES_PER_SCALE}.",
        )

    def call(one: MatrixCopy) -> list[Stmt]:
        params = record(
            "Dn2NzParams",
            dnNum=("uint16_t", 1),
            nValue=("uint16_t", one.columns // 2),
            dValue=("uint32_t", one.rows),
            srcDnMatrixStride=("uint64_t", 0),
            srcDValue=("uint64_t", (one.columns if one.rows is ONE else pitch) // 2),
            dstNzC0Stride=("uint16_t", tile.stored_dims[-1] // 2),
            dstNzNStride=("uint16_t", 1),
            dstNzMatrixStride=("uint32_t", 0),
        )
        dst = _fractals(one.dst.window(one.rows, one.columns), Use.WRITE, copy.span, _PAIR)
        return [Instr(isa.LOAD_L1, (dst, one.src.dense_operand(Use.READ, one.rows, one.columns, _PAIR), params))]

    if copy.pad is None or fills_destination(copy) is TRUE:
        return move.each(call)
    # Any scale does for values that are zero, as long as it is a number.
    padding = fill_blocks(_fractals(whole, Use.WRITE, copy.span, _PAIR), const(0, _PAIR))
    return [*branch(negate(fills_destination(copy)), [padding]), *move.each(call)]


def scale_arguments(scales: Window, span: Span | None) -> tuple[Operand, Struct]:
    """What a load into L0A or L0B needs to bring the operand's scales along."""
    pairs: Expr = scales.columns // 2
    params = record(
        "LoadData2DMxParams",
        xStartPosition=("uint16_t", ZERO),
        yStartPosition=("uint16_t", ZERO),
        xStep=("uint8_t", ceildiv(scales.rows, FRACTAL_ROWS)),
        yStep=("uint8_t", pairs),
        srcStride=("uint16_t", scales.buffer.stored_dims[-1] * FRACTAL_ROWS // BLOCK_BYTES),
        dstStride=("uint16_t", pairs),
    )
    return _fractals(scales, Use.READ, span), params
