"""Products whose operands are put together on the way to the Cube: 4-bit weights, and a convolution's windows."""

from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import jit, rows_of

FEW_ROWS = 16  # a kernel with a tile of so many rows takes no more


@jit(out_idx=0)
def int4_linear(dtype: str, m: int, N: int, K: int, group: int, scale_type: str, bias_type: str | None) -> PrimFunc:
    """The Vector cores scale each tile of weights, and hand it to the Cube."""
    M, n = T.symbolic("M"), 128
    k = (
        group * min(128 // group, 8)
        if group <= 128
        else next(size for size in (256, 128, 64, 32, 16, 2) if group % size == 0)
    )
    data, scales = rows_of("x", (M, K), dtype), T.Tensor((N, K // group), scale_type)
    optional = {"Bias": T.Tensor((N,), bias_type)} if bias_type else {}

    @T.prim_func
    def int4_linear(
        Y: T.Tensor((M, N), dtype), X: data, W: T.Tensor((N, K), "int4"), Scales: scales, *rest: optional
    ) -> None:
        with T.Kernel(T.ceildiv(N, n), 1 if m == FEW_ROWS else T.ceildiv(M, m), threads=128) as (bx, by):
            x, w, acc = (
                T.alloc_shared((m, k), dtype),
                T.alloc_shared((n, k), dtype),
                T.alloc_fragment((m, n), "float32"),
            )
            packed, working = (
                T.alloc_shared((n, k), "int4"),
                "float16" if dtype == scale_type == "float16" else "float32",
            )
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(K, k), num_stages=2):
                T.copy(X[by * m, step * k], x)
                T.copy(W[bx * n, step * k], packed)
                for first in list(range(0, k, group)):
                    for i, j in T.Parallel(n, min(k, group)):
                        scale = Scales[bx * n + i, (step * k + first) // group]
                        w[i, first + j] = T.cast(packed[i, first + j], working) * T.cast(scale, working)
                T.gemm(x, w, acc, transpose_B=True)
            if bias_type:
                for i, j in T.Parallel(m, n):
                    acc[i, j] += T.float32(rest[0][bx * n + j])
            T.copy(acc, Y[by * m, bx * n])

    return int4_linear


class Windows(NamedTuple):
    """Those of an NHWC image, whose batch is 0 if it is symbolic. The other fields are for height and width."""

    image: tuple[int, ...]
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...]

    @property
    def counts(self) -> list[int]:
        axes = zip(self.image[1:3], *self[1:], strict=True)
        return [(length + 2 * pad - gap * (size - 1) - 1) // step + 1 for length, size, step, gap, pad in axes]

    @property
    def matrix(self) -> tuple[int, int]:
        """The shape of the matrix that has a row for each window."""
        return self.image[0] * self.counts[0] * self.counts[1], self.size[0] * self.size[1] * self.image[3]

    @property
    def step(self) -> int:
        """A tile's columns. The channels fill whole blocks of 32 bytes."""
        return next(k for k in (64, 32, 16, 8) if self.image[3] % k == 0)

    @T.macro
    def load(self, X: Any, tile: Any, down: Any, across: Any) -> None:
        """One tile of the matrix."""
        (m, k), (height, width), channels = tile.shape, self.counts, self.image[3]
        is_square = all(first == second for first, second in self[1:]) and self.dilation[0] == 1
        if is_square and self.image[0] and X.dtype != "float32" and height * width % m == 0:  # which suits Load3D
            T.im2col(X, tile, down, across, *(pair[0] for pair in self[1:]))
        else:
            tap, first = across * k // channels, across * k % channels
            for i, j in T.Parallel(m, k):
                row = down * m + i
                y = row // width % height * self.stride[0] + tap // self.size[1] * self.dilation[0] - self.padding[0]
                x = row % width * self.stride[1] + tap % self.size[1] * self.dilation[1] - self.padding[1]
                tile[i, j] = X[row // (height * width), y, x, first + j]


@jit(out_idx=0)
def convolution(dtype: str, windows: Windows, filters: int, bias_type: str | None) -> PrimFunc:
    (M, K), m, n, k = windows.matrix, 128, min(T.ceildiv(filters, 16) * 16, 128), windows.step
    image, weights = T.Tensor(windows.image, dtype), T.Tensor((filters, K), dtype)
    optional = {"Bias": T.Tensor((filters,), bias_type)} if bias_type else {}

    @T.prim_func
    def convolution(Y: T.Tensor((M, filters), dtype), X: image, W: weights, *rest: optional) -> None:
        with T.Kernel(T.ceildiv(filters, n), T.ceildiv(M, m), threads=128) as (bx, by):
            x, w, acc = (
                T.alloc_shared((m, k), dtype),
                T.alloc_shared((n, k), dtype),
                T.alloc_fragment((m, n), "float32"),
            )
            T.clear(acc)
            for step in T.Pipelined(K // k, num_stages=2):
                windows.load(X, x, by, step)
                T.copy(W[bx * n, step * k], w)
                T.gemm(x, w, acc, transpose_B=True)
            if bias_type:
                for i, j in T.Parallel(m, n):
                    acc[i, j] += T.float32(rest[0][bx * n + j])
            T.copy(acc, Y[by * m, bx * n])

    return convolution


@jit(out_idx=0)
def filter_gradient(dtype: str, windows: Windows, filters: int) -> PrimFunc:
    (M, K), m, n, k = windows.matrix, 128, min(T.ceildiv(filters, 16) * 16, 128), windows.step

    @T.prim_func
    def filter_gradient(
        dW: T.Tensor((filters, K), dtype), X: T.Tensor(windows.image, dtype), dY: T.Tensor((M, filters), dtype)
    ) -> None:
        with T.Kernel(K // k, T.ceildiv(filters, n), threads=128) as (bx, by):
            x, dy, acc = (
                T.alloc_shared((m, k), dtype),
                T.alloc_shared((m, n), dtype),
                T.alloc_fragment((n, k), "float32"),
            )
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(M, m), num_stages=2):
                windows.load(X, x, step, bx)
                T.copy(dY[step * m, by * n], dy)
                T.gemm(dy, x, acc, transpose_A=True)
            T.copy(acc, dW[by * n, bx * k])

    return filter_gradient
