"""Kernels for a mixture of experts: routing, a product for each expert's rows, and combining the results."""

from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import band_of, bands, bound, jit, rows_of
from tilewright.templates import BlockMatmul, DatatypePolicy, GlobalView, MatMulPolicy

_WORTH_SPECIALISING = 1 << 18  # elements of one expert's weight


def grouped_settings(dtype: str, rows_each: int, columns: int, depth: int) -> tuple[Any, ...]:
    """The type, the tile, and the columns and depth to build in, for groups of about that many rows."""
    if columns * depth < _WORTH_SPECIALISING:
        return dtype, (64, 64, 64), None, None
    return dtype, (32 if rows_each <= 16 else 128, 256, 128 if dtype == "float32" else 256), columns, depth


@jit()
def grouped_linear(
    dtype: str, tile: tuple[int, ...], columns: int | None, depth: int | None, offset_type: str, transposed: bool
) -> PrimFunc:
    """`Offsets` has the end of each expert's rows, perhaps after the start of the first. Other rows give zeros.

    A weight is [N, K], or if `transposed` [K, N].
    """
    M, E, bounds = T.symbolic("M, E, bounds")
    N, K, (m, n, k) = columns or T.symbolic("N"), depth or T.symbolic("K"), tile
    matmul = BlockMatmul(MatMulPolicy(m, n, k), DatatypePolicy(dtype))
    data, weights = T.Tensor((M, K), dtype), T.Tensor((E, K, N) if transposed else (E, N, K), dtype)

    @T.prim_func
    def grouped_linear(
        Y: T.Tensor((M, N), dtype), X: data, W: weights, Offsets: T.Tensor((bounds,), offset_type)
    ) -> None:
        with T.Kernel(T.ceildiv(N, n) * bands(Offsets, M, m), threads=128) as block:
            bx, band = (
                block % T.ceildiv(N, n),
                block // T.ceildiv(N, n),
            )  # the empty bands come last, for all cores alike
            acc = matmul.accumulator()
            part, first, stop = band_of(Offsets, M, m, band)
            expert = part - (bounds - E)
            if first < stop:
                T.clear(acc)
                w = GlobalView(W, (T.max(expert, 0),), (0, bx * n), not transposed)
                matmul.multiply(acc, GlobalView(X, (), (first, 0)), w, T.if_then_else(expert >= 0 and expert < E, K, 0))
                for i, j in T.Parallel(m, n):
                    if first + i < stop:
                        Y[first + i, bx * n + j] = acc[i, j]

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
            start = T.max(bound(Offsets, expert + bounds - E - 1, 0, M), 0)
            stop = bound(Offsets, expert + bounds - E, start, M)
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(stop - start, k), num_stages=2):
                first = start + step * k
                T.copy(A[first : T.min(first + k, stop), by * m : by * m + m], a)
                T.copy(B[first : T.min(first + k, stop), bx * n : bx * n + n], b)
                T.gemm(a, b, acc, transpose_A=True)
            T.copy(acc, W[expert, by * m, bx * n])

    return grouped_weight_gradient


