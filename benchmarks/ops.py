"""The memory-bound operators against the bandwidth limit, in modelled device time.

    python benchmarks/ops.py [WORDS]

The limit is the time that the launch and the traffic to HBM take at the least; a ratio is that divided by the kernel's
time. The kernels are those that `tilewright.ops` picks for these sizes. Words pick the cases that contain them.
"""

import functools
import os
import sys

import ml_dtypes  # noqa: F401  (it gives NumPy bfloat16)
import numpy as np

from tilewright import ops
from tilewright.ops.kernels import pointwise, rows
from tilewright.ops.rows import tiling
from tilewright.profile.recordings import recording

CHIP, ELEMENTS = "Ascend910B1", 2**26


def estimated(factory, *design, **sizes):
    return lambda: factory(*design).estimate(**sizes)


def run_norm(operator, dtype, M, N, vectors):
    """The norms branch on their data, so they are run and not estimated."""
    row = np.random.default_rng(0).standard_normal(N).astype(dtype)
    with recording(timelines=False) as profiles:
        operator(np.tile(row, (M, 1)), *[row] * vectors)
    return profiles[0]


def row_cases(dtype, N):
    M = ELEMENTS // N
    tile = tiling(M, N)
    softmax = estimated(rows.softmax, dtype, *tile, M=M) if tile else estimated(rows.long_softmax, dtype, M=M, N=N)
    yield f"softmax {M}x{N}", softmax
    yield f"layer_norm {M}x{N}", functools.partial(run_norm, ops.layer_norm, dtype, M, N, 2)
    yield f"rms_norm {M}x{N}", functools.partial(run_norm, ops.rms_norm, dtype, M, N, 1)


def cases(dtype):
    for N in (1024, 4096, 8192, 65536):
        yield from row_cases(dtype, N)
    yield "gelu 64M", estimated(pointwise.activation, dtype, "gelu", False, n=ELEMENTS)
    yield "swiglu 64M", estimated(pointwise.activation, dtype, "silu", True, n=ELEMENTS)
    yield "rotary 128x4096x128", estimated(pointwise.rotary_halves, dtype, dtype, 64, 1, H=128, L=4096)
    flat = {"H": 128, "n": 4096 * 128, "angles": 4096 * 64}
    yield "rotary 128x4096x128 interleaved", estimated(pointwise.rotary_neighbours, dtype, dtype, 1, **flat)


def main():
    os.environ["TILEWRIGHT_CHIP"] = CHIP
    for dtype in ("float16", "bfloat16", "float32"):
        for name, profiled in cases(dtype):
            if all(word in f"{name} {dtype}" for word in sys.argv[1:]):
                p = profiled()
                limit = p.time_us * p.hbm_share + p.launch_us
                print(
                    f"{name:32}{dtype:9}{p.time_us:7.1f} us, limit {limit:5.1f} us, ratio {limit / p.time_us:.2f}, "
                    f"Vector unit {p.utilization['vector']:.0%} busy",
                    flush=True,
                )


if __name__ == "__main__":
    main()
