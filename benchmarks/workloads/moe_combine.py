"""MoE unpermute: each token is the weighted sum of its k expert rows."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def moe_combine(hidden, k, dtype="bfloat16"):
    n, rows = T.symbolic("n"), T.symbolic("rows")

    @T.prim_func
    def main(
        Y: T.Tensor((rows, hidden), dtype),
        Place: T.Tensor((n, k), "int32"),
        W: T.Tensor((n, k), "float32"),
        Out: T.Tensor((n, hidden), dtype),
    ):
        with T.Kernel(n, threads=128) as t:
            acc = T.alloc_fragment((hidden,), "float32")
            T.clear(acc)
            for r in T.serial(k):
                for j in T.Parallel(hidden):
                    acc[j] += W[t, r] * T.cast(Y[Place[t, r], j], "float32")
            T.copy(acc, Out[t, 0])

    return main


def check():
    y, place, w = torch.randn(80, 2048).bfloat16(), torch.randperm(80).int().view(10, 8), torch.rand(10, 8)
    torch.testing.assert_close(moe_combine(2048, 8)(y, place, w), (y[place].float() * w[..., None]).sum(1).bfloat16())


def bench():
    y, place = torch.zeros(32768, 2048, dtype=torch.bfloat16), torch.randperm(32768).int().view(-1, 8)
    return moe_combine(2048, 8).profile(y, place, torch.rand(4096, 8)).time_us, y.nbytes * 9 / 8 / BYTES_PER_US
