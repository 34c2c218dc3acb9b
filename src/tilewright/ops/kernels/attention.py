"""Flash attention and its gradients, with the matmuls made by `BlockMatmul`."""

import math
from dataclasses import dataclass
from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ir.buffer import FRACTAL_ROWS, round_up
from tilewright.ops.kernels import jit, rows_of
from tilewright.templates import BlockMatmul, DatatypePolicy, GlobalView, MatMulPolicy, Staging

FEW_QUERIES = 16


@dataclass(frozen=True)
class Masking:
    """What hides keys. Each choice but `causal`, which names a corner, adds a parameter, in this order.

    If `ragged`, `Lengths` has each sequence's number of queries and of keys. The host cannot check lengths that are on
    a card, so one that is out of range makes its sequence's result NaN. `mask` is the type of `Mask`, which is added to
    the scores or, as bools, says which of them count. It has a row for each query, or with `one_row` one for all. If
    `limited`, `Limits` has for each block of queries the number of keys after which the mask hides all.
    """

    causal: str | None = None
    ragged: bool = False
    mask: str | None = None
    one_row: bool = False
    limited: bool = False
    blind: str = "0"  # the result of a query that sees no key

    def parameters(self, B: Any, H: Any, L: Any, S: Any) -> dict[str, Any]:
        found = {"Lengths": T.Tensor((B, 2), "int32")} if self.ragged else {}
        if self.mask:
            found["Mask"] = rows_of("mask", (B, H, 1 if self.one_row else L, S), self.mask)
        return found | ({"Limits": rows_of("limits", (B, H, T.symbolic("blocks")), "int32")} if self.limited else {})


