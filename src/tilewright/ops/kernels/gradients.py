"""The gradients of the activations, of softmax and of the norms."""

import math
from collections.abc import Callable
from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import jit
from tilewright.templates import Activation

_BLOCK = 4096
_TANH_FACTOR, _CUBIC = math.sqrt(8 / math.pi), 0.044715


def _gated_slope(x: Any, inner: Any, inner_slope: Any) -> Any:
    """That of `x * sigmoid(inner)`."""
    gate = T.sigmoid(inner)
    return gate + x * gate * (1 - gate) * inner_slope


_SLOPES: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: T.if_then_else(x <= 0, 0.0, 1.0),
    "gelu": lambda x: 0.5 * (1 + T.erf(x * math.sqrt(0.5))) + x * T.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
    "gelu_tanh": lambda x: _gated_slope(
        x, _TANH_FACTOR * (x + _CUBIC * x * x * x), _TANH_FACTOR * (1 + 3 * _CUBIC * x * x)
    ),
    "silu": lambda x: _gated_slope(x, x, 1.0),
    "sigmoid": lambda x: T.sigmoid(x) * (1 - T.sigmoid(x)),
    "tanh": lambda x: 1 - T.tanh(x) * T.tanh(x),
}


@jit()
def activation(dtype: str, name: str, gated: bool) -> PrimFunc:
    n, function = T.symbolic("n"), Activation(name)
    data = T.Tensor((n,), dtype)
    second = {"dUp": data, "Up": data} if gated else {}

    @T.prim_func
    def activation_backward(dY: data, dX: data, X: data, *rest: second) -> None:
        with T.Kernel(T.ceildiv(n, _BLOCK), threads=128) as block:
            for i in T.Parallel(_BLOCK):
                at = block * _BLOCK + i
                x, dy = T.float32(X[at]), T.float32(dY[at])
                dX[at] = _SLOPES[name](x) * (dy * T.float32(rest[1][at]) if gated else dy)
                if gated:
                    rest[0][at] = dy * function.apply(x, 0, at)

    return activation_backward


@T.macro
def _row_sums(term: Callable[[Any, Any], Any], rows: int, width: int, length: Any) -> Any:
    """For each row of a block, the sum of a function of that row and the column."""
    terms, totals = T.alloc_fragment((rows, width), "float32"), T.alloc_fragment((rows,), "float32")
    T.clear(totals)
    for at in T.serial(0, length, width):
        for i, j in T.Parallel(rows, width):
            terms[i, j] = T.if_then_else(at + j < length, term(i, at + j), 0.0)
        T.reduce_sum(terms, totals, dim=1, clear=False)
    return totals


@jit(out_idx=0)
def softmax(dtype: str, width: int) -> PrimFunc:
    M, N = T.symbolic("M, N")
    data, rows = T.Tensor((M, N), dtype), _BLOCK // width

    @T.prim_func
    def softmax_backward(dX: data, dY: data, Y: data) -> None:
        with T.Kernel(T.ceildiv(M, rows), threads=1, is_npu=True) as block:
            top = block * rows
            dots = _row_sums(lambda i, j: T.float32(dY[top + i, j]) * T.float32(Y[top + i, j]), rows, width, N)
            for at in T.serial(0, N, width):
                for i, j in T.Parallel(rows, width):
                    dX[top + i, at + j] = (T.float32(dY[top + i, at + j]) - dots[i]) * T.float32(Y[top + i, at + j])

    return softmax_backward


@jit(out_idx=[0, 1, 2])
def norm(dtype: str, centred: bool, weight_type: str, bias_type: str, width: int) -> PrimFunc:
    """Blocks of rows make dX. Then blocks of columns add up the other two gradients, always in one order."""
    M, N = T.symbolic("M, N")
    data, weights, rows = T.Tensor((M, N), dtype), T.Tensor((N,), weight_type), _BLOCK // width

    @T.prim_func
    def norm_backward(
        dX: data, dWeight: weights, dBias: T.Tensor((N,), bias_type), dY: data, X: data, Weight: weights, eps: T.float32
    ) -> None:
        Mean, Scale = T.alloc_global((M,), "float32"), T.alloc_global((M,), "float32")
        with T.Kernel(T.ceildiv(M, rows), threads=1, is_npu=True) as block:
            top, count = block * rows, T.float32(N)
            slope = lambda i, j: T.float32(dY[top + i, j]) * T.float32(Weight[j])  # noqa: E731
            sums = _row_sums(lambda i, j: T.float32(X[top + i, j]), rows, width, N if centred else 0)
            slopes = _row_sums(slope, rows, width, N if centred else 0)
            offset = lambda i, j: T.float32(X[top + i, j]) - sums[i] / count  # noqa: E731
            scale = _row_sums(lambda i, j: offset(i, j) * offset(i, j), rows, width, N)
            dots = _row_sums(lambda i, j: slope(i, j) * offset(i, j), rows, width, N)
            for i in T.Parallel(rows):
                scale[i] = T.rsqrt(scale[i] / count + eps)
                dots[i] *= scale[i] * scale[i] / count
                Mean[top + i] = sums[i] / count
                Scale[top + i] = scale[i]
            for at in T.serial(0, N, width):
                for i, j in T.Parallel(rows, width):
                    dX[top + i, at + j] = (slope(i, at + j) - slopes[i] / count - offset(i, at + j) * dots[i]) * scale[
                        i
                    ]
        with T.Kernel(T.ceildiv(N, 128), threads=1, is_npu=True) as block:
            first, terms = block * 128, T.alloc_fragment((64, 128), "float32")
            dweight, dbias = T.alloc_fragment((128,), "float32"), T.alloc_fragment((128,), "float32")
            T.clear(dweight)
            T.clear(dbias)
            for row in T.serial(0, M, 64):
                T.copy(dY[row, first], terms)
                T.reduce_sum(terms, dbias, dim=0, clear=False)
                for i, j in T.Parallel(64, 128):
                    terms[i, j] *= (T.float32(X[row + i, first + j]) - Mean[row + i]) * Scale[row + i]
                T.reduce_sum(terms, dweight, dim=0, clear=False)
            T.copy(dweight, dWeight[first])
            T.copy(dbias, dBias[first])

    return norm_backward


@jit(out_idx=0)
def column_sums(dtype: str, result: str) -> PrimFunc:
    """The gradient of a bias."""
    M, N = T.symbolic("M, N")

    @T.prim_func
    def column_sums(Sums: T.Tensor((N,), result), X: T.Tensor((M, N), dtype)) -> None:
        with T.Kernel(T.ceildiv(N, 128), threads=1, is_npu=True) as block:
            terms, sums = T.alloc_fragment((64, 128), "float32"), T.alloc_fragment((128,), "float32")
            T.clear(sums)
            for row in T.serial(0, M, 64):
                T.copy(X[row, block * 128], terms)
                T.reduce_sum(terms, sums, dim=0, clear=False)
            T.copy(sums, Sums[block * 128])

    return column_sums
