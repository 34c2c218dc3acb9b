"""The scalar operations on NumPy values. Each rounds its result to its type."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.ir import formats
from tilewright.ir.dtypes import BFLOAT16, BOOL, FLOAT32, INDEX, INT4, DType
from tilewright.ir.operations import OPERATIONS


@functools.cache
def numpy_type(dtype: DType) -> np.dtype[Any]:
    """The type that holds one value. An int4 takes a whole byte here, and a narrow float is its bits in one."""
    if dtype.is_narrow_float:
        return np.dtype(np.uint8)
    if dtype is BFLOAT16:
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype({INDEX: "int64", INT4: "int8"}.get(dtype, dtype.name))


_erf = np.frompyfunc(math.erf, 1, 1)
_WITHOUT_NUMPY_NAME: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp10": lambda x: 10**x,
    "erf": lambda x: np.asarray(_erf(x), np.float64),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_EXACT_IN_ANY_TYPE = ("add", "sub", "mul", "div", "min", "max", "neg", "abs", "eq", "ne", "lt", "le")


def compute(name: str, args: list[Any], given: DType, result: DType) -> Any:
    """Operation `name` on operands of type `given`."""
    operation = OPERATIONS[name]
    if operation.result == "given":
        return convert(args[0], given, result, name)
    function = getattr(np, operation.numpy) if operation.numpy else _WITHOUT_NUMPY_NAME[name]
    if given.is_float and name not in _EXACT_IN_ANY_TYPE:
        function = np.float_power if name == "pow" else function  # `power` has shortcuts that differ at infinity
        args = [np.asarray(arg, np.float64) for arg in args]
    elif name == "pow":  # a negative power of an integer truncates to 0, unless the base is 1 or -1
        base, power = args
        value = np.power(base, np.where(power < 0, power & 1, power))
        return np.where((power < 0) & (np.abs(base) != 1), 0, value).astype(numpy_type(result))[()]
    value = np.asarray(function(*args)).astype(numpy_type(result), copy=False)
    return (value << 4 >> 4 if result is INT4 else value)[()]


def _away_from_zero(x: Any) -> Any:
    return np.where(np.abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


_TO_WHOLE: dict[str, Callable[[Any], Any]] = {
    "cast": np.trunc,
    "cast_rint": np.rint,
    "cast_round": _away_from_zero,
    "cast_floor": np.floor,
    "cast_ceil": np.ceil,
    "cast_trunc": np.trunc,
    "cast_odd": lambda x: np.where(np.floor(x) % 2 == 1, np.floor(x), np.ceil(x)),
}


def convert(value: Any, given: DType, result: DType, name: str) -> Any:
    """One of the cast operations."""
    x, target = np.asarray(value, numpy_type(given)), numpy_type(result)
    if name == "reinterpret":
        return x.view(target)[()]
    if given.is_narrow_float:
        return convert(formats.decode(x, given), FLOAT32, result, "cast" if result is FLOAT32 else name)
    if result.is_narrow_float:
        return formats.encode(x, result)[()]
    if result is BOOL:
        return (x != 0)[()]
    if given is result and given.is_float and name != "cast":
        return _TO_WHOLE[name](x.astype(np.float64)).astype(target)[()]
    if result is BFLOAT16 and given.is_integer:  # or it might be rounded twice
        x = _directed(x, np.dtype(np.float32), "cast_odd")
    if result.is_float:
        return (x.astype(target) if name in ("cast", "cast_rint") else _directed(x, target, name))[()]
    least, greatest = (-(2**63), 2**63 - 1) if result is INDEX else map(int, result.limits)
    if given.is_float:
        whole = np.nan_to_num(_TO_WHOLE[name](x.astype(np.float64)))
        inside = np.clip(whole, least, np.nextafter(greatest + 1.0, 0)).astype(target)
        return np.where(whole >= greatest, target.type(greatest), inside)[()]
    if name != "cast" and given is not BOOL:
        x = np.clip(x, max(least, np.iinfo(x.dtype).min), min(greatest, np.iinfo(x.dtype).max))
    return (x.astype(target) << 4 >> 4 if result is INT4 else x.astype(target))[()]


def _directed(x: Any, target: np.dtype[Any], name: str) -> Any:
    """Rounding to a float type other than to nearest even, by choosing between the two neighbours."""
    exact = x.astype(np.longdouble if x.dtype.kind in "iu" else np.float64)
    near = x.astype(target)
    wide = near.astype(np.float64)
    below = np.where(wide > exact, np.nextafter(near, target.type(-np.inf)), near)
    above = np.where(wide < exact, np.nextafter(near, target.type(np.inf)), near)
    if name == "cast_round":
        is_tie = exact - below.astype(np.float64) == above.astype(np.float64) - exact
        return np.where(is_tie, np.where(exact > 0, above, below), near)
    is_odd = below.view(f"u{target.itemsize}") % 2 == 1
    down = {"cast_floor": True, "cast_ceil": False, "cast_trunc": exact > 0, "cast_odd": is_odd}[name]
    return np.where(down, below, above)
