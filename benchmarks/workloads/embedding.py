"""Embedding gather."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def embedding(vocab, hidden, rows=8, dtype="bfloat16"):
    n = T.symbolic("n")

    @T.prim_func
    def main(Ids: T.Tensor((n,), "int64"), W: T.Tensor((vocab, hidden), dtype), Out: T.Tensor((n, hidden), dtype)):
        with T.Kernel(T.ceildiv(n, rows), threads=128) as bx:
            for i, j in T.Parallel(rows, hidden):
                Out[bx * rows + i, j] = W[Ids[bx * rows + i], j]

    return main


def check():
    ids, w = torch.randint(100, (37,)), torch.randn(100, 2048).bfloat16()
    assert torch.equal(embedding(100, 2048)(ids, w), w[ids])


def bench():
    ids, w = torch.randperm(16384)[:8192], torch.zeros(16384, 2048, dtype=torch.bfloat16)
    return embedding(16384, 2048).profile(ids, w).time_us, 8192 * 2048 * 4 / BYTES_PER_US
