"""Conversions between every pair of types, as chains of the pairs that `Cast` has."""

from __future__ import annotations

from tilewright.ir import formats
from tilewright.ir.algebra import cast, const, op, select
from tilewright.ir.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT4,
    FLOAT8_E8M0,
    FLOAT16,
    FLOAT32,
    HIFLOAT8,
    INDEX,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    DType,
)
from tilewright.ir.expr import Const, Expr, Op
from tilewright.transforms.arithmetic.series import clamp

SIGNED = {16: INT16, 32: INT32}
UNSIGNED = {16: UINT16, 32: UINT32}
_TO_NEAREST = ("cast_rint", "cast_round")


def bits_as(value: Expr, dtype: DType) -> Expr:
    if isinstance(value, Op) and value.name == "reinterpret":
        value = value.args[0]
    if isinstance(value, Const) and value.dtype.is_narrow_float:
        return const(int(formats.encode(value.value, value.dtype)), dtype)
    if isinstance(value, Const) and value.dtype.is_integer and dtype.is_integer:
        return const(value.value, dtype)
    return cast(value, dtype, "reinterpret")


def nearest(value: Expr, *dtypes: DType) -> Expr:
    """The value taken through each of the types in turn, rounding to nearest and saturating."""
    for dtype in dtypes:
        value = value if value.dtype is dtype else cast(value, dtype, "cast_rint")
    return value


def simpler_cast(name: str, x: Expr, target: DType) -> Expr | None:
    """A cast that `Cast` lacks, in terms of others; None if there is no way."""
    source = x.dtype
    if source.is_narrow_float:
        wide = _power_of_two(x) if source is FLOAT8_E8M0 else nearest(x, BFLOAT16 if source is FLOAT4 else FLOAT32)
        return wide if wide.dtype is target else cast(wide, target, name)
    if target.is_narrow_float:
        return _narrowed(nearest(x, FLOAT32), target)
    if target is BOOL:
        return op("ne", x, 0)
    if source is BOOL:
        carrier = FLOAT16 if target.bits < 16 else INT32 if target.bits > 32 else target
        return nearest(select(x, const(1, carrier), 0), target)
    if source.is_float and name == "cast" and target is UINT64:
        return None
    if source.is_float:
        return _from_float(("cast_rint" if target.is_float else "cast_trunc") if name == "cast" else name, x, target)
    if target.is_float:
        return _to_float("cast_rint" if name == "cast" else name, x, target)
    return _between_integers(name, x, target)


def _between_integers(name: str, x: Expr, target: DType) -> Expr | None:
    least, greatest = target.limits
    if name == "cast" or least <= x.lo <= x.hi <= greatest:
        return _wrapped(x, target) or (None if name == "cast" else cast(x, target))
    return _saturated(x, target)


def _narrowed(x: Expr, target: DType) -> Expr:
    """A float32 rounded to nearest, with the ties that the format has."""
    if target is FLOAT4:  # rounding to odd first keeps the second rounding right
        return nearest(cast(x, BFLOAT16, "cast_odd"), target)
    if target is not FLOAT8_E8M0:
        return cast(x, target, "cast_round" if target is HIFLOAT8 else "cast_rint")
    size = op("min", op("bitand", bits_as(x, INT32), 0x7FFFFFFF), 0x7F800000)
    exponent = op("shr", size + 0x400000, 23) + op("shr", size - 0x600000, 31)  # one less among the subnormals
    return bits_as(nearest(op("max", exponent, 0), UINT8), target)


def _power_of_two(x: Expr) -> Expr:
    """An E8M0 as float32: its byte is the exponent, but 0 is subnormal there and 255 is NaN."""
    exponent = cast(bits_as(x, UINT8), INT32)
    bits = op("max", exponent * 2**23, 2**22) + op("shr", exponent + 1, 8) * 2**22
    return bits_as(bits, FLOAT32)


def _from_float(name: str, x: Expr, target: DType) -> Expr | None:
    if name == "cast_odd":
        return _to_odd(x, target)
    if x.dtype is target is FLOAT32:
        return None
    if x.dtype is target:
        return nearest(cast(nearest(x, FLOAT32), FLOAT32, name), target)
    if x.dtype is FLOAT16 and target.bits < 16:
        return cast(x, target, name)
    x = nearest(x, FLOAT32)
    if target is FLOAT32:
        return x
    if target.bits < 16:  # rounding twice the same way is rounding once, except to nearest
        half = nearest(cast(x, FLOAT32, name), FLOAT16) if name in _TO_NEAREST else cast(x, FLOAT16, name)
        return cast(half, target, name)
    if target is UINT16:
        return nearest(cast(x, INT32, name), UINT16)
    if target in (UINT32, UINT64):
        whole = op("max", cast(x, FLOAT32, name), 0)
        if target is UINT64:
            return cast(whole, UINT64)
        upper = op("min", nearest(whole - 2.0**32, INT32), -1)
        return bits_as(select(op("le", 2.0**31, whole), upper, nearest(whole, INT32)), UINT32)
    return cast(cast(x, INT64, name), INDEX) if target is INDEX else cast(x, target, name)


