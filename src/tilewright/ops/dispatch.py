"""Sending a call through PyTorch's dispatcher, where autograd or a tracer must see it. This never imports torch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# Each operator's own function, which takes real tensors and knows nothing of gradients.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def operator(function: Function) -> Function:
    """Makes the function stand for `torch.ops.tilewright.NAME`, which `torch_operators` defines."""
    name, names = function.__name__, function.__code__.co_varnames[: function.__code__.co_argcount]
    FUNCTIONS[name] = function

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if "torch" in sys.modules and len(args) <= len(names) and _is_watched([*args, *keywords.values()]):
            from tilewright.ops import torch_operators

            return torch_operators.call(name, dict(zip(names, args)) | keywords)  # noqa: B905
        return function(*args, **keywords)

    return cast(Function, call)


def _is_watched(values: list[Any]) -> bool:
    import torch

    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if not tensors or torch.compiler.is_compiling():
        return bool(tensors)
    is_recorded = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    is_fake = any(each.is_meta or isinstance(each, torch._subclasses.FakeTensor) for each in tensors)
    return is_recorded or is_fake or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
