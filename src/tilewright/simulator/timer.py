"""Asking the core to time launches, and taking its answers."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from tilewright.chips import Chip
from tilewright.chips.timing import timing_constants

L2_STATES = ("cold", "warm", "steady", "dirty")
_VERSION = 1
_CHIP_FIGURES = (
    "clock_mhz",
    "cube_cores",
    "l2_bytes",
    "hbm_rate",
    "l2_read_rate",
    "l2_write_rate",
    "ub_bank_bytes",
    "ub_bank_groups",
)


class Timer:
    """Pass one to `Library.call`, and `launches` holds the core's figures for each launch, in cycles.

    `l2` is "cold"; "warm", to start with the arguments in it; "steady", to charge the write-back of every line that
    becomes dirty; or "dirty", to start full of other dirty lines. The first block's first `trace_events` instructions
    are kept one by one. `scalars_are_zero` lets a run without data read scalars. `constants` replace the chip's.
    """

    def __init__(
        self,
        chip: Chip,
        *,
        l2: str = "cold",
        trace_events: int = 0,
        scalars_are_zero: bool = False,
        constants: Mapping[str, float] | None = None,
    ) -> None:
        if l2 not in L2_STATES:
            raise ValueError(f"l2 must be 'cold', 'warm', 'steady' or 'dirty', not {l2!r}")
        self.chip, self.l2 = chip, l2
        self.constants = {**timing_constants(chip), **(constants or {})}
        self.launches: list[dict[str, Any]] = []
        figures = {name: getattr(chip, name) for name in _CHIP_FIGURES}
        figures |= {state: l2 == state for state in L2_STATES[1:]}
        figures |= {"trace_events": trace_events, "scalars_are_zero": scalars_are_zero}
        self.settings = " ".join(f"{name}={float(value)!r}" for name, value in {**self.constants, **figures}.items())

    def collect(self, lines: str) -> None:
        """Take the core's report, which has a line of JSON for each launch."""
        for launch in map(json.loads, filter(None, lines.split("\n"))):
            if launch["version"] != _VERSION:
                raise ValueError("the program was built by another version of Tilewright; build it again")
            if not launch["finished"]:
                raise ValueError("the kernel's cores wait for one another in a way that the timing model cannot follow")
            self.launches.append(launch)
