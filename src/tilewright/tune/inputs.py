"""The inputs on which a configuration is checked, or timed on a card."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.ir.buffer import Buffer
from tilewright.runtime.parameters import Parameter, made_up_argument

if TYPE_CHECKING:
    from tilewright.runtime.kernel import Kernel
    from tilewright.tune.candidates import Job


@dataclass(frozen=True, repr=False)
class GivenInputs:
    """A `supply_prog` that gives the caller's own values, in order or by name. Only their types tell it apart."""

    values: Sequence[Any] | Mapping[str, Any]

    def __call__(self, params: Sequence[Parameter]) -> list[Any]:
        if isinstance(self.values, Mapping):
            return [self.values[param.name] for param in params]
        return list(self.values)

    def __repr__(self) -> str:
        values = self.values.values() if isinstance(self.values, Mapping) else self.values
        return repr([(tuple(each.shape), str(each.dtype)) if hasattr(each, "shape") else type(each) for each in values])


def random_inputs(kernel: Kernel, sizes: Mapping[str, Any], positive: bool = False) -> list[Any]:
    """Floats are standard normal, or between 0 and 1 if `positive`. Integers are small enough to be indices."""
    call, rng = kernel.signature.bind_sizes(sizes), np.random.default_rng(0)

    def draw(tensor: Buffer) -> np.ndarray:
        shape = call.shapes[tensor]
        if not tensor.dtype.is_float:
            return rng.integers(int(positive), 4, shape)
        return rng.uniform(0.05, 0.95, shape) if positive else rng.standard_normal(shape, np.float32)

    return [
        made_up_argument(draw(param), param.dtype) if isinstance(param, Buffer) else sizes.get(param.name, 1)
        for param in kernel.signature.inputs
    ]


def take_same_inputs(kernel: Kernel, other: Kernel) -> bool:
    def types(each: Kernel) -> list[tuple[Any, str]]:
        return [(param.dtype, repr(getattr(param, "shape", None))) for param in each.signature.inputs]

    return types(kernel) == types(other)


def inputs_on_card(kernel: Kernel, job: Job) -> list[Any]:
    inputs = map(as_torch, job.supplied(kernel) or random_inputs(kernel, job.sizes))
    return [value.npu() if hasattr(value, "npu") else value for value in inputs]


def as_torch(value: Any) -> Any:
    import torch

    if not isinstance(value, np.ndarray):
        return value
    exact = value if value.dtype.kind in "biu" else value.astype(np.float32)
    return torch.from_numpy(exact).to(getattr(torch, value.dtype.name))
