"""Which copies the Cube core can make by itself, and what stands in the way of the others."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from tilewright.chips import Chip
from tilewright.errors import CompileError, Span
from tilewright.ir.algebra import ONE, TRUE, as_int, is_zero
from tilewright.ir.buffer import FRACTAL_ROWS, Region, Space
from tilewright.ir.dtypes import BFLOAT16, FLOAT8_E8M0, FLOAT16, FLOAT32, INT32, UINT8, UINT64
from tilewright.ir.edges import HALO, tensor_side
from tilewright.ir.expr import Const, Expr
from tilewright.ir.overlap import least
from tilewright.ir.tile_ops import Copy
from tilewright.layouts import SCALE_DROPPED_BITS
from tilewright.target.cube import CubeUnit, cube_unit
from tilewright.target.fractals import divides
from tilewright.target.matrix_copies import MatrixCopy, fills_destination

_BY_WAY_OF_UB = "Copy the accumulator to UB and go on from there."
# Where a copy can lead from each memory. On some chips a `Fixpipe` reaches UB too.
COPY_PATHS = {
    Space.GM: (Space.UB, Space.L1),
    Space.UB: (Space.UB, Space.GM),
    Space.L1: (Space.L0A, Space.L0B, Space.BT),
    Space.L0C: (Space.GM, Space.L1),
}
# Fixpipe's modes that only round.
ROUNDING_MODES = {
    (FLOAT32, FLOAT32): "NoQuant",
    (INT32, INT32): "NoQuant",
    (FLOAT32, FLOAT16): "F322F16",
    (FLOAT32, BFLOAT16): "F322BF16",
}


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why the hardware cannot do something, and what the user can do instead."""

    reason: str
    hint: str

    def error(self, span: Span | None) -> CompileError:
        return CompileError(self.reason, span, self.hint)


def fixpipe_can(copy: Copy, chip: Chip) -> bool:
    """Whether the Cube core can do this copy out of L0C without the Vector cores."""
    return fixpipe_obstacle(copy, cube_unit(chip)) is None and not has_column_halo(copy, FRACTAL_ROWS)


def may_land(copy: Copy) -> bool:
    """Whether a copy stores a whole accumulator to workspace unchanged, in rows of whole blocks."""
    tile, workspace = copy.src.buffer, copy.dst.buffer
    whole = copy.src == tile.whole() and copy.dst == workspace.whole() and len(tile.shape) == 2
    plain = tile.dtype is workspace.dtype and not (copy.relu or copy.transpose or copy.combine or copy.scale)
    return tile.space is Space.L0C and workspace.is_workspace and whole and plain and tile.dims[1] % 16 == 0


def l1_load_can(copy: Copy, chip: Chip) -> bool:
    """Whether this copy from GM to L1 should be left to the Cube core.

    The Vector cores are no help with packed tensors, so those stay here, to be done or refused with the reason.
    """
    tensor = copy.src.buffer
    packed = tensor.layout == "zN" or tensor.dtype.bits < 8 or tensor.dtype is FLOAT8_E8M0
    return packed or (l1_load_obstacle(copy) is None and not has_column_halo(copy, tensor.dtype.per_block))


def has_column_halo(copy: Copy, multiple: int) -> bool:
    """Whether a copy is meant to start before its tensor's rows do, by other than a multiple of so many columns."""
    tensor = tensor_side(copy)
    if tensor is None or tensor.axes[-1].extent is None:
        return False
    return -HALO < least(tensor.starts[-1]) < 0 and tensor.starts[-1].divisor % multiple != 0


