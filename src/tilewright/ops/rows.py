"""Operators along one axis."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tilewright.ops.arguments import dim_last, dim_restored, flag, in_rows, matrix
from tilewright.ops.dispatch import operator
from tilewright.ops.kernels import gradients, norms, scans
from tilewright.ops.kernels import rows as kernels
from tilewright.ops.kernels import topk as sorting
from tilewright.runtime.array_ops import copied, dense, empty, flat, full, is_empty, type_name
from tilewright.runtime.operands import FLOATS, integer, like, number, require_shape, view

_RMS_EPS = 2.0**-23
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


@operator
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


@operator
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axis, or as many as `weight` or `bias` has."""
    return _normalised(x, True, {"weight": weight, "bias": bias}, eps)


@operator
def rms_norm(x: Any, weight: Any = None, eps: float | None = None) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the same axes. By default `eps` is float32's epsilon."""
    return _normalised(x, False, {"weight": weight}, _RMS_EPS if eps is None else eps)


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


@operator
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


@operator
def argmax(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    """The int64 position of the first largest element along `dim`, or among all. NaN is the largest of all."""
    array, keepdim = view(x, "x"), flag(keepdim, "keepdim")
    swapped = flat(array) if dim is None else dim_last(array, dim)
    if not 0 < swapped.shape[-1] <= _LONGEST_TOPK_ROW:
        raise ValueError(f"x has {swapped.shape[-1]} elements along dim, but must have from 1 to {_LONGEST_TOPK_ROW}")
    rows = in_rows(swapped.reshape(-1, swapped.shape[-1]))
    width = next((width for width in _WIDTHS[:2] if width >= rows.shape[1]), _WIDTHS[-1])
    found = scans.argmax(type_name(array), width)(rows).reshape(*swapped.shape[:-1], 1)
    if dim is None or not array.ndim:
        return like(x, found.reshape((1,) * array.ndim * keepdim))
    found = dense(found.swapaxes(dim, -1))
    return like(x, found if keepdim else found.squeeze(dim))


@operator
def cumsum(x: Any, dim: int = -1) -> Any:
    """The running sums along `dim`. Those of integers and bools are int64."""
    return _running_sums(x, dim, reverse=False)


def cumsum_gradient(gradient: Any, dim: int) -> Any:
    return _running_sums(gradient, dim, reverse=True)


def _running_sums(x: Any, dim: int, *, reverse: bool) -> Any:
    array = view(x, "x", (*FLOATS, "bool", "int8", "uint8", "int16", "int32", "int64"))
    length, dtype = dim_last(array, dim).shape[-1], type_name(array)
    result = empty(array.shape, array, dtype if dtype in FLOATS else "int64")
    if not is_empty(array):
        after = math.prod(array.shape[dim % max(array.ndim, 1) + 1 :])
        shape = (-1, length) if after == 1 else (-1, length, after)
        kernel = scans.scan(dtype, type_name(result), "sum", after == 1, after == 1 and length > 1024, reverse)
        kernel(result.reshape(shape), dense(array).reshape(shape))
    return like(x, result)


def _gradient_width(columns: int) -> int:
    return 128 if columns <= 128 else 1024


def softmax_gradient(gradient: Any, result: Any, dim: int) -> Any:
    array = view(result, "result")
    swapped = dim_last(array, dim)
    if is_empty(array):
        return like(result, copied(array))
    kernel = gradients.softmax(type_name(array), _gradient_width(swapped.shape[-1]))
    rows = kernel(matrix(dim_last(view(gradient, "gradient"), dim)), matrix(swapped))
    return like(result, dim_restored(rows.reshape(swapped.shape), dim, array))


def norm_gradients(gradient: Any, x: Any, weight: Any, bias: Any, eps: float | None, centred: bool) -> list[Any]:
    """Those of x, the weight and the bias. Of one that is not given, it is empty."""
    array, vectors = view(x, "x"), [None if each is None else view(each, "weight") for each in (weight, bias)]
    axes = max(next((each.ndim for each in vectors if each is not None), 1), 1)
    rows, incoming = matrix(array, "x", axes), matrix(view(gradient, "gradient"), "gradient", axes)
    factors, offsets = (full(rows.shape[1:], 1, array) if each is None else flat(each) for each in vectors)
    kernel = gradients.norm(
        type_name(array), centred, type_name(factors), type_name(offsets), _gradient_width(rows.shape[1])
    )
    results = zip(kernel(incoming, rows, factors, _RMS_EPS if eps is None else eps), (array, *vectors), strict=True)
    return [like(x, empty((0,), array) if own is None else each.reshape(own.shape)) for each, own in results]
