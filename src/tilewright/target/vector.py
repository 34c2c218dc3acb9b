"""What each architecture's vector unit can do, from the vendor's API reference."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.chips import Chip
from tilewright.ir.dtypes import (
    BFLOAT16,
    FLOAT4,
    FLOAT8_E4M3,
    FLOAT8_E5M2,
    FLOAT8_E8M0,
    FLOAT16,
    FLOAT32,
    HIFLOAT8,
    INT4,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    DType,
)
from tilewright.ir.instr import Opcode
from tilewright.target import instructions as isa

REPEAT_BLOCKS = 8
SORTED_RUN = 32  # keys that one repeat of Sort32 takes
MERGE_WAYS = 4
LONGEST_SORT = 8192  # keys, whose last merge still has lists within the limit of MrgSort
LARGE = 2048  # elements from which a pass over a tile takes longer than starting an instruction
LEAST_SHUFFLED = 512  # elements below which a gather is over as soon as the transpositions that could do its work

# A chip that has no instruction for these narrow floats keeps them as bytes, and converts them in software.
STORED_EVERYWHERE = (FLOAT8_E4M3, FLOAT8_E5M2, FLOAT8_E8M0, FLOAT4)


class Unsupported(Exception):
    """The vector unit has no way to compute something; the message says what."""


@dataclass(frozen=True, slots=True)
class Call:
    """An operation's instruction on tiles, the one that takes a scalar last, and the types that they accept."""

    tiles: Opcode | None
    scalar: Opcode | None
    dtypes: tuple[DType, ...]


@dataclass(frozen=True, slots=True)
class VectorUnit:
    calls: Mapping[str, Call]
    casts: Mapping[tuple[DType, DType], tuple[str, ...]]  # the cast operations of a pair; none if it never rounds
    max_repeats: int
    max_repeat_stride: int  # in blocks
    max_copy_rows: int
    select_reserve_bytes: int  # the top of UB, which the vendor's Select uses as its own scratch
    narrow_floats: tuple[DType, ...] = ()
    has_registers: bool = False
    flushes_subnormals: bool = False  # in Div, Exp, Ln and Sqrt


def per_repeat(*dtypes: DType) -> int:
    """Elements that one repeat covers, which the widest type decides."""
    return REPEAT_BLOCKS * min(dtype.per_block for dtype in dtypes)


def copies_atomically(combiner: str, dtype: DType) -> bool:
    """Whether a store to GM can combine elements of that type so. The architectures agree in this."""
    return combiner in isa.SET_ATOMIC and dtype in (INT8, INT16, FLOAT16, BFLOAT16, INT32, FLOAT32)


_FLOATS = (FLOAT16, FLOAT32)
_SIGNED = (*_FLOATS, INT16, INT32)
_INTEGERS = (INT16, UINT16, INT32, UINT32)
_ROUNDING = ("cast_rint", "cast_round", "cast_floor", "cast_ceil", "cast_trunc")

_UNITS = {
    2201: VectorUnit(
        calls={
            "add": Call(isa.ADD, isa.ADDS, _SIGNED),
            "sub": Call(isa.SUB, None, _SIGNED),
            "mul": Call(isa.MUL, isa.MULS, _SIGNED),
            "div": Call(isa.DIV, None, _FLOATS),
            "min": Call(isa.MIN, isa.MINS, _SIGNED),
            "max": Call(isa.MAX, isa.MAXS, _SIGNED),
            "abs": Call(isa.ABS, None, _FLOATS),
            "exp": Call(isa.EXP, None, _FLOATS),
            "log": Call(isa.LN, None, _FLOATS),
            "sqrt": Call(isa.SQRT, None, _FLOATS),
            "bitand": Call(isa.AND, None, _INTEGERS),
            "bitor": Call(isa.OR, None, _INTEGERS),
            "bitnot": Call(isa.NOT, None, _INTEGERS),
            "shl": Call(None, isa.SHIFT_LEFT, (UINT16, UINT32)),  # on signed types it keeps the sign bit
            "shr": Call(None, isa.SHIFT_RIGHT, _INTEGERS),
            "eq": Call(isa.COMPARE, isa.COMPARE_SCALAR, (*_FLOATS, INT32)),
            "ne": Call(isa.COMPARE, isa.COMPARE_SCALAR, (*_FLOATS, INT32)),
            "lt": Call(isa.COMPARE, isa.COMPARE_SCALAR, _FLOATS),
            "le": Call(isa.COMPARE, isa.COMPARE_SCALAR, _FLOATS),
        },
        casts={
            **{(narrow, FLOAT16): () for narrow in (INT4, INT8, UINT8)},
            **{(short, FLOAT32): () for short in (INT16, FLOAT16, BFLOAT16)},
            **dict.fromkeys(((INT32, INT16), (INT32, INT64), (INT64, INT32)), ()),
            **{(FLOAT16, integer): _ROUNDING for integer in (INT4, INT8, UINT8, INT16, INT32)},
            **{(FLOAT32, other): _ROUNDING for other in (INT16, INT32, INT64, BFLOAT16, FLOAT32)},
            **dict.fromkeys(((INT16, FLOAT16), (INT32, FLOAT32), (INT64, FLOAT32), (BFLOAT16, INT32)), _ROUNDING),
            (FLOAT32, FLOAT16): (*_ROUNDING, "cast_odd"),
        },
        max_repeats=255,
        max_repeat_stride=255,
        max_copy_rows=4095,
        select_reserve_bytes=8 * 1024,
    )
}
_UNITS[3510] = dataclasses.replace(
    _UNITS[2201],
    select_reserve_bytes=0,
    has_registers=True,
    flushes_subnormals=True,
    # In float16 that would be everything below 6e-5.
    calls={
        name: dataclasses.replace(call, dtypes=(FLOAT32,)) if name in ("div", "exp", "log", "sqrt") else call
        for name, call in _UNITS[2201].calls.items()
    },
    casts={
        **_UNITS[2201].casts,
        **dict.fromkeys(((FLOAT8_E4M3, FLOAT32), (FLOAT8_E5M2, FLOAT32), (HIFLOAT8, FLOAT32), (FLOAT4, BFLOAT16)), ()),
        **dict.fromkeys(((FLOAT32, FLOAT8_E4M3), (FLOAT32, FLOAT8_E5M2)), ("cast_rint",)),
        (FLOAT32, HIFLOAT8): ("cast_round",),
        (BFLOAT16, FLOAT4): ("cast_rint",),
    },
    narrow_floats=(FLOAT8_E4M3, FLOAT8_E5M2, HIFLOAT8, FLOAT8_E8M0, FLOAT4),
)


def vector_unit(chip: Chip) -> VectorUnit:
    return _UNITS[chip.arch]
