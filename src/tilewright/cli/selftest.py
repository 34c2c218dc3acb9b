"""`tilewright doctor --selftest`: a few kernels on a card, against the simulator's values and modelled times."""

# Kernels are read as source, and their annotations and loops are not Python's.
# mypy: ignore-errors

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import tilewright
import tilewright.language as T
from tilewright.deploy.card import clock_us, detected_chip

REPORT_VERSION = 1
_SIDE, _TILE = 512, 128
_TIMED_LAUNCHES = 10
_TOLERANCE = 2e-3  # of the largest value: two roundings to float16
_Square = T.Tensor((_SIDE, _SIDE), "float16")


@T.prim_func
def add(A: _Square, B: _Square, C: _Square) -> None:
    with T.Kernel(_SIDE // 16) as bx:
        for i, j in T.Parallel(16, _SIDE):
            C[bx * 16 + i, j] = A[bx * 16 + i, j] + B[bx * 16 + i, j]


@T.prim_func
def row_weights(A: _Square, B: _Square, C: _Square) -> None:
    with T.Kernel(_SIDE // 16) as bx:
        x, total = T.alloc_shared((16, _SIDE), "float32"), T.alloc_shared(16, "float32")
        T.copy(A[bx * 16, 0], x)
        T.tile.exp(x, x)
        T.reduce_sum(x, total)
        for i, j in T.Parallel(16, _SIDE):
            C[bx * 16 + i, j] = x[i, j] / total[i] * B[bx * 16 + i, j]


def matmul(with_epilogue: bool) -> Any:
    @T.prim_func
    def main(A: _Square, B: _Square, C: _Square) -> None:
        with T.Kernel(_SIDE // _TILE, _SIDE // _TILE) as (bx, by):
            a, b = T.alloc_shared((_TILE, _TILE), "float16"), T.alloc_shared((_TILE, _TILE), "float16")
            acc = T.alloc_fragment((_TILE, _TILE), "float32")
            for k in T.Pipelined(_SIDE // _TILE, num_stages=2):
                T.copy(A[by * _TILE, k * _TILE], a)
                T.copy(B[k * _TILE, bx * _TILE], b)
                T.gemm(a, b, acc, clear_accum=k == 0)
            if with_epilogue:
                T.tile.silu(acc, acc)
            T.copy(acc, C[by * _TILE, bx * _TILE])

    return main


def selftest(report: Path) -> int:
    try:
        torch = importlib.import_module("torch")
        plugin = importlib.import_module("torch_npu")
        chip = detected_chip()
    except ImportError:
        chip = None
    if chip is None:
        print("tilewright doctor: the self-test needs an Ascend card, with CANN and torch_npu", file=sys.stderr)
        return 1
    suite = {"add": add, "row weights": row_weights, "matmul": matmul(False), "matmul and SiLU": matmul(True)}
    results = []
    for name, func in suite.items():
        try:
            result = _compare(torch, tilewright.compile(func, out_idx=-1, chip=chip))
        except (RuntimeError, ValueError) as error:
            result = {"passed": False, "error": str(error)}
        results.append({"kernel": name, **result})
        print(f"{'ok     ' if result['passed'] else 'PROBLEM'} {name}: {json.dumps(result)}")
    versions = {"tilewright": tilewright.__version__, "torch": torch.__version__, "torch_npu": plugin.__version__}
    report.write_text(
        json.dumps({"version": REPORT_VERSION, "chip": chip.name, **versions, "results": results}, indent=2)
    )
    print(f"The report is in {report}.")
    return 0 if all(result["passed"] for result in results) else 1


def _compare(torch: Any, kernel: tilewright.Kernel) -> dict[str, Any]:
    inputs = np.random.default_rng(0).standard_normal((2, _SIDE, _SIDE)).astype(np.float16)
    simulated = kernel.profile(*inputs)
    on_card = [torch.from_numpy(array).npu() for array in inputs]
    got, wanted = kernel(*on_card).cpu().numpy().astype(np.float32), simulated.result.astype(np.float32)
    error = float(np.nan_to_num(np.abs(got - wanted).max() / np.abs(wanted).max(), nan=1.0))
    measured = clock_us(lambda: kernel(*on_card), _TIMED_LAUNCHES)
    return {"passed": error <= _TOLERANCE, "difference": error, "card_us": measured, "modelled_us": simulated.time_us}
