"""Fused MoE as in vLLM: rows gathered by sorted ids, times an expert's gate and up weights, then SwiGLU."""

import torch
from roofline import FLOPS_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def moe_fused_gate_up(experts, N, K, block_M=128, block_N=128, block_K=64, stages=2, dtype="bfloat16"):
    tokens, M, tiles = T.symbolic("tokens"), T.symbolic("M"), T.symbolic("tiles")

    @T.prim_func
    def main(
        X: T.Tensor((tokens, K), dtype),
        W: T.Tensor((experts, 2 * N, K), dtype),
        Rows: T.Tensor((M,), "int32"),
        Experts: T.Tensor((tiles,), "int32"),
        H: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, block_N), tiles, threads=128) as (bx, by):
            a = T.alloc_shared((block_M, block_K), dtype)
            wg = T.alloc_shared((block_N, block_K), dtype)
            wu = T.alloc_shared((block_N, block_K), dtype)
            gate = T.alloc_fragment((block_M, block_N), "float32")
            up = T.alloc_fragment((block_M, block_N), "float32")
            e = Experts[by]
            T.clear(gate)
            T.clear(up)
            for k in T.Pipelined(K // block_K, num_stages=stages):
                for i, j in T.Parallel(block_M, block_K):
                    a[i, j] = X[Rows[by * block_M + i], k * block_K + j]
                T.copy(W[e, bx * block_N, k * block_K], wg)
                T.copy(W[e, N + bx * block_N, k * block_K], wu)
                T.gemm(a, wg, gate, transpose_B=True)
                T.gemm(a, wu, up, transpose_B=True)
            for i, j in T.Parallel(block_M, block_N):
                gate[i, j] = gate[i, j] * T.sigmoid(gate[i, j]) * up[i, j]
            T.copy(gate, H[by * block_M, bx * block_N])

    return main


def check(**tiles):
    torch.manual_seed(0)
    x, w = torch.randn(50, 512).bfloat16(), (torch.randn(3, 512, 512) / 16).bfloat16()
    rows, experts = torch.randint(50, (256,)).int(), torch.tensor([2, 0]).int()
    gate, up = (x[rows].view(2, 128, 512).float() @ w[experts].float().mT).flatten(0, 1).chunk(2, -1)
    got = moe_fused_gate_up(3, 256, 512, **tiles)(x, w, rows, experts)
    torch.testing.assert_close(got.float(), torch.nn.functional.silu(gate) * up, atol=1e-2, rtol=1e-2)


def bench(**tiles):
    x, w = torch.zeros(4096, 2048, dtype=torch.bfloat16), torch.zeros(16, 1536, 2048, dtype=torch.bfloat16)
    rows, experts = torch.randint(4096, (8192,)).int(), torch.arange(64).int() // 4
    return moe_fused_gate_up(16, 768, 2048, **tiles).profile(
        x, w, rows, experts
    ).time_us, 2 * 8192 * 1536 * 2048 / FLOPS_PER_US
