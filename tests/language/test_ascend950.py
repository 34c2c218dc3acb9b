import numpy as np
import pytest
from kernels import refused

import tilewright
import tilewright.language.ascend950 as T


def product_then_relu(A, B, rows, columns):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), T.float16)
    B: T.Tensor((N, K), T.float16)
    C = T.empty((M, N), T.float32)
    with T.Kernel(2) as bx:
        a, b = T.alloc_l1((32, 32), T.float16), T.alloc_l1((N, 32), T.float16)
        product, half = T.alloc_l0c((32, N), T.float32), T.alloc_shared((rows, columns), T.float32)
        for tile in T.Persistent([M // 32], 2, bx):
            for k in T.Pipelined(K // 32, num_stages=2):
                T.copy(A[tile * 32, k * 32], a)
                T.copy(B[0, k * 32], b, l2_cache_ctrl="NOTALLOC_KEEP")
                T.gemm(a, b, product, transpose_B=True, clear_accum=k == 0)
            T.dual_copy(product, half)
            with T.SimtVF(threads=128):
                for i, j in T.Parallel(rows, columns):
                    half[i, j] = T.max(half[i, j], 0)
            T.dual_copy(half, C[tile * 32 : tile * 32 + 32, :])
    return C


@pytest.mark.parametrize("half", [(16, 64), (32, 32)], ids=["rows", "columns"])
def test_a_dual_copy_splits_a_tile_between_the_vector_cores(half):
    rng = np.random.default_rng(3)
    a, b = rng.integers(-3, 4, (96, 64)).astype(np.float16), rng.integers(-3, 4, (64, 64)).astype(np.float16)
    kernel = tilewright.jit(chip="A2")(product_then_relu).compile(a, b, *half)
    for run in (kernel, kernel.reference):
        np.testing.assert_array_equal(run(a, b), np.maximum(a @ b.T, 0))


def test_what_is_not_a_half_is_refused():
    with refused(r"\(16, 32\) is not half of \(32, 64\)", "T.dual_copy"):
        tilewright.jit(product_then_relu).compile(M=32, N=64, K=32, rows=16, columns=32)


def test_register_intrinsics_are_refused_by_name():
    with refused("T.simd is not available.*T.Parallel", "T.simd"):

        @T.prim_func
        def main():
            with T.Kernel(1):
                T.simd.vadd()
