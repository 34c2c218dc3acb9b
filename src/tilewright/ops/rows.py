"""Operators along one axis."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tilewright.ops.arguments import dim_last, dim_restored, flag, integer, matrix
from tilewright.ops.kernels import rows as kernels
from tilewright.ops.kernels.topk import topk as topk_kernel
from tilewright.runtime.operands import like, number, require_shape, view

_WIDTHS = (128, 1024, 4096, 8192)
_WORTH_SPECIALISING = 1 << 20  # elements, from which the rows' length is built into the kernel
_MOST_PLACES = 2**31 - 2**13


class TopK(NamedTuple):
    values: Any
    indices: Any


def tiling(rows: int, columns: int) -> tuple[int, int | None] | None:
    """The tile's width and the length to build in, or None for long rows. Small problems share a few kernels."""
    if columns > _WIDTHS[-1]:
        return None
    if rows * columns >= _WORTH_SPECIALISING:
        return columns, columns
    return next(width for width in _WIDTHS if width >= columns), None


def softmax(x: Any, dim: int = -1) -> Any:
    """`exp(x)`, scaled to add up to 1 along `dim`."""
    array = view(x, "x")
    turned = dim_last(array, dim)
    rows, dtype = matrix(turned), array.dtype.name
    if not rows.size:
        return like(x, array.copy())
    tile = tiling(*rows.shape)
    kernel = kernels.softmax(dtype, *tile) if tile else kernels.long_softmax(dtype)
    return like(x, dim_restored(kernel(rows).reshape(turned.shape), dim, array))


def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axis, or as many as `weight` or `bias` has."""
    return _normalised(x, True, {"weight": weight, "bias": bias}, eps)


def rms_norm(x: Any, weight: Any = None, eps: float | None = None) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the same axes. By default `eps` is float32's epsilon."""
    return _normalised(x, False, {"weight": weight}, 2.0**-23 if eps is None else eps)


def _normalised(x: Any, centred: bool, given: dict[str, Any], eps: float) -> Any:
    array, eps = view(x, "x"), number(eps, "eps")
    if not eps >= 0:
        raise ValueError(f"eps must be at least 0, not {eps}")
    vectors = {name: view(value, name) for name, value in given.items() if value is not None}
    axes = max(next((vector.ndim for vector in vectors.values()), 1), 1)
    for name, vector in vectors.items():
        require_shape(vector, name, array.shape[-axes:])
    rows = matrix(array, "x", axes)
    if not rows.size:
        return like(x, array.copy())
    design = (array.dtype.name, centred, tuple((name.title(), vector.dtype.name) for name, vector in vectors.items()))
    tile = tiling(*rows.shape)
    kernel = kernels.norm(*design, *tile) if tile else kernels.long_norm(*design)
    return like(x, kernel(rows, eps, *(vector.ravel() for vector in vectors.values())).reshape(array.shape))


def topk(x: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> TopK:
    """The `k` largest or smallest along `dim`, always in order, and their int64 indices. NaN is the largest of all."""
    array, largest = view(x, "x"), flag(largest, "largest")
    flag(sorted, "sorted")
    turned = dim_last(array, dim)
    if turned.shape[-1] > _MOST_PLACES:
        raise ValueError(f"x has {turned.shape[-1]} elements along dim, and topk counts places in 32 bits")
    rows, k = matrix(turned), integer(k, "k", 0, turned.shape[-1])
    results = np.empty((len(rows), k), array.dtype), np.empty((len(rows), k), np.int64)
    if len(rows) and k:
        kept = 64 if k <= 64 else 1024
        topk_kernel(array.dtype.name, largest, kept, 256 if rows.shape[1] <= 256 else 2048)(*results, rows)
    return TopK(*(like(x, dim_restored(each.reshape(*turned.shape[:-1], k), dim, array)) for each in results))
