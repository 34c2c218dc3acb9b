"""Routines on matrices. Each returns a new array, unless an `overwrite_` argument asks for the old one."""

from __future__ import annotations

from typing import Any

from tilewright.blas.kernels import matrices as kernels
from tilewright.blas.matmul import is_column_major, matmul
from tilewright.blas.scaling import combined, converted
from tilewright.blas.triangles import solve_lower
from tilewright.blas.vectors import Elements
from tilewright.runtime.array_ops import Operand, copied, dense, empty, flipped, full, is_empty, type_name
from tilewright.runtime.operands import FLOATS, like, number, overwrite, require_shape, view

_MULTIPLIED = (*FLOATS, "int8")


def _transposed(matrix: Operand, trans: Any, name: str) -> Operand:
    """2 means the conjugate transpose, which for real numbers is the transpose."""
    if trans not in (0, 1, 2):
        raise ValueError(f"{name} must be 0, 1 or 2, not {trans!r}")
    return matrix.swapaxes(-1, -2) if trans else matrix


def _returned(result: Operand, first: Any, old: Any, name: str, overwrites: Any) -> Any:
    if old is None or not overwrites:
        return like(first, result)
    overwrite(old, name, result)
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
    left = _transposed(view(a, "a", _MULTIPLIED, [2, 3]), trans_a, "trans_a")
    right = _transposed(view(b, "b", [type_name(left)], sorted({2, left.ndim}), beside=left), trans_b, "trans_b")
    if left.shape[-1] != right.shape[-2] or right.shape[:-2] not in ((), left.shape[:-2]):
        shapes = f"{tuple(left.shape)} and {tuple(right.shape)}"
        raise ValueError(f"a and b do not multiply: after any transposing, their shapes are {shapes}")
    old = None if c is None else view(c, "c", (*FLOATS, "int32") if type_name(left) == "int8" else FLOATS, beside=left)
    if old is not None:
        require_shape(old, "c", (*left.shape[:-1], right.shape[-1]))
    return _returned(matmul(number(alpha, "alpha"), left, right, number(beta, "beta"), old), a, c, "c", overwrite_c)


def gemm_batched(alpha: float, a: Any, b: Any, *args: Any, **keywords: Any) -> Any:
    """`gemm`, with the same arguments, for each matrix of the stack a: in one launch, with one b or a stack of them."""
    view(a, "a", _MULTIPLIED, [3])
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
    matrix = _transposed(view(a, "a", ranks=[2]), trans, "trans")
    (m, n), dtype, alpha, beta = matrix.shape, type_name(matrix), number(alpha, "alpha"), number(beta, "beta")
    xs = Elements.matching(view(x, "x", [dtype], [1], beside=matrix), "x", n, offx, incx, "a needs")
    if y is None:
        result = full((max(offy, 0) + max((m - 1) * abs(incy) + 1, 0),), 0, matrix)
    else:
        result = copied(view(y, "y", [dtype], [1], beside=matrix))
    ys = Elements.matching(result, "y", m, offy, incy, "a needs")
    if alpha == 0 or is_empty(matrix):
        out = combined(beta, ys.read()) if beta else full((m,), 0, matrix)
    else:
        transposed, out = is_column_major(matrix), empty((m,), matrix)
        kernel = kernels.matrix_vector(dtype, transposed, beta != 0)
        kernel(out, alpha, dense(matrix.T if transposed else matrix), xs.read(), beta, ys.read())
    ys.write(result, out)
    return _returned(result, a, y, "y", overwrite_y)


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
    xs = Elements(view(x, "x", ranks=[1]), "x", step=incx).read()
    dtype, alpha = type_name(xs), number(alpha, "alpha")
    ys = Elements(view(y, "y", [dtype], [1], beside=xs), "y", step=incy).read()
    shape = (len(xs), len(ys))
    result = full(shape, 0, xs) if a is None else copied(view(a, "a", [dtype], beside=xs))
    require_shape(result, "a", shape)
    if alpha != 0 and not is_empty(result):
        kernels.outer_product(dtype)(alpha, xs, ys, result)
    return _returned(result, x, a, "a", overwrite_a)


def syrk(
    alpha: float, a: Any, beta: float = 0.0, c: Any = None, trans: int = 0, lower: int = 0, overwrite_c: int = 0
) -> Any:
    """`alpha * a @ a.T + beta * c` in the upper triangle, or the lower; the other keeps c's values, or zeros."""
    left = _transposed(view(a, "a", ranks=[2]), trans, "trans")
    old = None if c is None else view(c, "c", beside=left)
    if old is not None:
        require_shape(old, "c", (len(left), len(left)))
    result = matmul(number(alpha, "alpha"), left, left.T, number(beta, "beta"), old, "lower" if lower else "upper")
    return _returned(result, a, c, "c", overwrite_c)


def trsm(
    alpha: float, a: Any, b: Any, side: int = 0, lower: int = 0, trans_a: int = 0, diag: int = 0, overwrite_b: int = 0
) -> Any:
    """The x of `a @ x = alpha * b`, or with `side` of `x @ a = alpha * b`. With `diag`, a's diagonal counts as ones."""
    triangle = _transposed(view(a, "a", ranks=[2]), trans_a, "trans_a")
    given, alpha = view(b, "b", [type_name(triangle)], [2], beside=triangle), number(alpha, "alpha")
    require_shape(triangle, "a", (given.shape[bool(side)],) * 2)
    if alpha == 0:
        return _returned(full(given.shape, 0, given), a, b, "b", overwrite_b)
    # Transposing turns a solve from the right into one from the left, and reversing an upper triangle makes it lower.
    is_lower = bool(lower) ^ bool(trans_a) ^ bool(side)
    rows, both_axes = ((), ()) if is_lower else ((0,), (0, 1))
    triangle, right = (triangle.T, given.T) if side else (triangle, given)
    x = combined(alpha, flipped(right, *rows), dtype="float32")
    solve_lower(converted(flipped(triangle, *both_axes), "float32"), x, bool(diag))
    x = flipped(x, *rows)
    return _returned(converted(x.T if side else x, type_name(given)), a, b, "b", overwrite_b)
