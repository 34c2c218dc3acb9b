"""Element types."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, eq=False)
class DType:
    """One element type. Each exists once, so `is` and `==` agree."""

    name: str
    kind: Literal["float", "int", "uint", "bool"]
    bits: int
    c_name: str

    def __repr__(self) -> str:
        return self.name

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_narrow_float(self) -> bool:
        """Whether it is a float of 8 bits or fewer: one to store and to multiply on the Cube, with no arithmetic."""
        return self.is_float and self.bits <= 8

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value."""
        if self.kind == "bool":
            return 0, 1
        if self.kind == "uint":
            return 0, 2**self.bits - 1
        if self.kind == "int" and self is not INDEX:
            return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1
        return -float("inf"), float("inf")

    @property
    def largest(self) -> float:
        """The greatest finite value."""
        if self.is_narrow_float:
            return _LARGEST_NARROW[self.name]
        if not self.is_float:
            return self.limits[1]
        digits, exponent = _FLOAT_FORMATS[self.name]
        return (2 - 2.0 ** (1 - digits)) * 2.0**exponent

    @property
    def precision(self) -> int:
        """The bits of a float's significand."""
        return _FLOAT_FORMATS[self.name][0]

    def holds(self, lo: float, hi: float) -> bool:
        """Whether every integer from `lo` to `hi` is one of its values."""
        if self.is_float:
            return not self.is_narrow_float and max(-lo, hi) <= 2**self.precision
        return self.limits[0] <= lo and hi <= self.limits[1]

    def rounded(self, value: float) -> float:
        """The nearest value of a float type of 16 or 32 bits."""
        if not math.isfinite(value):
            return value
        digits, exponent = _FLOAT_FORMATS[self.name]
        step = 2.0 ** (max(math.frexp(value)[1], 2 - exponent) - digits)
        nearest = abs(round(value / step)) * step
        return math.copysign(nearest if nearest <= self.largest else math.inf, value)

    @property
    def per_block(self) -> int:
        """Elements in a 32-byte block."""
        return 256 // self.bits

    def size_bytes(self, count: int) -> int:
        return (count * self.bits + 7) // 8


# The bits of the significand, and the greatest exponent.
_FLOAT_FORMATS = {"float16": (11, 15), "bfloat16": (8, 127), "float32": (24, 127)}
_LARGEST_NARROW = {
    "float8_e4m3fn": 448.0,
    "float8_e5m2": 57344.0,
    "hifloat8": 2.0**15,
    "float8_e8m0fnu": 2.0**127,
    "float4_e2m1fn": 6.0,
}

BOOL = DType("bool", "bool", 8, "uint8_t")
INT4 = DType("int4", "int", 4, "AscendC::int4b_t")
INT8 = DType("int8", "int", 8, "int8_t")
INT16 = DType("int16", "int", 16, "int16_t")
INT32 = DType("int32", "int", 32, "int32_t")
INT64 = DType("int64", "int", 64, "int64_t")
UINT8 = DType("uint8", "uint", 8, "uint8_t")
UINT16 = DType("uint16", "uint", 16, "uint16_t")
UINT32 = DType("uint32", "uint", 32, "uint32_t")
UINT64 = DType("uint64", "uint", 64, "uint64_t")
FLOAT16 = DType("float16", "float", 16, "half")
BFLOAT16 = DType("bfloat16", "float", 16, "bfloat16_t")
FLOAT32 = DType("float32", "float", 32, "float")
FLOAT8_E4M3 = DType("float8_e4m3fn", "float", 8, "fp8_e4m3fn_t")
FLOAT8_E5M2 = DType("float8_e5m2", "float", 8, "fp8_e5m2_t")
HIFLOAT8 = DType("hifloat8", "float", 8, "hifloat8_t")
FLOAT8_E8M0 = DType("float8_e8m0fnu", "float", 8, "fp8_e8m0_t")  # a power of two, which scales a block of the others
FLOAT4 = DType("float4_e2m1fn", "float", 4, "fp4x2_e2m1_t")
FP8 = (FLOAT8_E4M3, FLOAT8_E5M2)

# Loop variables, sizes and offsets: 64 bits wide and taken never to wrap, which is what lets `algebra` reason on them.
INDEX = DType("index", "int", 64, "int64_t")

_INTEGERS = (INT4, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64)
_FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT8_E4M3, FLOAT8_E5M2, HIFLOAT8, FLOAT8_E8M0, FLOAT4)
DTYPES = {dtype.name: dtype for dtype in (BOOL, *_INTEGERS, *_FLOATS)}
