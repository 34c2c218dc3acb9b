"""A tiled transpose through shared memory."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def transpose(M, N, block=64, dtype="bfloat16"):
    @T.prim_func
    def main(A: T.Tensor((M, N), dtype), B: T.Tensor((N, M), dtype)):
        with T.Kernel(T.ceildiv(N, block), T.ceildiv(M, block), threads=128) as (bx, by):
            tile = T.alloc_shared((block, block), dtype)
            T.copy(A[by * block, bx * block], tile)
            for i, j in T.Parallel(block, block):
                B[bx * block + i, by * block + j] = tile[j, i]

    return main


def check(dtype="bfloat16", **tiles):
    a = (torch.randn(200, 333) * 30).to(getattr(torch, dtype))
    assert torch.equal(transpose(200, 333, dtype=dtype, **tiles)(a), a.T)


def bench(dtype="bfloat16", **tiles):
    us = transpose(8192, 7168, dtype=dtype, **tiles).estimate().time_us
    return us, 8192 * 7168 * 2 * getattr(torch, dtype).itemsize / BYTES_PER_US
