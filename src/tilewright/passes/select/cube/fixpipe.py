"""L0C to GM, L1 and UB, with what Fixpipe can do to the values on the way."""

from __future__ import annotations

from tilewright.ir.algebra import ONE, TRUE, cast, const, index, maximum, negate, op
from tilewright.ir.buffer import FRACTAL_ROWS, Region, Space
from tilewright.ir.dtypes import FLOAT32, INT8, UINT32, UINT64, DType
from tilewright.ir.expr import Const, Expr
from tilewright.ir.instr import Argument, Instr, record
from tilewright.ir.interface import Use
from tilewright.ir.stmt import Stmt
from tilewright.ir.tile_ops import Copy, Fixpipe
from tilewright.ir.tiles import branch
from tilewright.layouts import SCALE_DROPPED_BITS, SCALE_SIGNED_RESULT
from tilewright.passes.select.cube.fills import fill
from tilewright.passes.select.cube.mmad import RELEASE_UNIT
from tilewright.target import instructions as isa
from tilewright.target.cube import CubeUnit
from tilewright.target.fractals import Window, aligned
from tilewright.target.matrix_copies import MatrixCopy, fills_destination
from tilewright.target.routes import ROUNDING_MODES, fixpipe_mode, fixpipe_obstacle, float_bits


def _scale_word(scale: Expr | None, result: DType) -> Expr:
    """One scale as Fixpipe takes it, rounded to nearest since the hardware would cut it off."""
    if scale is None or isinstance(scale, Const):
        bits: Expr = const(float_bits(1 if scale is None else scale.value), UINT64)
    else:
        bits = cast(cast(cast(scale, FLOAT32), UINT32, "reinterpret"), UINT64)
    rounded = op("bitand", bits + 2 ** (SCALE_DROPPED_BITS - 1), 2**32 - 2**SCALE_DROPPED_BITS)
    return op("bitor", rounded, SCALE_SIGNED_RESULT) if result is INT8 else rounded


def drain(copy: Copy, unit: CubeUnit) -> list[Stmt]:
    """Move results out of L0C."""
    if obstacle := fixpipe_obstacle(copy, unit):
        raise obstacle.error(copy.span)
    dst = copy.dst.buffer
    calls = MatrixCopy.of(copy).each(lambda move: [_fixpipe(Fixpipe.of(copy), move, unit)])
    if copy.combine:
        return [Instr(isa.SET_ATOMIC[copy.combine], (), (dst.dtype.c_name,)), *calls, Instr(isa.END_ATOMIC, ())]
    if dst.space is Space.L1 and copy.pad is not None and fills_destination(copy) is not TRUE:
        return [*branch(negate(fills_destination(copy)), fill(copy.dst, copy.pad, copy.span)), *calls]
    return calls


def _fixpipe(copy: Fixpipe, move: MatrixCopy, unit: CubeUnit) -> Instr:
    result, mode = move.dst.buffer.dtype, fixpipe_mode(copy, unit)
    rows, space = move.rows * (1 + copy.split_rows), move.dst.buffer.space
    src = Window(
        move.src.buffer, move.src.origin, rows, move.columns, (rows, move.columns) if copy.unit_flag else copy.packed
    )
    if space is not Space.L1:
        columns, form = move.columns, "ROW_MAJOR"
        dst = move.dst.dense_operand(Use.UPDATE if copy.combine else Use.WRITE, move.rows, columns)
        stride = columns if move.dst.row_axis is None else move.dst.stride(move.dst.row_axis)
        stride = maximum(stride, columns) if move.dst.buffer.strides else stride  # a single row's may be anything
    else:
        columns, form = aligned(move.columns, FRACTAL_ROWS), "NZ"
        window = move.dst.window(move.rows, columns)
        dst, stride = window.operand(Use.WRITE), window.pitch // (1 if unit.fixpipe_counts_elements else window.line)
    options: dict[str, tuple[str, Argument]] = {}
    scales: tuple[Argument, ...] = ()
    if mode != "NoQuant":
        options["quantPre"] = ("QuantMode_t", f"QuantMode_t::{mode}")
    if isinstance(copy.scale, Region):
        row = Window(copy.scale.buffer, copy.scale.starts, ONE, aligned(columns, FRACTAL_ROWS))
        scales = (row.operand(Use.READ),)
    elif mode not in ROUNDING_MODES.values():
        options["deqScalar"] = ("uint64_t", _scale_word(copy.scale, result))
    if copy.relu:
        options["reluEn"] = ("bool", TRUE)
    if copy.split_rows:
        options["dualDstCtl"] = ("uint8_t", ONE)
    if copy.unit_flag:
        options["unitFlag"] = ("uint8_t", index(RELEASE_UNIT))
    params = record(
        unit.fixpipe_params.format(form),
        by_name=True,
        nSize=("uint16_t", columns),
        mSize=("uint16_t", rows),
        srcStride=("uint16_t", src.pitch // src.line),
        dstStride=("uint32_t", stride),
        **options,
    )
    template = (result.c_name, src.buffer.dtype.c_name, isa.TO_UB if space is Space.UB else f"AscendC::CFG_{form}")
    return Instr(
        isa.FIXPIPE_TO_UB if space is Space.UB else isa.FIXPIPE,
        (dst, src.operand(Use.READ), *scales, params),
        template,
        chained="unit" if copy.unit_flag or copy.packed else "",
    )
