"""Depthwise causal conv1d of width 4 with SiLU, channels last (Qwen3-Next, Mamba)."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def causal_conv1d(channels, width=4, block_T=32, block_C=256, dtype="bfloat16"):
    n = T.symbolic("n")

    @T.prim_func
    def main(
        X: T.Tensor((n, channels), dtype), W: T.Tensor((channels, width), dtype), Y: T.Tensor((n, channels), dtype)
    ):
        with T.Kernel(T.ceildiv(channels, block_C), T.ceildiv(n, block_T), threads=128) as (bx, by):
            acc = T.alloc_fragment((block_T, block_C), "float32")
            T.clear(acc)
            for tap in T.serial(width):
                for i, j in T.Parallel(block_T, block_C):
                    t, c = by * block_T + i - (width - 1) + tap, bx * block_C + j
                    acc[i, j] += T.if_then_else(t >= 0, T.cast(X[t, c], "float32"), 0) * W[c, tap]
            for i, j in T.Parallel(block_T, block_C):
                Y[by * block_T + i, bx * block_C + j] = acc[i, j] * T.sigmoid(acc[i, j])

    return main


def check(**tiles):
    x, w = torch.randn(70, 512).bfloat16(), torch.randn(512, 4).bfloat16()
    want = torch.nn.functional.conv1d(x.float().T, w.float()[:, None], padding=3, groups=512)[:, :70].T
    torch.testing.assert_close(causal_conv1d(512, **tiles)(x, w), torch.nn.functional.silu(want).bfloat16())


def bench(**tiles):
    return causal_conv1d(8192, **tiles).estimate(n=8192).time_us, 8192 * 8192 * 4 / BYTES_PER_US
