"""RMSNorm backward: dX for each row, and dW summed over rows and added atomically."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def rmsnorm_backward(hidden, rows=32, dtype="bfloat16"):
    n = T.symbolic("n")

    @T.prim_func
    def main(
        X: T.Tensor((n, hidden), dtype),
        dY: T.Tensor((n, hidden), dtype),
        W: T.Tensor((hidden,), dtype),
        Rstd: T.Tensor((n,), "float32"),
        dW: T.Tensor((hidden,), "float32"),
        dX: T.Tensor((n, hidden), dtype),
    ):
        with T.Kernel(T.ceildiv(n, rows), threads=128) as bx:
            x = T.alloc_fragment((hidden,), "float32")
            dy = T.alloc_fragment((hidden,), "float32")
            w = T.alloc_fragment((hidden,), "float32")
            dw = T.alloc_fragment((hidden,), "float32")
            product = T.alloc_fragment((hidden,), "float32")
            dot = T.alloc_fragment((1,), "float32")
            T.copy(W, w)
            T.clear(dw)
            for r in T.Pipelined(bx * rows, T.min((bx + 1) * rows, n), num_stages=2):
                T.copy(X[r, :], x)
                T.copy(dY[r, :], dy)
                rstd = Rstd[r]
                for j in T.Parallel(hidden):
                    x[j] *= rstd
                    dw[j] += dy[j] * x[j]
                    dy[j] *= w[j]
                    product[j] = dy[j] * x[j]
                T.reduce_sum(product, dot, dim=0)
                for j in T.Parallel(hidden):
                    dX[r, j] = (dy[j] - x[j] * (dot[0] / hidden)) * rstd
            T.atomic_add(dW, dw)

    return main


def check(hidden=7168, **tiles):
    torch.manual_seed(0)
    x, dy, w = torch.randn(70, hidden).bfloat16(), torch.randn(70, hidden).bfloat16(), torch.randn(hidden).bfloat16()
    lx, lw, dw = x.float().requires_grad_(), w.float().requires_grad_(), torch.zeros(hidden)
    torch.nn.functional.rms_norm(lx, (hidden,), lw, 1e-6).backward(dy.float())
    dx = rmsnorm_backward(hidden, **tiles)(x, dy, w, (x.float().square().mean(1) + 1e-6).rsqrt(), dw)
    torch.testing.assert_close(dx, lx.grad.bfloat16())
    torch.testing.assert_close(dw, lw.grad, atol=1e-3, rtol=1e-4)


def bench(hidden=7168, **tiles):
    return rmsnorm_backward(hidden, **tiles).estimate(n=16384).time_us, 16384 * hidden * 6 / BYTES_PER_US
