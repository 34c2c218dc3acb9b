"""The stand-in's `jit` and `compile`, and the kernels that they give."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from types import FunctionType, SimpleNamespace
from typing import Any

from tilewright.compat.gpu import ascend_target
from tilewright.compat.profiler import Profiler
from tilewright.compat.signature import LaxSignature
from tilewright.compat.tensors import TensorSupplyType
from tilewright.frontend.function import PrimFunc
from tilewright.frontend.reporting import user_facing
from tilewright.runtime.jit import Options
from tilewright.runtime.jitted import compile_each
from tilewright.runtime.kernel import Kernel

_READ_BACK = ("pass_configs", "compile_flags")  # to compile the same function for another target


class JITKernel(Kernel):
    ref_latency = None  # a reference runs on the CPU, and has no device time

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        """TileLang's way to check and time a kernel, on inputs of that kind."""
        return Profiler(self, tensor_supply_type)

    @property
    def latency(self) -> float | None:
        """The milliseconds of a tuned kernel."""
        return self.get_tuner_result()["latency"] if self.trials else None


class _TileLangOptions(Options):
    @classmethod
    def of(cls, *, target: Any = None, platform: str | None = None, **keywords: Any) -> Options:
        return super().of(target=ascend_target(target), platform=platform, **keywords)

    def compile(self, func: PrimFunc) -> Kernel:
        return self._compile_as(JITKernel, func, LaxSignature)


@user_facing
def jit(func: Any = None, *, target: str = "auto", **keywords: Any) -> Any:
    options = _TileLangOptions.of(target=target, **keywords)

    def decorate(function: Any) -> Any:
        if isinstance(function, FunctionType):  # scripts read their target back, through any further decorator
            vars(function)["__jit_impl__"] = SimpleNamespace(target=target, **vars(options))
        jitted = options.decorate(function)
        vars(jitted).setdefault("signature", inspect.signature(function))
        vars(jitted).update(target=target, **{name: keywords.get(name) for name in _READ_BACK})
        return jitted

    return decorate if func is None else decorate(func)


@user_facing
def compile(func: Any, out_idx: Any = None, workspace_idx: Any = None, **keywords: Any) -> Kernel:
    return _TileLangOptions.of(out_idx=out_idx, workspace_idx=workspace_idx, **keywords).compile(func)


@user_facing
def par_compile(
    funcs: Iterable[Any], out_idx: Any = None, *, num_workers: Any = None, ignore_error: bool = False, **keywords: Any
) -> list[Kernel | None]:
    return compile_each(lambda func: compile(func, out_idx, **keywords), funcs, ignore_error)
