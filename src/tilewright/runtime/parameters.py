"""A kernel's parameters, as they are described to a program that makes its arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.ir.buffer import Buffer
from tilewright.ir.dtypes import FLOAT8_E8M0, FLOAT32, DType
from tilewright.ir.expr import Const, Var
from tilewright.reference.arithmetic import convert, numpy_type
from tilewright.runtime.arrays import stored_as


@dataclass(frozen=True, slots=True)
class Parameter:
    """Enough to make an argument. A scalar's shape is empty, and values of 4 bits are bytes that hold two each."""

    name: str
    dtype: Any
    shape: tuple[Any, ...]

    def torch_dtype(self) -> Any:
        import torch

        return self.dtype if isinstance(self.dtype, torch.dtype) else getattr(torch, self.dtype.name)

    @classmethod
    def of(cls, param: Buffer | Var, *, for_torch: bool) -> Parameter:
        dtype: Any = _array_type(param.dtype)
        if for_torch:
            import torch

            dtype = getattr(torch, dtype.name)
        sizes: Any = param.shape if isinstance(param, Buffer) else ()
        sizes = stored_as(param.dtype, sizes)[1] if sizes else ()
        return cls(param.name, dtype, tuple(size.value if isinstance(size, Const) else size for size in sizes))


def _array_type(dtype: DType) -> np.dtype[Any]:
    if dtype.is_narrow_float:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, stored_as(dtype, (0,))[0][0], np.uint8))
    return numpy_type(dtype)


def made_up_argument(numbers: np.ndarray, dtype: DType) -> np.ndarray:
    """The array that gives a tensor of `dtype` values near these numbers, without their signs if it has none."""
    if dtype.is_narrow_float:
        numbers = convert(np.abs(numbers) if dtype is FLOAT8_E8M0 else numbers, FLOAT32, dtype, "cast")
    held = np.asarray(numbers, numpy_type(dtype))
    if dtype.bits == 4:
        halves = np.pad(held.view(np.uint8) & 15, [(0, 0)] * (held.ndim - 1) + [(0, held.shape[-1] % 2)])
        held = halves[..., ::2] | halves[..., 1::2] << 4
    return held.view(_array_type(dtype))
