"""Lowered thresholds, under which a small kernel takes the compiler's paths for large, long and tight ones."""

import contextlib
import dataclasses
from unittest import mock

from tilewright import compiler
from tilewright.chips import get_chip

PRESSURES = {
    "large": {
        "passes.freedom._WORTHWHILE_CYCLES": {True: 0, False: 0},
        "passes.realign_loads._LEAST_ROWS": 2,
        "passes.repack_operands._LEAST_LOADS": 2,
    },
    "long": {
        "passes.liveness._MAX_REGIONS": 2,
        "passes.sync.hazards._REMEMBERED": 4,
        "passes.sync.events.EVENT_IDS": 4,
        "passes.sync.events.CROSS_CORE_IDS": 7,
    },
    **{f"tight {at}": {"compiler._ATTEMPTS": compiler._ATTEMPTS[at:]} for at in (3, 5, 8)},
    "few cores": {},
}


def choose(rng):
    """About a third of kernels get none."""
    chances = {"large": 0.35, "long": 0.15, rng.choice(["tight 3", "tight 5", "tight 8"]): 0.15, "few cores": 0.3}
    return [name for name, chance in chances.items() if rng.random() < chance]


@contextlib.contextmanager
def pressed(names, chip):
    """Gives the chip to compile for."""
    with contextlib.ExitStack() as stack:
        for name in names:
            for target, value in PRESSURES[name].items():
                stack.enter_context(mock.patch(f"tilewright.{target}", value))
        few = {"cube_cores": 2, "vector_cores": 4} if "few cores" in names else {}
        yield dataclasses.replace(get_chip(chip), **few)
