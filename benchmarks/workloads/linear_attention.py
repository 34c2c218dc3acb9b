"""Chunked linear attention with a scalar decay for each token, as in Mamba-2.

G is the log decay, summed within each chunk.
"""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def linear_attention(heads, length, dim=128, chunk=64, stages=2, dtype="bfloat16"):
    shape = (heads, length, dim)

    @T.prim_func
    def main(
        Q: T.Tensor(shape, dtype),
        K: T.Tensor(shape, dtype),
        V: T.Tensor(shape, dtype),
        G: T.Tensor((heads, length), "float32"),
        Out: T.Tensor(shape, dtype),
    ):
        with T.Kernel(heads, threads=128) as h:
            q = T.alloc_shared((chunk, dim), dtype)
            k = T.alloc_shared((chunk, dim), dtype)
            v = T.alloc_shared((chunk, dim), dtype)
            g = T.alloc_shared((chunk,), "float32")
            k_faded = T.alloc_shared((chunk, dim), dtype)
            s = T.alloc_fragment((chunk, chunk), "float32")
            p = T.alloc_shared((chunk, chunk), dtype)
            o = T.alloc_fragment((chunk, dim), "float32")
            state = T.alloc_fragment((dim, dim), "float32")
            state_low = T.alloc_shared((dim, dim), dtype)
            T.clear(state)
            for c in T.Pipelined(length // chunk, num_stages=stages):
                T.copy(Q[h, c * chunk, 0], q)
                T.copy(K[h, c * chunk, 0], k)
                T.copy(V[h, c * chunk, 0], v)
                T.copy(G[h, c * chunk], g)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(chunk, chunk):
                    p[i, j] = T.if_then_else(i >= j, s[i, j] * T.exp(g[i] - g[j]), 0)
                T.copy(state, state_low)
                T.gemm(q, state_low, o, clear_accum=True)
                for i, j in T.Parallel(chunk, dim):
                    o[i, j] *= T.exp(g[i])
                T.gemm(p, v, o)
                T.copy(o, Out[h, c * chunk, 0])
                for i, j in T.Parallel(chunk, dim):
                    k_faded[i, j] = k[i, j] * T.exp(g[chunk - 1] - g[i])
                for i, j in T.Parallel(dim, dim):
                    state[i, j] *= T.exp(g[chunk - 1])
                T.gemm(k_faded, v, state, transpose_A=True)

    return main


def check(chunk=64, **tiles):
    torch.manual_seed(0)
    q, k, v = (torch.randn(3, 2, 256, 128) / 4).bfloat16()
    decay = -torch.rand(2, 256) / 20
    out = linear_attention(2, 256, chunk=chunk, **tiles)(q, k, v, decay.view(2, -1, chunk).cumsum(-1).view(2, 256))
    g = decay.cumsum(-1)
    want = (q.float() @ k.float().mT * (g[:, :, None] - g[:, None]).exp()).tril() @ v.float()
    torch.testing.assert_close(out.float(), want, atol=2e-2, rtol=2e-2)


def bench(**tiles):
    return linear_attention(40, 8192, **tiles).estimate().time_us, 40 * 8192 * 128 * 8 / BYTES_PER_US
