"""The first k elements of each row in sorted order, for any k and any length."""

from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import jit

_INFINITY_BITS = 0x7F800000


def _rank(x: Any, largest: bool) -> Any:
    """A finite float that sorts as x should, which leaves minus infinity for padding.

    Magnitudes step down by two floats to make room: infinity to the second greatest, and NaN to the greatest.
    """
    bits = T.min(T.reinterpret("int32", T.abs(x)), _INFINITY_BITS + 1)
    size = T.reinterpret("float32", T.max(bits - 2, 0))
    return T.if_then_else(x < 0, -size, size) if largest else T.if_then_else(x < 0, size, -size)


@jit()
def topk(dtype: str, largest: bool, kept: int, width: int) -> PrimFunc:
    """A pool holds the best `kept` so far and then the row's next `width`; sorting it is stable.

    If k is more than `kept`, each further walk along the row takes only what comes after the last one's results.
    """
    M, N, K = T.symbolic("M, N, K")
    pool = kept + width

    @T.prim_func
    def topk(Values: T.Tensor((M, K), dtype), Places: T.Tensor((M, K), "int64"), X: T.Tensor((M, N), dtype)) -> None:
        with T.Kernel(M, threads=1, is_npu=True) as row:
            value, rank = T.alloc_shared((pool,), "float32"), T.alloc_shared((pool,), "float32")
            place, pairs = T.alloc_shared((pool,), "int32"), T.alloc_shared((2 * kept,), "float32")
            last_rank, last_place = T.alloc_var("float32", init=T.infinity("float32")), T.alloc_var("int32", init=-1)
            T.clear(value)
            T.clear(place)
            for done in T.serial(0, K, kept):
                T.fill(rank, -T.infinity("float32"))
                for at in T.serial(0, N, width):
                    T.copy(X[row, at : at + width], value[kept:pool])
                    for j in T.Parallel(width):
                        place[kept + j] = T.int32(at + j)
                        own = _rank(value[kept + j], largest)
                        later = own < last_rank or (own == last_rank and place[kept + j] > last_place)
                        rank[kept + j] = T.if_then_else(later and at + j < N, own, -T.infinity("float32"))
                    T.tile.topk(pairs, rank, kept, pool)
                    for j in T.Parallel(kept):
                        source = T.int32(pairs[2 * j + 1])
                        rank[j] = pairs[2 * j]
                        value[j] = value[source]
                        place[j] = place[source]
                T.copy(value[0:kept], Values[row, done : done + kept])
                T.copy(place[0:kept], Places[row, done : done + kept])
                last_rank = rank[kept - 1]
                last_place = place[kept - 1]

    return topk
