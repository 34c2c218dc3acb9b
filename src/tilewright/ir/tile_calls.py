"""The tile operations that see UB as bytes, and so cannot be a `Map`: packed masks, byte offsets, sort records.

Every operand is a contiguous region. A block is 32 bytes and a repeat 8 blocks; strides count blocks unless their
entry says otherwise. A sort record is 8 bytes: a value, padded to 4 bytes, then a 32-bit index.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TileCallKind:
    """The inputs and parameters of a `TileCall`, by name and in order. Each has the one output `dst`."""

    name: str
    inputs: tuple[str, ...]
    params: tuple[str, ...]
    meaning: str


def _kind(name: str, inputs: str, params: str, meaning: str) -> TileCallKind:
    return TileCallKind(name, tuple(inputs.split()), tuple(params.split()), meaning)


_TABLE = [
    _kind("compare", "a b", "mode", "Bit k % 8 of byte k // 8 of `dst` says whether `a[k] mode b[k]`."),
    _kind("compare_scalar", "a", "mode b", "As `compare`, against one number."),
    _kind("select", "mask a b", "period", "`a[k]` where bit k (k % period, if not 0) of `mask` is set, else `b[k]`."),
    _kind("select_scalar", "mask a", "b", "`a[k]` where bit k of `mask` is set, else the number `b`."),
    _kind("gather", "src offsets", "base count", "`dst[k]` is the element at byte `base + offsets[k]` of `src`."),
    _kind(
        "gather_blocks",
        "src offsets",
        "repeats block_stride repeat_stride",
        "Block k of repeat r of `dst` is the block at byte `offsets[8 * r + k]` of `src`.",
    ),
    _kind("gather_pattern", "src", "pattern", "Packs the elements whose place in each four is set in `pattern`."),
    _kind(
        "gather_bits",
        "src bits",
        "count repeats block_stride repeat_stride bits_stride",
        "Packs those of the first `count` elements of each repeat whose bit is set.",
    ),
    _kind("sort", "src", "count kept", "The `kept` greatest of the first `count`, as value, position, value, ..."),
    _kind("sort32", "values indices", "", "Each run of 32 values as records, greatest first."),
    _kind("merge_sort", "first second third fourth", "", "Merges two to four descending lists of records."),
    _kind(
        "brcb",
        "src",
        "repeats block_stride repeat_stride",
        "Element `8 * r + k` of `src` fills block k of repeat r of `dst`.",
    ),
    _kind(
        "block_reduce",
        "src",
        "op repeats mask dst_stride block_stride repeat_stride",
        "One result for each block, over the first `mask` elements of a repeat. `dst_stride` counts eight results.",
    ),
    _kind(
        "whole_reduce",
        "src",
        "op repeats mask dst_stride block_stride repeat_stride order",
        "One result for each repeat, over its first `mask` elements; max and min add the position, as `order` says. "
        "`dst_stride` counts results.",
    ),
    _kind(
        "bilinear",
        "src offsets weights",
        "mask h_repeat repeat_mode block_stride v_offset v_repeat",
        "Each of `v_repeat` outputs, `v_offset` elements apart, sums `h_repeat` weighted gathers of 8 blocks.",
    ),
    _kind(
        "masked_fill",
        "",
        "value low_bits high_bits repeats block_stride repeat_stride",
        "Sets the elements of each repeat whose bit is set.",
    ),
    _kind("flush", "", "lines scope", "Writes the scalar unit's cached lines of `dst` back; no value changes."),
]

TILE_CALLS = {kind.name: kind for kind in _TABLE}
