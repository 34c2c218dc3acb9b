"""NumPy arrays and torch tensors, seen alike and never copied."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from tilewright.ir.dtypes import HIFLOAT8, DType
from tilewright.runtime.formats import stored_shape
from tilewright.runtime.gradients import is_torch, refuse_gradient


@dataclass(frozen=True, slots=True)
class Array:
    """A caller's array. `data` is a NumPy array over the same bytes, though perhaps of another type.

    With a `device`, the bytes are on that card: `data` then only describes them, and must never be read.
    """

    original: Any
    dtype_name: str
    data: np.ndarray = field(repr=False)
    device: Any = None

    @property
    def address(self) -> int:
        return self.data.ctypes.data

    @property
    def size_bytes(self) -> int:
        """From the first byte to just past the last, with any gaps between."""
        data = self.data
        if data.flags.c_contiguous:
            return data.nbytes
        return data.itemsize + sum((size - 1) * stride for size, stride in zip(data.shape, data.strides, strict=True))


ABSENT = Array(None, "uint8", np.empty(0, np.uint8))  # for a tensor that the kernel never touches


def to_array(value: Any, name: str, *, takes_nz: bool = False) -> Array:
    """Raises unless a kernel can use the value's memory as it is, and can do so without losing a gradient."""
    if isinstance(value, np.ndarray):
        return Array(value, value.dtype.name if value.dtype.isnative else value.dtype.str, np.asarray(value))
    if not is_torch(value):
        raise TypeError(f"{name} must be a NumPy array or a torch tensor, not {type(value).__name__}")
    _require_dense(value, name)
    refuse_gradient(value, name)
    dtype_name = str(value.dtype).removeprefix("torch.")
    if value.device.type == "npu":
        return Array(value, dtype_name, _described(value, stored_shape(value, name, takes_nz)), value.device)
    try:
        plain = value.detach()
        if not hasattr(np, dtype_name):
            plain = plain.view(getattr(sys.modules["torch"], f"int{8 * value.element_size()}"))
        return Array(value, dtype_name, plain.numpy())
    except (RuntimeError, TypeError) as error:  # such as under vmap, or while it is traced
        raise ValueError(f"{name} must be a tensor with memory of its own: {str(error).strip()}") from None


def _require_dense(tensor: Any, name: str) -> None:
    if tensor.device.type not in ("cpu", "npu") or tensor.layout is not sys.modules["torch"].strided:
        raise ValueError(
            f"{name} must be a dense tensor on the CPU or an NPU, but it is {tensor.layout} on {tensor.device}"
        )
    if tensor.is_nested:
        raise ValueError(f"{name} must be a dense tensor, not a nested one")
    if tensor.is_neg() or tensor.is_conj():
        what, remedy = ("negated", "neg") if tensor.is_neg() else ("conjugated", "conj")
        raise ValueError(f"{name} is a {what} view, whose memory does not hold its values; use .resolve_{remedy}()")


def _described(tensor: Any, shape: tuple[int, ...]) -> np.ndarray:
    """An array with the address and layout of a tensor on a card. A padded tensor is dense in its padded shape."""
    size = tensor.element_size()
    strides = tuple(step * size for step in tensor.stride()) if shape == tensor.shape else None
    interface = {"shape": shape, "strides": strides, "typestr": f"<u{size}", "data": (tensor.data_ptr() or size, False)}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "version": 3}))


def stored_as(dtype: DType, shape: Sequence[int]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The types and the shape of the array that holds a tensor. Two values of 4 bits share a byte."""
    if dtype.bits == 4:
        return ("uint8", "int8", *([f"{dtype}_x2"] if dtype.is_float else [])), (*shape[:-1], (shape[-1] + 1) // 2)
    if dtype.is_narrow_float:  # neither ml_dtypes nor torch has HiFloat8
        return (dtype.name, "uint8")[:: -1 if dtype is HIFLOAT8 else 1], tuple(shape)
    return (dtype.name,), tuple(shape)


def new_array(dtype: DType, shape: Sequence[int], *, as_torch: bool, device: Any = None) -> Array:
    (name, *_), stored = stored_as(dtype, shape)
    if not as_torch and device is None:
        if not hasattr(np, name):
            import ml_dtypes  # noqa: F401  (it teaches NumPy the names of its types)
        return to_array(np.zeros(stored, name), "an output")
    torch = sys.modules["torch"]
    allocate = torch.zeros if device is None else torch.empty
    return to_array(allocate(stored, dtype=getattr(torch, name), device=device or "cpu"), "an output")


def detached(array: Array) -> Array:
    """A copy of the bytes that an array spans, which later changes to it do not reach."""
    spanned = np.frombuffer(ctypes.string_at(array.address, array.size_bytes), np.uint8)
    return Array(None, array.dtype_name, spanned)
