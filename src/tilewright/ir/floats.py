"""What the form of a float32 expression shows of its magnitude, whatever the data."""

from __future__ import annotations

import math
from collections.abc import Callable

from tilewright.ir.dtypes import FLOAT16, FLOAT32
from tilewright.ir.expr import Const, Expr, Load, Op

_SMALLEST_NORMAL = 2.0**-126
_ABSORBING = 2.0**-100  # a sum with a number this large is zero, or at least half of that number's last place


def is_never_subnormal(value: Expr, holds_for: Callable[[Load], bool] = lambda element: False) -> bool:
    """Whether the value is zero or a normal number. `holds_for` says the same of an element of a tile."""
    match value:
        case Const(number):
            return not 0 < abs(number) < _SMALLEST_NORMAL
        case Load():
            return value.dtype is FLOAT16 or holds_for(value)
        case Op("sqrt" | "rsqrt" | "floor" | "ceil" | "trunc" | "round"):
            return True
        case Op("add" | "sub", args):
            return any(isinstance(arg, Const) and abs(arg.value) >= _ABSORBING for arg in args)
        case Op("abs" | "neg" | "min" | "max" | "select", args):
            choices = args[1:] if value.name == "select" else args
            return lower_bound(value) >= _SMALLEST_NORMAL or all(is_never_subnormal(arg, holds_for) for arg in choices)
        case Op(name, (source,)) if name.startswith("cast"):
            return not source.dtype.is_float or source.dtype is FLOAT16 or is_never_subnormal(source, holds_for)
    return False


def lower_bound(value: Expr, depth: int = 16) -> float:
    """A number that the value is never below, looking no more than `depth` operations in."""
    match value:
        case Const(number):
            return number
        case Op("exp" | "exp2" | "abs" | "sqrt"):
            return 0
        case Op("mul", (a, b)) if a is b:
            return 0
        case Op("add" | "mul" | "max" as name, (a, b)) if depth:
            first, second = lower_bound(a, depth - 1), lower_bound(b, depth - 1)
            if name == "mul":
                return 0 if min(first, second) >= 0 else -math.inf
            return first + second if name == "add" else max(first, second)
    return -math.inf


def moved_value(value: Expr) -> tuple[Expr, bool]:
    """What is left of a value without the narrowing and the ReLU that a copy out of L0C can do, and if it had ReLU."""
    match value:
        case Op("cast" | "cast_rint", (inner,)) if (
            inner.dtype is FLOAT32 and value.dtype.is_float and value.dtype.bits == 16
        ):
            return moved_value(inner)
        case Op("max", (inner, Const(0))) | Op("max", (Const(0), inner)):
            return moved_value(inner)[0], True
    return value, False
