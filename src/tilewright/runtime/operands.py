"""The operands of ready-made routines: numbers, and arrays of any strides, checked by name and given back in kind."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from tilewright.ir.dtypes import DTYPES
from tilewright.reference.arithmetic import numpy_type
from tilewright.runtime.arrays import is_torch, to_array

FLOATS = ("float16", "bfloat16", "float32")


def view(value: Any, name: str, dtypes: Collection[str] = FLOATS, ranks: Collection[int] | None = None) -> np.ndarray:
    """An operand to read: `own_bytes`, or a copy if those are misaligned. Kernels need `np.ascontiguousarray` of it."""
    array = own_bytes(value, name, dtypes, ranks)
    return array if array.flags.aligned else array.copy("K")


def own_bytes(
    value: Any, name: str, dtypes: Collection[str] = FLOATS, ranks: Collection[int] | None = None
) -> np.ndarray:
    """A NumPy array over the caller's own bytes and with its strides."""
    array = to_array(value, name)
    if array.device is not None:
        raise ValueError(f"this routine takes tensors on the CPU, but {name} is on {array.device}; use .cpu()")
    if array.dtype_name not in dtypes:
        remedy = "; the chip has no float64, so convert it to float32" if array.dtype_name == "float64" else ""
        raise TypeError(f"{name} must have dtype {' or '.join(dtypes)}, not {array.dtype_name}{remedy}")
    if ranks is not None and array.data.ndim not in ranks:
        raise ValueError(f"{name} must have {' or '.join(map(str, ranks))} dimensions, not shape {array.data.shape}")
    return array.data.view(numpy_type(DTYPES[array.dtype_name]))


def writable(array: np.ndarray, name: str) -> np.ndarray:
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only, but the result is written to it")
    if array.size and any(size > 1 and not step for size, step in zip(array.shape, array.strides, strict=True)):
        raise ValueError(f"{name} is broadcast, so its elements share memory, but the result is written to it")
    return array


def number(value: Any, name: str) -> float:
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(plain, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    return float(plain)


def require_shape(array: np.ndarray, name: str, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")


def like(given: Any, result: np.ndarray) -> Any:
    """The result as a torch tensor if `given` is one, without a copy."""
    if not is_torch(given):
        return result
    torch, name = sys.modules["torch"], result.dtype.name
    if hasattr(np, name):
        return torch.from_numpy(result)
    return torch.from_numpy(result.view(f"int{8 * result.itemsize}")).view(getattr(torch, name))
