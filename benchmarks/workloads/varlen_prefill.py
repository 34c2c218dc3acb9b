"""Causal GQA prefill on packed sequences [tokens, heads, dim] with cu_seqlens."""

import itertools

import torch
from roofline import FLOPS_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def varlen_prefill(heads, kv_heads, dim, block_M=128, block_N=128, stages=2, dtype="bfloat16"):
    tokens, bounds = T.symbolic("tokens"), T.symbolic("bounds")
    group, scale = heads // kv_heads, dim**-0.5

    @T.prim_func
    def main(
        Q: T.Tensor((tokens, heads, dim), dtype),
        K: T.Tensor((tokens, kv_heads, dim), dtype),
        V: T.Tensor((tokens, kv_heads, dim), dtype),
        Cu: T.Tensor((bounds,), "int32"),
        max_len: T.int32,
        Out: T.Tensor((tokens, heads, dim), dtype),
    ):
        with T.Kernel(T.ceildiv(max_len, block_M), heads, bounds - 1, threads=128) as (bx, h, b):
            q = T.alloc_shared((block_M, dim), dtype)
            k = T.alloc_shared((block_N, dim), dtype)
            v = T.alloc_shared((block_N, dim), dtype)
            s = T.alloc_fragment((block_M, block_N), "float32")
            p = T.alloc_fragment((block_M, block_N), dtype)
            o = T.alloc_fragment((block_M, dim), "float32")
            m = T.alloc_fragment((block_M,), "float32")
            fade = T.alloc_fragment((block_M,), "float32")
            row = T.alloc_fragment((block_M,), "float32")
            total = T.alloc_fragment((block_M,), "float32")
            start = Cu[b]
            length = Cu[b + 1] - start
            first = bx * block_M
            if first < length:
                T.copy(Q[start + first : start + first + block_M, h, :], q)
                T.clear(o)
                T.clear(total)
                T.fill(m, -T.infinity("float32"))
                for n in T.Pipelined(T.ceildiv(T.min(first + block_M, length), block_N), num_stages=stages):
                    T.copy(K[start + n * block_N : start + (n + 1) * block_N, h // group, :], k)
                    T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                    for i, j in T.Parallel(block_M, block_N):
                        s[i, j] = T.if_then_else(first + i >= n * block_N + j, s[i, j] * scale, -T.infinity("float32"))
                    T.copy(m, fade)
                    T.reduce_max(s, m, dim=1, clear=False)
                    for i in T.Parallel(block_M):
                        fade[i] = T.exp(fade[i] - m[i])
                    for i, j in T.Parallel(block_M, block_N):
                        s[i, j] = T.exp(s[i, j] - m[i])
                    T.reduce_sum(s, row, dim=1)
                    for i in T.Parallel(block_M):
                        total[i] = total[i] * fade[i] + row[i]
                    T.copy(s, p)
                    for i, j in T.Parallel(block_M, dim):
                        o[i, j] *= fade[i]
                    T.copy(V[start + n * block_N : start + (n + 1) * block_N, h // group, :], v)
                    T.gemm(p, v, o)
                for i, j in T.Parallel(block_M, dim):
                    if first + i < length:
                        Out[start + first + i, h, j] = o[i, j] / total[i]

    return main


def inputs(lens, heads, kv_heads, make=torch.randn):
    torch.manual_seed(0)
    q, k, v = (make(sum(lens), h, 128, dtype=torch.bfloat16) for h in (heads, kv_heads, kv_heads))
    return q, k, v, torch.tensor([0, *lens]).cumsum(0).int(), max(lens)


def check(**tiles):
    q, k, v, cu, _ = args = inputs([1, 300, 129], 4, 2)
    out = varlen_prefill(4, 2, 128, **tiles)(*args)
    for a, b in itertools.pairwise(cu):
        qkv = (x[a:b].transpose(0, 1).float() for x in (q, k, v))
        want = torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=True, enable_gqa=True)
        torch.testing.assert_close(out[a:b].float(), want.transpose(0, 1), atol=2e-2, rtol=2e-2)


def bench(lens=(2048, 1100, 300, 3000), **tiles):
    us = varlen_prefill(16, 2, 128, **tiles).profile(*inputs(lens, 16, 2, torch.zeros)).time_us
    return us, sum(2 * n * n * 128 * 16 for n in lens) / FLOPS_PER_US
