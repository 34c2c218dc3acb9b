"""Factories that the package tests turn into operators."""

from operator_sizes import ROWS

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[3, 4])
def scaled_halves(M, dtype="float32"):
    """Rank 3, an attribute, two outputs of different types, and a size that is no whole dimension."""
    N = T.symbolic("N")

    @T.prim_func
    def main(
        x: T.Tensor((M, 2, N + 1), dtype),
        scale: T.float32,
        shift: T.Tensor((M,), "int32"),
        low: T.Tensor((M, N), dtype),
        high: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(T.ceildiv(M, ROWS), T.ceildiv(N, 64), threads=128) as (bx, by):
            for i, j in T.Parallel(ROWS, 64):
                row, column = bx * ROWS + i, by * 64 + j
                if row < M and column < N:
                    low[row, column] = x[row, 0, column] * scale
                    high[row, column] = x[row, 1, column + 1] + shift[row]

    return main


@tilewright.jit
def without_outputs(N):
    @T.prim_func
    def main(x: T.Tensor((N,), "float32")):
        with T.Kernel(1):
            x[0] = 1

    return main
