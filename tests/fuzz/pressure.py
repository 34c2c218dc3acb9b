"""Lowered thresholds, under which a small kernel takes the compiler's paths for large, long and tight ones."""

import contextlib
import dataclasses
import itertools
from unittest import mock

from tilewright.analysis import liveness
from tilewright.chips import get_chip
from tilewright.ir.buffer import Space
from tilewright.passes.budgets import Allowance, Budget
from tilewright.passes.config import PassConfig, Thresholds


def _tight(given_up, cube):
    """As if UB had overflowed until that was given up, and the Cube's memories so many times."""
    ub = next(
        step for step in itertools.count() if not given_up or not Budget({Space.UB: step}).allows(given_up, Space.UB)
    )
    return {"first_budget": Budget({Space.UB: ub, Space.L1: cube, Space.L0C: cube})}


PRESSURES = {
    "large": {"large_cycles": (0, 0), "realigned_rows": 2, "repacked_loads": 2},
    "long": {"remembered_accesses": 4, "event_ids": 4, "cross_core_ids": 7},
    "tight 3": _tight(Allowance.STAGING, 3),
    "tight 5": _tight(Allowance.SKEW, 5),
    "tight 8": _tight(Allowance.STAGES, 5),
    "in bands": _tight(None, 8),
    "spilled": _tight(None, 12),
    "arrays spilled": _tight(Allowance.ARRAYS, 0),
    "few cores": {},
}


def choose(rng):
    """About a quarter of kernels get none."""
    tight = rng.choice(["tight 3", "tight 5", "tight 8", "in bands", "spilled", "arrays spilled"])
    chances = {"large": 0.35, "long": 0.15, tight: 0.25, "few cores": 0.3}
    return [name for name, chance in chances.items() if rng.random() < chance]


@contextlib.contextmanager
def pressed(names, chip, pass_configs):
    """Gives the `chip` and the `pass_configs` to compile with."""
    thresholds = Thresholds(**{key: value for name in names for key, value in PRESSURES[name].items()})
    few = {"cube_cores": 2, "vector_cores": 4} if "few cores" in names else {}
    with mock.patch.object(liveness, "MAX_REGIONS", 2 if "long" in names else liveness.MAX_REGIONS):
        yield {
            "chip": dataclasses.replace(get_chip(chip), **few),
            "pass_configs": dataclasses.replace(PassConfig.parse(pass_configs), thresholds=thresholds),
        }
