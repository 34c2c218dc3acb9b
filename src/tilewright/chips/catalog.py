"""The `Chip` record, and finding one by name.

`chips.csv` holds the figures of the vendor's platform files (hicann/runtime at 681ef7610).
"""

from __future__ import annotations

import csv
import difflib
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

_ALIASES = {"a2": "910b3", "910b": "910b3", "a3": "910_9391", "a5": "950pr_9589", "950": "950pr_9589"}
_FAMILIES = {"A2": 'an Ascend 910B or 910C (chip="A2" or "A3")', "950": 'an Ascend 950 (chip="950")'}
_DEFAULT = "A2"


@dataclass(frozen=True, slots=True)
class Chip:
    """One chip's counts, capacities and rates. Rates are bytes a cycle for one core."""

    name: str
    arch: int
    cube_cores: int
    vector_cores: int
    clock_mhz: int
    l1_bytes: int
    l0a_bytes: int
    l0b_bytes: int
    l0c_bytes: int
    ub_bytes: int
    bias_table_bytes: int
    l2_bytes: int
    hbm_rate: int
    l2_read_rate: int
    l2_write_rate: int
    l1_to_l0a_rate: int
    l1_to_l0b_rate: int
    ub_bank_bytes: int
    ub_banks: int
    ub_bank_groups: int


_COLUMNS = {
    "arch": "NpuArch",
    "cube_cores": "cube_core_cnt",
    "vector_cores": "vector_core_cnt",
    "clock_mhz": "cube_freq",
    "l1_bytes": "l1_size",
    "l0a_bytes": "l0_a_size",
    "l0b_bytes": "l0_b_size",
    "l0c_bytes": "l0_c_size",
    "ub_bytes": "ub_size",
    "bias_table_bytes": "bt_size",
    "l2_bytes": "l2_size",
    "hbm_rate": "ddr_rate",
    "l2_read_rate": "l2_read_rate",
    "l2_write_rate": "l2_write_rate",
    "l1_to_l0a_rate": "l1_to_l0_a_rate",
    "l1_to_l0b_rate": "l1_to_l0_b_rate",
    "ub_bank_bytes": "ubbank_size",
    "ub_banks": "ubbank_num",
    "ub_bank_groups": "ubbank_group_num",
}


def _key(name: str) -> str:
    return name.strip().lower().removeprefix("ascend")


@functools.cache
def _catalog() -> dict[str, Chip]:
    with Path(__file__).with_name("chips.csv").open(newline="") as table:
        return {
            _key(row["chip"]): Chip(row["chip"], **{field: int(row[column]) for field, column in _COLUMNS.items()})
            for row in csv.DictReader(table)
        }


def chip_names() -> list[str]:
    """The vendor's name of every known chip."""
    return [chip.name for chip in _catalog().values()]


def chip_of_card(name: str) -> Chip | None:
    """The chip of a card that reports this name, if it is known.

    No alias applies: the card that calls itself "Ascend910B" is of the first generation, and has other cores.
    """
    return _catalog().get(_key(name))


def families_with(has: Callable[[Chip], bool]) -> str:
    """The families of chips that have something, as words for an error message; empty if none has."""
    return " or ".join(words for alias, words in _FAMILIES.items() if has(get_chip(alias)))


def get_chip(name: str | Chip | None = None) -> Chip:
    """The chip of that name, in any letter case, with or without "Ascend"; by default `TILEWRIGHT_CHIP`, then A2."""
    if isinstance(name, Chip):
        return name
    if name is not None and not isinstance(name, str):
        raise TypeError(f"chip must be a name such as 'A2' or 'Ascend910B1', not {type(name).__name__}")
    if name is None or name == "auto":
        name = os.environ.get("TILEWRIGHT_CHIP") or _DEFAULT
    key = _ALIASES.get(_key(name), _key(name))
    if key not in _catalog():
        near = [_catalog()[match].name for match in difflib.get_close_matches(key, _catalog(), n=3)]
        advice = f"did you mean {' or '.join(near)}?" if near else "try 'A2', 'A3' or a name such as 'Ascend910B1'."
        raise ValueError(f"chip {name!r} is unknown; {advice}")
    return _catalog()[key]
