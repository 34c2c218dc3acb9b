"""The timing model's constants. `timing.csv` gives each with its source, or marks it as fitted or assumed.

A constant's meaning stands on its first line there.
"""

from __future__ import annotations

import csv
import functools
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from tilewright.chips.catalog import Chip

TABLE = Path(__file__).with_name("timing.csv")


@functools.cache
def timing_constants(chip: Chip) -> Mapping[str, float]:
    """The constants of the chip's architecture, by name."""
    with TABLE.open(newline="") as table:
        found = {row["name"]: float(row["value"]) for row in csv.DictReader(table) if int(row["arch"]) == chip.arch}
    if not found:
        raise ValueError(f"there is no timing model for {chip.name}, of architecture {chip.arch}")
    return MappingProxyType(found)
