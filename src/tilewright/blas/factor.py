"""Cholesky and LU, by halving: each level solves with one half and updates the other by a product."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from tilewright.blas.kernels import panels
from tilewright.blas.products import product
from tilewright.blas.scaling import converted, in_float32
from tilewright.blas.triangles import halfway, solve_lower
from tilewright.runtime.operands import like, require_shape, view


def _checked(a: Any, check_finite: bool) -> np.ndarray:
    matrix = view(a, "a", ranks=[2])
    if check_finite and not np.isfinite(matrix).all():
        raise ValueError("a must not contain infinities or NaNs")
    return matrix


def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The u of `u.T @ u = a`, from a's upper triangle; with `lower`, its transpose, from the lower one."""
    matrix = _checked(a, check_finite)
    require_shape(matrix, "a", (len(matrix), len(matrix)))
    work = in_float32(matrix.T if lower else matrix)
    _cholesky(work, 0)
    return like(a, converted(work.T if lower else work, matrix.dtype))


def _cholesky(a: np.ndarray, first: int) -> None:
    if len(a) > panels.SIDE:
        cut = halfway(len(a), panels.SIDE)
        _cholesky(a[:cut, :cut], first)
        solve_lower(a[:cut, :cut].T, a[:cut, cut:], unit_diagonal=False)
        beside = np.ascontiguousarray(a[:cut, cut:])
        a[cut:, cut:], a[cut:, :cut] = product(-1.0, beside.T, beside, 1.0, a[cut:, cut:]), 0
        _cholesky(a[cut:, cut:], first + cut)
    elif a.size:
        block = np.array(a, order="C")
        panels.cholesky_block()(block)
        if len(failed := np.flatnonzero(~(block.diagonal() > 0))):
            raise np.linalg.LinAlgError(
                f"a is not positive definite: its leading minor of order {first + failed[0] + 1} is not"
            )
        a[...] = block


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, Any]:
    """`lu` and `piv`: u with l below its diagonal, and for each row in turn the one that it was exchanged with."""
    matrix = _checked(a, check_finite)
    work = in_float32(matrix)
    pivots = _lu(work) if work.size else np.zeros(0, np.int32)
    if len(zeros := np.flatnonzero(work.diagonal() == 0)):
        warnings.warn(f"a is singular: diagonal element {zeros[0] + 1} of u is zero", RuntimeWarning, stacklevel=2)
    return like(a, converted(work, matrix.dtype)), like(a, pivots)


def lu(a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, ...]:
    """The p, l and u of `p @ l @ u = a`; with `permute_l`, `p @ l` and u."""
    both, pivots = lu_factor(view(a, "a", ranks=[2]), check_finite=check_finite)
    rows, rank = len(both), min(both.shape)
    left, right = np.tril(both[:, :rank], -1), np.triu(both[:rank])
    np.fill_diagonal(left, 1)
    back = np.argsort(_order(pivots, rows))
    factors = (left[back], right) if permute_l else (np.eye(rows, dtype=both.dtype)[back], left, right)
    return tuple(like(a, factor) for factor in factors)


def _order(pivots: np.ndarray, rows: int) -> np.ndarray:
    """Which row ends up in each place, after these exchanges."""
    order = np.arange(rows)
    for row, other in enumerate(pivots):
        order[row], order[other] = order[other], order[row]
    return order


def _lu(a: np.ndarray) -> np.ndarray:
    rows, columns = a.shape
    if columns <= panels.PANEL:
        panel, pivots = np.array(a.T, order="C"), np.zeros(columns, np.int32)
        panels.lu_panel()(panel, pivots)
        a[...] = panel.T
        return pivots[:rows]
    cut = min(halfway(min(rows, columns), panels.PANEL), rows)
    first = _lu(a[:, :cut])
    a[:, cut:] = a[_order(first, rows), cut:]
    solve_lower(a[:cut, :cut], a[:cut, cut:], unit_diagonal=True)
    if cut == rows:
        return first
    a[cut:, cut:] = product(-1.0, a[cut:, :cut], a[:cut, cut:], 1.0, a[cut:, cut:])
    second = _lu(a[cut:, cut:])
    a[cut:, :cut] = a[cut:][_order(second, rows - cut), :cut]
    return np.concatenate([first, second + np.int32(cut)])
