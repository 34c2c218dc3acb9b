"""Scaled sums and conversions of whole NumPy arrays, which the routines share."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.blas.kernels import vectors as kernels


def combined(
    alpha: float, x: np.ndarray, beta: float = 0.0, y: np.ndarray | None = None, dtype: Any = None
) -> np.ndarray:
    """A new array of `alpha * x + beta * y`, of that type or of x's."""
    out = np.empty(x.shape, dtype or x.dtype)
    if out.size:
        second = [] if y is None else [beta, np.ascontiguousarray(y).reshape(-1)]
        kernel = kernels.combination(x.dtype.name, None if y is None else y.dtype.name, out.dtype.name)
        kernel(out.reshape(-1), alpha, np.ascontiguousarray(x).reshape(-1), *second)
    return out


def converted(array: np.ndarray, dtype: Any) -> np.ndarray:
    """A new row-major array of that type."""
    return np.array(array, order="C") if array.dtype == dtype else combined(1.0, array, dtype=dtype)


def in_float32(array: np.ndarray) -> np.ndarray:
    return converted(array, np.float32)
