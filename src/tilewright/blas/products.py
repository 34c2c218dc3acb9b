"""`alpha * a @ b + beta * c` on NumPy views, by a `GemmKernel` chosen for the types, the strides and the chip."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

import tilewright.language as T
from tilewright.blas.scaling import combined
from tilewright.chips import Chip, get_chip
from tilewright.templates import DatatypePolicy, Epilogue, GemmKernel, HardwarePolicy


@dataclass(frozen=True)
class _Update(Epilogue):
    """`alpha * x`, plus `beta * c` if it `adds`. Outside the `triangle`, if there is one, the result is c."""

    adds: bool
    triangle: str | None

    def __post_init__(self) -> None:
        old = {"beta": "number", "c": "element"} if self.adds or self.triangle else {}
        object.__setattr__(self, "operands", {"alpha": "number", **old})

    def apply(self, x: Any, row: Any, column: Any, *values: Any) -> Any:
        new = values[0] * x + values[1] * values[2] if self.adds else values[0] * x
        if self.triangle is None:
            return new
        return T.if_then_else(row >= column if self.triangle == "lower" else row <= column, new, values[2])


@functools.cache
def assembled(
    chip: Chip, types: tuple[str, str], update: _Update | None, batched: bool, transposed: tuple[bool, bool]
) -> GemmKernel:
    return GemmKernel(
        datatype=DatatypePolicy(*types),
        hardware=HardwarePolicy(chip),
        epilogue=update,
        form="batched" if batched else "plain",
        trans_a=transposed[0],
        trans_b=transposed[1],
        may_split=True,
    )


def is_column_major(matrix: np.ndarray) -> bool:
    return not matrix.flags.c_contiguous and matrix.swapaxes(-1, -2).flags.c_contiguous


def product(
    alpha: float, a: np.ndarray, b: np.ndarray, beta: float, c: np.ndarray | None, triangle: str | None = None
) -> np.ndarray:
    """A new array, of c's type or else of a's. As in BLAS, what has a factor of zero is not read."""
    shape, dtype = (*a.shape[:-1], b.shape[-1]), a.dtype if c is None else c.dtype
    dtype = np.dtype(np.int32) if dtype == np.int8 else dtype
    adds = beta != 0 and c is not None
    if alpha == 0 or a.shape[-1] == 0:
        if triangle is None:
            return combined(beta, c) if adds and c is not None else np.zeros(shape, dtype)
        alpha, a, b = 0.0, a[:, :0], b[:0]
    update = _Update(adds, triangle) if adds or triangle or alpha != 1 else None
    transposed = (is_column_major(a), is_column_major(b))
    gemm = assembled(get_chip(), (a.dtype.name, dtype.name), update, a.ndim == 3, transposed)
    values = (alpha, beta, np.zeros(shape, dtype) if c is None else c)[: len(update.operands)] if update else ()
    return gemm(*(x.swapaxes(-1, -2) if flipped else x for x, flipped in zip((a, b), transposed, strict=True)), *values)
