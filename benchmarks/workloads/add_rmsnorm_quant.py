"""Fused residual add, RMSNorm and per-token int8 quantisation."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[3, 4, 5])
def add_rmsnorm_quant(hidden, rows=1, eps=1e-6, dtype="bfloat16"):
    n = T.symbolic("n")

    @T.prim_func
    def main(
        X: T.Tensor((n, hidden), dtype),
        R: T.Tensor((n, hidden), dtype),
        W: T.Tensor((hidden,), dtype),
        Sum: T.Tensor((n, hidden), dtype),
        Y: T.Tensor((n, hidden), "int8"),
        Scale: T.Tensor((n,), "float32"),
    ):
        with T.Kernel(T.ceildiv(n, rows), threads=128) as bx:
            x = T.alloc_fragment((rows, hidden), "float32")
            square = T.alloc_fragment((rows, hidden), "float32")
            total = T.alloc_fragment((rows,), "float32")
            peak = T.alloc_fragment((rows,), "float32")
            for i, j in T.Parallel(rows, hidden):
                x[i, j] = T.cast(X[bx * rows + i, j], "float32") + T.cast(R[bx * rows + i, j], "float32")
                square[i, j] = x[i, j] * x[i, j]
            T.copy(x, Sum[bx * rows, 0])
            T.reduce_sum(square, total, dim=1)
            for i, j in T.Parallel(rows, hidden):
                x[i, j] = x[i, j] * T.rsqrt(total[i] / hidden + eps) * W[j]
            T.reduce_absmax(x, peak, dim=1)
            for i in T.Parallel(rows):
                peak[i] = T.max(peak[i], 1e-10) / 127
            for i, j in T.Parallel(rows, hidden):
                Y[bx * rows + i, j] = T.cast(T.clamp(T.round(x[i, j] / peak[i]), -127, 127), "int8")
            T.copy(peak, Scale[bx * rows])

    return main


def check(hidden=7168, **tiles):
    torch.manual_seed(0)
    x, r, w = torch.randn(37, hidden).bfloat16(), torch.randn(37, hidden).bfloat16(), torch.randn(hidden).bfloat16()
    total, y, scale = add_rmsnorm_quant(hidden, **tiles)(x, r, w)
    want = torch.nn.functional.rms_norm(x.float() + r.float(), (hidden,), w.float(), 1e-6)
    torch.testing.assert_close(total, x + r)
    torch.testing.assert_close(scale, want.abs().amax(1) / 127)
    assert (y - want / scale[:, None]).abs().max() < 0.501


def bench(hidden=7168, **tiles):
    return add_rmsnorm_quant(hidden, **tiles).estimate(n=8192).time_us, 8192 * hidden * 7 / BYTES_PER_US
