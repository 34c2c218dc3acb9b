"""Greedy sampling: the first largest logit of each row of a 151,936-word vocabulary."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def argmax(vocab, block=4096, dtype="bfloat16"):
    n = T.symbolic("n")

    @T.prim_func
    def main(X: T.Tensor((n, vocab), dtype), Out: T.Tensor((n,), "int64")):
        with T.Kernel(n, threads=128) as b:
            x = T.alloc_fragment((block,), "float32")
            best = T.alloc_fragment((block,), "float32")
            where = T.alloc_fragment((block,), "int32")
            peak = T.alloc_fragment((1,), "float32")
            index = T.alloc_fragment((1,), "int32")
            T.fill(best, -T.infinity("float32"))
            T.clear(where)
            for k in T.Pipelined(T.ceildiv(vocab, block), num_stages=2):
                T.copy(X[b, k * block], x, pad_value=-T.infinity("float32"))
                for j in T.Parallel(block):
                    if x[j] > best[j]:
                        best[j] = x[j]
                        where[j] = k * block + j
            T.reduce_max(best, peak, dim=0)
            for j in T.Parallel(block):
                where[j] = T.if_then_else(best[j] == peak[0], where[j], vocab)
            T.reduce_min(where, index, dim=0)
            Out[b] = index[0]

    return main


def check(**tiles):
    x = torch.randn(5, 10007).bfloat16() - 9
    assert torch.equal(argmax(10007, **tiles)(x), x.argmax(-1))


def bench(**tiles):
    return argmax(151936, **tiles).profile(
        torch.randn(240, 151936, dtype=torch.bfloat16)
    ).time_us, 240 * 151936 * 2 / BYTES_PER_US
