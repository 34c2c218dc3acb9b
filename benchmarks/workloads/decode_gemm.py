"""A decode step's dense projection: few rows against a large bfloat16 weight, with the row count symbolic."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def decode_gemm(N, K, block_M=16, block_N=128, block_K=64, dtype="bfloat16"):
    M = T.symbolic("M")

    @T.prim_func
    def main(A: T.Tensor((M, K), dtype), W: T.Tensor((N, K), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
            a = T.alloc_shared((block_M, block_K), dtype)
            w = T.alloc_shared((block_N, block_K), dtype)
            acc = T.alloc_fragment((block_M, block_N), "float32")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
                T.copy(A[by * block_M, k * block_K], a)
                T.copy(W[bx * block_N, k * block_K], w)
                T.gemm(a, w, acc, transpose_B=True)
            T.copy(acc, C[by * block_M, bx * block_N])

    return main


def check(**tiles):
    a, w = torch.randn(5, 512).bfloat16(), torch.randn(300, 512).bfloat16()
    torch.testing.assert_close(
        decode_gemm(300, 512, **tiles)(a, w).float(), a.float() @ w.float().T, atol=0.05, rtol=1e-2
    )


def bench(N=2048, **tiles):
    return decode_gemm(N, 7168, **tiles).estimate(M=16).time_us, N * 7168 * 2 / BYTES_PER_US
