"""Solving a triangular system by halving, for `trsm` and the factorisations."""

from __future__ import annotations

import numpy as np

from tilewright.blas.kernels import panels
from tilewright.blas.products import product


def halfway(size: int, multiple: int) -> int:
    """Where to cut a problem in two, so that its pieces end up whole multiples."""
    return -(-size // (2 * multiple)) * multiple


def solve_lower(triangle: np.ndarray, x: np.ndarray, unit_diagonal: bool) -> None:
    """Overwrite x with the solution of `triangle @ solution = x`. Only the lower triangle is used."""
    if len(x) > panels.SIDE:
        cut = halfway(len(x), panels.SIDE)
        solve_lower(triangle[:cut, :cut], x[:cut], unit_diagonal)
        x[cut:] = product(-1.0, triangle[cut:, :cut], x[:cut], 1.0, x[cut:])
        solve_lower(triangle[cut:, cut:], x[cut:], unit_diagonal)
    elif x.size:
        solved = np.array(x, order="C")
        panels.substitution(unit_diagonal)(np.ascontiguousarray(triangle.T), solved)
        x[...] = solved
