"""Fit the timing model's free constants to the published rows marked `fit`, and write them into the chip data.

    python benchmarks/timing/fit.py [--write]

Takes about five minutes. Afterwards, `validate.py --write` brings the manual's table up to date.
"""

from __future__ import annotations

import argparse
import csv

import numpy as np
from rows import Row, published

from tilewright.chips.timing import TABLE

ARCH = "2201"
# Where the search starts: values worked out by hand from single rows.
START = {
    "launch_us": 1.0,
    "launch_us_per_core": 0.4,
    "issue_cycles": 6.0,
    "least_hbm_request": 190.0,
    "l2_latency": 215.0,
    "l2_write_latency": 200.0,
    "hbm_latency": 510.0,
    "hbm_loaded_latency": 400.0,
    "hbm_scale": 1.03,
    "hbm_write_cost": 1.5,
    "shared_line_cost": 1.65,
}
_PULL = 0.05  # towards the start, which settles what the rows leave open
_PROBE = 0.05  # wide enough to step over the jitter that comes from the order in which cores meet
_OUTLIER = 0.05  # errors beyond this count less than their square
_ROUNDS = 3
_SHORTENED = 32


def errors(rows: list[Row], logs: np.ndarray) -> np.ndarray:
    """The logarithm of modelled over measured, for each row's time and each published busy time."""
    constants = dict(zip(START, np.exp(logs).tolist(), strict=True))
    found = []
    for row in rows:
        # One core does the same for every band of rows, so a few bands stand for all of them.
        part = _SHORTENED if row.parameters.get("BLOCKS") == 1 else 1
        sizes = {name: row.parameters[name] // part for name in ("M", "CORE_M") if name in row.parameters}
        profile = row.profile(constants, **sizes)
        time = profile.launch_us + (profile.time_us - profile.launch_us) * part
        found.append(time / row.measured_us)
        found += [profile.utilization[pipe] * profile.time_us * part / busy for pipe, busy in row.busy_us.items()]
    return np.log(found)


def fit(rows: list[Row]) -> dict[str, float]:
    """Gauss-Newton on the logarithms, reweighted so that a row which the model cannot explain does not bend it."""
    start = logs = np.log(list(START.values()))
    identity = np.eye(len(start))
    now = errors(rows, logs)
    for number in range(_ROUNDS):
        print(f"round {number}: mean error {np.abs(now).mean():.2%}", flush=True)
        slopes = np.stack([(errors(rows, logs + _PROBE * axis) - now) / _PROBE for axis in identity], axis=1)
        weights = (1 + (now / _OUTLIER) ** 2) ** -0.25
        matrix = np.vstack([slopes * weights[:, None], _PULL * identity])
        step = np.linalg.lstsq(matrix, -np.concatenate([now * weights, _PULL * (logs - start)]), rcond=None)[0]
        tried = [(logs + share * step, errors(rows, logs + share * step)) for share in (1, 0.5)]
        logs, now = min([(logs, now), *tried], key=lambda pair: np.hypot(pair[1], _OUTLIER).sum())
    print(f"fitted: mean error {np.abs(now).mean():.2%}")
    return {name: float(f"{value:.3g}") for name, value in zip(START, np.exp(logs), strict=True)}


def write(constants: dict[str, float]) -> None:
    with TABLE.open(newline="") as table:
        lines = list(csv.DictReader(table))
    for line in lines:
        if line["arch"] == ARCH and line["basis"] == "fitted":
            line["value"] = f"{constants[line['name']]:g}"
    with TABLE.open("w", newline="") as table:
        writer = csv.DictWriter(table, lines[0].keys(), lineterminator="\n")
        writer.writeheader()
        writer.writerows(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help=f"put the result into {TABLE.name}")
    options = parser.parse_args()
    fitted = fit([row for row in published() if row.use == "fit"])
    print(*(f"{name} = {value:g}" for name, value in fitted.items()), sep="\n")
    if options.write:
        write(fitted)
