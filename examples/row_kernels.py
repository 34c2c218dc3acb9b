"""Softmax and RMS norm along rows: reductions and broadcasts, a few rows to a block."""

import numpy as np

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def softmax(M, N, rows=2, dtype="float32"):
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows), threads=128) as bx:
            x = T.alloc_fragment((rows, N), "float32")
            peak = T.alloc_fragment((rows,), "float32")
            total = T.alloc_fragment((rows,), "float32")
            T.copy(X[bx * rows, 0], x)
            T.reduce_max(x, peak, dim=1)
            for i, j in T.Parallel(rows, N):
                x[i, j] = T.exp(x[i, j] - peak[i])
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(rows, N):
                x[i, j] /= total[i]
            T.copy(x, Y[bx * rows, 0])

    return main


@tilewright.jit(out_idx=[-1])
def rms_norm(M, N, rows=2, dtype="float32", eps=1e-6):
    @T.prim_func
    def main(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows), threads=128) as bx:
            x = T.alloc_fragment((rows, N), "float32")
            squares = T.alloc_fragment((rows, N), "float32")
            scale = T.alloc_fragment((rows,), "float32")
            T.copy(X[bx * rows, 0], x)
            for i, j in T.Parallel(rows, N):
                squares[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(squares, scale, dim=1)
            for i in T.Parallel(rows):
                scale[i] = T.rsqrt(scale[i] / N + eps)
            for i, j in T.Parallel(rows, N):
                x[i, j] *= scale[i]
            T.copy(x, Y[bx * rows, 0])

    return main


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((1001, 1500), np.float32)
    weights = np.exp(x - x.max(1, keepdims=True))
    np.testing.assert_allclose(softmax(*x.shape)(x), weights / weights.sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(rms_norm(*x.shape)(x), x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6), rtol=1e-5)
    print("softmax and RMS norm match NumPy")
