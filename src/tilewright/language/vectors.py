"""Short vector types, and CUDA's functions on pairs. Each lane is worked out as a number of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.lanes import Lanes, VectorType
from tilewright.frontend.scalars import Scalar, apply, describe
from tilewright.ir.dtypes import DTYPES
from tilewright.language.intrinsics import ieee_fmaf

__all__ = ["abs2", "add2", "extract_lane", "fma2", "max2", "min2", "mul2", "sub2"]

TYPES = {
    name: VectorType(name)
    for dtype in DTYPES.values()
    for name in (f"{dtype}x{2**power}" for power in range(1, 9))
    if dtype.bits >= 8 and dtype.bits * VectorType(name).lanes <= 2048
}


def _vector(value: Any) -> Lanes:
    if not isinstance(value, Lanes):
        raise CompileError(f"A short vector is needed here, not {describe(value)}.")
    return value


def _on_pairs(name: str, function: Callable[..., Scalar] | None = None) -> Callable[..., Lanes]:
    def call(*operands: Any) -> Lanes:
        return _vector(operands[0]).lane_wise(function or functools.partial(apply, name), operands)

    call.__name__ = call.__qualname__ = f"{name}2"
    call.__doc__ = f"`{name}` in each lane of short vectors."
    return call


add2, sub2, mul2, max2, min2, abs2 = map(_on_pairs, ("add", "sub", "mul", "max", "min", "abs"))
fma2 = _on_pairs("fma", ieee_fmaf)


def extract_lane(vector: Any, lane: Any) -> Scalar:
    """One lane of a short vector, as `vector[lane]` gives it."""
    return _vector(vector)[lane]
