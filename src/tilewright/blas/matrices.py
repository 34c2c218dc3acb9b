"""Routines on matrices. Each returns a new array, unless an `overwrite_` argument asks for the old one."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.blas.kernels import matrices as kernels
from tilewright.blas.products import is_column_major, product
from tilewright.blas.scaling import combined, converted, in_float32
from tilewright.blas.triangles import solve_lower
from tilewright.blas.vectors import elements
from tilewright.runtime.operands import FLOATS, like, number, own_bytes, require_shape, view, writable

_MULTIPLIED = (*FLOATS, "int8")


def _flipped(matrix: np.ndarray, trans: Any, name: str) -> np.ndarray:
    """2 means the conjugate transpose, which for real numbers is the transpose."""
    if trans not in (0, 1, 2):
        raise ValueError(f"{name} must be 0, 1 or 2, not {trans!r}")
    return matrix.swapaxes(-1, -2) if trans else matrix


def _returned(result: np.ndarray, first: Any, old: Any, name: str, overwrite: Any) -> Any:
    if old is None or not overwrite:
        return like(first, result)
    writable(own_bytes(old, name, [result.dtype.name]), name)[...] = result
    return old


def gemm(
    alpha: float,
    a: Any,
    b: Any,
    beta: float = 0.0,
    c: Any = None,
    trans_a: int = False,
    trans_b: int = False,
    overwrite_c: int = False,
) -> Any:
    """`alpha * a @ b + beta * c`, of c's type or else of a's; int8 gives int32. A stack of a makes it batched."""
    left = _flipped(view(a, "a", _MULTIPLIED, [2, 3]), trans_a, "trans_a")
    right = _flipped(view(b, "b", [left.dtype.name], sorted({2, left.ndim})), trans_b, "trans_b")
    if left.shape[-1] != right.shape[-2] or right.shape[:-2] not in ((), left.shape[:-2]):
        raise ValueError(
            f"a and b do not multiply: after any transposing, their shapes are {left.shape} and {right.shape}"
        )
    old = None if c is None else view(c, "c", (*FLOATS, "int32"))
    if old is not None:
        require_shape(old, "c", (*left.shape[:-1], right.shape[-1]))
    return _returned(product(number(alpha, "alpha"), left, right, number(beta, "beta"), old), a, c, "c", overwrite_c)


def gemm_batched(alpha: float, a: Any, b: Any, *args: Any, **keywords: Any) -> Any:
    """`gemm`, with the same arguments, for each matrix of the stack a: in one launch, with one b or a stack of them."""
    own_bytes(a, "a", _MULTIPLIED, [3])
    return gemm(alpha, a, b, *args, **keywords)


def gemv(
    alpha: float,
    a: Any,
    x: Any,
    beta: float = 0.0,
    y: Any = None,
    offx: int = 0,
    incx: int = 1,
    offy: int = 0,
    incy: int = 1,
    trans: int = 0,
    overwrite_y: int = 0,
) -> Any:
    """`alpha * a @ x + beta * y`."""
    matrix = _flipped(view(a, "a", ranks=[2]), trans, "trans")
    (m, n), dtype, alpha, beta = matrix.shape, matrix.dtype, number(alpha, "alpha"), number(beta, "beta")
    xs = _exactly(view(x, "x", [dtype.name], [1]), "x", n, offx, incx)
    result = (
        np.zeros(offy + max((m - 1) * abs(incy) + 1, 0), dtype) if y is None else view(y, "y", [dtype.name], [1]).copy()
    )
    ys = _exactly(result, "y", m, offy, incy)
    if alpha == 0 or n == 0 or m == 0:
        ys[...] = combined(beta, ys) if beta else 0
    else:
        transposed, out = is_column_major(matrix), np.empty(m, dtype)
        stored = np.ascontiguousarray(matrix.T if transposed else matrix)
        kernel = kernels.matrix_vector(dtype.name, transposed, beta != 0)
        kernel(out, alpha, stored, np.ascontiguousarray(xs), beta, np.ascontiguousarray(ys))
        ys[...] = out
    return _returned(result, a, y, "y", overwrite_y)


def _exactly(vector: np.ndarray, name: str, count: int, offset: int, step: int) -> np.ndarray:
    if (have := len(elements(vector, name, None, offset, step))) < count:
        raise ValueError(f"{name} has {have} elements, and a needs {count}")
    return elements(vector, name, count, offset, step)


def ger(
    alpha: float,
    x: Any,
    y: Any,
    incx: int = 1,
    incy: int = 1,
    a: Any = None,
    overwrite_x: int = 1,
    overwrite_y: int = 1,
    overwrite_a: int = 0,
) -> Any:
    """`alpha * outer(x, y) + a`. Neither x nor y is ever changed."""
    xs = elements(view(x, "x", ranks=[1]), "x", step=incx)
    ys = elements(view(y, "y", [xs.dtype.name], [1]), "y", step=incy)
    shape = (len(xs), len(ys))
    result = np.zeros(shape, xs.dtype) if a is None else np.array(view(a, "a", [xs.dtype.name]), order="C")
    require_shape(result, "a", shape)
    if number(alpha, "alpha") != 0 and result.size:
        kernels.outer_product(xs.dtype.name)(alpha, np.ascontiguousarray(xs), np.ascontiguousarray(ys), result)
    return _returned(result, x, a, "a", overwrite_a)


def syrk(
    alpha: float, a: Any, beta: float = 0.0, c: Any = None, trans: int = 0, lower: int = 0, overwrite_c: int = 0
) -> Any:
    """`alpha * a @ a.T + beta * c` in the upper triangle, or the lower; the other keeps c's values, or zeros."""
    left = _flipped(view(a, "a", ranks=[2]), trans, "trans")
    old = None if c is None else view(c, "c")
    if old is not None:
        require_shape(old, "c", (len(left), len(left)))
    result = product(number(alpha, "alpha"), left, left.T, number(beta, "beta"), old, "lower" if lower else "upper")
    return _returned(result, a, c, "c", overwrite_c)


def trsm(
    alpha: float, a: Any, b: Any, side: int = 0, lower: int = 0, trans_a: int = 0, diag: int = 0, overwrite_b: int = 0
) -> Any:
    """The x of `a @ x = alpha * b`, or with `side` of `x @ a = alpha * b`. With `diag`, a's diagonal counts as ones."""
    triangle = _flipped(view(a, "a", ranks=[2]), trans_a, "trans_a")
    given, alpha = view(b, "b", [triangle.dtype.name], [2]), number(alpha, "alpha")
    require_shape(triangle, "a", (given.shape[bool(side)],) * 2)
    if alpha == 0:
        return _returned(np.zeros(given.shape, given.dtype), a, b, "b", overwrite_b)
    # Transposing turns a solve from the right into one from the left, and reversing an upper triangle makes it lower.
    step = 1 if bool(lower) ^ bool(trans_a) ^ bool(side) else -1
    triangle, right = (triangle.T, given.T) if side else (triangle, given)
    x = combined(alpha, right[::step], dtype=np.float32)
    solve_lower(in_float32(triangle[::step, ::step]), x, bool(diag))
    return _returned(converted(x[::step].T if side else x[::step], given.dtype), a, b, "b", overwrite_b)
