"""DeepSeek-V3 MLA decode with absorbed weights: a paged latent cache of 512 + 64 shared by all heads."""

import torch
from roofline import BYTES_PER_US, FLOPS_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def mla_decode(heads, page=128, block_H=64, block_N=64, stages=2, dim=512, pe=64, dtype="bfloat16"):
    batch, pages, max_pages = T.symbolic("batch"), T.symbolic("pages"), T.symbolic("max_pages")
    scale = 192**-0.5

    @T.prim_func
    def main(
        Q: T.Tensor((batch, heads, dim + pe), dtype),
        KV: T.Tensor((pages, page, dim + pe), dtype),
        Table: T.Tensor((batch, max_pages), "int32"),
        Lens: T.Tensor((batch,), "int32"),
        Out: T.Tensor((batch, heads, dim), dtype),
    ):
        with T.Kernel(heads // block_H, batch, threads=256) as (h, b):
            q = T.alloc_shared((block_H, dim), dtype)
            q_pe = T.alloc_shared((block_H, pe), dtype)
            kv = T.alloc_shared((block_N, dim), dtype)
            k_pe = T.alloc_shared((block_N, pe), dtype)
            s = T.alloc_fragment((block_H, block_N), "float32")
            p = T.alloc_shared((block_H, block_N), dtype)
            o = T.alloc_fragment((block_H, dim), "float32")
            m = T.alloc_fragment((block_H,), "float32")
            fade = T.alloc_fragment((block_H,), "float32")
            row = T.alloc_fragment((block_H,), "float32")
            total = T.alloc_fragment((block_H,), "float32")
            T.copy(Q[b, h * block_H, 0], q)
            T.copy(Q[b, h * block_H, dim], q_pe)
            T.clear(o)
            T.clear(total)
            T.fill(m, -T.infinity("float32"))
            length = Lens[b]
            for n in T.Pipelined(T.ceildiv(length, block_N), num_stages=stages):
                block = Table[b, n * block_N // page]
                T.copy(KV[block, n * block_N % page, 0], kv)
                T.copy(KV[block, n * block_N % page, dim], k_pe)
                T.gemm(q, kv, s, transpose_B=True, clear_accum=True)
                T.gemm(q_pe, k_pe, s, transpose_B=True)
                for i, j in T.Parallel(block_H, block_N):
                    s[i, j] = T.if_then_else(n * block_N + j < length, s[i, j] * scale, -T.infinity("float32"))
                T.copy(m, fade)
                T.reduce_max(s, m, dim=1, clear=False)
                for i in T.Parallel(block_H):
                    fade[i] = T.exp(fade[i] - m[i])
                for i, j in T.Parallel(block_H, block_N):
                    s[i, j] = T.exp(s[i, j] - m[i])
                T.reduce_sum(s, row, dim=1)
                for i in T.Parallel(block_H):
                    total[i] = total[i] * fade[i] + row[i]
                T.copy(s, p)
                for i, j in T.Parallel(block_H, dim):
                    o[i, j] *= fade[i]
                T.gemm(p, kv, o)
            for i, j in T.Parallel(block_H, dim):
                o[i, j] /= total[i]
            T.copy(o, Out[b, h * block_H, 0])

    return main


def inputs(lens, heads, page, make=torch.randn):
    torch.manual_seed(0)
    batch, per = len(lens), -(-max(lens) // page)
    q, kv = make(batch, heads, 576, dtype=torch.bfloat16), make(batch * per, page, 576, dtype=torch.bfloat16)
    return q, kv, torch.randperm(batch * per).int().view(batch, per), torch.tensor(lens).int()


def check(heads=128, page=128, **tiles):
    q, kv, table, lens = args = inputs([3, 300], heads, page)
    out = mla_decode(heads, page, **tiles)(*args)
    for b, n in enumerate(lens):
        c = kv[table[b]].flatten(0, 1)[:n].float()
        want = (q[b].float() @ c.T * 192**-0.5).softmax(-1) @ c[:, :512]
        torch.testing.assert_close(out[b].float(), want, atol=3e-2, rtol=2e-2)


def bench(heads=128, page=128, **tiles):
    """20 sequences of 2048."""
    args = inputs([2048] * 20, heads, page, torch.zeros)
    roof = max(args[1].nbytes / BYTES_PER_US, 20 * 2048 * heads * 2 * (576 + 512) / FLOPS_PER_US)
    return mla_decode(heads, page, **tiles).profile(*args).time_us, roof
