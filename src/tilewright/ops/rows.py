"""Operators along one axis."""

from __future__ import annotations

from typing import Any, NamedTuple

from tilewright.ops.arguments import dim_last, dim_restored, flag, matrix
from tilewright.ops.kernels import norms
from tilewright.ops.kernels import rows as kernels
from tilewright.ops.kernels import topk as sorting
from tilewright.runtime.array_ops import copied, empty, flat, is_empty, type_name
from tilewright.runtime.operands import integer, like, number, require_shape, view

_WIDTHS = (128, 1024, 4096, 8192)
_WORTH_SPECIALISING = 1 << 20  # elements, from which the rows' length is built into the kernel
_LONGEST_TOPK_ROW = 2**31 - 2**13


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
    swapped = dim_last(array, dim)
    rows, dtype = matrix(swapped), type_name(array)
    if is_empty(rows):
        return like(x, copied(array))
    tile = tiling(*rows.shape)
    kernel = kernels.softmax(dtype, *tile) if tile else kernels.long_softmax(dtype)
    return like(x, dim_restored(kernel(rows).reshape(swapped.shape), dim, array))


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
    vectors = {name: view(value, name, beside=array) for name, value in given.items() if value is not None}
    axes = max(next((vector.ndim for vector in vectors.values()), 1), 1)
    for name, vector in vectors.items():
        require_shape(vector, name, array.shape[-axes:])
    rows = matrix(array, "x", axes)
    if is_empty(rows):
        return like(x, copied(array))
    design = (type_name(array), centred, tuple((name.title(), type_name(vector)) for name, vector in vectors.items()))
    tile = tiling(*rows.shape)
    kernel = norms.norm(*design, *tile) if tile else norms.long_norm(*design)
    return like(x, kernel(rows, eps, *map(flat, vectors.values())).reshape(array.shape))


def topk(x: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> TopK:
    """The `k` largest or smallest along `dim`, always in order, and their int64 indices. NaN is the largest of all."""
    array, largest = view(x, "x"), flag(largest, "largest")
    flag(sorted, "sorted")
    swapped = dim_last(array, dim)
    if swapped.shape[-1] > _LONGEST_TOPK_ROW:
        raise ValueError(f"x has {swapped.shape[-1]} elements along dim, and topk counts positions in 32 bits")
    rows, k = matrix(swapped), integer(k, "k", 0, swapped.shape[-1])
    results = empty((len(rows), k), array), empty((len(rows), k), array, "int64")
    if len(rows) and k:
        sorting.topk(*sorting.settings(type_name(array), largest, k, rows.shape[1]))(*results, rows)
    return TopK(*(like(x, dim_restored(each.reshape(*swapped.shape[:-1], k), dim, array)) for each in results))
