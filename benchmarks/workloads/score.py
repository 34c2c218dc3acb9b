"""Check each workload's values, and print its modelled share of the roofline.

python benchmarks/workloads/score.py [NAME ...]
"""

import argparse
import importlib
import statistics
import sys
import warnings
from pathlib import Path

import tilewright

FOLDER = Path(__file__).resolve().parent
sys.path.insert(0, str(FOLDER.parents[1] / "examples"))

ROUTER_TILES = {"block_N": 16, "block_K": 512}
# Each is a module, with the keywords of its `check` and of its `bench`.
WORKLOADS = {file.stem: (file.stem, {}, {}) for file in FOLDER.glob("*.py") if file.stem not in ("roofline", "score")}
WORKLOADS |= {
    "decode_gemm_router": ("decode_gemm", ROUTER_TILES, {"N": 256, **ROUTER_TILES}),
    "paged_decode_int8": ("paged_decode", {"cache": "int8"}, {"cache": "int8"}),
    "paged_decode_page16": ("paged_decode", {"page": 16}, {"page": 16}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(sorted(WORKLOADS)))
    names = parser.parse_args().names or sorted(WORKLOADS)
    if unknown := set(names) - WORKLOADS.keys():
        parser.error(f"there is no workload called {min(unknown)}")
    warnings.simplefilter("ignore", tilewright.KernelWarning)
    shares = []
    for name in names:
        module, checked, timed = WORKLOADS[name]
        workload = importlib.import_module(module)
        workload.check(**checked)
        modelled_us, roofline_us = workload.bench(**timed)
        shares.append(min(roofline_us / modelled_us, 1))
        print(f"{name:22} {modelled_us:8.1f} us modelled, {roofline_us / modelled_us:.3f} of the roofline", flush=True)
    print(f"Geometric mean of the shares, each at most 1: {statistics.geometric_mean(shares):.3f}")


if __name__ == "__main__":
    main()
