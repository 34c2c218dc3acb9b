"""Activations and rotary embedding."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.ops.arguments import choice, flag
from tilewright.ops.kernels import pointwise as kernels
from tilewright.runtime.operands import like, require_shape, view

_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


def gelu(x: Any, approximate: str = "none") -> Any:
    """`x` times the normal distribution's integral up to `x`, or with `approximate="tanh"` the usual estimate of it."""
    return like(x, _activated(_GELUS[choice(approximate, "approximate", _GELUS)], view(x, "x")))


def swiglu(x: Any, up: Any = None) -> Any:
    """`silu(x) * up`. With no `up`, the two are the first and the second half of x's last axis."""
    array = view(x, "x")
    if up is None:
        half = _half_depth(array)
        return like(x, _activated("silu", array[..., :half], array[..., half:]))
    second = view(up, "up", [array.dtype.name])
    require_shape(second, "up", array.shape)
    return like(x, _activated("silu", array, second))


def rotary_embedding(x: Any, cos: Any, sin: Any, interleaved: bool = False) -> Any:
    """`x * cos + rotate_half(x) * sin`: turns element j with j + depth / 2, or if `interleaved` 2j with 2j + 1.

    The tables' last axis has an entry for each pair or for each element, and their other axes broadcast against x's.
    """
    array, cosines, interleaved = view(x, "x"), view(cos, "cos"), flag(interleaved, "interleaved")
    sines, half = view(sin, "sin", [cosines.dtype.name]), _half_depth(array)
    require_shape(sines, "sin", cosines.shape)
    *sizes, angles = (1,) * (array.ndim - cosines.ndim) + cosines.shape
    fits = 0 < cosines.ndim <= array.ndim and all(
        size in (1, own) for size, own in zip(sizes, array.shape, strict=False)
    )
    if not fits or angles not in (half, 2 * half):
        raise ValueError(
            f"cos must end in {half} or {2 * half} and broadcast against x's shape {array.shape}, not {cosines.shape}"
        )
    if not array.size:
        return like(x, array.copy())
    order = [*sorted(range(len(sizes)), key=lambda axis: sizes[axis] > 1), len(sizes)]  # the tables' own axes go last
    turned, length, sides = array.transpose(order), cosines.size // angles, angles // half
    if interleaved:
        kernel = kernels.rotary_neighbours(array.dtype.name, cosines.dtype.name, sides)
        head, table = (length * 2 * half,), (-1,)
    else:
        kernel = kernels.rotary_halves(array.dtype.name, cosines.dtype.name, half, sides)
        head, table = (length, 2, half), (length, sides, half)
    tables = (each.ravel().reshape(table) for each in (cosines, sines))
    result = kernel(turned.ravel().reshape(-1, *head), *tables).reshape(turned.shape)
    return like(x, np.ascontiguousarray(result.transpose(np.argsort(order))))


def _activated(name: str, x: np.ndarray, *up: np.ndarray) -> np.ndarray:
    if not x.size:
        return x.copy()
    return kernels.activation(x.dtype.name, name, bool(up))(*(each.ravel() for each in (x, *up))).reshape(x.shape)


def _half_depth(x: np.ndarray) -> int:
    if not x.ndim or x.shape[-1] % 2:
        raise ValueError(f"x must have a last axis of even length, not shape {x.shape}")
    return x.shape[-1] // 2
