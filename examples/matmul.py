"""C = A @ B, float16 into float32. The compiler picks the memories, the pipeline and the flags."""

import numpy as np

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1], target="ascend")
def matmul(M, N, K, block_M=128, block_N=128, block_K=64, stages=2, dtype="float16", out_dtype="float32"):
    accum_dtype = "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), out_dtype)):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
            a = T.alloc_shared((block_M, block_K), dtype)
            b = T.alloc_shared((block_K, block_N), dtype)
            acc = T.alloc_fragment((block_M, block_N), accum_dtype)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                T.copy(A[by * block_M, k * block_K], a)
                T.copy(B[k * block_K, bx * block_N], b)
                T.gemm(a, b, acc)
            T.copy(acc, C[by * block_M, bx * block_N])

    return main


if __name__ == "__main__":
    M, N, K = 1000, 1009, 517
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((M, K), (K, N)))
    c = matmul(M, N, K)(a, b)
    expected = a.astype(np.float64) @ b.astype(np.float64)
    np.testing.assert_allclose(c, expected, rtol=0, atol=1e-3)
    print(f"{M}x{N}x{K}: largest error {np.abs(c - expected).max():.1e}")
