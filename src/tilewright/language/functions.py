"""Scalar functions. In a `T.Parallel` body they become vector instructions."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, is_building
from tilewright.frontend.lanes import Lanes, lanes_of, to_lanes
from tilewright.frontend.promotion import common_type
from tilewright.frontend.scalars import (
    Compound,
    Scalar,
    apply,
    check_divisor,
    choose,
    convert,
    is_number,
    to_condition,
    to_dtype,
    to_expr,
    to_operand,
)
from tilewright.ir import algebra
from tilewright.ir.dtypes import INDEX, INT32, INT64
from tilewright.ir.operations import OPERATIONS

_ROUNDINGS = ("floor", "ceil", "trunc", "round")


class _Folded(int):
    """The result of a scalar function on Python integers. In TileLang that is a constant node, read by `.value`."""

    @property
    def value(self) -> int:
        return int(self)


def _folded(result: Any) -> Any:
    return _Folded(result) if type(result) is int else result


def _is_plain(*values: Any) -> bool:
    return not any(isinstance(value, (Scalar, Compound)) for value in values)


def unary(name: str) -> Callable[[Any], Scalar]:
    def function(x: Any) -> Scalar:
        return Scalar(to_expr(x)) if name in _ROUNDINGS and to_expr(x).dtype.is_integer else apply(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = OPERATIONS[name].meaning
    return function


def folding(name: str, plain: Callable[..., Any]) -> Callable[..., Any]:
    """An operation on two or more values, which is Python's own on Python numbers."""

    def function(a: Any, b: Any, *more: Any) -> Any:
        values = (a, b, *more)
        if _is_plain(*values) and (name in ("and", "or") or all(map(is_number, values))):
            with contextlib.suppress(ArithmeticError, TypeError, ValueError):  # `apply` says what is wrong
                return _folded(functools.reduce(plain, values))
        return functools.reduce(functools.partial(apply, name), values)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = OPERATIONS[name].meaning
    return function


def keeping_nan(pick: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Python's `min` or `max`, giving NaN if either operand is, as the device does."""
    return lambda a, b: b if math.isnan(b) else pick(a, b)


def ceildiv(a: Any, b: Any) -> Any:
    """The quotient, rounded up."""
    if any(to_expr(value).dtype.is_float for value in (a, b)):
        raise CompileError(f"T.ceildiv takes integers, not {a} and {b}.", hint="Work them out with `//`, not `/`.")
    check_divisor(x := to_expr(a), y := to_expr(b))
    dtype = common_type("floordiv", [to_operand(a), to_operand(b)])
    if dtype is not INDEX and (dtype.bits == 64 or (is_building() and any(map(current().varies, (x, y))))):
        return a // b + cast(a % b != 0, dtype)  # nothing here can overflow, and the vector unit can do it
    if not _is_plain(a, b):
        a, b = Scalar(algebra.cast(x, INDEX)), Scalar(algebra.cast(y, INDEX))
    quotient = (a + b - 1) // b if y.lo >= 0 else -(-a // b)
    return cast(quotient, dtype) if isinstance(quotient, Scalar) else _folded(quotient)


def truncdiv(a: Any, b: Any) -> Scalar:
    """The quotient of integers, rounded toward zero."""
    quotient = apply("floordiv", a, b)
    return choose(apply("and", apply("ne", a < 0, b < 0), apply("ne", a % b, 0)), quotient + 1, quotient)


def truncmod(a: Any, b: Any) -> Scalar:
    """The remainder of integers, with the dividend's sign."""
    return a - truncdiv(a, b) * b


def clamp(x: Any, min_val: Any, max_val: Any) -> Scalar:
    """min(max(x, min_val), max_val)."""
    return apply("min", apply("max", x, min_val), max_val)


def if_then_else(cond: Any, t: Any, f: Any) -> Any:
    """`t` where `cond` holds, and otherwise `f`. Only the chosen one is read."""
    if _is_plain(cond, t, f) and type(t) is type(f):
        return t if to_condition(cond) is algebra.TRUE else f
    return choose(cond, t, f)


def isnan(x: Any) -> Scalar:
    """Whether x is not a number."""
    return apply("not", apply("eq", x, x))


def isinf(x: Any) -> Scalar:
    """Whether x is infinite."""
    return apply("eq", apply("abs", x), math.inf)


def isfinite(x: Any) -> Scalar:
    """Whether x is neither infinite nor NaN."""
    return apply("lt", apply("abs", x), math.inf)


def cast(value: Any, dtype: Any) -> Any:
    """Converts as C does: floats to integers truncate, and integers wrap."""
    if isinstance(value, Compound):
        return value.astype(dtype)
    return to_lanes(value, dtype) if lanes_of(dtype) else Scalar(convert(value, to_dtype(dtype)))


def Cast(dtype: Any, value: Any) -> Scalar:
    """`T.cast` with the type first."""
    return cast(value, dtype)


def reinterpret(first: Any = None, second: Any = None, /, *, dtype: Any = None, value: Any = None) -> Any:
    """The same bits as another type of the same width. The type and the value may come in either order."""
    given = [each for each in (first, second, dtype, value) if each is not None]
    if len(given) != 2:
        raise CompileError(f"T.reinterpret takes a type and a value, but is given {len(given)} arguments.")
    value, dtype = given if is_number(given[0]) or isinstance(given[1], str) else given[::-1]
    if isinstance(value, Compound) or lanes_of(dtype):
        return (value if isinstance(value, Compound) else Lanes([value])).reinterpreted(dtype)
    target, expr = to_dtype(dtype), to_expr(value)
    if expr.dtype is INDEX:
        expr = algebra.cast(expr, INT64 if target.bits == 64 else INT32)
    if expr.dtype.bits != target.bits:
        raise CompileError(f"{expr.dtype} has {expr.dtype.bits} bits and {target} has {target.bits}; they must agree.")
    return Scalar(algebra.cast(expr, target, "reinterpret"))


def infinity(dtype: Any) -> Scalar:
    """Positive infinity of a float type."""
    return cast(math.inf, dtype)


def max_value(dtype: Any) -> Scalar:
    """The greatest finite value of a type."""
    kind = to_dtype(dtype)
    return cast(kind.largest, kind)


def min_value(dtype: Any) -> Scalar:
    """The least finite value of a type."""
    kind = to_dtype(dtype)
    return cast(-kind.largest if kind.is_float else kind.limits[0], kind)
