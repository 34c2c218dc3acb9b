"""W8A8 GEMM with a scale for each token and each channel, to bfloat16."""

import torch
from roofline import BYTES_PER_US, FLOPS_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def w8a8_gemm(N, K, block_M=128, block_N=128, block_K=128, stages=2):
    M = T.symbolic("M")

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "int8"),
        W: T.Tensor((N, K), "int8"),
        Sa: T.Tensor((M,), "float32"),
        Sw: T.Tensor((N,), "float32"),
        C: T.Tensor((M, N), "bfloat16"),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
            a = T.alloc_shared((block_M, block_K), "int8")
            w = T.alloc_shared((block_N, block_K), "int8")
            acc = T.alloc_fragment((block_M, block_N), "int32")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                T.copy(A[by * block_M, k * block_K], a)
                T.copy(W[bx * block_N, k * block_K], w)
                T.gemm(a, w, acc, transpose_B=True)
            for i, j in T.Parallel(block_M, block_N):
                row, column = by * block_M + i, bx * block_N + j
                C[row, column] = T.cast(acc[i, j], "float32") * Sa[row] * Sw[column]

    return main


def check(M=0, **tiles):
    a, w = torch.randint(-127, 128, (150, 512)).char(), torch.randint(-127, 128, (200, 512)).char()
    sa, sw = torch.rand(150), torch.rand(200)
    torch.testing.assert_close(
        w8a8_gemm(200, 512, **tiles)(a, w, sa, sw), (a.float() @ w.float().T * sa[:, None] * sw).bfloat16()
    )


def bench(M=4096, **tiles):
    N, K = 4096, 7168
    return w8a8_gemm(N, K, **tiles).estimate(M=M).time_us, max(M * N * K / FLOPS_PER_US, (M + N) * K / BYTES_PER_US)
