"""What each architecture's Cube core can do, from the vendor's API reference."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tilewright.chips import Chip
from tilewright.chips.catalog import families_with
from tilewright.errors import CompileError
from tilewright.ir.dtypes import (
    BFLOAT16,
    DTYPES,
    FLOAT4,
    FLOAT8_E4M3,
    FLOAT8_E5M2,
    FLOAT16,
    FLOAT32,
    HIFLOAT8,
    INT4,
    INT8,
    INT32,
    UINT8,
    DType,
)
from tilewright.ir.tile_ops import Gemm

Pair = tuple[DType, DType]


@dataclass(frozen=True, slots=True)
class CubeUnit:
    operands: frozenset[Pair]
    block_scaled_operands: frozenset[Pair]
    has_sparse_matmuls: bool
    bias_dtypes: tuple[DType, ...]
    bias_unit_bytes: int  # in which a load of the bias table is counted
    left_layout: Literal["zN"] | None  # of L0A, where its fractals run down first
    loads_whole_matrices: bool  # with LoadData2DParamsV2, which transposes every type
    max_row_pitch: int  # in elements, of a matrix that a load converts to fractals
    row_pitch_type: str
    fast_row_bytes: int  # rows must start at multiples of this for that conversion to run at full speed
    fixpipe_params: str  # the record's name, with a place for the layout
    fixpipe_counts_elements: bool  # in the stride of a destination in fractals, rather than blocks
    fixpipe_reaches_ub: bool
    ub_reaches_l1: bool  # in a block with two Vector cores; with one, the vendor's call goes through GM
    waits_by_pipe: bool  # a wait for the other kind of core can hold one pipe alone
    scalings: Mapping[Pair, str]  # Fixpipe's modes that multiply by a scale as they convert


def _alike(*dtypes: DType) -> frozenset[Pair]:
    return frozenset((dtype, dtype) for dtype in dtypes)


_FP8 = frozenset((a, b) for a in (FLOAT8_E4M3, FLOAT8_E5M2) for b in (FLOAT8_E4M3, FLOAT8_E5M2))
_SCALINGS = {
    (INT32, FLOAT16): "DEQF16",
    **{(INT32, byte): "REQ8" for byte in (INT8, UINT8)},
    **{(FLOAT32, byte): "QF322B8_PRE" for byte in (INT8, UINT8)},
}

_UNITS = {
    2201: CubeUnit(
        operands=_alike(FLOAT16, BFLOAT16, FLOAT32, INT8, INT4),
        block_scaled_operands=frozenset(),
        has_sparse_matmuls=True,
        bias_dtypes=(FLOAT32, FLOAT16, INT32),
        bias_unit_bytes=64,
        left_layout=None,
        loads_whole_matrices=False,
        max_row_pitch=2**16 - 1,
        row_pitch_type="uint16_t",
        fast_row_bytes=128,
        fixpipe_params="FixpipeParamsV220",
        fixpipe_counts_elements=False,
        fixpipe_reaches_ub=False,
        ub_reaches_l1=False,
        waits_by_pipe=False,
        scalings=_SCALINGS,
    ),
    3510: CubeUnit(
        operands=_alike(FLOAT16, BFLOAT16, FLOAT32, INT8, HIFLOAT8) | _FP8,
        block_scaled_operands=_alike(FLOAT4) | _FP8,
        has_sparse_matmuls=False,
        bias_dtypes=(FLOAT32, FLOAT16, BFLOAT16, INT32),
        bias_unit_bytes=32,
        left_layout="zN",
        loads_whole_matrices=True,
        max_row_pitch=2**40 - 1,
        row_pitch_type="uint64_t",
        fast_row_bytes=1,
        fixpipe_params="FixpipeParamsArch3510<AscendC::CO2Layout::{}>",
        fixpipe_counts_elements=True,
        fixpipe_reaches_ub=True,
        ub_reaches_l1=True,
        waits_by_pipe=True,
        scalings={
            **_SCALINGS,
            (INT32, BFLOAT16): "QS322BF16_PRE",
            (FLOAT32, FLOAT16): "QF322F16_PRE",
            (FLOAT32, BFLOAT16): "QF322BF16_PRE",
        },
    ),
}


def cube_unit(chip: Chip) -> CubeUnit:
    return _UNITS[chip.arch]


def accumulators(chip: Chip) -> dict[DType, DType]:
    """The accumulator's type for each type that the chip multiplies by itself."""
    known = cube_unit(chip).operands
    return {dtype: FLOAT32 if dtype.is_float else INT32 for dtype in DTYPES.values() if (dtype, dtype) in known}


def check_operands(gemm: Gemm, chip: Chip) -> None:
    pair = gemm.a.buffer.dtype, gemm.b.buffer.dtype

    def takes(other: Chip) -> bool:
        unit = cube_unit(other)
        known = unit.block_scaled_operands if gemm.scales else unit.operands
        return pair in known and (gemm.sparse_index is None or unit.has_sparse_matmuls)

    if not takes(chip):
        kind = "block-scaled " if gemm.scales else "2:4 sparse " if gemm.sparse_index else ""
        others = families_with(takes)
        raise CompileError(
            f"{chip.name} has no {kind}matmul of {pair[0]} and {pair[1]}",
            gemm.span,
            f"It takes {others}." if others else "Convert the operands to float16 first.",
        )
