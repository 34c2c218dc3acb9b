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
    "add": "M=8192 N=8192 BLOCKS=48 CHUNK=4096 STAGES=1 BYPASS=0 SCALAR=0",
    "gemm": "M=8192 N=8192 K=8192 BLOCKS=24 BASE_M=128 BASE_N=256 BASE_K=64 STAGES=2 STEPS_A=8 STEPS_B=4 LOADS_A=1 "
    "LOADS_B=1 CORE_M=2048 CORE_N=1536 PASSES=1 ROWS_FIRST=0 SWIZZLE=0 B_BY_ROWS=0 UNIT_FLAG=1 OUT_BYTES=2 EPILOGUE=0",
}
_TENSORS = [Memory(name, number << 52, 1 << 30) for number, name in enumerate("abcd", 1)]


def _pairs(words: str) -> dict[str, str]:
    return dict(word.split("=") for word in words.split())


@dataclass(frozen=True)
class Row:
    """A line of published.csv. `busy_us` has the published busy times of pipes that the fit also uses."""

    id: str
    family: str
    use: str
    chip: str
    l2: str
    measured_us: float
    busy_us: Mapping[str, float]
    schedule: str
    parameters: Mapping[str, int]
    improves_on: tuple[str, ...]

    def profile(self, constants: Mapping[str, float] | None = None, **changes: int) -> Profile:
        """The row's schedule in the model, with other `constants` than the chip's, and with `changes` to its sizes."""
        defines = "".join(
            f"constexpr int64_t {name} = {value};\n" for name, value in {**self.parameters, **changes}.items()
        )
        common, own = ((HERE / "schedules" / name).read_text() for name in ("common.h", f"{self.schedule}.asc"))
        chip = get_chip(self.chip)
        timer = Timer(chip, l2=self.l2, scalars_are_zero=True, constants=constants)
        build(common + defines + own, chip, auto_sync=True).call(_TENSORS, compute=False, timer=timer)
        return Profile(self.id, timer)


def published() -> list[Row]:
    """The rows that are not excluded."""
    with (HERE / "published.csv").open(newline="") as table:
        return [
            Row(
                *(row[column] for column in ("id", "family", "use", "chip", "l2")),
                float(row["measured_us"]),
                {pipe: float(time) for pipe, time in _pairs(row["busy_us"]).items()},
                row["schedule"],
                {k: int(v) for k, v in _pairs(f"{_DEFAULTS.get(row['schedule'], '')} {row['parameters']}").items()},
                tuple(row["improves_on"].split()),
            )
            for row in csv.DictReader(table)
            if row["use"] != "excluded"
        ]
