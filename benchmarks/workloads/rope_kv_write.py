"""RoPE on q and k at given positions, and the scatter of k and v to cache slots (-1 is padding)."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def rope_kv_write(heads, kv_heads, dim, dtype="bfloat16"):
    n, slots, positions = T.symbolic("n"), T.symbolic("slots"), T.symbolic("positions")
    half = dim // 2

    @T.prim_func
    def main(
        Q: T.Tensor((n, heads, dim), dtype),
        K: T.Tensor((n, kv_heads, dim), dtype),
        V: T.Tensor((n, kv_heads, dim), dtype),
        CosSin: T.Tensor((positions, dim), "float32"),
        Pos: T.Tensor((n,), "int64"),
        Slot: T.Tensor((n,), "int64"),
        KCache: T.Tensor((slots, kv_heads, dim), dtype),
        VCache: T.Tensor((slots, kv_heads, dim), dtype),
        QOut: T.Tensor((n, heads, dim), dtype),
    ):
        with T.Kernel(n, threads=128) as t:
            pos = Pos[t]
            slot = Slot[t]
            for h, j in T.Parallel(heads, half):
                a = T.cast(Q[t, h, j], "float32")
                b = T.cast(Q[t, h, j + half], "float32")
                QOut[t, h, j] = a * CosSin[pos, j] - b * CosSin[pos, j + half]
                QOut[t, h, j + half] = b * CosSin[pos, j] + a * CosSin[pos, j + half]
            if slot >= 0:
                for h, j in T.Parallel(kv_heads, half):
                    a = T.cast(K[t, h, j], "float32")
                    b = T.cast(K[t, h, j + half], "float32")
                    KCache[slot, h, j] = a * CosSin[pos, j] - b * CosSin[pos, j + half]
                    KCache[slot, h, j + half] = b * CosSin[pos, j] + a * CosSin[pos, j + half]
                for h, j in T.Parallel(kv_heads, dim):
                    VCache[slot, h, j] = V[t, h, j]

    return main


def inputs(n):
    torch.manual_seed(0)
    q, k, v = (torch.randn(n, h, 128).bfloat16() for h in (32, 4, 4))
    caches = (torch.zeros(2 * n, 4, 128).bfloat16() for _ in range(2))
    return q, k, v, torch.randn(n, 128), torch.randperm(n), torch.randperm(2 * n)[:n], *caches


def check():
    q, k, v, table, pos, slot, kc, vc = args = inputs(50)
    slot[-1] = -1
    out = rope_kv_write(32, 4, 128)(*args)
    cos, sin = table[pos, None].chunk(2, -1)

    def turn(x):
        a, b = x.float().chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).bfloat16()

    torch.testing.assert_close(out, turn(q))
    torch.testing.assert_close(kc, torch.zeros_like(kc).index_copy(0, slot[:-1], turn(k)[:-1]))
    torch.testing.assert_close(vc, torch.zeros_like(vc).index_copy(0, slot[:-1], v[:-1]))


def bench():
    return rope_kv_write(32, 4, 128).profile(*inputs(8192)).time_us, 8192 * (40 * 128 * 4 + 512) / BYTES_PER_US
