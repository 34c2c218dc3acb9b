"""Plain kernels against hand-written ones, in modelled device time.

    python benchmarks/kernels.py [--tune] [GROUP ...]

The kernels are those of `examples/`, with the sizes that a newcomer would leave them at. `hand_written.csv` has each
rival's time: as published from a card, and as its own source comes out in our timing model. A ratio is the better of
those two divided by ours, so 1 is level and more is faster.
"""

import argparse
import csv
import statistics
import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))

from attention import attention, numpy_attention
from matmul import matmul
from matmul_gelu import matmul_gelu
from row_kernels import rms_norm, softmax
from vector_add import vector_add

import tilewright
import tilewright.language as T
from tilewright.blas.matmul import assembled
from tilewright.tune import combinations, matmul_tilings

CUBE_CHIP, VECTOR_CHIP = "Ascend910_9391", "Ascend910B1"
HALF_HANDOFFS = {"tilewright.half_handoffs": True}
AS_DECLARED = {"tilewright.merge_tiles": False}

with Path(__file__).with_name("hand_written.csv").open(newline="") as table:
    RIVALS = {row["case"]: row for row in csv.DictReader(table)}


@dataclass
class Case:
    name: str
    factory: object
    sizes: tuple
    configs: list
    keywords: dict = field(default_factory=dict)
    chip: str = CUBE_CHIP

    def jitted(self):
        return tilewright.jit(chip=self.chip)(self.factory.__wrapped__)

    def untuned(self):
        return self.jitted()(*self.sizes, **self.keywords)

    def tuned(self):
        """The tests check the tuner's values; at these sizes that would take most of the run."""
        tuner = tilewright.autotune([{}, *self.configs], skip_check=True, quiet=True, timeout=600)
        return tuner(self.jitted())(*self.sizes, **self.keywords)

    def rival_us(self, profile):
        """With no rival, it is the time that the launch and the traffic to HBM take at the least."""
        if self.name not in RIVALS:
            return profile.time_us * profile.hbm_share + profile.launch_us
        return min(
            float(RIVALS[self.name][column]) for column in ("published_us", "modelled_us") if RIVALS[self.name][column]
        )


def product_case(kind, factory, sizes, **keywords):
    names = ("block_M", "block_N", "block_K", "stages")[: 4 if factory is matmul else 3]
    tilings = matmul_tilings(*sizes, chip=CUBE_CHIP, limit=8, names=names, split_k=kind == "model")
    configs = [{**tiling, "pass_configs": AS_DECLARED | tiling.get("pass_configs", {})} for tiling in tilings]
    return Case(f"{kind} {'x'.join(map(str, sizes))}", factory, sizes, configs, keywords)


def model_shapes():
    return [tuple(map(int, name.split()[1].split("x"))) for name in RIVALS if name.startswith("model ")]


def groups():
    wider = combinations(block_N=[256], stages=[3], pass_configs=[{}, HALF_HANDOFFS])
    rows = combinations(rows=[4, 8])
    return {
        "matmul": [product_case("matmul", matmul, (size,) * 3) for size in (4096, 6144)],
        "gelu": [product_case("gelu", matmul_gelu, (size,) * 3) for size in (4096, 8192)],
        "models": [product_case("model", matmul, sizes, out_dtype="float16") for sizes in model_shapes()],
        "attention": [Case("attention 12x32768x128", attention, (12, 32768), wider)],
        "memory": [
            Case(
                "add 64M",
                vector_add,
                (2**26,),
                combinations(block=[8192, 16384, 24576]),
                {"dtype": "float16"},
                VECTOR_CHIP,
            ),
            Case("softmax 16384x4096", softmax, (16384, 4096), rows, chip=VECTOR_CHIP),
            Case("RMS norm 16384x4096", rms_norm, (16384, 4096), rows, chip=VECTOR_CHIP),
        ],
    }


def report(cases, tune):
    """Prints a line for each case; the result is the ratios of each column."""
    ratios = []
    for case in cases:
        kernels = [case.untuned(), *([case.tuned()] if tune else [])]
        profiles = [kernel.estimate() for kernel in kernels]
        ratios.append([case.rival_us(profile) / profile.time_us for profile in profiles])
        cells = [
            f"{p.time_us:9.1f} us {max(p.cube_peak_share, p.hbm_share):4.0%} of peak {ratio:5.2f}"
            for p, ratio in zip(profiles, ratios[-1], strict=True)
        ]
        print(f"{case.name:26}{'  | tuned'.join(cells)}  {kernels[-1].config or ''}", flush=True)
    return list(zip(*ratios, strict=True))


def library_gemm():
    """The template that `blas.gemm` runs, with the policy that it picks for each shape."""
    gemm = assembled(CUBE_CHIP, ("float16", "float16"), None, False, (False, False))
    ratios = []
    for M, N, K in model_shapes():
        time_us = gemm.estimate(M, N, K).time_us
        ratios.append(float(RIVALS[f"model {M}x{N}x{K}"]["modelled_us"]) / time_us)
        print(f"{f'blas.gemm {M}x{N}x{K}':28}{time_us:9.1f} us {ratios[-1]:5.2f}", flush=True)
    print(f"{'geometric mean':26}{statistics.geometric_mean(ratios):.2f}")


@tilewright.jit(chip=CUBE_CHIP)
def gelu_alone(n, block=256):
    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float16")):
        with T.Kernel(n // block, threads=128) as bx:
            for i in T.Parallel(block):
                x = X[bx * block + i]
                Y[bx * block + i] = 0.5 * x * (1.0 + T.erf(x * 0.7071067811865476))

    return main


def fusion():
    for size in (4096, 8192):
        product, fused = (
            product_case("", factory, (size,) * 3).untuned().estimate().time_us for factory in (matmul, matmul_gelu)
        )
        second = gelu_alone(size * size).estimate(l2="warm").time_us
        print(
            f"{size}^3: fused {fused:.0f} us, two launches {product:.0f} + {second:.0f} us, "
            f"gain {(product + second) / fused:.2f}"
        )


def on_the_950():
    profile = tilewright.compile(matmul_gelu.__wrapped__(8192, 8192, 8192), chip="950").estimate()
    print(f"gelu 8192^3 on the 950: {profile.time_us:.1f} us, {profile.cube_peak_share:.1%} of peak")


def handoff_error():
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 2048, 128)).astype(np.float16)
    expected = numpy_attention(q, k, v)
    for name, switches in (("float32", {}), ("float16", HALF_HANDOFFS)):
        kernel = tilewright.compile(attention.__wrapped__(2, 2048, block_N=256), out_idx=-1, pass_configs=switches)
        error = kernel(q, k, v) - expected
        print(
            f"attention with {name} transfers: largest error {abs(error).max():.1e}, "
            f"RMS {error.std() / expected.std():.1e} of the result's"
        )


def main():
    cases, others = groups(), {"blas": library_gemm, "fusion": fusion, "error": handoff_error, "950": on_the_950}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join([*cases, *others]))
    parser.add_argument("--tune", action="store_true", help="also autotune each kernel")
    options = parser.parse_args()
    warnings.simplefilter("ignore", tilewright.KernelWarning)
    for name in options.groups or [*cases, *others]:
        if name in others:
            others[name]()
            continue
        columns = report(cases[name], options.tune)
        if name == "models":
            print(f"{'geometric mean':26}{'  | tuned '.join(f'{statistics.geometric_mean(c):.2f}' for c in columns)}")


if __name__ == "__main__":
    main()