@jit(out_idx=[0, 1])
def route(dtype: str, experts: int, k: int, normalize: bool) -> PrimFunc:
    """Each row's k largest entries, and their shares of a softmax over those, or else over the whole row."""
    M, rows = T.symbolic("M"), max(min(4096 // experts, 64), 1)

    @T.prim_func
    def route(
        Weights: T.Tensor((M, k), "float32"), Ids: T.Tensor((M, k), "int32"), X: T.Tensor((M, experts), dtype)
    ) -> None:
        with T.Kernel(T.ceildiv(M, rows), threads=1, is_npu=True) as block:
            x, best = T.alloc_fragment((rows, experts), "float32"), T.alloc_fragment((rows, k), "float32")
            peak, total = T.alloc_fragment((rows,), "float32"), T.alloc_fragment((rows,), "float32")
            ids = T.alloc_fragment((rows, k), "int32")
            T.copy(X[block * rows, 0], x)
            T.topk(x, best, ids)
            T.reduce_max(best, peak, dim=1)
            for tile in [best] if normalize else [best, x]:
                for i, j in T.Parallel(*tile.shape):
                    tile[i, j] = T.exp(tile[i, j] - peak[i])
            T.reduce_sum(best if normalize else x, total, dim=1)
            for i, j in T.Parallel(rows, k):
                Weights[block * rows + i, j] = best[i, j] / total[i]
            T.copy(ids, Ids[block * rows, 0])

    return route


@jit(out_idx=[0, 1, 2])
def sort_by_expert(id_type: str, experts: int, k: int) -> PrimFunc:
    """A counting sort. Each Vector core counts a part of the choices, and then places them after the earlier parts'."""
    n, width = T.symbolic("n"), 256
    parts, choices = T.ceildiv(n, width), T.Tensor((n,), "int32")

    @T.macro
    def own_ids(Ids: Any, part: Any) -> Any:
        ids = T.alloc_shared((width,), "int32")
        T.copy(Ids[part * width], ids, pad_value=-1)
        return ids

    @T.macro
    def sorted_places(ids: Any) -> Any:
        """Where each id stands after a stable sort, in which those that name no expert come last."""
        keys, ranked = T.alloc_shared((width,), "float32"), T.alloc_shared((width,), "float32")
        order = T.alloc_shared((width,), "int32")
        for j in T.Parallel(width):
            keys[j] = T.if_then_else(ids[j] >= 0, ids[j], experts)
        T.sort(keys, ranked, order)
        T.copy(order, keys)
        T.sort(keys, ranked, order)
        return order

    @T.prim_func
    def sort_by_expert(
        Tokens: choices, Places: choices, Offsets: T.Tensor((experts + 1,), "int32"), Ids: T.Tensor((n,), id_type)
    ) -> None:
        Counts = T.alloc_global((parts, experts), "int32")
        with T.Kernel(T.ceildiv(parts, 2), is_npu=True) as (block, vid):
            part = 2 * block + vid
            ids, counts = own_ids(Ids, part), T.alloc_shared((experts,), "int32")
            T.clear(counts)
            for j in T.Parallel(width):
                Tokens[part * width + j] = 0
                if ids[j] >= 0 and ids[j] < experts:
                    T.atomic_add(counts[ids[j]], 1)
            T.copy(counts, Counts[part, 0])
        with T.Kernel(T.ceildiv(parts, 2), is_npu=True) as (block, vid):
            part, rows = 2 * block + vid, max(4096 // experts, 1)
            ids, table = own_ids(Ids, part), T.alloc_shared((rows, experts), "int32")
            ends, later = T.alloc_shared((experts,), "int32"), T.alloc_shared((experts,), "int32")
            own, places = T.alloc_shared((experts,), "int32"), T.alloc_shared((width,), "int32")
            T.clear(ends)
            T.clear(later)
            for first in T.serial(0, parts, rows):
                T.copy(Counts[first, 0], table)
                T.reduce_sum(table, ends, dim=0, clear=False)
                for i, e in T.Parallel(rows, experts):
                    table[i, e] = T.if_then_else(first + i >= part, table[i, e], 0)
                T.reduce_sum(table, later, dim=0, clear=False)
            T.cumsum(ends, dim=0)
            if part == 0:
                Offsets[0] = 0
                T.copy(ends, Offsets[1:])
            T.copy(Counts[part, 0], own)
            T.cumsum(own, dim=0)
            for e in T.Parallel(experts):  # from a choice's place among its part's, once those are sorted, to its row
                ends[e] += Counts[part, e] - own[e] - later[e]
            ranks = sorted_places(ids)
            for j in T.Parallel(width):
                row = ends[T.clamp(ids[j], 0, experts - 1)] + ranks[j]
                places[j] = T.if_then_else(ids[j] >= 0 and ids[j] < experts, row, -1)
            T.copy(places, Places[part * width])
            for j in T.serial(T.min(width, n - part * width)):
                Tokens[places[j]] = (part * width + j) // k

    return sort_by_expert


@jit(out_idx=0)
def combine(dtype: str, N: int, k: int, place_type: str, weight_type: str) -> PrimFunc:
    """Each token's weighted sum of k rows. A place outside the rows adds nothing."""
    (M, R), width = T.symbolic("M, R"), min(N, 8192)
    data = T.Tensor((R, N), dtype)

    @T.prim_func
    def combine(
        Out: T.Tensor((M, N), dtype),
        Y: data,
        Places: T.Tensor((M, k), place_type),
        Weights: T.Tensor((M, k), weight_type),
    ) -> None:
        with T.Kernel(T.ceildiv(N, width), M, threads=128) as (part, token):
            first, total = part * width, T.alloc_fragment((width,), "float32")
            T.clear(total)
            for choice in T.serial(k):
                for j in T.Parallel(width):
                    total[j] += T.float32(Weights[token, choice]) * T.float32(Y[Places[token, choice], first + j])
            T.copy(total, Out[token, first])

    return combine
