"""DeepSeek-V3's block-scaled GEMM in int8: 1x128 activation scales and 128x128 weight scales."""

import torch
from roofline import FLOPS_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def w8a8_blockscale(N, K, block_M=128, stages=2):
    M = T.symbolic("M")

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "int8"),
        W: T.Tensor((N, K), "int8"),
        Sa: T.Tensor((M, K // 128), "float32"),
        Sw: T.Tensor((N // 128, K // 128), "float32"),
        C: T.Tensor((M, N), "bfloat16"),
    ):
        with T.Kernel(N // 128, T.ceildiv(M, block_M), threads=128) as (bx, by):
            a = T.alloc_shared((block_M, 128), "int8")
            w = T.alloc_shared((128, 128), "int8")
            part = T.alloc_fragment((block_M, 128), "int32")
            acc = T.alloc_fragment((block_M, 128), "float32")
            T.clear(acc)
            for k in T.Pipelined(K // 128, num_stages=stages):
                T.copy(A[by * block_M, k * 128], a)
                T.copy(W[bx * 128, k * 128], w)
                T.gemm(a, w, part, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(block_M, 128):
                    acc[i, j] += T.cast(part[i, j], "float32") * (Sa[by * block_M + i, k] * Sw[bx, k])
            T.copy(acc, C[by * block_M, bx * 128])

    return main


def check(**tiles):
    a, w = torch.randint(-127, 128, (150, 512)).char(), torch.randint(-127, 128, (256, 512)).char()
    sa, sw = torch.rand(150, 4) / 100, torch.rand(2, 4) / 100
    want = (a * sa.repeat_interleave(128, 1)) @ (w * sw.repeat_interleave(128, 0).repeat_interleave(128, 1)).T
    torch.testing.assert_close(w8a8_blockscale(256, 512, **tiles)(a, w, sa, sw).float(), want, atol=1e-2, rtol=1e-2)


def bench(**tiles):
    return w8a8_blockscale(4096, 7168, **tiles).estimate(M=4096).time_us, 4096 * 4096 * 7168 / FLOPS_PER_US
