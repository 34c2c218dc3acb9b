"""Modelled times against those published for GEMMs on an Ascend 950DT, none of which had a part in the fit.

Run `python benchmarks/timing/gemms_950.py`. The times are from yyttt6/TileOPs at c50e01c42 (docs/ascend950/gemm.md),
with L2 evicted before each. Every bfloat16 row there that gives one tile and a number of stages is restated as a
`GemmKernel` with the same ones, so the order of the blocks and the steps in L0 are our own.
"""

from __future__ import annotations

import statistics
import warnings

from tilewright import KernelWarning
from tilewright.templates import DatatypePolicy, GemmKernel, HardwarePolicy, MatMulPolicy

# (M, N, K), whether b is transposed, (m, n, k, stages), microseconds
ROWS = (
    ((1024, 1024, 1024), False, (128, 128, 128, 3), 10.381),
    ((4096, 7168, 2048), True, (256, 256, 256, 2), 291.563),
    ((4096, 4096, 7168), True, (256, 256, 256, 2), 566.039),
    ((4096, 7168, 16384), True, (256, 256, 256, 2), 2238.755),
    ((4096, 24576, 1536), True, (256, 256, 256, 2), 747.822),
    ((256, 21843, 1024), True, (256, 256, 256, 2), 42.277),
    ((128, 4096, 12288), True, (128, 128, 128, 3), 54.127),
    ((96, 2112, 7168), True, (96, 96, 256, 2), 25.083),
    ((64, 7168, 2048), True, (64, 256, 256, 2), 14.422),
    ((32, 24576, 4096), True, (32, 256, 256, 2), 67.728),
    ((2, 2112, 7168), True, (16, 80, 512, 2), 13.474),
    ((1, 2112, 7168), True, (16, 80, 512, 2), 13.467),
    ((1, 24576, 4096), True, (16, 128, 128, 3), 68.925),
)


def main() -> None:
    warnings.simplefilter("ignore", KernelWarning)
    types, hardware, errors = DatatypePolicy("bfloat16"), HardwarePolicy("Ascend950DT_9582"), []
    print("| M x N x K | Published us | Modelled | Error |\n|---|---:|---:|---:|")
    for shape, trans_b, tiling, published in ROWS:
        gemm = GemmKernel(MatMulPolicy(*tiling), types, hardware, shape=shape, trans_b=trans_b)
        modelled = gemm.estimate(*shape).time_us
        errors.append(modelled / published - 1)
        print(f"| {' x '.join(map(str, shape))} | {published:,.1f} | {modelled:,.1f} | {errors[-1]:+.1%} |", flush=True)
    print(f"\nThe median error is {statistics.median(map(abs, errors)):.1%}.")


if __name__ == "__main__":
    main()
