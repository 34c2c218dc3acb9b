"""How much each on-chip memory holds."""

from __future__ import annotations

from tilewright.chips import Chip
from tilewright.ir.buffer import Space


def capacity(chip: Chip, space: Space) -> int:
    return {
        Space.UB: chip.ub_bytes,
        Space.L1: chip.l1_bytes,
        Space.L0A: chip.l0a_bytes,
        Space.L0B: chip.l0b_bytes,
        Space.L0C: chip.l0c_bytes,
        Space.BT: chip.bias_table_bytes,
    }[space]
