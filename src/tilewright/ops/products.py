"""Operators that run on the Cube."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tilewright.chips import Chip, get_chip
from tilewright.ops.arguments import choice, flag, integer, matrix
from tilewright.ops.kernels.attention import attention as attention_kernel
from tilewright.ops.kernels.rows import quantize
from tilewright.runtime.operands import FLOATS, like, number, require_shape, view
from tilewright.templates import Activation, DatatypePolicy, Dequantize, GemmKernel, HardwarePolicy

_FEW_QUERIES = 16


@functools.cache
def _gemm(chip: Chip, types: tuple[str, str], scaled: bool, biased: bool, activation: Activation | None) -> GemmKernel:
    steps = [Dequantize(per_row=True) if scaled else None, "bias" if biased else None, activation]
    return GemmKernel(datatype=DatatypePolicy(*types), hardware=HardwarePolicy(chip), epilogue=steps, trans_b=True)


def _layer(x: np.ndarray, weight: Any, dtype: str, bias: Any, activation: Any) -> tuple[Any, list[np.ndarray], Any]:
    """The checked weight, a list of the bias if there is one, and the activation."""
    weights = view(weight, "weight", [dtype], [2])
    require_shape(weights, "weight", (len(weights), *x.shape[-1:]) if x.ndim else weights.shape)
    if activation is not None and not isinstance(activation, str):
        raise TypeError(f"activation must be a name, not {type(activation).__name__}")
    biases = [] if bias is None else [view(bias, "bias")]
    return weights, biases, None if activation is None else Activation(activation)


def linear(x: Any, weight: Any, bias: Any = None, activation: str | None = None) -> Any:
    """`activation(x @ weight.T + bias)` in one launch: relu, gelu, gelu_tanh, silu, sigmoid or tanh."""
    array = view(x, "x")
    weights, biases, function = _layer(array, weight, array.dtype.name, bias, activation)
    gemm = _gemm(get_chip(), (array.dtype.name,) * 2, False, bool(biases), function)
    return like(x, gemm(matrix(array), weights, *biases).reshape(*array.shape[:-1], len(weights)))


def quantized_linear(
    x: Any,
    weight: Any,
    scale: Any,
    bias: Any = None,
    activation: str | None = None,
    *,
    x_scale: Any = None,
    dtype: Any = None,
) -> Any:
    """`linear(x * x_scale, weight * scale, bias, activation)`, with the product taken in int8.

    `scale` is a number, or one for each row of the int8 `weight`; `x_scale` is the same for an int8 x. A float x is
    first quantised row by row. The result has type `dtype`: by default that of a float x, and else float16.
    """
    array = view(x, "x", ["int8", *FLOATS])
    weights, biases, function = _layer(array, weight, "int8", bias, activation)
    rows, scales, is_float = matrix(array), _scales(scale, "scale", weights.shape[:1]), array.dtype != np.int8
    default = array.dtype.name if is_float else "float16"
    output = choice(default if dtype is None else _type_name(dtype), "dtype", FLOATS)
    if is_float and x_scale is not None:
        raise ValueError(f"x_scale goes with an int8 x, and this one is {array.dtype.name}")
    row_scales = _scales(1.0 if x_scale is None else x_scale, "x_scale", array.shape[:-1])
    if is_float:
        rows, row_scales = quantize(array.dtype.name)(rows) if rows.size else (rows.astype(np.int8), row_scales)
    gemm = _gemm(get_chip(), ("int8", output), True, bool(biases), function)
    return like(x, gemm(rows, weights, scales, row_scales, *biases).reshape(*array.shape[:-1], len(weights)))


def _type_name(dtype: Any) -> str:
    """Of a name, or of a type of NumPy's or torch's."""
    return getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")


def _scales(value: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if not getattr(value, "ndim", 0):
        return np.full(shape, number(value, name), np.float32).ravel()
    array = view(value, name)
    require_shape(array, name, (*shape, 1) if array.ndim > len(shape) else shape)
    return array.ravel()


def _attention_tile(queries: int, depth: int, itemsize: int) -> tuple[int, int, int]:
    """Queries, keys and depth of a step. Decoding has only a few queries."""
    k = min(-(-depth // 16) * 16, 512 // itemsize)
    side = 128 if k * itemsize <= 256 else 64
    return (_FEW_QUERIES if queries <= _FEW_QUERIES else side, 2 * side, k)


def attention(
    q: Any,
    k: Any,
    v: Any,
    is_causal: bool = False,
    scale: float | None = None,
    *,
    q_lengths: Any = None,
    kv_lengths: Any = None,
    alignment: str = "upper_left",
) -> Any:
    """`softmax(q @ k.T * scale) @ v` on `[batch, heads, length, depth]`. Groups of q's heads may share one of k's.

    The lengths say how much of each sequence in the batch is real. A causal mask starts from the first query and key,
    or with `alignment="lower_right"` ends at the last real ones. A query that is padding or sees no key gives zeros.
    """
    queries = view(q, "q", ranks=[4])
    keys, values = view(k, "k", [queries.dtype.name], [4]), view(v, "v", [queries.dtype.name], [4])
    (batch, heads, length, depth), (_, sources, kv_length, _), v_depth = queries.shape, keys.shape, values.shape[3]
    require_shape(keys, "k", (batch, sources, kv_length, depth))
    require_shape(values, "v", (batch, sources, kv_length, v_depth))
    if heads % sources if sources else heads:
        raise ValueError(f"k has {sources} heads, which must divide the {heads} of q")
    choice(alignment, "alignment", ("upper_left", "lower_right"))
    causal = alignment if flag(is_causal, "is_causal") else None
    factor = max(depth, 1) ** -0.5 if scale is None else number(scale, "scale")
    counts = [_lengths(q_lengths, "q_lengths", batch, length), _lengths(kv_lengths, "kv_lengths", batch, kv_length)]
    shape = (batch, heads, length, v_depth)
    if 0 in (*shape, kv_length):
        return like(q, np.zeros(shape, queries.dtype))
    if depth == 0:
        queries, keys = (np.zeros((*each.shape[:3], 1), each.dtype) for each in (queries, keys))

    group = heads // sources
    if length == 1 and causal == "lower_right":
        causal = None
    if causal is None and q_lengths is None:  # a group's queries see the same keys, so they share the loads of those
        queries, counts[0], group = queries.reshape(batch, sources, group * length, -1), [group * length] * batch, 1
    ragged = q_lengths is not None or kv_lengths is not None
    table = [np.array(counts, np.int32).T.repeat(sources, axis=0)] if ragged else []
    tile = _attention_tile(queries.shape[2], max(depth, v_depth), queries.itemsize)
    kernel = attention_kernel(queries.dtype.name, queries.shape[3], v_depth, tile, causal, ragged)
    stacks = (np.ascontiguousarray(each).reshape(-1, *each.shape[2:]) for each in (queries, keys, values))
    return like(q, kernel(*stacks, group, factor, *map(np.ascontiguousarray, table)).reshape(shape))


def _lengths(given: Any, name: str, batch: int, most: int) -> list[int]:
    if given is None:
        return [most] * batch
    listed = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(listed, list | tuple):
        raise TypeError(f"{name} must be a sequence of integers, not {type(listed).__name__}")
    if len(listed) != batch:
        raise ValueError(f"{name} must have one length for each of the {batch} in the batch, not {len(listed)}")
    return [integer(each, f"each of {name}", 0, most) for each in listed]
