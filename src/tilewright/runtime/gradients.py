"""Keeping autograd honest. Kernels have no derivative, so a gradient must never pass through one unnoticed."""

from __future__ import annotations

import sys
from typing import Any

REMEDY = "Use torch.no_grad() or .detach(), or give the kernel a backward with tilewright.register_torch_op"


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def has_tangent(tensor: Any) -> bool:
    """Whether forward-mode differentiation is following this tensor."""
    forward = sys.modules["torch"].autograd.forward_ad
    return forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None


def is_recorded(value: Any) -> bool:
    """Whether autograd would record an operation on this value for a backward pass."""
    return is_torch(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled()


def refuse_gradient(value: Any, name: str) -> None:
    """Raises `ValueError` if autograd is following the value, since a kernel would drop its part of the gradient."""
    if is_recorded(value) or (is_torch(value) and has_tangent(value)):
        raise ValueError(f"{name} needs a gradient, which a kernel cannot give. {REMEDY}")


def note_written(value: Any) -> None:
    """Call this after writing a tensor in place. A backward pass that saved its old values then fails."""
    if is_torch(value) and not value.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(value)
