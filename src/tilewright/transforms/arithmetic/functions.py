"""Mathematical functions in float32, written in the operations that the vector unit has.

The coefficients are weighted minimax fits in the square of the argument, lowest power first.
"""

from __future__ import annotations

import contextlib
import math
import operator
import struct
from collections.abc import Callable
from typing import Any

from tilewright.ir.algebra import all_of, any_of, const, negate, op, select
from tilewright.ir.dtypes import FLOAT32
from tilewright.ir.expr import Const, Expr, Op
from tilewright.ir.visit import transform
from tilewright.transforms.arithmetic.periodic import cosine, quotient, remainder, sine
from tilewright.transforms.arithmetic.series import clamp, odd_ratio, polynomial

# f(x) / x as a ratio of polynomials: erf on [0, 3.92] and tanh on [0, 9] within 3e-8 of its value, atan on [0, 1] too.
_ERF = (
    (1.12837915, 0.190407862, 0.0527488437, 0.00376566095, 0.000284881013, 2.05004035e-06),
    (1.0, 0.502077315, 0.114109631, 0.0149693046, 0.00116254126, 3.80911405e-05),
)
_TANH = (
    (0.999999979, 0.133810171, 0.00349557786, 2.06089107e-05, 1.33544193e-08),
    (1.0, 0.467143326, 0.0258769433, 0.000328561791, 7.77646005e-07),
)
_ATAN = ((0.999999972, 0.822992117, 0.0892020982, -0.00288359031), (1.0, 1.1563227, 0.274687127))
# 1 + erf(x) is 2 / (1 + exp(-x * p(x * x))) within 6e-8. This p only grows past the fitted range, so needs no clamp.
_ERF_LOGIT = (2.25675927, 0.205531762, -0.000370128545, -0.00125047802, 0.000179114044, -1.19261659e-05, 3.15561182e-07)
# From here on, asinh(x) and acosh(x) are log(2 * x) to the last bit.
_LOGARITHMIC = 4096.0
_GREATEST = (2 - 2**-23) * 2.0**127


def _tanh(x: Expr) -> Expr:
    return clamp(odd_ratio(clamp(x, -9, 9), _TANH), -1, 1)


def _cosh(x: Expr) -> Expr:
    root = op("exp", op("abs", x) * 0.5)  # exp(x) itself overflows before cosh does
    half = root * 0.5 * root
    return half + 0.25 / half


def _log1p(x: Expr) -> Expr:
    """log(1 + x), less what rounding the sum added to it."""
    finite = op("min", x, 2.0**24)
    return op("log", x + 1) - (finite + 1 - 1 - finite) / op("max", finite + 1, 2.0**-24)


def _atan(x: Expr) -> Expr:
    size = op("abs", x)
    angle = odd_ratio(op("min", size, 1 / size), _ATAN)
    angle = select(op("le", size, 1), angle, math.pi / 2 - angle)
    return select(op("lt", x, 0), -angle, angle)


def _has_minus(x: Expr) -> Expr:
    """Whether x is negative, or the zero with that sign."""
    return op("lt", x + 1 / x, 0)


def _atan2(y: Expr, x: Expr) -> Expr:
    rise, run = op("abs", y), op("abs", x)
    slope = select(op("eq", rise, run), select(op("eq", rise, 0), rise, 1), rise / run)
    angle = select(_has_minus(x), math.pi - _atan(slope), _atan(slope))
    return select(_has_minus(y), -angle, angle)


def _log_beyond(x: Expr) -> Expr:
    """What asinh and acosh gain past `_LOGARITHMIC`, where their own formulas would in the end overflow."""
    return op("log", op("max", x, _LOGARITHMIC) * (1 / _LOGARITHMIC))


def _asinh(x: Expr) -> Expr:
    near = op("min", op("abs", x), _LOGARITHMIC)
    size = _log1p(near + near * near / (op("sqrt", near * near + 1) + 1)) + _log_beyond(op("abs", x))
    return select(op("lt", x, 0), -size, size)


def _acosh(x: Expr) -> Expr:
    excess = op("min", x, _LOGARITHMIC) - 1
    return _log1p(excess + op("sqrt", excess) * op("sqrt", excess + 2)) + _log_beyond(x)


def whole_power(x: Expr, exponent: int) -> Expr:
    if exponent <= 1:
        return x if exponent else const(1, x.dtype)
    root = whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _power(x: Expr, y: Expr) -> Expr:
    base = op("max", x, x * -0.5 - _GREATEST)  # minus infinity, alone among the negative numbers, has every power
    if isinstance(y, Const) and abs(y.value) <= 16 and y.value == int(y.value):
        return whole_power(x if y.value >= 0 else 1 / x, abs(int(y.value)))
    if isinstance(y, Const) and abs(y.value) == 0.5:
        return op("sqrt", base) if y.value > 0 else 1 / op("sqrt", base + 0)
    if isinstance(x, Const) and 0 < x.value < math.inf and x.value != 1:
        return op("exp", y * math.log(x.value))
    if isinstance(y, Const) and math.isfinite(y.value) and y.value != int(y.value):
        return op("exp", op("log", base) * y)
    logarithm, half = op("log", op("abs", x)), y * 0.5
    is_one = any_of(op("eq", y, 0), op("eq", x, 1), all_of(op("eq", x, -1), op("eq", y, y)))
    size, is_whole = select(is_one, 1, op("exp", logarithm * y)), op("eq", op("floor", y), y)
    signed = select(all_of(_has_minus(x), is_whole, op("ne", op("floor", half), half)), -size, size)
    return select(all_of(op("lt", base, 0), negate(is_whole)), math.nan, signed)


