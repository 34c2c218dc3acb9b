"""Kernels that reduce each row and then rewrite it.

A row that fits in UB is read once. `long_softmax` reads a row of any length twice: once to reduce it and once
to write it. `columns` is the rows' length, or None to leave it symbolic; `width` is the tile's.
"""

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import add_exponentials, jit

TILE = 8192  # elements for each Vector core, unless one row is longer
LEAST_NORMAL = 2.0**-126


@jit(out_idx=0)
def softmax(dtype: str, width: int, columns: int | None) -> PrimFunc:
    M, N = T.symbolic("M"), columns or T.symbolic("N")
    rows = 2 * min(max(TILE * 3 // 2 // width, 1), 64)  # an even number, since two Vector cores share a block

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
                add_exponentials(x, peak, before, total)
            for at in T.serial(0, N, TILE):
                for i, j in T.Parallel(2, TILE):
                    share = 1 / total[i]  # which is safe, since the total lies between 1 and N
                    Y[block * 2 + i, at + j] = T.exp(T.float32(X[block * 2 + i, at + j]) - peak[i]) * share

    return long_softmax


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
                scale[i] = T.max(scale[i] / 127, LEAST_NORMAL)
            T.copy(scale, Scale[block * rows])
            for at in T.serial(0, N, width):
                T.copy(X[block * rows, at], x)
                for i, j in T.Parallel(rows, width):
                    x[i, j] = T.round(x[i, j] / scale[i])
                T.copy(x, Y[block * rows, at])

    return quantize
