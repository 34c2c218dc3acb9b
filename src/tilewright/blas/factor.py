"""Cholesky and LU, by halving: each level solves with one half and updates the other by a matmul.

What depends on the values, such as whether a matrix is finite or singular, is checked only on the host. On a card that
would mean a wait, so there the factors themselves show it, by a NaN or by a zero on the diagonal.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from tilewright.blas.kernels import panels
from tilewright.blas.matmul import matmul
from tilewright.blas.scaling import converted
from tilewright.blas.triangles import halfway, solve_lower
from tilewright.runtime.array_ops import (
    Operand,
    arange,
    copied,
    dense,
    empty,
    full,
    is_empty,
    is_on_card,
    library_of,
    type_name,
)
from tilewright.runtime.operands import like, require_shape, view


def _checked(a: Any, check_finite: bool) -> Operand:
    matrix = view(a, "a", ranks=[2])
    if check_finite and not is_on_card(matrix) and not np.isfinite(matrix).all():
        raise ValueError("a must not contain infinities or NaNs")
    return matrix


def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The u of `u.T @ u = a`, from a's upper triangle; with `lower`, its transpose, from the lower one."""
    matrix = _checked(a, check_finite)
    require_shape(matrix, "a", (len(matrix), len(matrix)))
    work = converted(matrix.T if lower else matrix, "float32")
    _cholesky(work)
    if not is_on_card(work) and len(failed := np.flatnonzero(~(work.diagonal() > 0))):
        raise np.linalg.LinAlgError(f"a is not positive definite: its leading minor of order {failed[0] + 1} is not")
    return like(a, converted(work.T if lower else work, type_name(matrix)))


def _cholesky(a: Operand) -> None:
    if len(a) > panels.SIDE:
        cut = halfway(len(a), panels.SIDE)
        _cholesky(a[:cut, :cut])
        solve_lower(a[:cut, :cut].T, a[:cut, cut:], unit_diagonal=False)
        right = dense(a[:cut, cut:])
        a[cut:, cut:], a[cut:, :cut] = matmul(-1.0, right.T, right, 1.0, a[cut:, cut:]), 0
        _cholesky(a[cut:, cut:])
    elif not is_empty(a):
        block = copied(a)
        panels.cholesky_block()(block)
        a[...] = block


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, Any]:
    """`lu` and `piv`: u with l below its diagonal, and for each row in turn the one that it was exchanged with."""
    both, pivots, _ = _factorised(a, check_finite)
    return like(a, both), like(a, pivots)


def lu(a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, ...]:
    """The p, l and u of `p @ l @ u = a`; with `permute_l`, `p @ l` and u."""
    both, _, order = _factorised(a, check_finite)
    rows, rank, library = len(both), min(both.shape), library_of(both)
    left, right = dense(library.tril(both[:, :rank], -1)), library.triu(both[:rank])
    left.reshape(rows * rank)[: rank * rank : rank + 1] = 1
    if permute_l:
        restored = empty(left.shape, left)
        restored[order] = left
        return like(a, restored), like(a, right)
    permutation = full((rows, rows), arange(rows, both, "int32")[:, None] == order, both)
    return like(a, permutation), like(a, left), like(a, right)


def _factorised(a: Any, check_finite: bool) -> tuple[Operand, Operand, Operand]:
    """Both factors in one matrix, and the pivots and order that `_lu` gives."""
    matrix = _checked(a, check_finite)
    work = converted(matrix, "float32")
    pivots, order = (arange(0, work, "int32"), arange(len(work), work, "int32")) if is_empty(work) else _lu(work)
    if not is_on_card(work) and len(zeros := np.flatnonzero(work.diagonal() == 0)):
        warnings.warn(f"a is singular: diagonal element {zeros[0] + 1} of u is zero", RuntimeWarning, stacklevel=3)
    return converted(work, type_name(matrix)), pivots, order


def _lu(a: Operand) -> tuple[Operand, Operand]:
    """Factorises a in place. Gives the pivots, and the order: which of the original rows ends up in each position."""
    rows, columns = a.shape
    if columns <= panels.PANEL:
        panel, pivots, order = copied(a.T), full((columns,), 0, a, "int32"), arange(rows, a, "int32")
        panels.lu_panel()(panel, pivots, order)
        a[...] = panel.T
        return pivots[:rows], order
    cut = min(halfway(min(rows, columns), panels.PANEL), rows)
    pivots, order = _lu(a[:, :cut])
    a[:, cut:] = a[:, cut:][order]
    solve_lower(a[:cut, :cut], a[:cut, cut:], unit_diagonal=True)
    if cut == rows:
        return pivots, order
    a[cut:, cut:] = matmul(-1.0, a[cut:, :cut], a[:cut, cut:], 1.0, a[cut:, cut:])
    later_pivots, later_order = _lu(a[cut:, cut:])
    a[cut:, :cut] = a[cut:, :cut][later_order]
    order[cut:] = order[cut:][later_order]
    return library_of(a).concatenate([pivots, later_pivots + cut]), order
