"""The first k elements of each row in sorted order, for any k and any length."""

from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import jit

_INFINITY_BITS = 0x7F800000
_RESERVED_RANKS = 2  # for infinity and NaN


def _rank(x: Any, largest: bool) -> Any:
    """A finite float that sorts as x should, which leaves minus infinity for padding.

    Magnitudes step down by two floats to make room: infinity to the second greatest, and NaN to the greatest.
    """
    bits = T.min(T.reinterpret("int32", T.abs(x)), _INFINITY_BITS + 1)
    size = T.reinterpret("float32", T.max(bits - _RESERVED_RANKS, 0))
    return T.if_then_else(x < 0, -size, size) if largest else T.if_then_else(x < 0, size, -size)


def _comes_after(x: Any, rank: Any, position: Any, last: tuple[Any, Any, Any], largest: bool) -> Any:
    """Whether an element sorts after the one whose value, rank and position are `last`."""
    is_worse, is_better = (x < last[0], x > last[0]) if largest else (x > last[0], x < last[0])
    loses_tie = T.Or(is_worse, T.And(T.Not(is_better), position > last[2]))
    return T.Or(rank < last[1], T.And(rank == last[1], loses_tie))


@T.macro
def _order_tiny_values(value: Any, rank: Any, position: Any, largest: bool) -> None:
    """The two least float32 magnitudes share their rank with zero. If any is there, this puts them in order first.

    The sort by rank is stable, so it keeps that order.
    """
    (pool,) = value.shape
    key, least = T.alloc_shared((pool,), "float32"), T.alloc_shared((1,), "float32")
    for j in T.Parallel(pool):
        key[j] = T.if_then_else(T.abs(value[j]) > 0, T.abs(value[j]), 1.0)
    T.reduce_min(key, least, dim=0)
    if T.reinterpret("int32", least[0]) <= _RESERVED_RANKS:
        pairs = T.alloc_shared((2 * pool,), "float32")
        for j in T.Parallel(pool):
            key[j] = T.if_then_else(rank[j] == 0, value[j] if largest else -value[j], 0.0)
        T.tile.sort(pairs, key, pool)
        for j in T.Parallel(pool):
            source = T.int32(pairs[2 * j + 1])
            rank[j] = rank[source]
            value[j] = value[source]
            position[j] = position[source]


def settings(dtype: str, largest: bool, k: int, length: int) -> tuple[Any, ...]:
    """The arguments of `topk`, for the first k of rows of that length."""
    kept = 64 if k <= 64 else 1024
    return dtype, largest, kept, 256 if length <= 256 else 2048, k > kept


@jit()
def topk(dtype: str, largest: bool, kept: int, width: int, has_several_passes: bool) -> PrimFunc:
    """A pool holds the best `kept` so far and then the row's next `width`; sorting it is stable.

    If k is more than `kept`, each further pass along the row takes only what sorts after the last one's results.
    """
    M, N, K = T.symbolic("M, N, K")
    pool, infinity = kept + width, float("inf")

    @T.prim_func
    def topk(Values: T.Tensor((M, K), dtype), Indices: T.Tensor((M, K), "int64"), X: T.Tensor((M, N), dtype)) -> None:
        with T.Kernel(M, threads=1, is_npu=True) as row:
            value, rank = T.alloc_shared((pool,), "float32"), T.alloc_shared((pool,), "float32")
            position, pairs = T.alloc_shared((pool,), "int32"), T.alloc_shared((2 * kept,), "float32")
            last_value, last_rank = T.alloc_var("float32"), T.alloc_var("float32", init=infinity)
            last_position = T.alloc_var("int32", init=-1)
            T.clear(value)
            T.clear(position)
            for done in T.serial(0, K, kept):
                T.fill(rank, -infinity)
                for at in T.serial(0, N, width):
                    T.copy(X[row, at : at + width], value[kept:pool])
                    for j in T.Parallel(width):
                        position[kept + j] = T.int32(at + j)
                        own, last = _rank(value[kept + j], largest), (last_value, last_rank, last_position)
                        is_new = not has_several_passes or _comes_after(
                            value[kept + j], own, position[kept + j], last, largest
                        )
                        rank[kept + j] = T.if_then_else(is_new and at + j < N, own, -infinity)
                    if dtype == "float32":
                        _order_tiny_values(value, rank, position, largest)
                    T.tile.topk(pairs, rank, kept, pool)
                    for j in T.Parallel(kept):
                        source = T.int32(pairs[2 * j + 1])
                        rank[j] = pairs[2 * j]
                        value[j] = value[source]
                        position[j] = position[source]
                T.copy(value[0:kept], Values[row, done : done + kept])
                T.copy(position[0:kept], Indices[row, done : done + kept])
                if has_several_passes:
                    last_value = value[kept - 1]
                    last_rank = rank[kept - 1]
                    last_position = position[kept - 1]

    return topk
