"""Element-wise operators, with PyTorch's promotion of types."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from tilewright.backend.expressions import FLOATS
from tilewright.backend.indices import is_dynamic
from tilewright.backend.rules.table import rule, type_name
from tilewright.backend.tasks import Tasks
from tilewright.backend.values import Value, apply, broadcast_shape, where


def common_type(*operands: Any) -> str:
    """PyTorch's type for an operation on these: tensors with axes count first, then other tensors, then numbers."""
    samples = [
        torch.empty((1,) * min(it.rank, 1), dtype=getattr(torch, it.dtype), device="meta")
        if isinstance(it, Value)
        else False
        if isinstance(it, bool)
        else 0
        if isinstance(it, int)
        else 0.0
        for it in operands
    ]
    return type_name(torch.result_type(*samples))


def converted(x: Any, dtype: str) -> Value:
    if not isinstance(x, Value):
        return Value.full((), x, dtype)
    return x if x.dtype == dtype else x.rounded().to(dtype)


def elementwise(
    names: str, function: Callable[..., Value], *, operands: int = 1, exact: bool = False, compares: bool = False
) -> None:
    """`function` gets the first arguments as values of the result's type, or if it `compares` of their common one.

    A result that jumps with the last bit of an operand is `exact`, and gets its operands rounded as memory holds them.
    """

    def lower(tasks: Tasks, *arguments: Any, **keywords: Any) -> Value:
        given = arguments[:operands]
        dtype, shape = common_type(given[0], given[-1]) if compares else tasks.dtype, broadcast_shape(given)
        values = [it if it is None else tasks.broadcast(converted(it, dtype), shape) for it in given]
        values = [it.rounded() if it and (exact or compares) else it for it in values]
        return function(*values, *arguments[operands:], **keywords).to(tasks.dtype)

    rule(names)(lower)


def _function(op: str) -> Callable[..., Value]:
    return functools.partial(apply, op)


def _is_float(x: Value) -> bool:
    return x.dtype in FLOATS


def _number(x: Value) -> Value:
    """Bools have no arithmetic."""
    return x.to("int32") if x.dtype == "bool" else x


def _arithmetic(op: str, on_bools: str | None = None) -> Callable[..., Value]:
    return lambda *xs: apply(on_bools, *xs) if on_bools and xs[0].dtype == "bool" else apply(op, *map(_number, xs))


maximum, minimum, _times, _plus = (
    _arithmetic(*ops) for ops in (("max", "Or"), ("min", "And"), ("mul", "And"), ("add", "Or"))
)


def _scaled(x: Value, alpha: Any) -> Value:
    return x if alpha == 1 and not is_dynamic(alpha) else _times(x, Value.full((), alpha, x.node.dtype))


def is_nan(x: Value) -> Value:
    return x.ne(x) if _is_float(x) else Value.full(x.shape, False, "bool")


