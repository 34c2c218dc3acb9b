"""`tilelang.autotuner`, on top of Tilewright's tuner."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tilewright.compat.kernels import JITKernel, jit
from tilewright.frontend.function import PrimFunc
from tilewright.tune import tuner
from tilewright.tune.inputs import GivenInputs

__all__ = ["AutoTuner", "autotune", "get_autotune_inputs", "set_autotune_inputs"]

# These save time on a GPU, or choose its timer. The model times each configuration once.
_WITHOUT_EFFECT = {"early_stop", "early_stop_factor", "do_not_specialize", "backend", "use_pipeline"}
_WITHOUT_EFFECT |= {"enable_grouped_compile", "group_compile_size", "benchmark_devices", "benchmark_multi_gpu"}
_TILELANG_TOLERANCES = {"rtol": 1e-2, "atol": 1e-2}  # but no element may miss them, where TileLang lets 1%

_inputs: ContextVar[list[Any] | None] = ContextVar("autotune_inputs", default=None)


@contextlib.contextmanager
def set_autotune_inputs(*values: Any) -> Iterator[None]:
    """Kernels that are tuned inside the `with` are timed and checked on these inputs, given singly or as one list."""
    is_list = len(values) == 1 and isinstance(values[0], (list, tuple))
    token = _inputs.set(list(values[0] if is_list else values))
    try:
        yield
    finally:
        _inputs.reset(token)


def get_autotune_inputs() -> list[Any] | None:
    return _inputs.get()


class _Tuned(tuner.Tuned):
    def _supply(self) -> Callable[..., Any] | None:
        inputs = get_autotune_inputs()
        return super()._supply() if inputs is None else GivenInputs(inputs)


def autotune(configs: Any = None, **keywords: Any) -> Any:
    """Tilewright's `autotune`, which also takes TileLang's other keywords and obeys `set_autotune_inputs`."""
    decorator = tuner.autotune(configs, **{word: keywords[word] for word in keywords.keys() - _WITHOUT_EFFECT})
    return decorator if isinstance(decorator, tuner.Tuned) else functools.partial(_Tuned, *decorator.args)


@dataclass(frozen=True)
class AutotuneResult:
    """`latency` is in milliseconds, and modelled unless a card gave it. A reference has no device time."""

    kernel: JITKernel
    config: dict[str, Any] | None
    latency: float | None
    libcode: str = field(repr=False)
    func: PrimFunc = field(repr=False)
    ref_latency: None = None


class AutoTuner:
    """Tunes a function that makes a `T.prim_func` from a configuration: `from_kernel(...).set_...(...).run()`."""

    def __init__(self, fn: Callable[..., Any], configs: Any) -> None:
        self.fn, self.configs = getattr(fn, "function", fn), configs
        self._compile_args: dict[str, Any] = {}
        self._profile_args: dict[str, Any] = {}

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Any) -> AutoTuner:
        return cls(kernel, configs)

    def set_compile_args(self, out_idx: Any = None, target: Any = None, **keywords: Any) -> AutoTuner:
        """Takes the keywords of `jit`."""
        self._compile_args = {"out_idx": out_idx, "target": target, **keywords}
        return self

    def set_profile_args(self, **keywords: Any) -> AutoTuner:
        """Takes the keywords of `autotune`."""
        self._profile_args = {**(_TILELANG_TOLERANCES if keywords.get("ref_prog") else {}), **keywords}
        if (inputs := get_autotune_inputs()) is not None:
            self._profile_args["supply_prog"] = GivenInputs(inputs)
        return self

    def run(self, warmup: int = 25, rep: int = 100, timeout: float = 180, **keywords: Any) -> AutotuneResult:
        settings = {"warmup": warmup, "rep": rep, "timeout": timeout, **self._profile_args, **keywords}
        kernel = autotune(self.configs, **settings)(jit(self.fn, **self._compile_args)).compile()
        return AutotuneResult(kernel, kernel.config, kernel.latency, kernel.get_kernel_source(), kernel.prim_func)

    __call__ = run
