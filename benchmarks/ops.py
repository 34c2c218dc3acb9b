"""The memory-bound operators against the bandwidth limit, in modelled device time.

    python benchmarks/ops.py [WORD]

The limit is the time that the launch and the traffic to HBM take at the least; a ratio is that divided by the kernel's
time. The kernels are those that `tilewright.ops` picks for these sizes. A word picks the cases that contain it.
"""

import os
import sys

from tilewright.ops.kernels import pointwise, rows
from tilewright.ops.rows import tiling

CHIP, ELEMENTS = "Ascend910B1", 2**26


def row_cases(dtype, N):
    M = ELEMENTS // N
    tile, affine = tiling(M, N), (("Weight", dtype), ("Bias", dtype))
    softmax, norm = (rows.softmax, rows.norm) if tile else (rows.long_softmax, rows.long_norm)
    tile, sizes = tile or (), {"M": M} if tile else {"M": M, "N": N}
    yield f"softmax {M}x{N}", softmax, (dtype, *tile), sizes
    yield f"layer_norm {M}x{N}", norm, (dtype, True, affine, *tile), {**sizes, "eps": 1e-5}
    yield f"rms_norm {M}x{N}", norm, (dtype, False, affine[:1], *tile), {**sizes, "eps": 1e-5}


def cases(dtype):
    for N in (1024, 4096, 8192, 65536):
        yield from row_cases(dtype, N)
    yield "gelu 64M", pointwise.activation, (dtype, "gelu", False), {"n": ELEMENTS}
    yield "swiglu 64M", pointwise.activation, (dtype, "silu", True), {"n": ELEMENTS}
    yield "rotary 128x4096x128", pointwise.rotary_halves, (dtype, dtype, 64, 1), {"H": 128, "L": 4096}
    flat = {"H": 128, "n": 4096 * 128, "angles": 4096 * 64}
    yield "rotary 128x4096x128 interleaved", pointwise.rotary_neighbours, (dtype, dtype, 1), flat


def main():
    os.environ["TILEWRIGHT_CHIP"] = CHIP
    for dtype in ("float16", "float32"):
        for name, factory, design, sizes in cases(dtype):
            if "".join(sys.argv[1:]) in f"{name} {dtype}":
                p = factory(*design).estimate(**sizes)
                limit = p.time_us * p.hbm_share + p.launch_us
                print(
                    f"{name:32}{dtype:9}{p.time_us:7.1f} us, limit {limit:5.1f} us, ratio {limit / p.time_us:.2f}, "
                    f"Vector unit {p.utilization['vector']:.0%} busy",
                    flush=True,
                )


if __name__ == "__main__":
    main()