def _scaled(value: Expr) -> tuple[float, Expr]:
    """A constant factor and the rest."""
    match value:
        case Op("mul", (Const(factor), rest)) | Op("mul", (rest, Const(factor))):
            return factor, rest
        case Op("div", (rest, Const(divisor))) if divisor:
            return 1 / divisor, rest
    return 1.0, value


def folded_in(value: Expr, factor: float, into_sums: bool = False) -> Expr | None:
    """The value times a factor, if it has scalar factors already that can take this one in.

    The terms of a sum then round differently, which shows where they cancel.
    """
    match value:
        case Op("mul", (Const(scale), rest)) | Op("mul", (rest, Const(scale))):
            return rest * (scale * factor)
        case Op("mul", (a, b)) if not (a.loads and b.loads):
            return b * (a * factor) if b.loads else a * (b * factor)
        case Op("add" | "sub" as name, (a, b)) if into_sums:
            first, second = folded_in(a, factor, into_sums), folded_in(b, factor, into_sums)
            return first and second and op(name, first, second)
    return None


def _gate(value: Expr) -> tuple[float, Expr] | None:
    """`height` and `exponent` if the value is `height / (1 + exp(exponent))`."""
    factor, value = _scaled(value)
    match value:
        case Op("sigmoid", (x,)):
            scale, x = _scaled(x)
            return factor, x * -scale
        case Op("add", (Const(1.0), Op() as curve)) | Op("add", (Op() as curve, Const(1.0))):
            scale, x = _scaled(curve.args[0])
            if curve.name == "tanh":
                return 2 * factor, x * (-2 * scale)
            if curve.name == "erf" and 2**-4 < abs(scale) < 2**4:
                fit = [-coefficient * scale ** (2 * power + 1) for power, coefficient in enumerate(_ERF_LOGIT)]
                return 2 * factor, polynomial(x * x, fit) * x
    return None


def gated(value: Op) -> Expr | None:
    """A product with `sigmoid(x)`, `1 + tanh(x)` or `1 + erf(x)` as one quotient: SiLU and both forms of GELU.

    That is cheaper than the function alone, and the sum with 1 no longer cancels.
    """
    pairs = [(const(1, FLOAT32), value), *((value.args, value.args[::-1]) if value.name == "mul" else ())]
    for other, curve in pairs:
        if gate := _gate(curve):
            factor, other = _scaled(other)
            height = factor * gate[0]
            if isinstance(other, Const):
                other, height = const(other.value * height, FLOAT32), 1
            return (other if height == 1 else other * height) / (op("exp", gate[1]) + 1)
    return None


_ON_CONSTANTS: dict[str, Callable[..., float]] = {
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "log2", "pow")},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    "div": operator.truediv,
    "rsqrt": lambda x: 1 / math.sqrt(x),
}


def folded(value: Expr) -> Expr:
    """The value with float32 operations on constants, such as `sqrt(2.0)`, done now."""

    def rounded(number: float) -> float:
        return struct.unpack("<f", struct.pack("<f", number))[0]

    def fold(part: Any) -> Expr | None:
        if isinstance(part, Op) and part.dtype is FLOAT32 and part.name in _ON_CONSTANTS:
            numbers = [arg.value for arg in part.args if isinstance(arg, Const)]
            with contextlib.suppress(ArithmeticError, ValueError):  # infinities and NaN are left to the chip
                if len(numbers) == len(part.args):
                    return const(rounded(_ON_CONSTANTS[part.name](*map(rounded, numbers))), FLOAT32)
        return None

    return transform(value, fold)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "exp2": lambda x: op("exp", folded_in(x, math.log(2)) or x * math.log(2)),
    "exp10": lambda x: op("exp", x * math.log(10)),
    "expm1": lambda x: _tanh(x * 0.5) * (op("exp", x) + 1),
    "log2": lambda x: op("log", x) / math.log(2),
    "log10": lambda x: op("log", x) / math.log(10),
    "log1p": _log1p,
    # The instructions Rsqrt and Reciprocal are good to only three digits.
    "rsqrt": lambda x: 1 / op("sqrt", x),
    "reciprocal": lambda x: 1 / x,
    "pow": _power,
    "sin": sine,
    "cos": cosine,
    "tan": lambda x: sine(x) / sine(x, 0.5),
    "atan": _atan,
    "asin": lambda x: _atan(x / op("sqrt", (1 - x) * (x + 1))),
    "acos": lambda x: _atan(op("sqrt", (1 - x) / (x + 1))) * 2,
    "atan2": _atan2,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "sinh": lambda x: _tanh(x) * _cosh(x),
    "cosh": _cosh,
    "tanh": _tanh,
    "erf": lambda x: clamp(odd_ratio(clamp(x, -3.92, 3.92), _ERF), -1, 1),
    "sigmoid": lambda x: 1 / (op("exp", -x) + 1),
    "floordiv": quotient,
    "floormod": remainder,
}
