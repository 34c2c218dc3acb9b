"""A kernel's parameters, as they are described to a program that makes its arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Const, Var
from tilewright.reference.arithmetic import numpy_type


@dataclass(frozen=True, slots=True)
class Parameter:
    """Enough to make an argument. A scalar's shape is empty."""

    name: str
    dtype: Any
    shape: tuple[Any, ...]

    def torch_dtype(self) -> Any:
        import torch

        return self.dtype if isinstance(self.dtype, torch.dtype) else getattr(torch, self.dtype.name)

    @classmethod
    def of(cls, param: Buffer | Var, *, for_torch: bool) -> Parameter:
        dtype: Any = numpy_type(param.dtype)
        if for_torch:
            import torch

            dtype = getattr(torch, dtype.name)
        sizes = param.shape if isinstance(param, Buffer) else ()
        return cls(param.name, dtype, tuple(size.value if isinstance(size, Const) else size for size in sizes))
