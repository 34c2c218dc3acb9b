"""Products of matrices with vectors, which are bound by memory and so run on the Vector cores."""

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.runtime.jit import jit


@jit
def matrix_vector(dtype: str, transposed: bool, adds: bool) -> PrimFunc:
    """`alpha * a @ x`, plus `beta * y` if it `adds`. With `transposed`, the tensor holds a column by column."""
    m, n = T.symbolic("m"), T.symbolic("n")
    outer, inner = (256, 32) if transposed else (8, 512)
    tile, matrix = (
        ((inner, outer), T.Tensor((n, m), dtype)) if transposed else ((outer, inner), T.Tensor((m, n), dtype))
    )
    vector = T.Tensor((m,), dtype)

    @T.prim_func
    def gemv(Out: vector, alpha: T.float32, A: matrix, X: T.Tensor((n,), dtype), beta: T.float32, Y: vector) -> None:
        with T.Kernel(T.ceildiv(m, outer), threads=1, is_npu=True) as block:
            a, partial = T.alloc_shared(tile, "float32"), T.alloc_shared(tile, "float32")
            x, total = T.alloc_shared((inner,), "float32"), T.alloc_shared((outer,), "float32")
            T.clear(partial)
            for step in T.Pipelined(T.ceildiv(n, inner), num_stages=2):
                T.copy(A[step * inner, block * outer] if transposed else A[block * outer, step * inner], a)
                T.copy(X[step * inner], x)
                for i, j in T.Parallel(*tile):
                    partial[i, j] += a[i, j] * x[i if transposed else j]
            T.reduce_sum(partial, total, dim=0 if transposed else 1)
            for i in T.Parallel(outer):
                at = block * outer + i
                if at < m:
                    Out[at] = alpha * total[i] + beta * T.float32(Y[at]) if adds else alpha * total[i]

    return gemv


@jit
def outer_product(dtype: str) -> PrimFunc:
    """Adds `alpha * x * y.T` to a."""
    m, n, rows, columns = T.symbolic("m"), T.symbolic("n"), 16, 512

    @T.prim_func
    def ger(alpha: T.float32, X: T.Tensor((m,), dtype), Y: T.Tensor((n,), dtype), A: T.Tensor((m, n), dtype)) -> None:
        with T.Kernel(T.ceildiv(n, columns), T.ceildiv(m, rows), threads=128) as (bx, by):
            a = T.alloc_shared((rows, columns), "float32")
            x, y = T.alloc_shared((rows,), "float32"), T.alloc_shared((columns,), "float32")
            T.copy(A[by * rows, bx * columns], a)
            T.copy(X[by * rows], x)
            T.copy(Y[bx * columns], y)
            for i, j in T.Parallel(rows, columns):
                a[i, j] += x[i] * (alpha * y[j])
            T.copy(a, A[by * rows, bx * columns])

    return ger