def _divide(a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return a.rounded() // b.rounded()
    if rounding_mode == "trunc":
        return (
            apply("trunc", (a.rounded() / b.rounded()).to(a.dtype).rounded())
            if _is_float(a)
            else apply("truncdiv", a, b)
        )
    return a / b


def _power(tasks: Tasks, x: Any, exponent: Any) -> Value:
    base = _number(converted(x, tasks.dtype))
    if isinstance(exponent, Value) or is_dynamic(exponent):
        return apply("pow", base, _number(converted(exponent, tasks.dtype)))
    if abs(exponent) == 0.5:
        return apply("sqrt" if exponent > 0 else "rsqrt", base)
    if exponent in range(-2 * _is_float(base), 5):
        power = (
            functools.reduce(operator.mul, [base] * abs(int(exponent)))
            if exponent
            else Value.full(base.shape, 1, base.dtype)
        )
        return 1 / power if exponent < 0 else power
    return apply("pow", base, exponent)


def _clamp(x: Value, least: Value | None = None, most: Value | None = None) -> Value:
    raised = maximum(x, least) if least else x
    return minimum(raised, most) if most else raised


def _rounding(op: str) -> Callable[..., Value]:
    def function(x: Value, decimals: int = 0) -> Value:
        if not (_is_float(x) and decimals):
            return apply(op, x) if _is_float(x) else x
        scale = 10.0 ** abs(decimals)
        return apply(op, x * scale) / scale if decimals > 0 else apply(op, x / scale) * scale

    return function


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return x * apply("sigmoid", math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * (1.0 + apply("erf", x * math.sqrt(0.5)))


def _sign(x: Value) -> Value:
    return x if x.dtype == "bool" else (x > 0).to(x.node.dtype) - (x < 0).to(x.node.dtype)


def _sign_bit(x: Value) -> Value:
    return (apply("copysign", Value.full((), 1, "float32"), x) if _is_float(x) else _number(x)) < 0


_ALIKE = """
    exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal erf sigmoid
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
"""
for _name in _ALIKE.split():
    elementwise(_name, _function(_name))
for _name in ("atan2", "hypot", "copysign"):
    elementwise(_name, _function(_name), operands=2)
for _name in ("floor", "ceil", "trunc", "round"):
    elementwise(_name, _rounding(_name), exact=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _compare = getattr(Value, _name, None) or getattr(operator, _name)
    elementwise(_name, lambda a, b, compare=_compare: compare(_number(a), _number(b)), operands=2, compares=True)
for _name, _on_bools in (("and", "And"), ("or", "Or"), ("xor", None)):
    elementwise(f"bitwise_{_name} logical_{_name} __{_name}__", _arithmetic(f"bitwise_{_name}", _on_bools), operands=2)

elementwise("bitwise_not logical_not", _arithmetic("bitwise_not", "Not"))
elementwise("bitwise_left_shift __lshift__", _function("shift_left"), operands=2)
elementwise("bitwise_right_shift __rshift__", _function("shift_right"), operands=2)
elementwise("add", lambda a, b, alpha=1: _plus(a, _scaled(b, alpha)), operands=2)
elementwise("sub", lambda a, b, alpha=1: a - _scaled(b, alpha), operands=2)
elementwise("mul", _times, operands=2)
elementwise("prims::fma", lambda a, b, c: a * b + c, operands=3)
elementwise("div", _divide, operands=2)
elementwise("floor_divide", operator.floordiv, operands=2, exact=True)
elementwise("remainder", operator.mod, operands=2, exact=True)
elementwise("fmod", lambda a, b: apply("fmod" if _is_float(a) else "truncmod", a, b), operands=2, exact=True)
elementwise("maximum", maximum, operands=2)
elementwise("minimum", minimum, operands=2)
elementwise("fmax", lambda a, b: where(is_nan(a), b, where(is_nan(b), a, maximum(a, b))), operands=2)
elementwise("fmin", lambda a, b: where(is_nan(a), b, where(is_nan(b), a, minimum(a, b))), operands=2)
elementwise("clamp", _clamp, operands=3)
elementwise("ldexp", lambda a, b: a * apply("exp2", b), operands=2)
elementwise("angle", lambda x: where(x < 0, math.pi, where(is_nan(x), x, 0)))
elementwise("neg", operator.neg)
elementwise("abs", lambda x: x if x.dtype in ("bool", "uint8") else apply("abs", x))
elementwise("relu", lambda x: apply("max", x, 0))
elementwise("sign", _sign, exact=True)
elementwise("gelu", _gelu)
elementwise("erfc", lambda x: 1 - apply("erf", x))
elementwise("isnan", is_nan, compares=True)
elementwise("isinf", lambda x: apply("abs", x).eq(math.inf) if _is_float(x) else is_nan(x), compares=True)
elementwise("signbit", _sign_bit, compares=True)
rule("pow")(_power)


@rule("where")
def choose(tasks: Tasks, condition: Value, a: Value, b: Value) -> Value:
    shape = broadcast_shape([condition, a, b])
    return where(condition.to("bool"), *(tasks.broadcast(converted(it, tasks.dtype), shape) for it in (a, b)))


@rule("_to_copy prims::convert_element_type")
def convert(tasks: Tasks, x: Value, *dtype: Any, **layout: Any) -> Value:
    """Decompositions widen each operand, so only a conversion that loses bits rounds."""
    return x.to(tasks.dtype) if tasks.dtype in ("float32", x.dtype) else converted(x, tasks.dtype).rounded()
