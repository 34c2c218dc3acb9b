"""Random numbers. Each launch takes a seed from PyTorch's generator, but the numbers are not those of eager PyTorch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilewright.backend.rules.table import rule
from tilewright.backend.tasks import SEED, Tasks, Unsupported
from tilewright.backend.values import Value, apply
from tilewright.ops.kernels import pointwise


def _draws(tasks: Tasks, shape: Sequence[int], distribution: str, generator: Any = None, **layout: Any) -> Value:
    if generator is not None:
        raise Unsupported("it has a generator of its own")
    target = tasks.allocate([math.prod(shape)], "float32")
    tasks.call(pointwise.draws, (distribution,), [target], target, SEED)
    return Value.of(target).split(shape)


@rule("rand")
def rand(tasks: Tasks, shape: Sequence[int], **options: Any) -> Value:
    """A whole number of the type's steps, so that none is rounded up to 1."""
    steps = 2.0 ** {"float32": 24, "float16": 11, "bfloat16": 8}[tasks.dtype]
    return (apply("ceil", _draws(tasks, shape, "uniform", **options) * steps) - 1) * (1 / steps)


@rule("randn")
def randn(tasks: Tasks, shape: Sequence[int], **options: Any) -> Value:
    return _draws(tasks, shape, "normal", **options)


@rule("rand_like")
def rand_like(tasks: Tasks, x: Value, **options: Any) -> Value:
    return rand(tasks, x.shape, **options)


@rule("randn_like")
def randn_like(tasks: Tasks, x: Value, **options: Any) -> Value:
    return randn(tasks, x.shape, **options)


@rule("uniform")
def uniform(tasks: Tasks, x: Value, least: float = 0, most: float = 1, **options: Any) -> Value:
    return rand(tasks, x.shape, **options) * (most - least) + least


@rule("bernoulli")
def bernoulli(tasks: Tasks, x: Value, p: Any = None, **options: Any) -> Value:
    chance = x if p is None else p
    return _draws(tasks, x.shape, "uniform", **options) <= (
        chance.to("float32") if isinstance(chance, Value) else chance
    )
