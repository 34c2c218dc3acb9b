"""Top-p sampling with no sort: bisect the threshold, then take the argmax of p / Exp(1) noise above it."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def top_p(vocab, block=4096, rounds=16):
    n = T.symbolic("n")

    @T.prim_func
    def main(
        Probs: T.Tensor((n, vocab), "float32"),
        Noise: T.Tensor((n, vocab), "float32"),
        P: T.Tensor((n,), "float32"),
        Out: T.Tensor((n,), "int32"),
    ):
        with T.Kernel(n, threads=128) as b:
            x = T.alloc_fragment((block,), "float32")
            acc = T.alloc_fragment((block,), "float32")
            where = T.alloc_fragment((block,), "int32")
            one = T.alloc_fragment((1,), "float32")
            index = T.alloc_fragment((1,), "int32")
            low = T.alloc_var("float32", init=-20.0)
            high = T.alloc_var("float32", init=0.0)
            for _ in T.serial(rounds):
                middle = (low + high) / 2
                cut = T.exp(middle)
                T.clear(acc)
                for k in T.Pipelined(T.ceildiv(vocab, block), num_stages=2):
                    T.copy(Probs[b, k * block], x)
                    for j in T.Parallel(block):
                        acc[j] += T.if_then_else(x[j] >= cut, x[j], 0)
                T.reduce_sum(acc, one, dim=0)
                if one[0] >= P[b]:
                    low = middle
                else:
                    high = middle
            T.clear(acc)
            T.clear(where)
            for k in T.Pipelined(T.ceildiv(vocab, block), num_stages=2):
                T.copy(Probs[b, k * block], x)
                for j in T.Parallel(block):
                    score = T.if_then_else(x[j] >= T.exp(low), x[j] / Noise[b, k * block + j], 0)
                    if score > acc[j]:
                        acc[j] = score
                        where[j] = k * block + j
            T.reduce_max(acc, one, dim=0)
            for j in T.Parallel(block):
                where[j] = T.if_then_else(acc[j] == one[0], where[j], vocab)
            T.reduce_min(where, index, dim=0)
            Out[b] = index[0]

    return main


def inputs(n, vocab):
    torch.manual_seed(0)
    return (3 * torch.randn(n, vocab)).softmax(-1), torch.empty(n, vocab).exponential_(), torch.full((n,), 0.7)


def check():
    probs, noise, _p = args = inputs(12, 10007)
    ranked, order = probs.sort(descending=True)
    kept = torch.zeros_like(probs).scatter(1, order, ranked * (ranked.cumsum(1) - ranked < 0.7))
    assert torch.equal(top_p(10007)(*args).long(), (kept / noise).argmax(1))


def bench():
    return top_p(151936).profile(*inputs(40, 151936)).time_us, 40 * 151936 * 8 / BYTES_PER_US
