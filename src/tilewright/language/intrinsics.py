"""The functions of C's and CUDA's libraries that are written in terms of the other operations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.constants import to_items
from tilewright.frontend.promotion import common_type
from tilewright.frontend.scalars import Scalar, apply, choose, describe, to_expr, to_operand
from tilewright.ir.dtypes import FLOAT32, INDEX, INT16, INT32, UINT32, UINT64, DType
from tilewright.language.functions import cast, ceildiv, isfinite, isinf, isnan, reinterpret, truncmod, unary

__all__ = [
    *("__cos", "__exp", "__exp10", "__log", "__log2", "__log10", "__sin", "__tan", "fast_rcp"),
    *("ieee_add", "ieee_fdiv", "ieee_fmaf", "ieee_frcp", "ieee_frsqrt", "ieee_fsqrt", "ieee_mul", "ieee_sub"),
    *("cdiv", "clz", "copysign", "fmod", "hypot", "ldexp", "likely", "nextafter", "popcount"),
    *("__ldg", "align_up", "index_to_coordinates"),
]

# A GPU's fast approximations are the ordinary functions here.
__cos, __sin, __tan, __exp, __exp10 = map(unary, ("cos", "sin", "tan", "exp", "exp10"))
__log, __log2, __log10, fast_rcp, ieee_frsqrt = map(unary, ("log", "log2", "log10", "reciprocal", "rsqrt"))
cdiv = ceildiv

_FRACTION_BITS, _BIAS = 23, 127  # of float32


def likely(cond: Any) -> Any:
    """The condition itself."""
    return cond


def __ldg(element: Any, index: Any = None) -> Any:
    """The element, or that of a tensor at `index`. A GPU would read it through its read-only cache."""
    return element if index is None else element[index]


def align_up(x: Any, y: Any) -> Any:
    """The least multiple of `y` that is not less than `x`."""
    return ceildiv(x, y) * y


def index_to_coordinates(index: Any, shape: Any) -> list[Any]:
    """The subscripts of the element at a row-major position in that shape."""
    coordinates = []
    for size in reversed(to_items(shape, "The shape")):
        coordinates.append(index % size)
        index = index // size
    return coordinates[::-1]


def _floats(*values: Any) -> tuple[DType, list[Scalar]]:
    """The values in the float type that they have in common, which for integers is float32."""
    dtype = common_type("add", [to_operand(value) for value in (*values, values[0])[: max(len(values), 2)]])
    dtype = dtype if dtype.is_float and not dtype.is_narrow_float else FLOAT32
    return dtype, [cast(value, dtype) for value in values]


def _require_nearest(mode: Any) -> None:
    if mode != "rn":
        hint = 'Use "rn", or compute in a wider type and round with T.tile.cast.'
        raise CompileError(f"The chip's arithmetic rounds only to nearest, not as {describe(mode)} asks.", hint=hint)


def _binary_to_nearest(name: str) -> Callable[..., Scalar]:
    def function(x: Any, y: Any, rounding_mode: str = "rn") -> Scalar:
        """The operation, rounded to nearest."""
        _require_nearest(rounding_mode)
        return apply(name, *_floats(x, y)[1])

    return function


def _unary_to_nearest(name: str) -> Callable[..., Scalar]:
    def function(x: Any, rounding_mode: str = "rn") -> Scalar:
        """The operation, rounded to nearest."""
        _require_nearest(rounding_mode)
        return apply(name, x)

    return function


ieee_add, ieee_sub, ieee_mul, ieee_fdiv = map(_binary_to_nearest, ("add", "sub", "mul", "div"))
ieee_frcp, ieee_fsqrt = map(_unary_to_nearest, ("reciprocal", "sqrt"))


def _bits(x: Scalar) -> Scalar:
    return reinterpret(INT32 if x.dtype.bits == 32 else INT16, x)


def _halves(x: Scalar) -> tuple[Scalar, Scalar]:
    """Two floats of 12 significant bits each, whose sum is `x`."""
    high = reinterpret(FLOAT32, _bits(x) & -(1 << 12))
    return high, x - high


def _sum_and_error(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    total = a + b
    b_taken = total - a
    return total, (a - (total - b_taken)) + (b - b_taken)


def _rounded_to_odd(total: Scalar, error: Scalar) -> Scalar:
    """`total + error` with its last bit set if it is inexact, so that rounding it again does no harm."""
    towards_error = choose((_bits(total) ^ _bits(error)) < 0, _bits(total) - 1, _bits(total))
    return choose(abs(error) > 0, reinterpret(FLOAT32, towards_error | 1), total)


def ieee_fmaf(x: Any, y: Any, z: Any, rounding_mode: str = "rn") -> Scalar:
    """x * y + z, rounded once. The product itself must lie in float32's normal range."""
    _require_nearest(rounding_mode)
    dtype, operands = _floats(x, y, z)
    a, b, c = (cast(operand, FLOAT32) for operand in operands)
    product = a * b
    total, lost = _sum_and_error(product, c)
    if dtype is not FLOAT32:  # the product is exact
        return cast(_rounded_to_odd(total, lost), dtype)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    rest = _rounded_to_odd(*_sum_and_error(lost, product_error))
    return choose(isfinite(total) & (rest != 0), total + rest, total)


