"""L0C to GM, L1 and UB, with what Fixpipe can do to the values on the way."""

from __future__ import annotations

import struct

from tilewright.ir.algebra import ONE, TRUE, cast, const, index, negate, op
from tilewright.ir.buffer import FRACTAL_ROWS, Region, Space
from tilewright.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32, UINT8, UINT32, UINT64, DType
from tilewright.ir.expr import Const, Expr
from tilewright.ir.instr import TO_UB, Argument, Instr, Use
from tilewright.ir.stmt import Copy, Pipe, Stmt
from tilewright.ir.tiles import branch
from tilewright.layouts import SCALE_DROPPED_BITS, SCALE_SIGNED_RESULT
from tilewright.passes.select.cube.fills import can_fill, fill
from tilewright.passes.select.cube.fractals import Window, aligned, divides
from tilewright.passes.select.cube.mmad import RELEASE_UNIT
from tilewright.passes.select.cube.transfers import Obstacle, Transfer, fills_destination, record
from tilewright.passes.select.cube.unit import CubeUnit

# Fixpipe's modes that only round.
_ROUNDING = {
    (FLOAT32, FLOAT32): "NoQuant",
    (INT32, INT32): "NoQuant",
    (FLOAT32, FLOAT16): "F322F16",
    (FLOAT32, BFLOAT16): "F322BF16",
}


def fixpipe_obstacle(copy: Copy, unit: CubeUnit) -> Obstacle | None:
    """What keeps Fixpipe from doing this copy."""
    dst, src = copy.dst.buffer, copy.src.buffer
    move = Transfer.of(copy)
    by_way_of_ub = "Copy the accumulator to UB and go on from there."
    if (
        _mode(copy, unit) is None
        or (dst.space is Space.L1 and dst.dtype.bits == 32)
        or (copy.atomic and dst.dtype is UINT8)
    ):
        scaled = "" if copy.scale is None else " with this scale"
        return Obstacle(f"Fixpipe cannot turn {src.dtype} into {dst.dtype} in {dst.space.value}{scaled}", by_way_of_ub)
    if not move.src.is_matrix() or not divides(FRACTAL_ROWS, move.src.origin[-1]):
        return Obstacle(
            f"Fixpipe reads {src.name} with no step, from a multiple of {FRACTAL_ROWS} columns, "
            f"not from column {move.src.origin[-1]}",
            by_way_of_ub,
        )
    if isinstance(copy.scale, Region) and not (copy.src.kept[-1] == len(src.shape) - 1 and not copy.transpose):
        return Obstacle(f"Fixpipe takes one scale for each column of {src.name}", by_way_of_ub)
    if dst.space in (Space.GM, Space.UB):
        if move.dst.stride(move.dst.column_axis) is not ONE or dst.layout == "zN":
            return Obstacle(f"Fixpipe writes the columns of {src.name} next to each other, in rows", by_way_of_ub)
        return None
    line = dst.dtype.per_block
    padded = copy.pad is not None and fills_destination(copy) is not TRUE
    ragged = not divides(line, move.columns) and (
        padded or line > FRACTAL_ROWS or not move.dst.window(move.rows, move.columns).ends_cleanly(1, line)
    )
    unfilled = copy.pad is not None and padded and not can_fill(copy.pad)
    if dst.space is not Space.L1 or not move.dst.is_matrix() or not divides(line, move.dst.origin[-1]) or ragged:
        return Obstacle(f"Fixpipe writes {dst.name} untransposed, in groups of {line} columns", by_way_of_ub)
    return Obstacle(f"{dst.name} cannot be padded with {copy.pad}", by_way_of_ub) if unfilled else None


def _mode(copy: Copy, unit: CubeUnit) -> str | None:
    """Fixpipe's name for the conversion, if it gives the values that the copy means."""
    pair, scale = (copy.src.buffer.dtype, copy.dst.buffer.dtype), copy.scale
    if scale is None:
        return _ROUNDING.get(pair) or unit.scalings.get(pair)
    if pair not in unit.scalings:
        return None
    if isinstance(scale, Region):
        return "V" + unit.scalings[pair] if scale.buffer.dtype is UINT64 and scale.axes[-1].step == 1 else None
    known = float(scale.value) if isinstance(scale, Const) else None
    if known is not None and not 2**-126 <= abs(known) < 2**127:
        return None
    if copy.relu and (known is None or known < 0):  # Fixpipe clips by the sign before scaling
        return None
    # A scale keeps ten bits of fraction. That is within a float16 result's last place, but would move integers.
    exact = known is not None and _bits(known) % 2**SCALE_DROPPED_BITS == 0
    return unit.scalings[pair] if exact or pair[1].is_float else None


def _bits(value: float) -> int:
    return int.from_bytes(struct.pack("<f", value), "little")


def _scale_word(scale: Expr | None, result: DType) -> Expr:
    """One scale as Fixpipe takes it, rounded to nearest since the hardware would cut it off."""
    if scale is None or isinstance(scale, Const):
        bits: Expr = const(_bits(1 if scale is None else scale.value), UINT64)
    else:
        bits = cast(cast(cast(scale, FLOAT32), UINT32, "reinterpret"), UINT64)
    rounded = op("bitand", bits + 2 ** (SCALE_DROPPED_BITS - 1), 2**32 - 2**SCALE_DROPPED_BITS)
    return op("bitor", rounded, SCALE_SIGNED_RESULT) if result is INT8 else rounded


def drain(copy: Copy, unit: CubeUnit) -> list[Stmt]:
    """Move results out of L0C."""
    if obstacle := fixpipe_obstacle(copy, unit):
        raise obstacle.error(copy.span)
    dst = copy.dst.buffer
    calls = Transfer.of(copy).each(lambda move: [_fixpipe(copy, move, unit)])
    if copy.atomic:
        return [Instr("SetAtomicAdd", Pipe.S, (), (dst.dtype.c_name,)), *calls, Instr("SetAtomicNone", Pipe.S, ())]
    if dst.space is Space.L1 and copy.pad is not None and fills_destination(copy) is not TRUE:
        return [*branch(negate(fills_destination(copy)), fill(copy.dst, copy.pad, copy.span)), *calls]
    return calls


def _fixpipe(copy: Copy, move: Transfer, unit: CubeUnit) -> Instr:
    result, mode = move.dst.buffer.dtype, _mode(copy, unit)
    rows, space = move.rows * (1 + copy.halved), move.dst.buffer.space
    src = Window(move.src.buffer, move.src.origin, rows, move.columns, (rows, move.columns) if copy.chained else None)
    if space is not Space.L1:
        columns, form = move.columns, "ROW_MAJOR"
        dst = move.dst.dense_operand(Use.UPDATE if copy.atomic else Use.WRITE, move.rows, columns)
        stride = columns if move.dst.row_axis is None else move.dst.stride(move.dst.row_axis)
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
    elif mode not in _ROUNDING.values():
        options["deqScalar"] = ("uint64_t", _scale_word(copy.scale, result))
    if copy.relu:
        options["reluEn"] = ("bool", TRUE)
    if copy.halved:
        options["dualDstCtl"] = ("uint8_t", ONE)
    if copy.chained:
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
    template = (result.c_name, src.buffer.dtype.c_name, TO_UB if space is Space.UB else f"AscendC::CFG_{form}")
    return Instr(
        "Fixpipe",
        Pipe.FIX,
        (dst, src.operand(Use.READ), *scales, params),
        template,
        chained="unit" if copy.chained else "",
    )