def _to_odd(x: Expr, target: DType) -> Expr | None:
    if not target.is_float or x.dtype is target:
        return None
    x = nearest(x, FLOAT32)
    if target is not BFLOAT16:
        return x if target is FLOAT32 else cast(x, target, "cast_odd")
    cut = cast(x, target, "cast_trunc")
    return select(op("eq", nearest(cut, FLOAT32), x), cut, bits_as(op("bitor", bits_as(cut, INT16), 1), target))


def rounds_twice(x: Expr, target: DType) -> bool:
    """Whether going through float32 could land on a tie that the number itself is not on."""
    return target is BFLOAT16 and x.dtype.is_integer and max(-x.lo, x.hi) > 2**24


def _odd_float(x: Expr) -> Expr:
    """An integer as a float32 that is odd unless it is exact, and so is no tie in a shorter type."""
    x = cast(x, INT64) if x.dtype is INDEX else x
    near = cast(x, FLOAT32)
    error = cast(cast(x - cast(near, x.dtype), INT64 if x.dtype.bits == 64 else INT32), FLOAT32)
    bits, outward = bits_as(near, INT32), cast(clamp(error * near, -1, 1), INT32)
    return bits_as(bits + outward * (1 - op("bitand", bits, 1)), FLOAT32)


def _to_float(name: str, x: Expr, target: DType) -> Expr | None:
    source = x.dtype
    if name in _TO_NEAREST and rounds_twice(x, target):
        return cast(_odd_float(x), target, "cast" if name == "cast_rint" else name)
    if source is UINT32 and name == "cast_rint":  # two exact halves, so only their sum rounds
        high, low = (nearest(bits_as(half, INT32), FLOAT32) for half in (op("shr", x, 16), op("bitand", x, 0xFFFF)))
        return nearest(high * 65536 + low, target)
    if source in (UINT32, INDEX):
        return cast(cast(x, INT64), target, name)
    if source is UINT64:
        return None
    if source.bits < 16:
        x = nearest(x, FLOAT16)
    elif source is UINT16:
        x = cast(x, INT32)
    if x.dtype is target or (x.dtype is INT16 and target is FLOAT16):
        return x if x.dtype is target else cast(x, target, name)
    x = cast(x, FLOAT32, name)
    return x if target is FLOAT32 else cast(x, target, name)


def _low_bits(x: Expr, like: DType) -> Expr:
    """The signed `x` wrapped to the range of the narrower type `like`."""
    if like.limits[0] <= x.lo <= x.hi <= like.limits[1]:
        return x
    spare = x.dtype.bits - like.bits
    raised = op("shl", bits_as(x, UNSIGNED[x.dtype.bits]), spare)
    return bits_as(op("shr", raised if like.kind == "uint" else bits_as(raised, x.dtype), spare), x.dtype)


def _wrapped(x: Expr, target: DType) -> Expr | None:
    source = x.dtype
    if source.bits == target.bits:
        return bits_as(x, target)
    if source.bits == 64:
        return cast(nearest(x, INT32), target) if source is INT64 and -(2**31) <= x.lo <= x.hi < 2**31 else None
    if target.bits == 64:
        return None if source is UINT32 else bits_as(nearest(cast(x, INT32), INT64), target)
    if source.bits < 16:
        return cast(nearest(x, FLOAT16, INT32 if target.bits == 32 else INT16), target)
    signed = bits_as(x, SIGNED[source.bits])
    if target.bits == 32:
        wide = nearest(signed, FLOAT32, INT32)
        return bits_as(_low_bits(wide, UINT16) if source is UINT16 else wide, target)
    if target.bits == 16:
        return bits_as(nearest(_low_bits(signed, INT16), INT16), target)
    return nearest(_low_bits(signed, target), INT16, FLOAT16, target)


def _saturated(x: Expr, target: DType) -> Expr:
    source = x.dtype
    if source is INT64 and target.limits[1] < 2**31:
        return nearest(x, INT32, target)
    if target.bits < 16 and source.bits <= 32:
        return nearest(x, FLOAT16, target)
    if target.limits[0] > x.lo:
        x = op("max", x, target.limits[0])
    if target.limits[1] < source.limits[1]:
        x = op("min", x, target.limits[1])
    return cast(x, target)
