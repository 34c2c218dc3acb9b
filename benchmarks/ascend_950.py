"""Untuned kernels and operators on the Ascend 950, in modelled time, against the best times published from cards.

    python benchmarks/ascend_950.py [WORDS]

A share is the published time divided by ours. Words pick the cases that contain one of them. Attention's time is from
tile-ai/tilelang at e5a02f9aa (examples/ascend/flash_attention), the norm's and the activations' from
yyttt6/TileOPs.github.io at b3378355b, and the matmuls' from docs/ascend950 of yyttt6/TileOPs: at defef02b6 for
groups, at cfcc2e549 for W4A16, and else at c50e01c42.
"""

import os
import sys
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np

import tilewright
from tilewright import ops
from tilewright.ops.kernels import attention, pointwise
from tilewright.profile.recordings import recording
from tilewright.templates import DatatypePolicy, GemmKernel
from tilewright.templates.groups import band_table

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
sys.path.insert(0, str(Path(__file__).with_name("workloads")))

from attention import attention as plain_attention
from grouped_gemm import grouped_gemm
from w4a16_gemm import w4a16_gemm

CHIP = "Ascend950DT_9582"
ATTENTION_SIZES = {"B": 1, "H": 1, "G": 1, "L": 32 * 8192, "S": 8192, "scale": 1.0}
ATTENTION_SIZES |= {f"{name}_stride{axis}": 128 for name in ("out", "q", "k", "v") for axis in range(3)}


def rms_norm():
    """It branches on its data, so it is run and not estimated."""
    row = np.random.default_rng(0).standard_normal(4096).astype(ml_dtypes.bfloat16)
    with recording(timelines=False) as profiles:
        ops.rms_norm(np.tile(row, (32768, 1)), row)
    return profiles[0]


def activation(name):
    return lambda: pointwise.activation("bfloat16", name, False).estimate(n=2048 * 14336)


def linear(M, N, K):
    return lambda: GemmKernel(None, DatatypePolicy("bfloat16", "bfloat16"), trans_b=True).estimate(M, N, K)


def plain_grouped(**tiles):
    offsets = np.arange(17, dtype=np.int32) * 256
    return lambda: grouped_gemm(16, 4096, 4096, **tiles).estimate(M=4096, Offsets=offsets)


def library_grouped():
    gemm = GemmKernel(None, DatatypePolicy("bfloat16"), form="grouped", trans_b=True)
    height = gemm._policy(4096, 4096, 4096).m
    bands = band_table([256] * 16, 16, 4096, height, np.empty(0))
    return gemm.kernel(4096, 4096, 4096).estimate(M=4096, batch=16, Bands=bands)


def library_attention():
    """Heads that share their keys go as one long head."""
    tile, masking = attention.tile_for(32 * 8192, 128, 2), attention.Masking(None, False)
    return attention.attention("bfloat16", 128, 128, tile, masking, False).estimate(**ATTENTION_SIZES)


# name: (the published microseconds, our profile)
CASES = {
    "rms_norm 32768x4096": (148.09, rms_norm),
    "gelu 2048x14336": (101.743, activation("gelu")),
    "silu 2048x14336": (25.455, activation("silu")),
    "plain attention, 32 heads of 8192": (2864, lambda: plain_attention(32, 8192).estimate()),
    "plain attention with block_N=256": (2864, lambda: plain_attention(32, 8192, block_N=256).estimate()),
    "ops.attention, 32 heads of 8192": (2864, library_attention),
    "linear 4096x4096x7168": (560.871, linear(4096, 4096, 7168)),
    "linear 128x4096x12288": (49.298, linear(128, 4096, 12288)),
    "linear 16x4096x7168": (21.91, linear(16, 4096, 7168)),
    "GemmKernel, 16 groups of 256 rows": (323.4, library_grouped),
    "plain GEMM, 16 groups of 256 rows": (323.4, plain_grouped()),
    "the same groups with block_M=256": (323.4, plain_grouped(block_M=256)),
    "plain W4A16 1x8192x8192": (29.355, lambda: w4a16_gemm(1, 8192, 8192).estimate()),
    "plain W4A16 512x8192x8192": (166.733, lambda: w4a16_gemm(512, 8192, 8192, block_M=128).estimate()),
}


def main():
    os.environ.update(TILEWRIGHT_CHIP=CHIP, TILEWRIGHT_CHECK="0")
    warnings.simplefilter("ignore", tilewright.KernelWarning)
    for name, (published, profiled) in CASES.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            profile = profiled()
            busy = ", ".join(f"{pipe} {share:.0%}" for pipe, share in profile.utilization.items() if share >= 0.05)
            print(f"{name:36}{profile.time_us:8.1f} us, share {published / profile.time_us:.2f}; {busy}", flush=True)


if __name__ == "__main__":
    main()
