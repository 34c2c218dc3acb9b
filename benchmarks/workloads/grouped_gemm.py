"""Grouped GEMM with run-time group sizes: each block finds its expert from the offsets, and masks its store."""

import torch
from roofline import BYTES_PER_US, FLOPS_PER_US
from serving_kernels import grouped_gemm


def check(**tiles):
    torch.manual_seed(0)
    sizes = [0, 1, 200, 0, 128, 77]
    a, w = torch.randn(sum(sizes), 512).bfloat16(), torch.randn(6, 256, 512).bfloat16()
    c = grouped_gemm(6, 256, 512, dtype="bfloat16", **tiles)(a, w, torch.tensor([0, *sizes]).cumsum(0).int())
    want = torch.cat([x.float() @ m.float().T for x, m in zip(a.split(sizes), w, strict=True)])
    torch.testing.assert_close(c.float(), want, atol=0.05, rtol=1e-2)


def bench(M=8192, **tiles):
    """16 local experts of Qwen3-30B-A3B's gate and up projection. M=64 is a decode step."""
    torch.manual_seed(0)
    sizes = torch.randint(16, (M,)).bincount(minlength=16)
    a, w = torch.zeros(M, 2048, dtype=torch.bfloat16), torch.zeros(16, 1536, 2048, dtype=torch.bfloat16)
    us = (
        grouped_gemm(16, 1536, 2048, dtype="bfloat16", **tiles)
        .profile(a, w, torch.tensor([0, *sizes]).cumsum(0).int())
        .time_us
    )
    return us, max(2 * M * 1536 * 2048 / FLOPS_PER_US, (int((sizes > 0).sum()) * w[0].nbytes + a.nbytes) / BYTES_PER_US)
