"""The element types, the type in which two operands meet, and conversions between types."""

import functools
import math

import ml_dtypes
import numpy as np

INDEX = "index"  # loop variables, block indices and sizes: 64 bits wide, but adaptable beside a typed number
FLOATS = ("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn")
INTEGERS = tuple(f"{sign}int{width}" for width in (8, 16, 32, 64) for sign in ("", "u"))
_HELD_AS = {INDEX: "int64", "int4": "int8"}


@functools.cache
def numpy_type(dtype):
    return np.dtype(getattr(ml_dtypes, dtype) if dtype in FLOATS[2:] else _HELD_AS.get(dtype, dtype))


def bits(dtype):
    return 8 * numpy_type(dtype).itemsize


@functools.cache
def limits(dtype):
    """The least and the greatest finite value."""
    if dtype in FLOATS:
        top = float(ml_dtypes.finfo(numpy_type(dtype)).max)
        return -top, top
    info = np.iinfo(numpy_type(dtype))
    return int(info.min), int(info.max)


def last_bit(values, dtype):
    """At least the gap between neighbouring floats of the type, at each of these values."""
    info = ml_dtypes.finfo(numpy_type(dtype))
    return float(info.eps) * np.abs(np.asarray(values, np.float64)) + float(info.smallest_subnormal)


@functools.cache
def promote(a, b):
    """The type in which two typed operands meet. Neither loses its value to the other's type."""
    if a == b or "bool" in (a, b):
        return a if b == "bool" else b
    if a in FLOATS and b in FLOATS:
        return "float32"
    if a in FLOATS or b in FLOATS:
        real, whole = (a, b) if a in FLOATS else (b, a)
        return real if bits(whole) == 8 else "float32"  # a 16-bit float holds every 8-bit integer, and no wider
    if INDEX in (a, b):
        typed = b if a == INDEX else a
        return typed if bits(typed) >= 32 else "int32"
    wider = np.promote_types(numpy_type(a), numpy_type(b))
    return "int64" if wider.kind == "f" else wider.name


def beside_literal(dtype, literal):
    """A Python number takes the type beside it, unless that would overflow it, flush it to zero or truncate it."""
    if dtype in FLOATS:
        if literal == 0 or not math.isfinite(literal) or dtype == "float32":
            return dtype
        near = float(numpy_type(dtype).type(literal))
        survives = 0 < abs(near) < math.inf if isinstance(literal, float) else near == literal
        return dtype if survives else "float32"
    if isinstance(literal, float):
        return "float32"
    if isinstance(literal, bool):
        return dtype
    if dtype == "bool":
        return INDEX
    if limits(dtype)[0] <= literal <= limits(dtype)[1]:
        return dtype
    return "int32" if bits(dtype) < 32 and abs(literal) < 2**31 else "int64"


def cast(values, dtype):
    """As in C: a float is truncated, and an integer wraps. A float beyond an integer type gives its nearest end."""
    values = np.asarray(values)
    if dtype in FLOATS or dtype == "bool" or values.dtype.kind in "biu":
        return values.astype(numpy_type(dtype), copy=False)
    return _saturated(np.trunc(values.astype(np.float64)), dtype)


def convert(values, dtype, rounding=np.rint):
    """As `T.copy` and `T.tile.cast` do: to the nearest value that the type has."""
    values = np.asarray(values)
    if dtype in FLOATS or dtype == "bool" or values.dtype.kind == "b" or values.dtype == numpy_type(dtype):
        return values.astype(numpy_type(dtype), copy=False)
    if values.dtype.kind not in "iu":
        return _saturated(rounding(values.astype(np.float64)), dtype)
    (least, most), (own_least, own_most) = limits(dtype), limits(values.dtype.name)
    return np.clip(values, max(least, own_least), min(most, own_most)).astype(numpy_type(dtype))


def _saturated(whole, dtype):
    least, most = limits(dtype)
    kind, is_inside = numpy_type(dtype), (whole > least) & (whole < most)
    ends = np.where(whole >= most, kind.type(most), kind.type(least))
    return np.where(is_inside | np.isnan(whole), np.where(is_inside, whole, 0).astype(kind), ends)
