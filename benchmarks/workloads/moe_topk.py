"""MoE gate: softmax over experts, top-k by repeated argmax, renormalised (Qwen3-MoE)."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[1, 2])
def moe_topk(experts, k, rows=32):
    n = T.symbolic("n")

    @T.prim_func
    def main(Logits: T.Tensor((n, experts), "float32"), W: T.Tensor((n, k), "float32"), Ids: T.Tensor((n, k), "int32")):
        with T.Kernel(T.ceildiv(n, rows), threads=128) as bx:
            x = T.alloc_fragment((rows, experts), "float32")
            where = T.alloc_fragment((rows, experts), "int32")
            best = T.alloc_fragment((rows,), "float32")
            index = T.alloc_fragment((rows,), "int32")
            total = T.alloc_fragment((rows,), "float32")
            w = T.alloc_fragment((rows, k), "float32")
            ids = T.alloc_fragment((rows, k), "int32")
            T.copy(Logits[bx * rows, 0], x)
            T.reduce_max(x, best, dim=1)
            for i, j in T.Parallel(rows, experts):
                x[i, j] = T.exp(x[i, j] - best[i])
            for r in T.serial(k):
                T.reduce_max(x, best, dim=1)
                for i, j in T.Parallel(rows, experts):
                    where[i, j] = T.if_then_else(x[i, j] == best[i], j, experts)
                T.reduce_min(where, index, dim=1)
                for i, j in T.Parallel(rows, experts):
                    x[i, j] = T.if_then_else(j == index[i], -1.0, x[i, j])
                for i in T.Parallel(rows):
                    w[i, r] = best[i]
                    ids[i, r] = index[i]
            T.reduce_sum(w, total, dim=1)
            for i, r in T.Parallel(rows, k):
                w[i, r] /= total[i]
            T.copy(w, W[bx * rows, 0])
            T.copy(ids, Ids[bx * rows, 0])

    return main


def check(**tiles):
    torch.manual_seed(0)
    x = torch.randn(77, 128)
    w, ids = moe_topk(128, 8, **tiles)(x)
    want, index = x.softmax(-1).topk(8)
    torch.testing.assert_close(w, want / want.sum(-1, keepdim=True))
    assert torch.equal(ids.long(), index)


def bench(**tiles):
    return moe_topk(128, 8, **tiles).estimate(n=16384).time_us, 16384 * (512 + 64) / BYTES_PER_US
