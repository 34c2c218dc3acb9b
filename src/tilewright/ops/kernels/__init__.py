"""The tile programs behind the operators."""

import functools
from collections.abc import Sequence
from typing import Any

import tilewright.language as T
from tilewright.runtime import jit as runtime

# An operator's caller does not choose the tiles, and so has no use for advice on them.
jit = functools.partial(runtime.jit, pass_configs={"tilewright.advise": False})


def rows_of(name: str, shape: Sequence[Any], dtype: str) -> Any:
    """A tensor whose last axis is contiguous, and whose other strides each call gives."""
    return T.StridedTensor(shape, [*(T.symbolic(f"{name}_stride{axis}") for axis in range(len(shape) - 1)), 1], dtype)


@T.macro
def add_exponentials(x: Any, peak: Any, before: Any, total: Any) -> None:
    """Takes a tile into each row's running `peak`, and its `total` of exponentials. It overwrites `x` and `before`."""
    T.copy(peak, before)
    T.reduce_max(x, peak, dim=1, clear=False)
    for i in T.Parallel(x.shape[0]):
        total[i] *= T.exp(before[i] - peak[i])
    for i, j in T.Parallel(*x.shape):
        x[i, j] = T.exp(x[i, j] - peak[i])
    T.reduce_sum(x, total, dim=1, clear=False)


@T.macro
def bound(Offsets: Any, at: Any, least: Any, most: Any) -> Any:
    """An offset, kept within the rows that are left. Those before the first are 0, and those after the last `most`."""
    given = T.min(T.max(Offsets[T.max(at, 0)], least), most)
    return T.int32(T.if_then_else(at < 0, least, T.if_then_else(at >= Offsets.shape[0], most, given)))


@T.macro
def band_of(Offsets: Any, rows: Any, height: int, band: Any) -> Any:
    """Cuts `rows` at each offset, and each part into bands. Gives this band's part, first row, and the part's end.

    Part 0 lies before the first offset. There are at most `bands(...)` bands, and one beyond them has no rows.
    """
    part, start = T.alloc_var("int32", init=0), T.alloc_var("int32", init=0)
    left = T.alloc_var("int32", init=band)
    for at in T.serial(Offsets.shape[0]):
        end = T.int32(T.min(T.max(Offsets[at], start), rows))
        count = T.ceildiv(end - start, height)
        if left < count:
            break
        part, start, left = at + 1, end, left - count
    first, stop = T.max(start + left * height, 0), bound(Offsets, part, start, rows)
    return T.max(part, 0), first, T.max(stop, 0)


def bands(Offsets: Any, rows: Any, height: int) -> Any:
    return rows // height + Offsets.shape[0] + 1
