"""Kernels for the tests of launching: with and without a workspace, a barrier and scalars."""

import numpy as np

import tilewright
import tilewright.language as T

n = T.symbolic("n")


def axpy(dtype="float32", scalar="float32"):
    @T.prim_func
    def main(X: T.Tensor((n,), dtype), factor: getattr(T, scalar), Y: T.Tensor((n,), dtype), Z: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, 64)) as bx:
            for i in T.Parallel(64):
                if bx * 64 + i < n:
                    Z[bx * 64 + i] = X[bx * 64 + i] * T.cast(factor, dtype) + Y[bx * 64 + i]

    return main


def abs_product(depth=32, dtype="float16", layout="ND"):
    """|A @ B|. The Cube hands its result to the Vector cores through the workspace."""

    @T.prim_func
    def main(
        A: T.Tensor((n, depth), dtype), B: T.Tensor((depth, 32), dtype, layout=layout), C: T.Tensor((n, 32), "float32")
    ):
        with T.Kernel(T.ceildiv(n, 32)) as bx:
            a, b = T.alloc_shared((32, 32), dtype), T.alloc_shared((32, 32), dtype)
            c = T.alloc_fragment((32, 32), "float32")
            T.clear(c)
            for k in T.Pipelined(depth // 32, num_stages=2):
                T.copy(A[bx * 32, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, c)
            for i, j in T.Parallel(32, 32):
                c[i, j] = T.abs(c[i, j])
            T.copy(c, C[bx * 32, 0])

    return main


def with_barrier(**options):
    """Split along K, so that all the cores meet before they add up the parts."""
    return tilewright.compile(abs_product(256), out_idx=-1, pass_configs={"tilewright.split_k": 4}, **options)


def operands(rows, depth=32, seed=0):
    """A and B, and the exact |A @ B|."""
    import torch

    rng = np.random.default_rng(seed)
    a, b = (torch.from_numpy(rng.integers(-3, 4, shape)).half() for shape in ((rows, depth), (depth, 32)))
    return a, b, (a.float() @ b.float()).abs()
