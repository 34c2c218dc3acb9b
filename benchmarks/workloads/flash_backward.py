"""Causal flash-attention backward: a block owns keys, keeps dK and dV, and adds to dQ atomically."""

import torch
from roofline import FLOPS_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-2, -1])
def flash_backward(heads, length, dim=128, block_M=128, block_N=64, stages=2, dtype="bfloat16"):
    shape, scale = (heads, length, dim), dim**-0.5

    @T.prim_func
    def main(
        Q: T.Tensor(shape, dtype),
        K: T.Tensor(shape, dtype),
        V: T.Tensor(shape, dtype),
        dO: T.Tensor(shape, dtype),
        Lse: T.Tensor((heads, length), "float32"),
        Delta: T.Tensor((heads, length), "float32"),
        dQ: T.Tensor(shape, "float32"),
        dK: T.Tensor(shape, dtype),
        dV: T.Tensor(shape, dtype),
    ):
        with T.Kernel(T.ceildiv(length, block_M), heads, threads=128) as (bx, h):
            k = T.alloc_shared((block_M, dim), dtype)
            v = T.alloc_shared((block_M, dim), dtype)
            q = T.alloc_shared((block_N, dim), dtype)
            do = T.alloc_shared((block_N, dim), dtype)
            lse = T.alloc_shared((block_N,), "float32")
            delta = T.alloc_shared((block_N,), "float32")
            s = T.alloc_fragment((block_M, block_N), "float32")
            dp = T.alloc_fragment((block_M, block_N), "float32")
            p = T.alloc_fragment((block_M, block_N), dtype)
            ds = T.alloc_shared((block_M, block_N), dtype)
            dq = T.alloc_fragment((block_N, dim), "float32")
            dk = T.alloc_fragment((block_M, dim), "float32")
            dv = T.alloc_fragment((block_M, dim), "float32")
            T.copy(K[h, bx * block_M, 0], k)
            T.copy(V[h, bx * block_M, 0], v)
            T.clear(dk)
            T.clear(dv)
            for n in T.Pipelined(bx * block_M // block_N, T.ceildiv(length, block_N), num_stages=stages):
                T.copy(Q[h, n * block_N, 0], q)
                T.copy(dO[h, n * block_N, 0], do)
                T.copy(Lse[h, n * block_N], lse)
                T.copy(Delta[h, n * block_N], delta)
                T.gemm(k, q, s, transpose_B=True, clear_accum=True)
                T.gemm(v, do, dp, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(block_M, block_N):
                    s[i, j] = T.if_then_else(bx * block_M + i <= n * block_N + j, T.exp(s[i, j] * scale - lse[j]), 0)
                T.copy(s, p)
                T.gemm(p, do, dv)
                for i, j in T.Parallel(block_M, block_N):
                    ds[i, j] = s[i, j] * (dp[i, j] - delta[j]) * scale
                T.gemm(ds, q, dk)
                T.gemm(ds, k, dq, transpose_A=True, clear_accum=True)
                for i, j in T.Parallel(block_N, dim):
                    T.atomic_add(dQ[h, n * block_N + i, j], dq[i, j])
            T.copy(dk, dK[h, bx * block_M, 0])
            T.copy(dv, dV[h, bx * block_M, 0])

    return main


def check(**tiles):
    torch.manual_seed(0)
    q, k, v, do = torch.randn(4, 2, 300, 128).bfloat16()
    leaves = [x.float().requires_grad_() for x in (q, k, v)]
    s = (leaves[0] @ leaves[1].mT * 128**-0.5).masked_fill(torch.ones(300, 300).triu(1).bool(), -torch.inf)
    out = s.softmax(-1) @ leaves[2]
    out.backward(do.float())
    dq = torch.zeros(2, 300, 128)
    dk, dv = flash_backward(2, 300, **tiles)(q, k, v, do, s.detach().logsumexp(-1), (out.detach() * do).sum(-1), dq)
    for got, leaf in zip((dq, dk, dv), leaves, strict=True):
        torch.testing.assert_close(got.float(), leaf.grad, atol=3e-2, rtol=2e-2)


def bench(**tiles):
    return flash_backward(16, 4096, **tiles).estimate().time_us, 5 * 16 * 4096 * 4096 * 128 / FLOPS_PER_US
