"""The operands of ready-made routines: numbers, and arrays of any strides, checked by name and given back in kind."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tilewright.ir.dtypes import DTYPES
from tilewright.reference.arithmetic import numpy_type
from tilewright.runtime.array_ops import Operand, copied, from_integers, is_empty, is_on_card, type_name
from tilewright.runtime.arrays import to_array
from tilewright.runtime.gradients import is_torch, note_written, refuse_gradient

FLOATS = ("float16", "bfloat16", "float32")
_INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least magnitude that rounds to infinity


def view(
    value: Any,
    name: str,
    dtypes: Collection[str] = FLOATS,
    ranks: Collection[int] | None = None,
    *,
    beside: Operand = None,
    takes_nz: bool = False,
) -> Operand:
    """An operand to read, with the caller's strides. It must be on the same device as `beside`."""
    array = _own_memory(value, name, takes_nz)
    if beside is not None and _place(array) != _place(beside):
        raise ValueError(f"{name} is on {_place(array)}, but the other operands are on {_place(beside)}")
    if (dtype := type_name(array)) not in dtypes:
        remedy = "; the chip has no float64, so convert it to float32" if dtype == "float64" else ""
        raise TypeError(f"{name} must have dtype {' or '.join(dtypes)}, not {dtype}{remedy}")
    if ranks is not None and array.ndim not in ranks:
        raise ValueError(f"{name} must have {' or '.join(map(str, ranks))} dimensions, not shape {tuple(array.shape)}")
    return array if is_on_card(array) or array.flags.aligned else array.copy("K")


def _own_memory(value: Any, name: str, takes_nz: bool = False) -> Operand:
    array = to_array(value, name, takes_nz=takes_nz)
    if array.device is not None:
        return value
    return array.data.view(numpy_type(DTYPES[array.dtype_name])) if array.dtype_name in DTYPES else array.data


def _place(array: Operand) -> str:
    return str(array.device) if is_on_card(array) else "cpu"


def overwrite(target: Any, name: str, values: Operand, part: Any = ...) -> None:
    """Stores `values` in `target[part]`, where `target` is the caller's own array, and tells autograd."""
    array = _own_memory(target, name)[part]
    if not is_on_card(array) and not array.flags.writeable:
        raise ValueError(f"{name} is read-only, but the result is written to it")
    if _may_overlap_itself(array):
        raise ValueError(f"{name} is broadcast or has elements that share memory, but the result is written to it")
    array[...] = values
    note_written(target)


def _may_overlap_itself(array: Operand) -> bool:
    """False if each axis steps over everything that the axes with smaller strides reach."""
    strides, reach = (array.stride(), 1) if is_on_card(array) else (array.strides, array.itemsize)
    for stride, size in sorted(zip(map(abs, strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return not is_empty(array)
        reach += stride * (size - 1)
    return False


def number(value: Any, name: str) -> float:
    """A number that a kernel takes by value, as a float32."""
    refuse_gradient(value, name)
    if is_on_card(value):
        raise TypeError(f"{name} must be a number on the host, since reading it from {value.device} would wait")
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(plain, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    if _FLOAT32_OVERFLOW <= abs(float(plain)) < math.inf:
        raise ValueError(f"{name} is {plain}, which does not fit in float32")
    return float(plain)


def integer(value: Any, name: str, least: int, most: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return int(value)


def host_counts(given: Any, name: str, length: int, most: int) -> list[int] | None:
    """`length` integers from 0 to `most`, checked; or None if they are on a card, where the host never reads them."""
    if is_on_card(given):
        return None
    listed = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(listed, Sequence):
        raise TypeError(f"{name} must be a sequence of integers, not {type(listed).__name__}")
    if len(listed) != length:
        raise ValueError(f"{name} must have {length} entries, not {len(listed)}")
    plain = (each.item() if getattr(each, "ndim", None) == 0 and not is_on_card(each) else each for each in listed)
    return [integer(each, f"each of {name}", 0, most) for each in plain]


def counts(given: Any, name: str, length: int, most: int, beside: Operand) -> Operand:
    """The same as an int64 vector on the device of `beside`. A count on a card that is out of range stays so."""
    if (listed := host_counts(given, name, length, most)) is not None:
        return from_integers(listed, beside)
    vector = view(given, name, _INTEGERS, beside=beside)
    require_shape(vector, name, (length,))
    return copied(vector, "int64").clip(-1, most + 1)


def require_shape(array: Operand, name: str, shape: Sequence[int]) -> None:
    if tuple(array.shape) != tuple(shape):
        raise ValueError(f"{name} must have shape {tuple(shape)}, not {tuple(array.shape)}")


def like(given: Any, result: Operand) -> Any:
    """The result as a torch tensor if `given` is one, without a copy."""
    if is_torch(result) or not is_torch(given):
        return result
    torch, name = sys.modules["torch"], result.dtype.name
    if hasattr(np, name):
        return torch.from_numpy(result)
    return torch.from_numpy(result.view(f"int{8 * result.itemsize}")).view(getattr(torch, name))