def tile_for(queries: int, depth: int, itemsize: int) -> tuple[int, int, int]:
    """Queries, keys and depth of a step. Decoding has only a few queries."""
    k = min(round_up(depth, FRACTAL_ROWS), 512 // itemsize)
    side = 128 if k * itemsize <= 256 else 64
    return (FEW_QUERIES if queries <= FEW_QUERIES else side, 2 * side, k)


@dataclass(frozen=True, eq=False)
class _Head:
    """One head of one sequence: its real lengths, its scale, and how far its diagonal lies to the right."""

    masking: Masking
    given: dict[str, Any]
    place: tuple[Any, Any]
    queries: Any
    keys: Any
    factor: Any
    shift: Any

    def score(self, product: Any, query: Any, key: Any) -> Any:
        masking, score, hidden = self.masking, product * self.factor, -T.infinity("float32")
        if masking.mask:
            entry = self.given["Mask"][(*self.place, 0 if masking.one_row else query, key)]
            score = T.if_then_else(entry, score, hidden) if masking.mask == "bool" else score + T.float32(entry)
        score = T.if_then_else(key < self.keys, score, hidden)
        return T.if_then_else(key <= query + self.shift, score, hidden) if masking.causal else score


@T.macro
def _head(masking: Masking, given: dict[str, Any], place: tuple[Any, Any], L: Any, S: Any, scale: Any) -> _Head:
    queries, keys, factor = _checked(given["Lengths"], place[0], L, S, scale) if masking.ragged else (L, S, scale)
    return _Head(masking, given, place, queries, keys, factor, keys - queries if masking.causal == "lower_right" else 0)


@T.macro
def _checked(Lengths: Any, sequence: Any, most_queries: Any, most_keys: Any, scale: Any) -> Any:
    """The lengths and the scale; or if a length is out of range, the tensors' own lengths and NaN."""
    queries, keys = Lengths[sequence, 0], Lengths[sequence, 1]
    is_valid = queries >= 0 and queries <= most_queries and keys >= 0 and keys <= most_keys
    query_count = T.if_then_else(is_valid, queries, T.int32(most_queries))
    key_count = T.if_then_else(is_valid, keys, T.int32(most_keys))
    return query_count, key_count, T.if_then_else(is_valid, scale, math.nan)


@T.macro
def _keys_seen(head: _Head, first: Any, m: int) -> Any:
    """How many keys the m queries from `first` on need."""
    seen = T.alloc_var(
        "int32", init=T.max(T.min(head.keys, first + head.shift + m), 0) if head.masking.causal else head.keys
    )
    if head.masking.limited:
        seen = T.min(seen, head.given["Limits"][(*head.place, first // m)])
    return seen


@T.macro
def fade(scores: Any, peak: Any, total: Any, out: Any, weights: Any) -> None:
    """One step of an online softmax: makes the scores' `weights`, and scales `total` and `out` to the new `peak`."""
    m, n = scores.shape
    decay = T.alloc_fragment((m,), "float32")
    T.copy(peak, decay)
    T.reduce_max(scores, peak, dim=1, clear=False)
    for i in T.Parallel(m):
        decay[i] = T.exp(decay[i] - peak[i])
        total[i] *= decay[i]
    for i, j in T.Parallel(m, n):
        scores[i, j] = T.exp(scores[i, j] - peak[i])
    T.reduce_sum(scores, total, dim=1, clear=False)
    T.copy(scores, weights)
    for i, j in T.Parallel(m, out.shape[1]):
        out[i, j] *= decay[i]


@T.macro
def start_softmax(out: Any) -> Any:
    """Clears `out`, and gives the peak and the total of each of its rows."""
    peak, total = T.alloc_fragment((out.shape[0],), "float32"), T.alloc_fragment((out.shape[0],), "float32")
    T.clear(out)
    T.clear(total)
    T.fill(peak, T.min_value("float32"))  # finite, so that a query may see no key
    return peak, total


@jit()
def attention(
    dtype: str, depth: int, v_depth: int, tile: tuple[int, ...], masking: Masking, keeps_lse: bool
) -> PrimFunc:
    """A block takes m queries through the keys, n at a time, for k columns of the result; those are the `tile`.

    `Lse`, which the gradients need, is the logarithm of the sum of each query's exponentials.
    """
    B, H, G, L, S = T.symbolic("B, H, G, L, S")
    (m, n, k), types = tile, DatatypePolicy(dtype)
    scoring, mixing = BlockMatmul(MatMulPolicy(m, n, k), types), BlockMatmul(MatMulPolicy(m, k, n), types)
    optional = masking.parameters(B, H, L, S) | ({"Lse": T.Tensor((B, H, L), "float32")} if keeps_lse else {})
    result, query = rows_of("out", (B, H, L, v_depth), dtype), rows_of("q", (B, H, L, depth), dtype)
    key, value = rows_of("k", (B, G, S, depth), dtype), rows_of("v", (B, G, S, v_depth), dtype)

    @T.prim_func
    def attention(Out: result, Q: query, K: key, V: value, scale: T.float32, *rest: optional) -> None:
        with T.Kernel(T.ceildiv(L, m), B * H, T.ceildiv(v_depth, k), threads=128) as (block, number, part):
            scores, out = scoring.accumulator(), mixing.accumulator()
            weights, v = T.alloc_fragment((m, n), dtype), T.alloc_shared((n, k), dtype)
            first, b, h = block * m, number // H, number % H
            source = h // (H // G)
            head = _head(masking, dict(zip(optional, rest, strict=True)), (b, h), L, S, scale)
            rows = GlobalView(Q, (b, h), (first, 0))
            q = Staging.of(rows, m, k) if depth <= k else rows
            peak, total = start_softmax(out)
            seen = _keys_seen(head, first, m)
            for step in T.Pipelined(T.ceildiv(seen, n), num_stages=2):
                at = step * n
                T.clear(scores)
                scoring.multiply(scores, q, GlobalView(K, (b, source), (0, at), True), None if depth <= k else depth)
                for i, j in T.Parallel(m, n):
                    scores[i, j] = head.score(scores[i, j], first + i, at + j)
                fade(scores, peak, total, out, weights)
                T.copy(V[b, source, at : T.min(at + n, head.keys), part * k : part * k + k], v)  # padding may hold NaN
                mixing.multiply(out, Staging(weights), Staging(v))
            for i, j in T.Parallel(m, k):
                out[i, j] = T.if_then_else(
                    total[i] == 0 or first + i >= head.queries, float(masking.blind), out[i, j] / total[i]
                )
            T.copy(out, Out[b, h, first, part * k])
            if keeps_lse and part == 0:
                for i in T.Parallel(m):
                    rest[-1][b, h, first + i] = T.if_then_else(total[i] == 0, 0.0, peak[i] + T.log(total[i]))

    return attention


@jit()
def attention_backward(dtype: str, depth: int, v_depth: int, masking: Masking) -> PrimFunc:
    """Blocks of queries make dQ, and then blocks of keys make dK and dV, so that no sum needs atomic updates."""
    B, H, G, L, S = T.symbolic("B, H, G, L, S")
    m, n, k = 64 if dtype == "float32" else 128, 64, min(round_up(max(depth, v_depth), FRACTAL_ROWS), 128)
    scoring = BlockMatmul(MatMulPolicy(m, n, k), DatatypePolicy(dtype))
    shapes = {"Q": (B, H, L, depth), "K": (B, G, S, depth), "V": (B, G, S, v_depth), "Out": (B, H, L, v_depth)}
    shapes = {f"d{name}": shape for name, shape in shapes.items()} | shapes
    tensors = {name: rows_of(name, shape, dtype) for name, shape in shapes.items()}
    parameters = tensors | {"Lse": T.Tensor((B, H, L), "float32"), "scale": T.float32} | masking.parameters(B, H, L, S)

    @T.macro
    def gradients(given: dict[str, Any], Delta: Any, head: _Head, first: Any, at: Any) -> Any:
        """The weights of m queries and n keys, and the gradients of their products."""
        (b, h), scores, slopes = head.place, scoring.accumulator(), scoring.accumulator()
        weights, steep = T.alloc_shared((m, n), dtype), T.alloc_shared((m, n), dtype)
        for acc, left, right, size in [(scores, "Q", "K", depth), (slopes, "dOut", "V", v_depth)]:
            T.clear(acc)
            keys = GlobalView(given[right], (b, h // (H // G)), (0, at), True)
            scoring.multiply(acc, GlobalView(given[left], (b, h), (first, 0)), keys, None if size <= k else size)
        for i, j in T.Parallel(m, n):
            weight = T.exp(head.score(scores[i, j], first + i, at + j) - given["Lse"][b, h, first + i])
            is_real = first + i < head.queries and at + j < head.keys
            weights[i, j] = T.if_then_else(is_real, weight, 0.0)
            steep[i, j] = T.if_then_else(is_real, weight * (slopes[i, j] - Delta[b, h, first + i]) * head.factor, 0.0)
        return weights, steep

    @T.prim_func
    def attention_backward(*rest: parameters) -> None:
        given = dict(zip(parameters, rest, strict=True))
        dQ, dK, dV, dOut, Q, K, _, Out, _, scale = rest[:10]
        Delta = T.alloc_global((B, H, L), "float32")
        with T.Kernel(T.ceildiv(L, 64), H, B, threads=128) as (block, h, b):
            terms, delta = T.alloc_fragment((64, k), "float32"), T.alloc_fragment((64,), "float32")
            T.clear(delta)
            for at in T.serial(0, v_depth, k):
                for i, j in T.Parallel(64, k):
                    terms[i, j] = T.float32(dOut[b, h, block * 64 + i, at + j]) * Out[b, h, block * 64 + i, at + j]
                T.reduce_sum(terms, delta, dim=1, clear=False)
            T.copy(delta, Delta[b, h, block * 64])
        with T.Kernel(T.ceildiv(L, m), B * H, T.ceildiv(depth, k), threads=128) as (block, number, part):
            dq, key = T.alloc_fragment((m, k), "float32"), T.alloc_shared((n, k), dtype)
            b, h = number // H, number % H
            head = _head(masking, given, (b, h), L, S, scale)
            T.clear(dq)
            seen = _keys_seen(head, block * m, m)
            for step in T.Pipelined(T.ceildiv(seen, n), num_stages=2):
                _, steep = gradients(given, Delta, head, block * m, step * n)
                T.copy(K[b, h // (H // G), step * n : T.min(step * n + n, head.keys), part * k : part * k + k], key)
                T.gemm(steep, key, dq)
            T.copy(dq, dQ[b, h, block * m, part * k])
        with T.Kernel(T.ceildiv(S, n), B * G, T.ceildiv(max(depth, v_depth), k), threads=128) as (block, number, part):
            dk, dv = T.alloc_fragment((n, k), "float32"), T.alloc_fragment((n, k), "float32")
            query, incoming = T.alloc_shared((m, k), dtype), T.alloc_shared((m, k), dtype)
            b, source = number // G, number % G
            T.clear(dk)
            T.clear(dv)
            for h in T.serial(source * (H // G), (source + 1) * (H // G)):
                head = _head(masking, given, (b, h), L, S, scale)
                start = T.max(block * n - head.shift, 0) // m if masking.causal else 0
                for step in T.Pipelined(start, T.ceildiv(head.queries, m), num_stages=2):
                    weights, steep = gradients(given, Delta, head, step * m, block * n)
                    for tensor, staged in [(Q, query), (dOut, incoming)]:
                        T.copy(
                            tensor[b, h, step * m : T.min(step * m + m, head.queries), part * k : part * k + k], staged
                        )
                    T.gemm(steep, query, dk, transpose_A=True)
                    T.gemm(weights, incoming, dv, transpose_A=True)
            T.copy(dk, dK[b, source, block * n, part * k])
            T.copy(dv, dV[b, source, block * n, part * k])

    return attention_backward
