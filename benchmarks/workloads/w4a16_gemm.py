"""W4A16 GEMM: two unsigned nibbles to a byte, with a scale for each 128 weights."""

import torch
from roofline import BYTES_PER_US, FLOPS_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def w4a16_gemm(M, N, K, block_M=16, block_N=128, block_K=128, stages=2, dtype="float16"):
    @T.prim_func
    def main(
        A: T.Tensor((M, K), dtype),
        W: T.Tensor((N, K // 2), "uint8"),
        Scales: T.Tensor((N, K // 128), dtype),
        C: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
            a = T.alloc_shared((block_M, block_K), dtype)
            packed = T.alloc_shared((block_N, block_K // 2), "uint8")
            w = T.alloc_shared((block_N, block_K), dtype)
            acc = T.alloc_fragment((block_M, block_N), "float32")
            T.clear(acc)
            for k in T.Pipelined(K // block_K, num_stages=stages):
                T.copy(A[by * block_M, k * block_K], a)
                T.copy(W[bx * block_N, k * block_K // 2], packed)
                for i, j in T.Parallel(block_N, block_K):
                    nibble = (packed[i, j // 2] >> (j % 2 * 4)) & 15
                    w[i, j] = (T.cast(nibble, dtype) - 8) * Scales[bx * block_N + i, (k * block_K + j) // 128]
                T.gemm(a, w, acc, transpose_B=True)
            T.copy(acc, C[by * block_M, bx * block_N])

    return main


def check(M=16, **tiles):
    torch.manual_seed(0)
    a, q, scales = torch.randn(9, 512).half(), torch.randint(16, (256, 512)).byte(), torch.rand(256, 4).half()
    c = w4a16_gemm(9, 256, 512, **tiles)(a, q[:, ::2] | q[:, 1::2] << 4, scales)
    w = (q.half() - 8) * scales.repeat_interleave(128, 1)
    torch.testing.assert_close(c.float(), a.float() @ w.float().T, atol=0.05, rtol=1e-2)


def bench(M=16, **tiles):
    N, K = 7680, 7168
    return w4a16_gemm(M, N, K, **tiles).estimate().time_us, max(
        2 * M * N * K / FLOPS_PER_US, N * K * 33 / 64 / BYTES_PER_US
    )
