"""The Vector unit's modelled cycles against those published for register-level kernels on the Ascend 950.

Run `python benchmarks/timing/registers.py`. The figures are from the READMEs of asc-devkit's examples at 0da921b91.
"""

from __future__ import annotations

import ctypes
import statistics
from collections.abc import Mapping
from pathlib import Path

from tilewright.chips import get_chip
from tilewright.profile import Profile
from tilewright.simulator import Timer, build

_CHIP = get_chip("Ascend950PR_9589")
_US = _CHIP.clock_mhz  # cycles

# The case in registers.asc, its calls on one core, and the published cycles. The model does not see unrolling.
ROWS = {
    "gelu-3510-c1": (0, 128, 66.277 * _US),
    "gelu-3510-c2": (0, 128, 63.655 * _US),
    "matmulgelu-3510-gm": (1, 32, 59.897 * _US),
    "matmulgelu-3510-ub": (1, 32, 60.438 * _US),
    "gelu-eltwise-3510-c0": (2, 128, 244.299 * _US),
    "gelu-eltwise-3510-c1": (3, 128, 125.203 * _US),
    "gelu-eltwise-3510-c2": (4, 128, 97.184 * _US),
    "gelu-eltwise-3510-c3": (4, 128, 94.339 * _US),
    "softmax-3510-c1": (5, 1, 31894),
    "softmax-3510-c2": (6, 1, 3413),
    "softmax-3510-c3": (7, 1, 2197),
    "softmax-3510-c4": (8, 1, 3424),
    "softmax-3510-c5": (9, 1, 1785),
    "bank-nd2nz-3510-s1": (10, 57, 45.25 * _US),
    "bank-nd2nz-3510-s2": (11, 57, 9.14 * _US),
    "vecmisc-div64-3510-s1": (12, 1, 56.09 * _US),
    "vecmisc-div64-3510-s2": (13, 1, 37.471 * _US),
}


def modelled(constants: Mapping[str, float] | None = None) -> dict[str, float]:
    """Each row's cycles, with `constants` in place of the chip's."""
    folder = Path(__file__).with_name("schedules")
    library = build((folder / "common.h").read_text() + (folder / "registers.asc").read_text(), _CHIP)
    cycles = {}
    for name, (case, calls, _) in ROWS.items():
        timer = Timer(_CHIP, constants=constants)
        library.call([ctypes.c_int64(case), ctypes.c_int64(calls)], compute=False, timer=timer)
        profile = Profile(name, timer)
        cycles[name] = profile.utilization["vector"] * profile.time_us * _US
    return cycles


def main() -> None:
    errors = []
    print("| Row | Published cycles | Modelled | Error |\n|---|---:|---:|---:|")
    for name, cycles in modelled().items():
        errors.append(cycles / ROWS[name][2] - 1)
        print(f"| {name} | {ROWS[name][2]:,.0f} | {cycles:,.0f} | {errors[-1]:+.1%} |")
    print(f"\nThe median error is {statistics.median(map(abs, errors)):.1%}.")


if __name__ == "__main__":
    main()