def copysign(x1: Any, x2: Any) -> Scalar:
    """The magnitude of `x1` with the sign of `x2`."""
    dtype, (size, sign) = _floats(x1, x2)
    top = 1 << dtype.bits - 1
    return reinterpret(dtype, (_bits(size) & top - 1) | (_bits(sign) & -top))


def fmod(x: Any, y: Any) -> Scalar:
    """The remainder, with the dividend's sign."""
    if not any(to_expr(value).dtype.is_float for value in (x, y)):
        return truncmod(x, y)
    _, (dividend, divisor) = _floats(x, y)
    return copysign(abs(dividend) % abs(divisor), dividend)


def hypot(x1: Any, x2: Any) -> Scalar:
    """sqrt(x1 * x1 + x2 * x2), with no overflow or underflow on the way."""
    dtype, operands = _floats(x1, x2)
    a, b = (abs(cast(operand, FLOAT32)) for operand in operands)
    longer = apply("max", a, b)
    scale = choose(longer > 2.0**50, cast(2.0**-80, FLOAT32), choose(longer < 2.0**-50, cast(2.0**100, FLOAT32), 1.0))
    length = apply("sqrt", (a * scale) * (a * scale) + (b * scale) * (b * scale)) * (1 / scale)
    return cast(choose(isinf(a) | isinf(b), math.inf, length), dtype)


def _power_of_two(exponent: Scalar) -> Scalar:
    return reinterpret(FLOAT32, cast(exponent + _BIAS, INT32) << _FRACTION_BITS)


def ldexp(x1: Any, x2: Any) -> Scalar:
    """x1 times 2 to the power x2, which is an integer."""
    dtype, (value,) = _floats(x1)
    left = cast(apply("min", apply("max", x2, -300), 300), INT32)
    factors = []
    for _ in range(3):  # each is a normal float32, and the largest step comes last, so that only that one rounds
        step = apply("min", apply("max", left, -102), _BIAS)
        factors.append(_power_of_two(step))
        left = left - step
    return cast(functools.reduce(lambda a, b: a * b, factors[::-1], cast(value, FLOAT32)), dtype)


def nextafter(x1: Any, x2: Any) -> Scalar:
    """The float next to `x1`, in the direction of `x2`."""
    dtype, (start, goal) = _floats(x1, x2)
    bits = _bits(start)
    neighbour = reinterpret(dtype, choose((start < goal) == (start > 0), bits + 1, bits - 1))
    least = reinterpret(dtype, (_bits(goal) & -(1 << dtype.bits - 1)) | 1)
    moved = choose(start == goal, goal, choose(start == 0, least, neighbour))
    return choose(isnan(start) | isnan(goal), start + goal, moved)


def _words(x: Any, name: str) -> tuple[int, list[Scalar]]:
    """An integer's width, and its bits as one or two uint32, the high one first. An index counts as an int32."""
    dtype = to_expr(x).dtype
    if not dtype.is_integer:
        raise CompileError(f"T.{name} takes an integer, not {dtype}.", hint="T.reinterpret gives a float's bits.")
    if dtype is INDEX or dtype.bits == 32:
        return 32, [cast(x, UINT32)]
    if dtype.bits == 64:
        return 64, [cast(cast(x, UINT64) >> 32, UINT32), cast(x, UINT32)]
    return dtype.bits, [cast(cast(x, INT32) & (1 << dtype.bits) - 1, UINT32)]


def _ones(word: Scalar) -> Scalar:
    pairs = word - (word >> 1 & 0x55555555)
    nibbles = (pairs & 0x33333333) + (pairs >> 2 & 0x33333333)
    octets = nibbles + (nibbles >> 4) & 0x0F0F0F0F
    return cast(octets * 0x01010101 >> 24, INT32)


def _length(word: Scalar) -> Scalar:
    """The place of the highest bit that is set, counted from 1. Each half is exact as a float32, which knows it."""
    high, low = (_bits(cast(cast(half, INT32), FLOAT32)) >> _FRACTION_BITS for half in (word >> 16, word & 0xFFFF))
    return apply("max", apply("max", high + 16, low) - (_BIAS - 1), 0)


def popcount(x: Any) -> Scalar:
    """The number of bits that are set, in the operand's type."""
    first, *rest = map(_ones, _words(x, "popcount")[1])
    return cast(sum(rest, first), to_expr(x).dtype)


def clz(x: Any) -> Scalar:
    """The number of zero bits before the highest one that is set, as an int32."""
    width, words = _words(x, "clz")
    *high, length = map(_length, words)
    return width - (choose(high[0] > 0, high[0] + 32, length) if high else length)
