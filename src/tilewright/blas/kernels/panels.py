"""The narrow, sequential steps of solving and factorising, in float32 and in place. Matmuls do the rest."""

import tilewright.language as T
from tilewright.blas.kernels.vectors import NO_POSITION
from tilewright.frontend.function import PrimFunc
from tilewright.runtime.jit import jit

SIDE = 64  # the largest triangle that is solved or factorised directly
PANEL = 16  # the most columns that are pivoted together

_COLUMNS, _CHUNK = 128, 512


@jit
def substitution(unit_diagonal: bool) -> PrimFunc:
    """Overwrites b with x, where `u.T @ x = b`. Only the upper triangle of u is used."""
    m, n = T.symbolic("m"), T.symbolic("n")

    @T.prim_func
    def trsm(U: T.Tensor((m, m), "float32"), B: T.Tensor((m, n), "float32")) -> None:
        with T.Kernel(T.ceildiv(n, _COLUMNS), threads=1, is_npu=True) as block:
            u, x = T.alloc_shared((SIDE, SIDE), "float32"), T.alloc_shared((SIDE, _COLUMNS), "float32")
            solved = T.alloc_shared((_COLUMNS,), "float32")
            T.copy(U[0, 0], u)
            T.copy(B[0, block * _COLUMNS], x)
            for row in T.serial(T.min(m, SIDE)):
                for j in T.Parallel(_COLUMNS):
                    solved[j] = x[row, j] if unit_diagonal else x[row, j] / u[row, row]
                    x[row, j] = solved[j]
                for i, j in T.Parallel(SIDE, _COLUMNS):
                    if i > row:
                        x[i, j] -= u[row, i] * solved[j]
            T.copy(x, B[0, block * _COLUMNS])

    return trsm


@jit
def cholesky_block() -> PrimFunc:
    """Overwrites a with u, where `u.T @ u = a`, from its upper triangle. A pivot that is not positive leaves a NaN."""
    m = T.symbolic("m")

    @T.prim_func
    def potrf(A: T.Tensor((m, m), "float32")) -> None:
        with T.Kernel(1, threads=1, is_npu=True):
            a, done = T.alloc_shared((SIDE, SIDE), "float32"), T.alloc_shared((SIDE,), "float32")
            T.copy(A[0, 0], a)
            for row in T.serial(T.min(m, SIDE)):
                root = T.sqrt(a[row, row])
                for j in T.Parallel(SIDE):
                    done[j] = T.if_then_else(j >= row, a[row, j] / root, 0.0)
                    a[row, j] = done[j]
                for i, j in T.Parallel(SIDE, SIDE):
                    if i > row:
                        a[i, j] -= done[i] * done[j]
            T.copy(a, A[0, 0])

    return potrf


@jit
def lu_panel() -> PrimFunc:
    """LU with partial pivoting of a tall panel, which `P` holds transposed so that its columns are contiguous.

    Each exchange of rows is recorded in `Pivots`, and is also made in `Order`.
    """
    w, m = T.symbolic("w"), T.symbolic("m")

    @T.prim_func
    def getf2(P: T.Tensor((w, m), "float32"), Pivots: T.Tensor((w,), "int32"), Order: T.Tensor((m,), "int32")) -> None:
        with T.Kernel(1, threads=1, is_npu=True):
            part, column = T.alloc_shared((PANEL, _CHUNK), "float32"), T.alloc_shared((_CHUNK,), "float32")
            positions, position = T.alloc_shared((_CHUNK,), "int32"), T.alloc_shared((1,), "int32")
            peak = T.alloc_shared((1,), "float32")
            upper, lower = T.alloc_shared((PANEL,), "float32"), T.alloc_shared((PANEL,), "float32")
            for step in T.serial(T.min(T.min(w, m), PANEL)):
                pivot, largest = T.alloc_var("int32", init=step), T.alloc_var("float32", init=0.0)
                for start in T.serial(0, m, _CHUNK):
                    T.copy(P[step, start], column)
                    for i in T.Parallel(_CHUNK):
                        column[i] = T.if_then_else(start + i >= step, T.abs(column[i]), 0.0)
                    T.reduce_max(column, peak, dim=0)
                    if peak[0] > largest:
                        for i in T.Parallel(_CHUNK):
                            positions[i] = T.if_then_else(column[i] == peak[0], T.int32(start + i), NO_POSITION)
                        T.reduce_min(positions, position, dim=0)
                        pivot = position[0]
                        largest = peak[0]
                Pivots[step] = pivot
                displaced = Order[step]
                Order[step] = Order[pivot]
                Order[pivot] = displaced
                T.copy(P[0:PANEL, pivot], upper)
                T.copy(P[0:PANEL, step], lower)
                T.copy(lower, P[0:PANEL, pivot])
                T.copy(upper, P[0:PANEL, step])
                divisor = T.if_then_else(upper[step] == 0.0, 1.0, upper[step])  # a zero column is left as it is
                for start in T.serial(0, m, _CHUNK):
                    T.copy(P[0, start], part)
                    for i in T.Parallel(_CHUNK):
                        column[i] = T.if_then_else(start + i > step, part[step, i] / divisor, part[step, i])
                        part[step, i] = column[i]
                    for j, i in T.Parallel(PANEL, _CHUNK):
                        if j > step and start + i > step:
                            part[j, i] -= upper[j] * column[i]
                    T.copy(part, P[0, start])

    return getf2
