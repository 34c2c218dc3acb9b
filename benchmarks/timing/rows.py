"""The published times, and running the same schedules through the model."""

from __future__ import annotations

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tilewright.chips import get_chip
from tilewright.profile import Profile
from tilewright.simulator import Memory, Timer, build

HERE = Path(__file__).parent

# What a row's `parameters` leave unsaid.
_DEFAULTS = {
    "copy": "M=12288 N=12288 STRIPS=1 PASSES=1 SHARED=0 ROTATED=0",
    "add": "M=8192 N=8192 BLOCKS=48 CHUNK=4096 STAGES=1 BYPASS=0 SCALAR=0 GELU=0",
    "to_fractals": "BLOCKS=48",
    "gemm": "M=8192 N=8192 K=8192 BLOCKS=24 BASE_M=128 BASE_N=256 BASE_K=64 STAGES=2 STEPS_A=8 STEPS_B=4 LOADS_A=1 "
    "LOADS_B=1 CORE_M=2048 CORE_N=1536 PASSES=1 ROWS_FIRST=0 SWIZZLE=0 B_BY_ROWS=0 UNIT_FLAG=1 OUT_BYTES=2 EPILOGUE=0",
}
_TENSORS = [Memory(name, number << 52, 1 << 30) for number, name in enumerate("abcd", 1)]


def _pairs(words: str) -> dict[str, str]:
    return dict(word.split("=") for word in words.split())


@dataclass(frozen=True)
class Row:
    """A line of published.csv. `busy_us` has the published busy times of pipes that the fit also uses.

    A row with no `schedule` was run from its own source, which is not ours to keep, and has the `recorded_us`.
    """

    id: str
    family: str
    use: str
    chip: str
    l2: str
    measured_us: float
    recorded_us: float
    busy_us: Mapping[str, float]
    schedule: str
    parameters: Mapping[str, int]
    improves_on: tuple[str, ...]

    def model(
        self, constants: Mapping[str, float] | None = None, roughly: bool = False
    ) -> tuple[float, dict[str, float]]:
        """The modelled microseconds of the whole launch and of each pipe, with `constants` in place of the chip's."""
        if not self.schedule:
            return self.recorded_us, {}
        # Where a core does the same many times over, a part of the run stands for all of it.
        if self.parameters.get("BLOCKS") == 1 or "TASKS" in self.parameters:
            parts = 32
        else:
            parts = 4 if roughly and self.schedule == "gemm" and self.parameters["M"] >= 2048 else 1
        shorter = {name: n // parts for name, n in self.parameters.items() if name in ("M", "CORE_M", "TASKS")}
        given = "".join(f"constexpr int64_t {name} = {n};\n" for name, n in {**self.parameters, **shorter}.items())
        common, own = ((HERE / "schedules" / name).read_text() for name in ("common.h", f"{self.schedule}.asc"))
        chip = get_chip(self.chip)
        timer = Timer(chip, l2=self.l2, scalars_are_zero=True, constants=constants)
        build(common + given + own, chip, auto_sync=True).call(_TENSORS, compute=False, timer=timer)
        profile = Profile(self.id, timer)
        busy = {pipe: share * profile.time_us * parts for pipe, share in profile.utilization.items()}
        return profile.launch_us + (profile.time_us - profile.launch_us) * parts, busy


def published(arch: int) -> list[Row]:
    """The rows of one architecture that are not excluded."""
    with (HERE / "published.csv").open(newline="") as table:
        return [
            Row(
                *(row[column] for column in ("id", "family", "use", "chip", "l2")),
                float(row["measured_us"]),
                float(row["recorded_us"] or "nan"),
                {pipe: float(time) for pipe, time in _pairs(row["busy_us"]).items()},
                row["schedule"],
                {k: int(v) for k, v in _pairs(f"{_DEFAULTS.get(row['schedule'], '')} {row['parameters']}").items()},
                tuple(row["improves_on"].split()),
            )
            for row in csv.DictReader(table)
            if row["use"] != "excluded" and get_chip(row["chip"]).arch == arch
        ]
