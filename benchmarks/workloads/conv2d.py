"""3x3 NHWC convolution as an implicit GEMM."""

import torch
from roofline import FLOPS_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def conv2d(batch, H, W, C, F, block_M=128, block_N=128, block_K=64, dtype="float16"):
    @T.prim_func
    def main(
        X: T.Tensor((batch, H, W, C), dtype), Wt: T.Tensor((9 * C, F), dtype), Y: T.Tensor((batch * H * W, F), dtype)
    ):
        with T.Kernel(T.ceildiv(F, block_N), T.ceildiv(batch * H * W, block_M), threads=128) as (bx, by):
            a = T.alloc_shared((block_M, block_K), dtype)
            b = T.alloc_shared((block_K, block_N), dtype)
            acc = T.alloc_fragment((block_M, block_N), "float32")
            T.clear(acc)
            for k in T.Pipelined(9 * C // block_K, num_stages=2):
                tap, c0 = k * block_K // C, k * block_K % C
                for i, j in T.Parallel(block_M, block_K):
                    m = by * block_M + i
                    y, x = m // W % H + tap // 3 - 1, m % W + tap % 3 - 1
                    a[i, j] = T.if_then_else(y >= 0 and y < H and x >= 0 and x < W, X[m // (H * W), y, x, c0 + j], 0)
                T.copy(Wt[k * block_K, bx * block_N], b)
                T.gemm(a, b, acc)
            T.copy(acc, Y[by * block_M, bx * block_N])

    return main


def check():
    x, w = torch.randn(2, 10, 12, 64).half(), torch.randn(3, 3, 64, 128).half()
    want = torch.nn.functional.conv2d(x.float().permute(0, 3, 1, 2), w.float().permute(3, 2, 0, 1), padding=1)
    got = conv2d(2, 10, 12, 64, 128)(x, w.view(-1, 128))
    torch.testing.assert_close(got.float(), want.permute(0, 2, 3, 1).reshape(-1, 128), atol=0.05, rtol=1e-2)


def bench():
    return conv2d(8, 56, 56, 256, 256).estimate().time_us, 2 * 8 * 56 * 56 * 256 * 256 * 9 / FLOPS_PER_US
