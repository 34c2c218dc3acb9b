"""Qwen3's per-head RMSNorm and DeepSeek's interleaved RoPE, in place on the q part of a fused qkv row."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit
def qk_norm_rope(heads, width, dim=128, dtype="bfloat16"):
    n, positions = T.symbolic("n"), T.symbolic("positions")

    @T.prim_func
    def main(
        QKV: T.Tensor((n, width), dtype),
        W: T.Tensor((dim,), dtype),
        Cos: T.Tensor((positions, dim // 2), "float32"),
        Sin: T.Tensor((positions, dim // 2), "float32"),
        Pos: T.Tensor((n,), "int32"),
    ):
        with T.Kernel(n, threads=128) as t:
            x = T.alloc_fragment((heads, dim), "float32")
            square = T.alloc_fragment((heads, dim), "float32")
            total = T.alloc_fragment((heads,), "float32")
            for h, j in T.Parallel(heads, dim):
                x[h, j] = QKV[t, h * dim + j]
                square[h, j] = x[h, j] * x[h, j]
            T.reduce_sum(square, total, dim=1)
            for h, j in T.Parallel(heads, dim):
                x[h, j] *= T.rsqrt(total[h] / dim + 1e-6) * W[j]
            for h, j in T.Parallel(heads, dim // 2):
                c, s = Cos[Pos[t], j], Sin[Pos[t], j]
                QKV[t, h * dim + 2 * j] = x[h, 2 * j] * c - x[h, 2 * j + 1] * s
                QKV[t, h * dim + 2 * j + 1] = x[h, 2 * j + 1] * c + x[h, 2 * j] * s

    return main


def inputs(n):
    torch.manual_seed(0)
    return torch.randn(n, 5120).bfloat16(), torch.randn(128).bfloat16(), *torch.randn(2, n, 64), torch.randperm(n).int()


def check():
    qkv, w, cos, sin, pos = args = inputs(25)
    want = qkv.clone()
    x = torch.nn.functional.rms_norm(qkv[:, :4096].float().view(25, 32, 128), (128,), w.float(), 1e-6)
    turned = torch.view_as_complex(x.view(25, 32, 64, 2)) * torch.complex(cos, sin)[pos, None]
    want[:, :4096] = torch.view_as_real(turned).flatten(1)
    qk_norm_rope(32, 5120)(*args)
    torch.testing.assert_close(qkv, want)


def bench():
    return qk_norm_rope(32, 5120).profile(*inputs(1024)).time_us, 1024 * 4096 * 4 / BYTES_PER_US
