"""Checking the values of the configuration that is about to win."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.ir.buffer import Buffer
from tilewright.reference.arithmetic import numpy_type
from tilewright.tune.candidates import Job

if TYPE_CHECKING:
    from tilewright.runtime.kernel import Kernel


@dataclass(frozen=True)
class Check:
    """Compares with `ref_prog`, or with the reference interpreter, on supplied or random inputs."""

    ref_prog: Callable[..., Any] | None
    manual_check_prog: Callable[..., Any] | None
    rtol: float
    atol: float
    max_mismatched_ratio: float

    def run(self, kernel: Kernel, job: Job) -> None:
        """Raises if the kernel is wrong."""
        inputs = job.supplied(kernel)
        if inputs is None:
            inputs = _random_inputs(kernel, job.sizes)
            if self.ref_prog and kernel.signature.lax:  # TileLang's users write their references in torch
                inputs = [_as_torch(value) for value in inputs]
        got = _results(kernel, kernel, inputs)
        wanted = _results(kernel, self.ref_prog or kernel.reference, inputs)
        if self.manual_check_prog:
            self.manual_check_prog(got, wanted)
            return
        against = "ref_prog's" if self.ref_prog else "the reference interpreter's"
        if len(got) != len(wanted):
            raise ValueError(f"it has {len(got)} results, and {len(wanted)} are {against}")
        for ours, theirs in zip(map(_as_numpy, got), map(_as_numpy, wanted), strict=True):
            wrong = ~np.isclose(ours, theirs.reshape(ours.shape), self.rtol, self.atol, equal_nan=True)
            if wrong.sum() > self.max_mismatched_ratio * wrong.size:
                raise ValueError(f"{wrong.mean():.1%} of its values differ from {against}")


def inputs_on_card(kernel: Kernel, job: Job) -> list[Any]:
    inputs = map(_as_torch, job.supplied(kernel) or _random_inputs(kernel, job.sizes))
    return [value.npu() if hasattr(value, "npu") else value for value in inputs]


def _results(kernel: Kernel, run: Callable[..., Any], inputs: list[Any]) -> list[Any]:
    """What a call returns or, if that is nothing, the arguments that the kernel writes."""
    written = [param in kernel.signature.written for param in kernel.signature.inputs]
    copies = [_copy(value) if writes else value for value, writes in zip(inputs, written, strict=False)]
    results = run(*copies)
    listed = [] if results is None else list(results) if isinstance(results, (list, tuple)) else [results]
    return listed or [value for value, writes in zip(copies, written, strict=False) if writes]


def _copy(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value.clone()


def _as_numpy(value: Any) -> np.ndarray:
    return np.asarray(value if isinstance(value, np.ndarray) else value.detach().cpu().double(), np.float64)


def _as_torch(value: Any) -> Any:
    import torch

    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value.astype(np.float64)).to(getattr(torch, value.dtype.name))


def _random_inputs(kernel: Kernel, sizes: Mapping[str, Any]) -> list[Any]:
    call, rng = kernel.signature.bind_sizes(sizes), np.random.default_rng(0)
    inputs = []
    for param in kernel.signature.inputs:
        if not isinstance(param, Buffer):
            inputs.append(sizes.get(param.name, 1))
        elif param.dtype.is_float:
            inputs.append(rng.standard_normal(call.shapes[param], np.float32).astype(numpy_type(param.dtype)))
        else:
            inputs.append(rng.integers(0, 4, call.shapes[param]).astype(numpy_type(param.dtype)))
    return inputs
