"""Fit the timing model's free constants to the published rows marked `fit`, and write them into the chip data.

    python benchmarks/timing/fit.py ARCH [--write]

Takes about two minutes. `scalar.py` fits the scalar unit's constants, and comes first.
Afterwards, `validate.py --write` brings the tables in README.md up to date.
"""

from __future__ import annotations

import argparse
import csv

import numpy as np
from rows import Row, published

from tilewright.chips.timing import TABLE

# Where the search starts: values worked out by hand from single rows.
START = {
    2201: {
        "launch_us": 1.0,
        "launch_us_per_core": 0.45,
        "least_hbm_request": 190.0,
        "l2_latency": 215.0,
        "l2_write_latency": 200.0,
        "hbm_latency": 510.0,
        "hbm_loaded_latency": 400.0,
        "hbm_scale": 1.03,
        "hbm_write_cost": 1.5,
        "shared_l2_cost": 1.4,
        "shared_hbm_cost": 1.7,
        "l1_port_conflict": 0.7,
    },
    3510: {
        "launch_us": 0.8,
        "launch_us_per_core": 0.05,
        "l2_latency": 550.0,
        "hbm_latency": 650.0,
        "hbm_loaded_latency": 400.0,
        "hbm_scale": 1.0,
        "hbm_write_cost": 1.2,
        "shared_l2_cost": 1.1,
        "shared_hbm_cost": 1.1,
        "l1_port_conflict": 0.2,
    },
}
_PULL = 0.1  # towards the start, which settles what the rows leave open
_PROBE = 0.05  # wide enough to step over the jitter that comes from the order in which cores meet
_OUTLIER = 0.05  # errors beyond this count less than their square
_ROUNDS = 3


def errors(rows: list[Row], names: list[str], logs: np.ndarray, roughly: bool = False) -> np.ndarray:
    """The logarithm of modelled over measured, for each row's time and each published busy time."""
    constants = dict(zip(names, np.exp(logs).tolist(), strict=True))
    found = []
    for row in rows:
        time, busy = row.model(constants, roughly)
        found += [time / row.measured_us, *(busy[pipe] / measured for pipe, measured in row.busy_us.items())]
    return np.log(found)


def fit(arch: int) -> dict[str, float]:
    """Gauss-Newton on the logarithms, reweighted so that a row which the model cannot explain does not bend it."""
    rows, names = [row for row in published(arch) if row.use == "fit"], list(START[arch])
    start = logs = np.log(list(START[arch].values()))
    identity = np.eye(len(start))
    now, rough = errors(rows, names, logs), errors(rows, names, logs, roughly=True)
    probes = [errors(rows, names, logs + _PROBE * axis, roughly=True) - rough for axis in identity]
    slopes, share = np.stack(probes, axis=1) / _PROBE, 1.0
    for number in range(_ROUNDS):
        print(f"round {number}: mean error {np.abs(now).mean():.2%}", flush=True)
        weights = (1 + (now / _OUTLIER) ** 2) ** -0.25
        matrix = np.vstack([slopes * weights[:, None], _PULL * identity])
        step = np.linalg.lstsq(matrix, -np.concatenate([now * weights, _PULL * (logs - start)]), rcond=None)[0] * share
        after = errors(rows, names, logs + step)
        slopes += np.outer(after - now - slopes @ step, step) / (step @ step)  # Broyden's update
        if np.hypot(after, _OUTLIER).sum() < np.hypot(now, _OUTLIER).sum():
            logs, now = logs + step, after
        else:
            share /= 2
    print(f"fitted: mean error {np.abs(now).mean():.2%}")
    return {name: float(f"{value:.3g}") for name, value in zip(names, np.exp(logs), strict=True)}


def write_constants(arch: int, constants: dict[str, float]) -> None:
    with TABLE.open(newline="") as table:
        lines = list(csv.DictReader(table))
    for line in lines:
        if line["arch"] == str(arch) and line["name"] in constants:
            line["value"] = f"{constants[line['name']]:g}"
    with TABLE.open("w", newline="") as table:
        writer = csv.DictWriter(table, lines[0].keys(), lineterminator="\n")
        writer.writeheader()
        writer.writerows(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("arch", type=int, choices=START)
    parser.add_argument("--write", action="store_true", help=f"put the result into {TABLE.name}")
    options = parser.parse_args()
    fitted = fit(options.arch)
    print(*(f"{name} = {value:g}" for name, value in fitted.items()), sep="\n")
    if options.write:
        write_constants(options.arch, fitted)
