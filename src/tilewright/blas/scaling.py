"""Scaled sums and conversions of whole arrays, which the routines share."""

from __future__ import annotations

from tilewright.blas.kernels import vectors as kernels
from tilewright.runtime.array_ops import Operand, copied, empty, flat, is_empty, type_name


def combined(alpha: float, x: Operand, beta: float = 0.0, y: Operand = None, dtype: str | None = None) -> Operand:
    """A new array of `alpha * x + beta * y`, of that type or of x's."""
    out = empty(x.shape, x, dtype)
    if not is_empty(out):
        second = [] if y is None else [beta, flat(y)]
        kernel = kernels.combination(type_name(x), None if y is None else type_name(y), type_name(out))
        kernel(flat(out), alpha, flat(x), *second)
    return out


def converted(array: Operand, dtype: str) -> Operand:
    """A new row-major array of that type."""
    return copied(array) if type_name(array) == dtype else combined(1.0, array, dtype=dtype)
