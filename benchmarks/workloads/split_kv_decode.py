"""Flash decoding over a paged cache: partial attention for each split, then a combining kernel."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-2, -1])
def partial(batch, heads, kv_heads, dim, page, splits, stages=2, dtype="bfloat16"):
    pages, max_pages = T.symbolic("pages"), T.symbolic("max_pages")
    group, scale = heads // kv_heads, dim**-0.5

    @T.prim_func
    def main(
        Q: T.Tensor((batch, heads, dim), dtype),
        K: T.Tensor((pages, page, kv_heads, dim), dtype),
        V: T.Tensor((pages, page, kv_heads, dim), dtype),
        Table: T.Tensor((batch, max_pages), "int32"),
        Lens: T.Tensor((batch,), "int32"),
        Part: T.Tensor((batch, heads, splits, dim), "float32"),
        Lse: T.Tensor((batch, heads, splits), "float32"),
    ):
        with T.Kernel(kv_heads, splits, batch, threads=128) as (h, z, b):
            q = T.alloc_shared((group, dim), dtype)
            k = T.alloc_shared((page, dim), dtype)
            v = T.alloc_shared((page, dim), dtype)
            s = T.alloc_fragment((group, page), "float32")
            p = T.alloc_fragment((group, page), dtype)
            o = T.alloc_fragment((group, dim), "float32")
            m = T.alloc_fragment((group,), "float32")
            fade = T.alloc_fragment((group,), "float32")
            row = T.alloc_fragment((group,), "float32")
            total = T.alloc_fragment((group,), "float32")
            T.copy(Q[b, h * group : (h + 1) * group, :], q)
            T.clear(o)
            T.clear(total)
            T.fill(m, -T.infinity("float32"))
            length = Lens[b]
            used = T.ceildiv(length, page)
            share = T.ceildiv(used, splits)
            for n in T.Pipelined(z * share, T.min((z + 1) * share, used), num_stages=stages):
                block = Table[b, n]
                T.copy(K[block, :, h, :], k)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(group, page):
                    s[i, j] = T.if_then_else(n * page + j < length, s[i, j] * scale, -T.infinity("float32"))
                T.copy(m, fade)
                T.reduce_max(s, m, dim=1, clear=False)
                for i in T.Parallel(group):
                    fade[i] = T.exp(fade[i] - m[i])
                for i, j in T.Parallel(group, page):
                    s[i, j] = T.exp(s[i, j] - m[i])
                T.reduce_sum(s, row, dim=1)
                for i in T.Parallel(group):
                    total[i] = total[i] * fade[i] + row[i]
                T.copy(s, p)
                for i, j in T.Parallel(group, dim):
                    o[i, j] *= fade[i]
                T.copy(V[block, :, h, :], v)
                T.gemm(p, v, o)
            for i, j in T.Parallel(group, dim):
                o[i, j] = T.if_then_else(total[i] > 0, o[i, j] / total[i], 0)
            for i in T.Parallel(group):
                Lse[b, h * group + i, z] = m[i] + T.log(total[i])
            T.copy(o, Part[b, h * group : (h + 1) * group, z, :])

    return main


@tilewright.jit(out_idx=[-1])
def combine(batch, heads, dim, splits, dtype="bfloat16"):
    @T.prim_func
    def main(
        Part: T.Tensor((batch, heads, splits, dim), "float32"),
        Lse: T.Tensor((batch, heads, splits), "float32"),
        Out: T.Tensor((batch, heads, dim), dtype),
    ):
        with T.Kernel(heads, batch, threads=128) as (h, b):
            part = T.alloc_fragment((splits, dim), "float32")
            w = T.alloc_fragment((splits,), "float32")
            peak = T.alloc_fragment((1,), "float32")
            total = T.alloc_fragment((1,), "float32")
            o = T.alloc_fragment((dim,), "float32")
            T.copy(Lse[b, h, :], w)
            T.copy(Part[b, h, :, :], part)
            T.reduce_max(w, peak, dim=0)
            for z in T.Parallel(splits):
                w[z] = T.exp(w[z] - peak[0])
            T.reduce_sum(w, total, dim=0)
            for z, j in T.Parallel(splits, dim):
                part[z, j] *= w[z] / total[0]
            T.reduce_sum(part, o, dim=0)
            T.copy(o, Out[b, h, :])

    return main


def inputs(lens, heads, kv_heads, dim, page, make=torch.randn):
    torch.manual_seed(0)
    batch, per = len(lens), -(-max(lens) // page)
    k, v = (make(batch * per, page, kv_heads, dim, dtype=torch.bfloat16) for _ in range(2))
    table = torch.randperm(batch * per).int().view(batch, per)
    return make(batch, heads, dim, dtype=torch.bfloat16), k, v, table, torch.tensor(lens).int()


def check(**tiles):
    q, k, v, table, lens = args = inputs([5, 700], 16, 2, 128, 128)
    out = combine(2, 16, 128, 4)(*partial(2, 16, 2, 128, 128, 4, **tiles)(*args))
    for b, n in enumerate(lens):
        kk, vv = (x[table[b]].flatten(0, 1)[:n].transpose(0, 1).float() for x in (k, v))
        want = torch.nn.functional.scaled_dot_product_attention(q[b].view(2, 8, 128).float(), kk, vv)
        torch.testing.assert_close(out[b].float(), want.view(16, 128), atol=2e-2, rtol=2e-2)


def bench(**tiles):
    """One sequence of 64K in 10 splits."""
    args = inputs([65536], 32, 4, 128, 128, torch.zeros)
    us = (
        partial(1, 32, 4, 128, 128, 10, **tiles).profile(*args).time_us
        + combine(1, 32, 128, 10).estimate(l2="warm").time_us
    )
    return us, 2 * args[1].nbytes / BYTES_PER_US
