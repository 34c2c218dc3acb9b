"""Typed numbers and their arithmetic. One `Number` may be many: a region's elements, or a value at every point.

Most operations round correctly, so they have one right result. The order of a sum is open, and a function such as
`exp` has a stated accuracy. There a `Number` carries `error`, a bound on how far any right result lies from its own
value, and every later operation carries that bound forward.
"""

import functools
import operator

import numpy as np

from oracle import dtypes
from oracle.dtypes import FLOATS, INDEX

_FUNCTION_ERROR = 1e-6  # of the value, from docs/elementwise.md
_FLOAT32_ROUNDING = 2.0**-24


class Undecided(Exception):
    """The kernel has more than one right result here, so it cannot be used as a test."""


def _forward(name):
    return lambda *operands: apply(name, *operands)


def _backward(name):
    return lambda a, b: apply(name, b, a)


class Number:
    """`wide` is an integer's value had nothing wrapped on the way, which is what a subscript uses.

    `place` is the element or variable that it was read from, and `origin` the operation that made it.
    """

    __slots__ = ("dtype", "error", "origin", "place", "value", "wide")
    __array_ufunc__ = None

    def __init__(self, value, dtype, error=None, wide=None, place=None, origin=None):
        self.value, self.dtype, self.error = value, dtype, error
        self.wide, self.place, self.origin = wide, place, origin

    __add__, __radd__ = _forward("add"), _backward("add")
    __sub__, __rsub__ = _forward("sub"), _backward("sub")
    __mul__, __rmul__ = _forward("mul"), _backward("mul")
    __truediv__, __rtruediv__ = _forward("div"), _backward("div")
    __floordiv__, __rfloordiv__ = _forward("floordiv"), _backward("floordiv")
    __mod__, __rmod__ = _forward("floormod"), _backward("floormod")
    __and__, __rand__ = _forward("bitwise_and"), _backward("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _backward("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _backward("bitwise_xor")
    __lshift__, __rshift__ = _forward("shift_left"), _forward("shift_right")
    __neg__, __abs__ = _forward("neg"), _forward("abs")
    __lt__, __le__, __gt__, __ge__ = _forward("lt"), _forward("le"), _backward("lt"), _backward("le")
    __eq__, __ne__ = _forward("eq"), _forward("ne")

    def __bool__(self):
        return bool(truth(self))

    def __index__(self):
        return operator.index(subscript(self))

    def __hash__(self):
        return hash(np.asarray(self.value).item())

    def arranged(self, how):
        """The same numbers after `how`, a function that only moves the elements of an array."""
        error = None if self.error is None else how(np.broadcast_to(self.error, np.shape(self.value)))
        return Number(how(self.value), self.dtype, error)


class Size(Number):
    """An index that depends on a symbolic size, and so has no upper limit."""

    __slots__ = ()


def number(value):
    """A Python number alone is a bool, an index or a float32."""
    if isinstance(value, Number):
        return value
    if isinstance(value, float):
        return Number(np.float32(value), "float32")
    return Number(value, "bool" if isinstance(value, bool) else INDEX)


def subscript(value):
    """An integer or an array of them, in 64 bits."""
    if not isinstance(value, Number):
        return value
    whole = value.value if value.wide is None else value.wide
    return int(whole) if type(whole) is int or np.ndim(whole) == 0 else whole.astype(np.int64, copy=False)


def truth(value):
    """A condition as a bool, or as an array of them."""
    if not isinstance(value, Number):
        return bool(value)
    return value.value if value.dtype == "bool" else apply("ne", value, 0).value


def cast(value, dtype, how=dtypes.cast):
    if not isinstance(value, Number):
        return Number(how(value, dtype), dtype)
    if value.dtype == dtype:
        return Number(value.value, dtype, value.error)
    result = how(value.value, dtype)
    if value.error is None or dtype == "float32":
        return Number(result, dtype, value.error)
    if dtype not in FLOATS:
        raise Undecided(f"an inexact value is converted to {dtype}")
    return Number(result, dtype, _after_rounding(value.error, result, dtype))


def common_type(*operands):
    typed = [each.dtype for each in operands if isinstance(each, Number)]
    varies = any(np.ndim(each.value) for each in operands if isinstance(each, Number) and each.dtype != INDEX)
    if not varies and any(isinstance(each, Size) for each in operands) and not any(each in FLOATS for each in typed):
        typed = [INDEX]  # only beside the elements of a vector is a size a 32-bit number
    dtype = functools.reduce(dtypes.promote, typed or [number(operands[0]).dtype])
    return functools.reduce(dtypes.beside_literal, (each for each in operands if not isinstance(each, Number)), dtype)


def _ceildiv(a, b):
    return a // b + (a % b != 0)


_COMPARISONS = {"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne}
_ARITHMETIC = {
    **{"add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg, "abs": operator.abs},
    **{"floordiv": operator.floordiv, "floormod": operator.mod, "ceildiv": _ceildiv},
    **{"bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor},
    **{"shift_left": operator.lshift, "shift_right": operator.rshift, "min": np.minimum, "max": np.maximum},
}
_MONOTONE = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint, "sqrt": np.sqrt}
_APPROXIMATE = {  # these are monotone too
    **{"exp": np.exp, "log": np.log, "tanh": np.tanh},
    **{"rsqrt": lambda x: 1 / np.sqrt(x), "sigmoid": lambda x: 1 / (1 + np.exp(-x))},
}
_ON_FLOATS = {"div": operator.truediv, **_MONOTONE, **_APPROXIMATE}
OPERATIONS = {**_ARITHMETIC, **_ON_FLOATS}
_ON_PYTHON_INTEGERS = {**_ARITHMETIC, **_COMPARISONS, "min": min, "max": max}


def apply(name, *operands):
    """An operation on `Number`s and Python numbers."""
    plain = [each.value if type(each) in (Number, Size) and each.dtype == INDEX else each for each in operands]
    if all(type(each) is int for each in plain) and name in _ON_PYTHON_INTEGERS and plain[-1] != 0:
        kind = Size if name in ("add", "sub", "mul") and Size in map(type, operands) else Number
        return kind(_ON_PYTHON_INTEGERS[name](*plain), "bool" if name in _COMPARISONS else INDEX)
    dtype = common_type(*operands)
    if name in _COMPARISONS:
        return _compare(name, *(cast(each, dtype) for each in operands))
    if dtype in FLOATS or name in _ON_FLOATS:
        dtype = dtype if dtype in FLOATS else "float32"
        result = _on_floats(name, [cast(each, dtype) for each in operands], dtype)
    else:
        result = _on_integers(name, operands, INDEX if dtype == "bool" and "bitwise" not in name else dtype)
    result.origin = name, operands
    return result


def _compare(name, a, b):
    if a.error is not None or b.error is not None:
        doubt = error_of(a) + error_of(b)
        if np.any((doubt > 0) & (np.abs(_real(a) - _real(b)) <= doubt)):
            raise Undecided("a comparison lies within its operands' error")
    return Number(_COMPARISONS[name](a.value, b.value), "bool")


def _on_integers(name, operands, dtype):
    function = _ARITHMETIC[name]
    value = dtypes.cast(function(*(cast(each, dtype).value for each in operands)), dtype)
    if dtypes.bits(dtype) == 64 or dtype == "bool":
        return Number(value, dtype)
    return Number(value, dtype, wide=function(*(np.asarray(subscript(each), np.int64) for each in operands)))


def _on_floats(name, operands, dtype):
    """Computed in float64, which holds enough bits for the one rounding to `dtype` to be the correct one."""
    exact = OPERATIONS[name](*map(_real, operands))
    value = dtypes.cast(exact, dtype)
    if name not in _APPROXIMATE and all(each.error is None for each in operands):
        return Number(value, dtype)
    error = _propagated(name, exact, *operands)
    if name in _APPROXIMATE:
        error = error + _FUNCTION_ERROR * (np.abs(exact) + error) + 1e-38
    return Number(value, dtype, error if name in ("min", "max", "neg", "abs") else _after_rounding(error, value, dtype))


def _propagated(name, exact, a, b=None):
    """How far the exact result can move when each operand moves by its error."""
    if name in _MONOTONE or name in _APPROXIMATE:
        ends = (OPERATIONS[name](_real(a) + sign * error_of(a)) for sign in (-1, 1))
        return np.fmax(*(np.abs(end - exact) for end in ends))
    if name in ("neg", "abs"):
        return a.error
    first, second = error_of(a), error_of(b)
    if name in ("add", "sub"):
        return first + second
    if name in ("min", "max"):
        return np.maximum(first, second)
    if name == "mul":
        return np.abs(_real(a)) * second + np.abs(_real(b)) * first + first * second
    if name == "div":
        return (first + np.abs(exact) * second) / np.maximum(np.abs(_real(b)) - second, 0)
    raise Undecided(f"{name} of an inexact value")


def _after_rounding(error, value, dtype):
    """Two different values each move by up to half a last bit. Equal ones round alike."""
    return np.where(error > 0, error + dtypes.last_bit(np.abs(np.asarray(value, np.float64)) + error, dtype), 0.0)


def _real(value):
    return np.asarray(value.value, np.float64)


def error_of(value):
    return 0.0 if value.error is None else value.error


def select(condition, then, otherwise):
    dtype, chosen = common_type(then, otherwise), truth(condition)
    a, b = cast(then, dtype), cast(otherwise, dtype)
    error = None if a.error is None and b.error is None else np.where(chosen, error_of(a), error_of(b))
    is_narrow = dtype in dtypes.INTEGERS and dtypes.bits(dtype) < 64
    wide = np.where(chosen, subscript(then), subscript(otherwise)) if is_narrow else None
    return Number(np.where(chosen, a.value, b.value), dtype, error, wide)


def extreme(name, terms, axis):
    """The "max" or "min" along an axis."""
    value = (np.max if name == "max" else np.min)(terms.value, axis)
    error = None if terms.error is None else np.broadcast_to(terms.error, terms.value.shape).max(axis)
    return Number(value, terms.dtype, error)


def total(terms, axis):
    """The sum along an axis, in any order. Floats of every width are summed in float32."""
    if terms.dtype not in FLOATS:
        return Number(terms.value.sum(axis, np.int64), "int64")
    real = _real(terms)
    inherited = None if terms.error is None else np.broadcast_to(terms.error, real.shape).sum(axis)
    if inherited is None and _never_rounds(np.abs(real).sum(axis), real):
        return Number(np.asarray(real.sum(axis), np.float32), "float32")
    return _rounded_sum(real.sum(axis), np.abs(real).sum(axis), real.shape[axis], inherited)


def multiply_add(a, b, start):
    """`start + a @ b`, in any order."""
    x, y, z = _real(a), _real(b), _real(start)
    if start.dtype not in FLOATS:
        return Number(dtypes.cast((x @ y + z).astype(np.int64), start.dtype), start.dtype)
    inherited = start.error
    if a.error is not None or b.error is not None:
        dx, dy = np.broadcast_to(error_of(a), x.shape), np.broadcast_to(error_of(b), y.shape)
        inherited = error_of(start) + np.abs(x) @ dy + dx @ (np.abs(y) + dy)
    exact, magnitude = x @ y + z, np.abs(x) @ np.abs(y) + np.abs(z)
    if inherited is None and _never_rounds(magnitude, x, y, z):
        return Number(exact.astype(np.float32), "float32")
    return _rounded_sum(exact, magnitude, x.shape[1] + 1, inherited)


def _never_rounds(magnitude, *parts):
    """Whole numbers whose magnitudes add up to less than 2**24 have one sum in float32, in any order."""
    return not (magnitude >= 2**24).any() and all((part == np.rint(part)).all() for part in parts)


def _rounded_sum(exact, magnitude, count, inherited):
    """In any order, n terms that each round once err by at most n u / (1 - n u) of the sum of their magnitudes."""
    inherited = 0.0 if inherited is None else inherited
    share = (count + 1) * _FLOAT32_ROUNDING  # and one for our own rounding
    error = inherited + share / (1 - share) * (magnitude + inherited)
    return Number(np.asarray(exact, np.float32), "float32", error)
