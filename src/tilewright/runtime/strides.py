"""Arguments that are views with gaps: whether their strides are as declared, and whether they overlap."""

from __future__ import annotations

import numpy as np

from tilewright.frontend.sizes import Geometry
from tilewright.frontend.tiles import shape_text
from tilewright.ir.buffer import Buffer
from tilewright.runtime.arrays import Array

_MOST_WORK = 100_000  # candidate solutions that NumPy tries, which takes some milliseconds


def check_strides(param: Buffer, array: Array, wanted: tuple[int, ...], *, is_written: bool) -> None:
    actual = Geometry.of(array.data, param.dtype)
    axes = [axis for axis in range(len(wanted)) if actual.steps_along(axis)]
    if any(actual.strides[axis] < 0 for axis in axes):
        raise ValueError(f"{param.name} has the strides {actual.strides}, but none may be negative; pass a copy")
    if any(actual.strides[axis] != wanted[axis] for axis in axes):
        declared = shape_text(param.strides or ())
        source = "" if declared == shape_text(wanted) else f", from {declared}"
        raise ValueError(f"{param.name} must have the strides {wanted}{source}, not {actual.strides}")
    reach = 1
    for stride, size in sorted((wanted[axis], actual.shape[axis]) for axis in axes) if is_written else ():
        if stride < reach:
            raise ValueError(
                f"the kernel writes to {param.name}, whose strides {wanted} let its elements overlap; pass a copy"
            )
        reach += stride * (size - 1)


def share_elements(a: Array, b: Array) -> bool:
    """Views that only interleave, as the parts of `qkv.split()` do, share none. Doubt counts as sharing."""
    try:
        return bool(np.shares_memory(a.data, b.data, max_work=_MOST_WORK))  # type: ignore[arg-type]
    except (RuntimeError, OverflowError):  # NumPy gave up
        return True
