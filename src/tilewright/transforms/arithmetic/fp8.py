"""Exact conversions from and to FP8 and FP4 in integer arithmetic, for chips that can only store them."""

from __future__ import annotations

from tilewright.ir.algebra import cast, op
from tilewright.ir.dtypes import (
    FLOAT4,
    FLOAT8_E4M3,
    FLOAT8_E5M2,
    FLOAT16,
    FLOAT32,
    INT4,
    INT8,
    INT16,
    INT32,
    UINT8,
    UINT16,
    DType,
)
from tilewright.ir.expr import Expr, Op
from tilewright.transforms.arithmetic.casts import bits_as, nearest

_INFINITY = 0x7F800000
# The digits after the point, the exponent's bias, and the code that values beyond the largest get.
_FORMATS = {FLOAT8_E4M3: (3, 7, 0x7F), FLOAT8_E5M2: (2, 15, 0x7C), FLOAT4: (1, 1, 7)}


def software_cast(value: Op) -> Expr | None:
    """A cast from or to FP8 or FP4 without an instruction for it; None for any other operation."""
    if not value.name.startswith("cast"):
        return None
    (x,) = value.args
    if x.dtype in _FORMATS:
        wide = _decoded(x)
        return wide if value.dtype is FLOAT16 else cast(wide, value.dtype, value.name)
    return _encoded(nearest(x, FLOAT32), value.dtype) if value.dtype in _FORMATS else None


def _decoded(x: Expr) -> Expr:
    """As float16, which holds every value of these formats."""
    if x.dtype is FLOAT4:  # placed under float16's exponent, whose bias is 14 more
        nibble = bits_as(nearest(bits_as(x, INT4), FLOAT16, INT16), UINT16)
        return bits_as(op("bitand", op("shl", nibble, 9), 0x8E00), FLOAT16) * 2**14
    byte = bits_as(nearest(bits_as(x, INT8), FLOAT16, INT16), UINT16)  # with the sign in all the upper bits
    if x.dtype is FLOAT8_E5M2:  # it is the upper byte of a float16
        return bits_as(op("shl", byte, 8), FLOAT16)
    # Placed under float16's exponent, whose bias is 8 more, the byte is its value over 256, subnormals included.
    placed = bits_as(op("shl", byte, 7), INT16)
    all_ones = op("bitand", op("bitand", placed, 0x3F80) + 0x80, 0x4000)  # this bit completes a NaN's exponent
    return bits_as(op("bitor", op("bitand", placed, ~0x407F), all_ones), FLOAT16) * 256


def _encoded(x: Expr, target: DType) -> Expr:
    """A float32 rounded to nearest, ties to even. Beyond the largest value, E4M3 has NaN, E5M2 infinity and FP4 6."""
    digits, bias, beyond = _FORMATS[target]
    dropped, least_normal = 23 - digits, (128 - bias) << 23
    bits = bits_as(x, INT32)
    magnitude = op("bitand", bits, 0x7FFFFFFF)
    size = op("min", magnitude, _INFINITY)
    is_odd = op("bitand", op("shr", size, dropped), 1)
    normal = op("shr", size + is_odd + ((1 << dropped - 1) - 1 - ((127 - bias) << 23)), dropped)
    subnormal = nearest(bits_as(op("min", size, least_normal), FLOAT32) * 2.0 ** (bias - 1 + digits), INT32)
    code = op("min", op("max", normal, subnormal), beyond)  # outside its own range, each is too small
    if target is FLOAT4:
        signed = op("bitand", code + op("shl", op("shr", bits, 31), 3), op("shr", magnitude - (_INFINITY + 1), 31))
        return bits_as(nearest(signed, INT16, FLOAT16, INT4), target)  # NaN has become 0
    if target is FLOAT8_E5M2:
        code = code + op("bitand", op("shr", size - magnitude, 31), 2)  # NaN
    signed = code + op("bitand", op("shr", bits, 24), 0x80)
    return bits_as(nearest(signed, INT16, FLOAT16, UINT8), target)
