"""Making and rearranging arrays wherever they are, so that the libraries have one code path for host and card.

An `Operand` is a NumPy array on the host, or a torch tensor on a card. The two already agree on shapes, slices with
positive steps, assignment, `reshape` and `swapaxes`; this module has the rest. On a card each function only enqueues
work, so none of them waits and all can be recorded in a graph.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright.ir.dtypes import DTYPES
from tilewright.reference.arithmetic import numpy_type

Operand: TypeAlias = Any


def is_on_card(value: Any) -> bool:
    return getattr(getattr(value, "device", None), "type", None) == "npu"


def library_of(array: Operand) -> Any:
    """`torch` or `numpy`, for the functions that both have."""
    return sys.modules["torch"] if is_on_card(array) else np


def type_name(array: Operand) -> str:
    return str(array.dtype).removeprefix("torch.")


def is_empty(array: Operand) -> bool:
    return 0 in array.shape


def is_dense(array: Operand) -> bool:
    """Whether the elements lie in row-major order with no gaps."""
    return bool(array.is_contiguous() if is_on_card(array) else array.flags.c_contiguous)


def empty(shape: Sequence[int], beside: Operand, dtype: str | None = None) -> Operand:
    """A new array on the device of `beside`, and by default of its type."""
    name = dtype or type_name(beside)
    if is_on_card(beside):
        return beside.new_empty(tuple(shape), dtype=getattr(sys.modules["torch"], name))
    return np.empty(shape, numpy_type(DTYPES[name]))


def full(shape: Sequence[int], value: Any, beside: Operand, dtype: str | None = None) -> Operand:
    """A new array of a number, or of another array's elements."""
    array = empty(shape, beside, dtype)
    array[...] = value
    return array


def copied(array: Operand, dtype: str | None = None) -> Operand:
    """A new dense array of the same values."""
    return full(array.shape, array, array, dtype)


def dense(array: Operand) -> Operand:
    """The array as a kernel needs it, which is a copy only if it has to be."""
    return array if is_dense(array) else copied(array)


def flat(array: Operand) -> Operand:
    return dense(array).reshape(math.prod(array.shape))


def permuted(array: Operand, axes: Sequence[int]) -> Operand:
    return array.permute(*axes) if is_on_card(array) else array.transpose(axes)


def flipped(array: Operand, *axes: int) -> Operand:
    """The array reversed along those axes, to be read only: torch has no negative strides, and makes a copy."""
    return library_of(array).flip(array, axes) if axes else array


def arange(count: int, beside: Operand, dtype: str = "int64") -> Operand:
    if is_on_card(beside):
        torch = sys.modules["torch"]
        return torch.arange(count, dtype=getattr(torch, dtype), device=beside.device)
    return np.arange(count, dtype=dtype)


def from_integers(values: Sequence[int], beside: Operand) -> Operand:
    """An int64 vector. It is filled run by run, since a copy from the host would wait, and could not be replayed."""
    vector, start = empty((len(values),), beside, "int64"), 0
    for value, run in itertools.groupby(values):
        stop = start + len(list(run))
        vector[start:stop], start = value, stop
    return vector
