"""Kernels that reduce each row and then rewrite it.

A row that fits in UB is read once. The `long_` kernels walk along a row of any length, once for each reduction and
once more to write it. `columns` is the rows' length, or None to leave it symbolic; `width` is the tile's.
"""

from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import jit

TILE = 8192  # elements for each Vector core, unless one row is longer
CHUNK = 4096  # of a long row that has weights to load beside it


@jit(out_idx=0)
def softmax(dtype: str, width: int, columns: int | None) -> PrimFunc:
    M, N, rows = T.symbolic("M"), columns or T.symbolic("N"), _rows(width, TILE * 3 // 2)  # it has one tile

    @T.prim_func
    def softmax(Y: T.Tensor((M, N), dtype), X: T.Tensor((M, N), dtype)) -> None:
        with T.Kernel(T.ceildiv(M, rows), threads=128) as block:
            x = T.alloc_fragment((rows, width), "float32")
            peak, total = T.alloc_fragment((rows,), "float32"), T.alloc_fragment((rows,), "float32")
            T.copy(X[block * rows, 0], x, pad_value=-T.infinity("float32"))
            T.reduce_max(x, peak, dim=1)
            for i, j in T.Parallel(rows, width):
                x[i, j] = T.exp(x[i, j] - peak[i])
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(rows, width):
                x[i, j] /= total[i]
            T.copy(x, Y[block * rows, 0])

    return softmax


@jit(out_idx=0)
def long_softmax(dtype: str) -> PrimFunc:
    M, N = T.symbolic("M, N")

    @T.prim_func
    def long_softmax(Y: T.Tensor((M, N), dtype), X: T.Tensor((M, N), dtype)) -> None:
        with T.Kernel(T.ceildiv(M, 2), threads=128) as block:
            x = T.alloc_fragment((2, TILE), "float32")
            peak, before = T.alloc_fragment((2,), "float32"), T.alloc_fragment((2,), "float32")
            total = T.alloc_fragment((2,), "float32")
            T.fill(peak, T.min_value("float32"))  # finite, so that a row may start with minus infinity
            T.clear(total)
            for at in T.serial(0, N, TILE):
                T.copy(X[block * 2, at], x, pad_value=-T.infinity("float32"))
                T.copy(peak, before)
                T.reduce_max(x, peak, dim=1, clear=False)
                for i in T.Parallel(2):
                    total[i] *= T.exp(before[i] - peak[i])
                for i, j in T.Parallel(2, TILE):
                    x[i, j] = T.exp(x[i, j] - peak[i])
                T.reduce_sum(x, total, dim=1, clear=False)
            for at in T.serial(0, N, TILE):
                for i, j in T.Parallel(2, TILE):
                    Y[block * 2 + i, at + j] = T.exp(T.float32(X[block * 2 + i, at + j]) - peak[i]) / total[i]

    return long_softmax


@jit(out_idx=0)
def norm(dtype: str, centred: bool, affine: tuple[tuple[str, str], ...], width: int, columns: int | None) -> PrimFunc:
    """Layer norm if `centred`, and else RMS norm. `affine` has the name and type of "Weight", "Bias" or both."""
    M, N, rows = T.symbolic("M"), columns or T.symbolic("N"), _rows(width)
    vectors = {name: T.Tensor((N,), kind) for name, kind in affine}

    @T.prim_func
    def norm(Y: T.Tensor((M, N), dtype), X: T.Tensor((M, N), dtype), eps: T.float32, *rest: vectors) -> None:
        with T.Kernel(T.ceildiv(M, rows), threads=128) as block:
            x, squares = T.alloc_fragment((rows, width), "float32"), T.alloc_fragment((rows, width), "float32")
            total = T.alloc_fragment((rows,), "float32")
            T.copy(X[block * rows, 0], x)
            if centred:
                T.reduce_sum(x, total, dim=1)
                for i, j in T.Parallel(rows, width):
                    x[i, j] = T.if_then_else(j < N, x[i, j] - total[i] / T.float32(N), 0.0)
            for i, j in T.Parallel(rows, width):
                squares[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(squares, total, dim=1)
            for i, j in T.Parallel(rows, width):
                x[i, j] = _affine(x[i, j] * T.rsqrt(total[i] / T.float32(N) + eps), vectors, rest, j)
            T.copy(x, Y[block * rows, 0])

    return norm


@jit(out_idx=0)
def long_norm(dtype: str, centred: bool, affine: tuple[tuple[str, str], ...]) -> PrimFunc:
    M, N = T.symbolic("M, N")
    vectors = {name: T.Tensor((N,), kind) for name, kind in affine}

    @T.prim_func
    def long_norm(Y: T.Tensor((M, N), dtype), X: T.Tensor((M, N), dtype), eps: T.float32, *rest: vectors) -> None:
        with T.Kernel(T.ceildiv(M, 2), threads=128) as block:
            x = T.alloc_fragment((2, CHUNK), "float32")
            total, squares = T.alloc_fragment((2,), "float32"), T.alloc_fragment((2,), "float32")
            T.clear(total)
            T.clear(squares)
            if centred:
                for at in T.serial(0, N, CHUNK):
                    T.copy(X[block * 2, at], x)
                    T.reduce_sum(x, total, dim=1, clear=False)
            for at in T.serial(0, N, CHUNK):
                T.copy(X[block * 2, at], x)
                for i, j in T.Parallel(2, CHUNK):
                    if centred:
                        x[i, j] = T.if_then_else(at + j < N, x[i, j] - total[i] / T.float32(N), 0.0)
                    x[i, j] *= x[i, j]
                T.reduce_sum(x, squares, dim=1, clear=False)
            for at in T.serial(0, N, CHUNK):
                for i, j in T.Parallel(2, CHUNK):
                    value = T.float32(X[block * 2 + i, at + j])
                    offset = value - total[i] / T.float32(N) if centred else value
                    scaled = offset * T.rsqrt(squares[i] / T.float32(N) + eps)
                    Y[block * 2 + i, at + j] = _affine(scaled, vectors, rest, at + j)

    return long_norm


@jit(out_idx=[0, 1])
def quantize(dtype: str) -> PrimFunc:
    """Each row as int8, and the scale that takes 127 back to the row's largest magnitude."""
    M, N, rows, width = T.symbolic("M"), T.symbolic("N"), 8, 1024

    @T.prim_func
    def quantize(Y: T.Tensor((M, N), "int8"), Scale: T.Tensor((M,), "float32"), X: T.Tensor((M, N), dtype)) -> None:
        with T.Kernel(T.ceildiv(M, rows), threads=128) as block:
            x, scale = T.alloc_fragment((rows, width), "float32"), T.alloc_fragment((rows,), "float32")
            T.clear(scale)
            for at in T.serial(0, N, width):
                T.copy(X[block * rows, at], x)
                T.reduce_absmax(x, scale, dim=1, clear=False)
            for i in T.Parallel(rows):
                scale[i] = T.max(scale[i] / 127, 1e-37)
            T.copy(scale, Scale[block * rows])
            for at in T.serial(0, N, width):
                T.copy(X[block * rows, at], x)
                for i, j in T.Parallel(rows, width):
                    x[i, j] = T.round(x[i, j] / scale[i])
                T.copy(x, Y[block * rows, at])

    return quantize


def _rows(width: int, elements: int = TILE) -> int:
    """An even number, since two Vector cores share a block."""
    return 2 * min(max(elements // width, 1), 64)


def _affine(value: Any, names: Any, vectors: Any, column: Any) -> Any:
    for name, vector in zip(names, vectors, strict=True):
        value = value * T.float32(vector[column]) if name == "Weight" else value + T.float32(vector[column])
    return value
