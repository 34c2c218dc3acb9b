"""What TileLang's users ask of a kernel when they time it: its parameters, and a profiler."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tilewright.errors import warn
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Const, Var
from tilewright.profile import do_bench
from tilewright.reference.arithmetic import numpy_type

if TYPE_CHECKING:
    from tilewright.runtime.kernel import Kernel


@dataclass(frozen=True, slots=True)
class Parameter:
    """Enough to make an argument. A scalar's shape is empty."""

    name: str
    dtype: Any
    shape: tuple[Any, ...]

    @classmethod
    def of(cls, param: Buffer | Var, *, for_torch: bool) -> Parameter:
        dtype: Any = numpy_type(param.dtype)
        if for_torch:
            import torch

            dtype = getattr(torch, dtype.name)
        sizes = param.shape if isinstance(param, Buffer) else ()
        return cls(param.name, dtype, tuple(size.value if isinstance(size, Const) else size for size in sizes))


@dataclass(frozen=True, slots=True)
class Profiler:
    """What `kernel.get_profiler()` gives."""

    kernel: Kernel

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        *budgets: Any,
        input_tensors: Sequence[Any] | None = None,
        **hints: Any,
    ) -> Any:
        """The modelled milliseconds of the kernel, or of the launches that `func` makes, on `input_tensors`.

        With no inputs it is the kernel's estimate. Time budgets have no effect, since the model never varies.
        """
        if input_tensors is not None:
            return do_bench(functools.partial(func or self.kernel, *input_tensors))
        if func not in (None, self.kernel):
            raise TypeError("do_bench needs input_tensors to time a function other than the kernel")
        warn(f"do_bench gives the device time as modelled for {self.kernel.chip.name}; no card was used.")
        return self.kernel.estimate().time_us / 1000
