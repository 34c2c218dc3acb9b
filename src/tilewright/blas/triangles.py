"""Solving a triangular system by halving, for `trsm` and the factorisations."""

from __future__ import annotations

from tilewright.blas.kernels import panels
from tilewright.blas.matmul import matmul
from tilewright.ir.buffer import round_up
from tilewright.runtime.array_ops import Operand, copied, dense, is_empty


def halfway(size: int, multiple: int) -> int:
    """Where to cut a problem in two, so that its pieces end up whole multiples."""
    return round_up(size, 2 * multiple) // 2


def solve_lower(triangle: Operand, x: Operand, unit_diagonal: bool) -> None:
    """Overwrite x with the solution of `triangle @ solution = x`. Only the lower triangle is used."""
    if len(x) > panels.SIDE:
        cut = halfway(len(x), panels.SIDE)
        solve_lower(triangle[:cut, :cut], x[:cut], unit_diagonal)
        x[cut:] = matmul(-1.0, triangle[cut:, :cut], x[:cut], 1.0, x[cut:])
        solve_lower(triangle[cut:, cut:], x[cut:], unit_diagonal)
    elif not is_empty(x):
        solved = copied(x)
        panels.substitution(unit_diagonal)(dense(triangle.T), solved)
        x[...] = solved
