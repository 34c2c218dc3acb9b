"""MoE weight gradient: dW[e] = dY[rows of e].T @ X[rows of e], so the length of the sum is a run-time value."""

import torch
from roofline import FLOPS_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def grouped_gemm_wgrad(experts, N, K, block=128, block_M=64, dtype="bfloat16"):
    M = T.symbolic("M")

    @T.prim_func
    def main(
        dY: T.Tensor((M, N), dtype),
        X: T.Tensor((M, K), dtype),
        Offsets: T.Tensor((experts + 1,), "int32"),
        dW: T.Tensor((experts, N, K), dtype),
    ):
        with T.Kernel(T.ceildiv(K, block), T.ceildiv(N, block), experts, threads=128) as (bx, by, e):
            dy = T.alloc_shared((block_M, block), dtype)
            x = T.alloc_shared((block_M, block), dtype)
            acc = T.alloc_fragment((block, block), "float32")
            start, stop = Offsets[e], Offsets[e + 1]
            T.clear(acc)
            for m in T.Pipelined(T.ceildiv(stop - start, block_M), num_stages=2):
                first = start + m * block_M
                for i, j in T.Parallel(block_M, block):
                    dy[i, j] = T.if_then_else(first + i < stop, dY[first + i, by * block + j], 0)
                for i, j in T.Parallel(block_M, block):
                    x[i, j] = T.if_then_else(first + i < stop, X[first + i, bx * block + j], 0)
                T.gemm(dy, x, acc, transpose_A=True)
            T.copy(acc, dW[e, by * block, bx * block])

    return main


def check(**tiles):
    torch.manual_seed(0)
    sizes = [0, 1, 200, 0, 128, 77]
    dy, x = torch.randn(sum(sizes), 256).bfloat16(), torch.randn(sum(sizes), 384).bfloat16()
    dw = grouped_gemm_wgrad(6, 256, 384, **tiles)(dy, x, torch.tensor([0, *sizes]).cumsum(0).int())
    want = torch.stack([a.float().T @ b.float() for a, b in zip(dy.split(sizes), x.split(sizes), strict=True)])
    torch.testing.assert_close(dw.float(), want, atol=0.05, rtol=1e-2)


def bench(**tiles):
    torch.manual_seed(0)
    offsets = torch.tensor([0, *torch.randint(16, (8192,)).bincount()]).cumsum(0).int()
    dy, x = torch.zeros(8192, 1536, dtype=torch.bfloat16), torch.zeros(8192, 2048, dtype=torch.bfloat16)
    return grouped_gemm_wgrad(16, 1536, 2048, **tiles).profile(
        dy, x, offsets
    ).time_us, 2 * 8192 * 1536 * 2048 / FLOPS_PER_US
