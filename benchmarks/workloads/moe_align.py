"""MoE permutation indices the GPU way: an atomic histogram, T.cumsum, and a fetch-and-add for each pair's place."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit
def histogram(pairs, experts, block=1024):
    @T.prim_func
    def main(Ids: T.Tensor((pairs,), "int32"), Counts: T.Tensor((experts,), "int32")):
        with T.Kernel(T.ceildiv(pairs, block), threads=128) as bx:
            for i in T.Parallel(block):
                if bx * block + i < pairs:
                    T.atomic_add(Counts[Ids[bx * block + i]], 1)

    return main


@tilewright.jit(out_idx=[-1])
def offsets(experts):
    @T.prim_func
    def main(Counts: T.Tensor((experts,), "int32"), Starts: T.Tensor((experts,), "int32")):
        with T.Kernel(1, threads=128):
            c = T.alloc_shared((experts,), "int32")
            T.copy(Counts, c)
            T.cumsum(c, dim=0)
            for e in T.Parallel(experts):
                Starts[e] = c[e] - Counts[e]

    return main


@tilewright.jit(out_idx=[-1])
def places(pairs, experts, block=1024):
    @T.prim_func
    def main(Ids: T.Tensor((pairs,), "int32"), Next: T.Tensor((experts,), "int32"), Place: T.Tensor((pairs,), "int32")):
        with T.Kernel(T.ceildiv(pairs, block), threads=128) as bx:
            for i in T.Parallel(block):
                if bx * block + i < pairs:
                    Place[bx * block + i] = T.atomic_add(Next[Ids[bx * block + i]], 1, return_prev=True)

    return main


def check():
    ids, counts = torch.randint(128, (3000,)).int(), torch.zeros(128).int()
    histogram(3000, 128)(ids, counts)
    assert torch.equal(counts.long(), ids.bincount(minlength=128))
    place = places(3000, 128)(ids, offsets(128)(counts))
    assert torch.equal(ids[place.argsort()], ids.sort()[0])


def bench():
    ids, counts = torch.randint(128, (65536,)).int(), torch.zeros(128).int()
    us = histogram(65536, 128).profile(ids, counts).time_us
    starts = offsets(128).profile(counts)
    return us + starts.time_us + places(65536, 128).profile(ids, starts.result).time_us, 65536 * 12 / BYTES_PER_US
