"""The stand-in's `jit` and `compile`, and the kernels that they give."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType, SimpleNamespace
from typing import Any

from tilewright.errors import warn
from tilewright.frontend.function import PrimFunc
from tilewright.frontend.reporting import user_facing
from tilewright.profile import do_bench
from tilewright.runtime.arguments import Signature
from tilewright.runtime.jit import Options
from tilewright.runtime.kernel import Kernel


class JITKernel(Kernel):
    def get_profiler(self, tensor_supply_type: Any = None) -> Profiler:
        """TileLang's way to time a kernel: `kernel.get_profiler().do_bench()`."""
        return Profiler(self)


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


class _TileLangOptions(Options):
    def compile(self, func: PrimFunc) -> Kernel:
        """tilelang-ascend checks no argument, so its scripts are forgiven whatever changes no value."""
        return self._compile_as(JITKernel, func, functools.partial(Signature, lax=True))


@user_facing
def jit(func: Any = None, *, target: str = "auto", **keywords: Any) -> Any:
    options = _TileLangOptions.of(target=target, **keywords)

    def decorate(function: Any) -> Any:
        if isinstance(function, FunctionType):  # scripts read their target back, through any further decorator
            vars(function)["__jit_impl__"] = SimpleNamespace(target=target, **vars(options))
        return options.decorate(function)

    return decorate if func is None else decorate(func)


@user_facing
def compile(func: Any, out_idx: Any = None, workspace_idx: Any = None, **keywords: Any) -> Kernel:
    return _TileLangOptions.of(out_idx=out_idx, workspace_idx=workspace_idx, **keywords).compile(func)
