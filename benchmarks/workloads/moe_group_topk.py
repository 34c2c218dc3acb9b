"""DeepSeek-V3 gate: sigmoid plus bias, the best 4 of 8 groups by their top-2 sum, then top-8 with T.tile.topk."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[2, 3])
def moe_group_topk(experts=256, groups=8, kept=4, k=8):
    n, size = T.symbolic("n"), experts // groups

    @T.prim_func
    def main(
        Logits: T.Tensor((n, experts), "float32"),
        Bias: T.Tensor((experts,), "float32"),
        W: T.Tensor((n, k), "float32"),
        Ids: T.Tensor((n, k), "int32"),
    ):
        with T.Kernel(n, threads=128) as t:
            score = T.alloc_fragment((experts,), "float32")
            x = T.alloc_fragment((groups, size), "float32")
            rest = T.alloc_fragment((groups, size), "float32")
            first = T.alloc_fragment((groups,), "float32")
            second = T.alloc_fragment((groups,), "float32")
            best_groups = T.alloc_fragment((2 * kept,), "float32")
            best = T.alloc_fragment((2 * k,), "float32")
            w = T.alloc_fragment((k,), "float32")
            total = T.alloc_fragment((1,), "float32")
            for e in T.Parallel(experts):
                score[e] = T.sigmoid(Logits[t, e])
            for g, j in T.Parallel(groups, size):
                x[g, j] = score[g * size + j] + Bias[g * size + j]
            T.reduce_max(x, first, dim=1)
            for g, j in T.Parallel(groups, size):
                rest[g, j] = T.if_then_else(x[g, j] == first[g], -T.infinity("float32"), x[g, j])
            T.reduce_max(rest, second, dim=1)
            for g in T.Parallel(groups):
                first[g] += second[g]
            T.tile.topk(best_groups, first, kept, groups)
            for g, j in T.Parallel(groups, size):
                x[g, j] = T.if_then_else(first[g] >= best_groups[2 * kept - 2], x[g, j], -T.infinity("float32"))
            T.tile.topk(best, x, k, experts)
            for r in T.Parallel(k):
                e = T.cast(best[2 * r + 1], "int32")
                Ids[t, r] = e
                w[r] = score[e]
            T.reduce_sum(w, total, dim=0)
            for r in T.Parallel(k):
                W[t, r] = 2.5 * w[r] / total[0]

    return main


def check():
    torch.manual_seed(0)
    x, bias = torch.randn(45, 256), torch.randn(256) / 10
    w, ids = moe_group_topk()(x, bias)
    s = (x.sigmoid() + bias).view(-1, 8, 32)
    keep = torch.zeros(45, 8, dtype=torch.bool).scatter(1, s.topk(2)[0].sum(-1).topk(4)[1], True)
    index = s.masked_fill(~keep[..., None], -torch.inf).flatten(1).topk(8)[1]
    want = x.sigmoid().gather(1, index)
    assert torch.equal(ids.long(), index)
    torch.testing.assert_close(w, 2.5 * want / want.sum(-1, keepdim=True))


def bench():
    return moe_group_topk().profile(torch.randn(16384, 256), torch.zeros(256)).time_us, 16384 * (
        1024 + 64
    ) / BYTES_PER_US
