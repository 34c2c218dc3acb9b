"""Checks and reshaping that the operators share."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from tilewright.runtime.array_ops import Operand, dense, is_empty, is_on_card
from tilewright.runtime.operands import integer, view


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, int | np.bool_):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


def choice(value: Any, name: str, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}")
    return value


def dim_last(array: Operand, dim: Any) -> Operand:
    """A view with axis `dim` and the last exchanged. As in PyTorch, a single number counts as having one axis."""
    array = array if array.ndim else array.reshape(1)
    return array.swapaxes(integer(dim, "dim", -array.ndim, array.ndim - 1), -1)


def dim_restored(result: Operand, dim: int, given: Operand) -> Operand:
    """Undoes `dim_last(given, dim)` on a result."""
    return dense(result.swapaxes(dim, -1)) if given.ndim or is_empty(result) else result.reshape(())


def matrix(array: Operand, name: str = "x", axes: int = 1) -> Operand:
    """The array as dense rows, each made of its last `axes` axes."""
    if array.ndim < axes:
        raise ValueError(f"{name} must have at least {axes} dimensions, not shape {tuple(array.shape)}")
    return dense(array).reshape(math.prod(array.shape[:-axes]), math.prod(array.shape[-axes:]))


def in_rows(array: Operand) -> Operand:
    """The array as `rows_of` takes it: itself, unless its last axis has gaps, or its rows overlap or run backwards."""
    *steps, last = strides_of(array)
    return array if last == 1 and min(steps, default=math.inf) >= array.shape[-1] else dense(array)


def strides_of(array: Operand) -> tuple[int, ...]:
    """In elements. An axis of one element gets the stride that it would have in a dense array."""
    given = array.stride() if is_on_card(array) else [stride // array.itemsize for stride in array.strides]
    return tuple(math.prod(array.shape[at + 1 :]) if size == 1 else given[at] for at, size in enumerate(array.shape))


def indices(value: Any, name: str, beside: Operand, ranks: Collection[int] | None = None) -> Operand:
    return view(value, name, ("int32", "int64"), ranks, beside=beside)


def require_below(array: Operand, name: str, limit: int, *, unless: Any = False) -> None:
    """Checks positions on the host. Those on a card are never read."""
    if not is_on_card(array) and (wrong := array[((array < 0) | (array >= limit)) & ~np.asarray(unless)]).size:
        raise ValueError(f"{name} must be from 0 to {limit - 1}, but has {wrong.flat[0]}")
