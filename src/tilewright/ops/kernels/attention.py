"""Flash attention, with both matmuls made by `BlockMatmul`."""

import math
from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import jit
from tilewright.templates import BlockMatmul, DatatypePolicy, GlobalView, MatMulPolicy, Staging


@T.macro
def _checked(queries: Any, keys: Any, most_queries: Any, most_keys: Any, scale: Any) -> Any:
    """The lengths and the scale; or if a length is out of range, the tensors' own lengths and NaN."""
    is_valid = queries >= 0 and queries <= most_queries and keys >= 0 and keys <= most_keys
    query_count = T.if_then_else(is_valid, queries, T.int32(most_queries))
    key_count = T.if_then_else(is_valid, keys, T.int32(most_keys))
    return query_count, key_count, T.if_then_else(is_valid, scale, math.nan)


@jit(out_idx=0)
def attention(
    dtype: str, depth: int, v_depth: int, tile: tuple[int, ...], causal: str | None, ragged: bool
) -> PrimFunc:
    """A block takes m queries through the keys, n at a time, for k columns of the result; those are the `tile`.

    Heads and batch are one axis. If `ragged`, `Lengths` has the number of queries and of keys for each head of K.
    The host cannot check lengths that are on a card, so one that is out of range makes its sequence's result NaN.
    """
    H, G, L, S = T.symbolic("H, G, L, S")
    (m, n, k), types = tile, DatatypePolicy(dtype)
    scoring, mixing = BlockMatmul(MatMulPolicy(m, n, k), types), BlockMatmul(MatMulPolicy(m, k, n), types)
    table = {"Lengths": T.Tensor((G, 2), "int32")} if ragged else {}

    @T.prim_func
    def attention(
        Out: T.Tensor((H, L, v_depth), dtype),
        Q: T.Tensor((H, L, depth), dtype),
        K: T.Tensor((G, S, depth), dtype),
        V: T.Tensor((G, S, v_depth), dtype),
        group: T.int32,
        scale: T.float32,
        *rest: table,
    ) -> None:
        with T.Kernel(T.ceildiv(L, m), H, T.ceildiv(v_depth, k), threads=128) as (block, head, part):
            scores, out = scoring.accumulator(), mixing.accumulator()
            weights, v = T.alloc_fragment((m, n), dtype), T.alloc_shared((n, k), dtype)
            peak, decay = T.alloc_fragment((m,), "float32"), T.alloc_fragment((m,), "float32")
            total = T.alloc_fragment((m,), "float32")

            first, source = block * m, head // group
            queries, keys, factor = (
                _checked(rest[0][source, 0], rest[0][source, 1], L, S, scale) if ragged else (L, S, scale)
            )
            diagonal = first + (keys - queries if causal == "lower_right" else 0)
            seen = T.max(T.min(keys, diagonal + m), 0) if causal else keys
            rows = GlobalView(Q, (head,), (first, 0))
            q = Staging.of(rows, m, k) if depth <= k else rows
            T.clear(out)
            T.clear(total)
            T.fill(peak, T.min_value("float32"))  # finite, so that a query may see no key
            for step in T.Pipelined(T.ceildiv(seen, n), num_stages=2):
                at = step * n
                T.clear(scores)
                scoring.multiply(scores, q, GlobalView(K, (source,), (0, at), True), None if depth <= k else depth)
                for i, j in T.Parallel(m, n):
                    scores[i, j] *= factor
                    if at + j >= keys:
                        scores[i, j] = -T.infinity("float32")
                    if causal is not None and at + j > diagonal + i:
                        scores[i, j] = -T.infinity("float32")
                T.copy(peak, decay)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(m):
                    decay[i] = T.exp(decay[i] - peak[i])
                    total[i] *= decay[i]
                for i, j in T.Parallel(m, n):
                    scores[i, j] = T.exp(scores[i, j] - peak[i])
                T.reduce_sum(scores, total, dim=1, clear=False)
                T.copy(scores, weights)
                for i, j in T.Parallel(m, k):
                    out[i, j] *= decay[i]
                T.copy(V[source, at : T.min(at + n, keys), part * k : part * k + k], v)  # padding may hold NaN
                mixing.multiply(out, Staging(weights), Staging(v))
            for i, j in T.Parallel(m, k):
                out[i, j] = T.if_then_else(total[i] == 0 or first + i >= queries, 0.0, out[i, j] / total[i])
            T.copy(out, Out[head, first, part * k])

    return attention