def fixpipe_obstacle(copy: Copy, unit: CubeUnit) -> Obstacle | None:
    """What keeps Fixpipe from doing this copy."""
    dst, src = copy.dst.buffer, copy.src.buffer
    move = MatrixCopy.of(copy)
    if (
        fixpipe_mode(copy, unit) is None
        or (dst.space is Space.L1 and dst.dtype.bits == 32)
        or (copy.combine and (copy.combine != "add" or dst.dtype is UINT8))
    ):
        scaled = "" if copy.scale is None else " with this scale"
        return Obstacle(f"Fixpipe cannot turn {src.dtype} into {dst.dtype} in {dst.space.value}{scaled}", _BY_WAY_OF_UB)
    if not move.src.is_matrix() or not divides(FRACTAL_ROWS, move.src.origin[-1]):
        return Obstacle(
            f"Fixpipe reads {src.name} with no step, from a multiple of {FRACTAL_ROWS} columns, "
            f"not from column {move.src.origin[-1]}",
            _BY_WAY_OF_UB,
        )
    if isinstance(copy.scale, Region) and not (copy.src.kept[-1] == len(src.shape) - 1 and not copy.transpose):
        return Obstacle(f"Fixpipe takes one scale for each column of {src.name}", _BY_WAY_OF_UB)
    if dst.space in (Space.GM, Space.UB):
        if move.dst.stride(move.dst.column_axis) is not ONE or dst.layout == "zN":
            return Obstacle(f"Fixpipe writes the columns of {src.name} next to each other, in rows", _BY_WAY_OF_UB)
        return None
    return _obstacle_in_l1(copy, move)


def _obstacle_in_l1(copy: Copy, move: MatrixCopy) -> Obstacle | None:
    dst = copy.dst.buffer
    line = dst.dtype.per_block
    padded = copy.pad is not None and fills_destination(copy) is not TRUE
    ragged = not divides(line, move.columns) and (
        padded or line > FRACTAL_ROWS or not move.dst.window(move.rows, move.columns).ends_cleanly(1, line)
    )
    unfilled = copy.pad is not None and padded and not can_fill(copy.pad)
    if dst.space is not Space.L1 or not move.dst.is_matrix() or not divides(line, move.dst.origin[-1]) or ragged:
        return Obstacle(f"Fixpipe writes {dst.name} untransposed, in groups of {line} columns", _BY_WAY_OF_UB)
    return Obstacle(f"{dst.name} cannot be padded with {copy.pad}", _BY_WAY_OF_UB) if unfilled else None


def fixpipe_mode(copy: Copy, unit: CubeUnit) -> str | None:
    """Fixpipe's name for the conversion, if it gives the values that the copy means."""
    pair, scale = (copy.src.buffer.dtype, copy.dst.buffer.dtype), copy.scale
    if scale is None:
        return ROUNDING_MODES.get(pair) or unit.scalings.get(pair)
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
    exact = known is not None and float_bits(known) % 2**SCALE_DROPPED_BITS == 0
    return unit.scalings[pair] if exact or pair[1].is_float else None


def float_bits(value: float) -> int:
    return int.from_bytes(struct.pack("<f", value), "little")


def l1_load_obstacle(copy: Copy) -> Obstacle | None:
    """What keeps the Cube core from doing this copy on its own."""
    dst, src = copy.dst.buffer, copy.src.buffer
    move = MatrixCopy.of(copy)
    line = dst.dtype.per_block
    if dst.dtype is not src.dtype or copy.relu or copy.combine or copy.scale is not None:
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


def _packed_obstacle(move: MatrixCopy) -> Obstacle | None:
    tensor = move.src.buffer
    line = tensor.dtype.per_block
    rows = FRACTAL_ROWS if tensor.declared else 1  # the compiler's own views are one block wide, and end anywhere
    if len(tensor.shape) < 2 or not (divides(rows, tensor.shape[-2]) and divides(line, tensor.shape[-1])):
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


def can_fill(value: Expr) -> bool:
    """Whether the value can be spread as a pattern of 16 or 32 bits."""
    bits = value.dtype.bits
    return bits in (16, 32) or is_zero(value) or (bits < 16 and as_int(value) is not None)
