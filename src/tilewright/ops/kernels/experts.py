"""Kernels for a mixture of experts: routing, a product for each expert's rows, and combining the results."""

from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import jit, rows_of
from tilewright.templates import BlockMatmul, DatatypePolicy, GlobalView, HardwarePolicy, MatMulPolicy

_WORTH_SPECIALISING = 1 << 18  # elements of one expert's weight


def grouped_settings(dtype: str, rows_each: int, columns: int, depth: int) -> tuple[Any, ...]:
    """The type, the tile, and the columns and depth to build in, for groups of about that many rows."""
    if columns * depth < _WORTH_SPECIALISING:
        return dtype, (64, 64, 64), None, None
    return dtype, (32 if rows_each <= 16 else 128, 256, 128 if dtype == "float32" else 256), columns, depth


@T.macro
def _bound(Offsets: Any, at: Any, least: Any, most: Any) -> Any:
    """An offset, kept within the rows that are left. Those before the first are 0, and those after the last `most`."""
    given = T.min(T.max(Offsets[T.max(at, 0)], least), most)
    return T.int32(T.if_then_else(at < 0, least, T.if_then_else(at >= Offsets.shape[0], most, given)))


@jit()
def grouped_linear(
    dtype: str, tile: tuple[int, ...], columns: int | None, depth: int | None, offset_type: str, transposed: bool
) -> PrimFunc:
    """`Offsets` has the end of each expert's rows, perhaps after the start of the first. Other rows give zeros.

    A weight is [N, K], or if `transposed` [K, N]. Each core goes through the experts once, and takes its turn of
    their tiles.
    """
    M, E, bounds = T.symbolic("M, E, bounds")
    N, K, (m, n, k) = columns or T.symbolic("N"), depth or T.symbolic("K"), tile
    cores, across = HardwarePolicy().target.cube_cores, T.ceildiv(N, n)
    matmul = BlockMatmul(MatMulPolicy(m, n, k), DatatypePolicy(dtype))
    data, weights = rows_of("x", (M, K), dtype), rows_of("w", (E, K, N) if transposed else (E, N, K), dtype)

    @T.prim_func
    def grouped_linear(
        Y: T.Tensor((M, N), dtype), X: data, W: weights, Offsets: T.Tensor((bounds,), offset_type)
    ) -> None:
        with T.Kernel(cores, threads=128) as core:
            done, turn = T.alloc_var("int32", init=0), T.alloc_var("int32", init=core)
            for expert in T.serial(-1, E + 1):
                start = T.max(done, 0)
                done = _bound(Offsets, expert + bounds - E, start, M)
                stop, down = done, T.ceildiv(done - start, m)
                for number in T.serial(turn, down * across, cores):
                    first, column = start + T.max(number % down, 0) * m, T.max(number // down, 0) * n
                    acc = matmul.accumulator()
                    T.clear(acc)
                    w = GlobalView(W, (T.max(expert, 0),), (0, column), not transposed)
                    matmul.multiply(
                        acc, GlobalView(X, (), (first, 0)), w, T.if_then_else(expert >= 0 and expert < E, K, 0)
                    )
                    rows = T.max(T.min(stop - first, m), 0)
                    T.copy(acc[:rows, :], Y[first : first + rows, column : column + n])
                turn = (turn - down * across) % cores

    return grouped_linear


@jit()
def grouped_weight_gradient(dtype: str, offset_type: str) -> PrimFunc:
    """`A[rows].T @ B[rows]` for each expert's rows, with `Offsets` as in `grouped_linear`."""
    M, N, K, E, bounds = T.symbolic("M, N, K, E, bounds")
    m, n, k = 128, 256, 128
    left, right = rows_of("a", (M, N), dtype), rows_of("b", (M, K), dtype)

    @T.prim_func
    def grouped_weight_gradient(
        W: T.Tensor((E, N, K), dtype), A: left, B: right, Offsets: T.Tensor((bounds,), offset_type)
    ) -> None:
        with T.Kernel(T.ceildiv(K, n), T.ceildiv(N, m), E, threads=128) as (bx, by, expert):
            a, b = T.alloc_shared((k, m), dtype), T.alloc_shared((k, n), dtype)
            acc = T.alloc_fragment((m, n), "float32")
            start = T.max(_bound(Offsets, expert + bounds - E - 1, 0, M), 0)
            stop = _bound(Offsets, expert + bounds - E, start, M)
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(stop - start, k), num_stages=2):
                first = start + step * k
                T.copy(A[first : T.min(first + k, stop), by * m : by * m + m], a)
                T.copy(B[first : T.min(first + k, stop), bx * n : bx * n + n], b)
                T.gemm(a, b, acc, transpose_A=True)
            T.copy(acc, W[expert, by * m, bx * n])

    return grouped_weight_gradient
