"""Functions of float32 that repeat: the circular ones and the remainder, for arguments of any size.

Taking whole periods from a large argument needs more digits than a float has. Products of int32 wrap, which drops the
whole periods and keeps the rest exactly. Nothing here branches, so the time does not depend on the data.
"""

from __future__ import annotations

import math

from tilewright.ir.algebra import all_of, any_of, cast, negate, op, select
from tilewright.ir.dtypes import FLOAT16, FLOAT32, INT32
from tilewright.ir.expr import Const, Expr, Op
from tilewright.transforms.arithmetic.casts import bits_as, nearest
from tilewright.transforms.arithmetic.series import clamp, polynomial

# sin(x) / x on [0, 1.75], within 2e-8.
_SIN = (0.999999984, -0.166666423, 0.008332736, -0.000197888722, 2.56490954e-06)
# Pi in parts, the first three of 11 bits each, whose products with numbers of 12 bits are exact.
_PI_PARTS = (3.140625, 0.0009675025939941406, 1.5099067240953445e-07, 5.126565838509123e-12)
_FAR = 2.0**20  # angles from which those parts are too few
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410  # times 2 ** 192
_BANDS = (101, 75, 49, 23, -3)  # a far angle is a sum of int32s, each times 2 to one of these powers


def sine(x: Expr, phase: float = 0) -> Expr:
    """sin(x + phase * pi), within 3e-7."""
    if _is_near(x):
        angle = _near_angle(x, phase)
    else:
        far = op("min", op("floor", op("abs", x) * (1 / _FAR)), 1)
        near = 1 - far
        angle = _near_angle(x * near, phase) * near + _far_angle(x, phase) * far
    return polynomial(angle * angle, _SIN) * angle


def cosine(x: Expr) -> Expr:
    """Near zero, where the result is 1 less a little, its own series rounds that little correctly."""
    square = x * x
    series = polynomial(square, (-1 / 2, 1 / 24, -1 / 720, 1 / 40320)) * square + 1
    return select(op("lt", square, 0.25), series, sine(x, 0.5))


def _is_near(x: Expr) -> bool:
    if isinstance(x, Op) and x.name == "cast":
        (source,) = x.args
        return source.dtype is FLOAT16 or max(-source.lo, source.hi) < _FAR
    return False


def _near_angle(x: Expr, phase: float) -> Expr:
    """An angle within about a right angle of zero that has the same sine as `x + phase * pi`."""
    turns = op("round", x * (1 / math.pi) + phase if phase else x * (1 / math.pi))
    steps = turns - phase if phase else turns
    coarse = op("round", steps * 2.0**-11) * 2.0**11
    fine = steps - coarse
    for part in _PI_PARTS[:-1]:
        x = x + coarse * -part + fine * -part
    sign = op("floor", turns * 0.5) * 2 - turns
    return clamp(x + steps * -_PI_PARTS[-1], -2, 2) * (sign * 2 + 1)


def _far_angle(x: Expr, phase: float) -> Expr:
    """The same for a multiple of an eighth, however large. It counts in units of which a turn has 2 ** 32."""
    units, fractions = [], []
    for power in _BANDS:
        count = cast(x * 2.0**-power, INT32, "cast_trunc")
        size = nearest(count, FLOAT32)
        x = x + size * -(2.0**power)
        one = 1 << (192 - 32 - power)
        whole, rest = divmod(_TURNS_PER_RADIAN + one // 2, one)
        units.append(count * whole)
        fractions.append(size * (rest / one - 0.5))
    total = sum(units, nearest(sum(fractions[1:], fractions[0]), INT32))
    total = total + int(phase * 2**31) if phase else total
    sign = nearest(op("shr", total, 31), FLOAT32) * 2 + 1
    return op("abs", nearest(total * 2, FLOAT32)) * (math.pi / 2**32) * sign


def remainder(x: Expr, y: Expr) -> Expr:
    """`x % y`, exactly as NumPy has it."""
    size = _remainder_size(x, y)
    return select(op("lt", y, 0), -size, size)


def quotient(x: Expr, y: Expr) -> Expr:
    """`x // y`. Where `x / y` is a whole number, the remainder tells whether rounding carried it up to one."""
    ratio, size = x / y, _remainder_size(x, y)
    whole = op("floor", ratio)
    is_nearer_above = negate(op("lt", size, op("abs", y) - size))
    carried = all_of(op("eq", whole, ratio), is_nearer_above, op("le", op("abs", ratio), 2.0**24))
    is_defined = any_of(op("lt", op("abs", x), math.inf), op("eq", y, 0))
    return select(is_defined, select(carried, whole - 1, whole), math.nan)


def _remainder_size(x: Expr, y: Expr) -> Expr:
    top, bottom = op("abs", x), op("abs", y)
    if isinstance(y, Const) and abs(math.frexp(y.value)[0]) == 0.5 and 2**-64 <= (period := abs(y.value)) <= 2**64:
        bounded = op("min", top, period * 2**24)
        rest = bounded - op("floor", bounded * (1 / period)) * period + top * 0
    else:
        is_defined = all_of(op("lt", top, math.inf), op("lt", 0, bottom))
        rest = select(is_defined, select(op("lt", top, bottom), top, _left_over(top, bottom)), math.nan)
    is_opposed = op("lt", select(op("lt", y, 0), -x, x), 0)
    return select(all_of(is_opposed, op("ne", rest, 0)), bottom - rest, rest)


def _left_over(x: Expr, y: Expr) -> Expr:
    """`x % y` for `0 < y <= x`: the digits of x, times 2 to the gap between the exponents, modulo the digits of y."""
    (digits, high), (modulus, low) = _split(x), _split(y)
    inverse = 1 / nearest(modulus, FLOAT32)

    def less_multiple(exact: Expr, estimate: Expr) -> Expr:
        return exact - nearest(estimate * inverse, INT32) * modulus

    def product(a: Expr, b: Expr) -> Expr:
        rough = less_multiple(a * b, nearest(a, FLOAT32) * nearest(b, FLOAT32))
        return less_multiple(rough, nearest(rough, FLOAT32))

    gap = high - low
    sixteens = op("shr", gap, 4)
    power = nearest(_float_of(sixteens + 127), INT32)
    for _ in range(4):
        power = product(power, power)
    rest = product(product(power, nearest(_float_of(gap - sixteens * 16 + 127), INT32)), digits)
    return nearest(rest - op("shr", rest, 31) * modulus, FLOAT32) * 2.0**-23 * _float_of(low)


def _split(x: Expr) -> tuple[Expr, Expr]:
    """The int32s `digits` and `exponent` of a positive float, which is `digits * 2 ** (exponent - 150)`."""
    bits = bits_as(x, INT32)
    exponent = op("max", op("shr", bits, 23), 1)
    return bits - (exponent - 1) * 2**23, exponent


def _float_of(exponent: Expr) -> Expr:
    """2 to the power `exponent - 127`."""
    return bits_as(exponent * 2**23, FLOAT32)
