"""Dividing the rows of a grouped GEMM among blocks, on whichever device holds the operands."""

from __future__ import annotations

from typing import Any

from tilewright.runtime.array_ops import Operand, arange, empty, library_of
from tilewright.runtime.operands import counts, host_counts


def band_table(group_sizes: Any, groups: int, rows: int, height: int, beside: Operand) -> Operand:
    """For each band of at most `height` rows within one group: the group, its first row and its number of rows.

    Sizes on a card are never read by the host. The table then has room for the most bands that any sizes could need,
    and those left over have no rows. If the sizes are negative or do not add up to `rows`, no band has any.
    """
    known = host_counts(group_sizes, "group_sizes", groups, rows)
    if (known is not None and sum(known) != rows) or not groups:
        raise ValueError(f"group_sizes must add up to the {rows} rows of a, not to {sum(known or ())}")
    sizes = counts(group_sizes, "group_sizes", groups, rows, beside)
    most = (rows + min(groups, rows) * (height - 1)) // height
    band = arange(most if known is None else sum(_bands_of(size, height) for size in known), beside)

    bands = _bands_of(sizes.clip(0, rows), height)
    band_ends, row_ends = bands.cumsum(0), sizes.cumsum(0)
    group = library_of(beside).searchsorted(band_ends, band, side="right").clip(0, groups - 1)
    first = (row_ends - sizes)[group] + (band - (band_ends - bands)[group]) * height
    is_valid = (sizes.min() >= 0) & (row_ends[-1] == rows)

    table = empty((len(band), 3), beside, "int32")
    table[:, 0], table[:, 1] = group, first.clip(0, rows - 1)
    table[:, 2] = (row_ends[group] - first).clip(0, height) * is_valid
    return table


def _bands_of(rows: Any, height: int) -> Any:
    return (rows + height - 1) // height
