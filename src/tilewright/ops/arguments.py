"""Checks and reshaping that the operators share."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np


def integer(value: Any, name: str, least: int, most: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return int(value)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, int | np.bool_):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


def choice(value: Any, name: str, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}")
    return value


def dim_last(array: np.ndarray, dim: Any) -> np.ndarray:
    """A view with axis `dim` and the last exchanged. As in PyTorch, a single number counts as having one axis."""
    array = np.atleast_1d(array)
    return array.swapaxes(integer(dim, "dim", -array.ndim, array.ndim - 1), -1)


def dim_restored(result: np.ndarray, dim: int, given: np.ndarray) -> np.ndarray:
    """Undoes `dim_last(given, dim)` on a result."""
    return np.ascontiguousarray(result.swapaxes(dim, -1)) if given.ndim or not result.size else result.reshape(())


def matrix(array: np.ndarray, name: str = "x", axes: int = 1) -> np.ndarray:
    """The array as dense rows, each made of its last `axes` axes."""
    if array.ndim < axes:
        raise ValueError(f"{name} must have at least {axes} dimensions, not shape {array.shape}")
    return np.ascontiguousarray(array).reshape(math.prod(array.shape[:-axes]), math.prod(array.shape[-axes:]))
