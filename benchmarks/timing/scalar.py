"""Fit the scalar unit's constants to published busy times, and compare them with the rows that were left out.

    python benchmarks/timing/scalar.py [--write]

`scalar.csv` has each row's busy time, and what the simulator counts on a mean core when it runs the row's own source.
--write puts the constants into the chip data, and the table into README.md.
"""

from __future__ import annotations

import argparse
import csv
import statistics

import numpy as np
from fit import write_constants
from rows import HERE
from validate import table, write_part

from tilewright.chips import get_chip
from tilewright.chips.timing import timing_constants

_COUNTS = {"issue_cycles": "instructions", "scalar_ub_cycles": "ub_accesses", "operation_cycles": "operations"}

with (HERE / "scalar.csv").open(newline="") as _table:
    ROWS = list(csv.DictReader(_table))


def _terms(row: dict[str, str]) -> tuple[list[float], float, float]:
    """What the constants and the start are multiplied by, the cycles of the flags, and the measured cycles."""
    flags = float(row["flags"]) * timing_constants(get_chip("A2"))["flag_issue_cycles"]
    counts = [float(row[column]) for column in _COUNTS.values()]
    return [*counts, 1.0], flags, float(row["measured_us"]) * float(row["clock_mhz"])


def fit() -> tuple[dict[str, float], float]:
    """The constants with the least squares of relative errors, and the cycles that a core is busy for as it starts."""
    counts, flags, measured = map(np.array, zip(*(_terms(row) for row in ROWS if row["use"] == "fit"), strict=True))
    *values, start = np.linalg.lstsq(counts / measured[:, None], 1 - flags / measured, rcond=None)[0]
    return {name: float(f"{value:.3g}") for name, value in zip(_COUNTS, values, strict=True)}, float(start)


def error(row: dict[str, str], constants: dict[str, float], start: float) -> float:
    counts, flags, measured = _terms(row)
    return float(np.dot(counts, [*constants.values(), start]) + flags) / measured - 1


def comparison(constants: dict[str, float], start: float) -> str:
    lines = []
    for use, words in (("fit", "fitted on"), ("validate", "left out")):
        errors = [(row, error(row, constants, start)) for row in ROWS if row["use"] == use]
        for row, share in errors:
            time = float(row["measured_us"])
            times = f"{time:,.1f} | {time * (1 + share):,.1f}"
            lines.append(f"`{row['id']}` | {row['core']} | {words} | {times} | {share:+.0%}")
        lines.append(f"**Median** | | {words} | | | **{statistics.median(abs(share) for _, share in errors):.0%}**")
    return table("Row | Core | Use | Measured, us | Modelled, us | Error", lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true")
    writes = parser.parse_args().write
    fitted, start_cycles = fit()
    print(fitted, f"start: {start_cycles:.0f} cycles", comparison(fitted, start_cycles), sep="\n")
    if writes:
        write_constants(2201, fitted)
        write_constants(3510, {name: value for name, value in fitted.items() if name != "scalar_ub_cycles"})
        write_part("scalar.py", comparison(fitted, start_cycles))
