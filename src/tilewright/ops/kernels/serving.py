"""Attention as a server needs it: over a paged cache, and on sequences that are packed end to end."""

import math
from dataclasses import dataclass
from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import band_of, bands, bound, jit, rows_of
from tilewright.ops.kernels.attention import fade, start_softmax

_MOST_PAGES = 8  # in one step, each of which is a copy of its own


@dataclass(frozen=True)
class Paged:
    """The shapes of a cache. With `latent`, a value is the first `v_depth` elements of its key."""

    dtype: str
    group: int
    page: int
    depth: int
    v_depth: int
    latent: bool
    kv_heads: int
    strides: tuple[tuple[int, ...], ...]  # of the keys, and of the values

    @property
    def queries(self) -> int:
        """Of one block."""
        return min(self.group, 64 if self.v_depth <= 512 else 16)

    @property
    def keys(self) -> int:
        """Of one step: whole pages, or a part of one."""
        # A latent tile is held through both products, as if it were there twice.
        size = (self.depth + (self.depth if self.latent else self.v_depth)) * (4 if self.dtype == "float32" else 2)
        most = next(keys for keys in (256, 128, 64, 32, 16, 1) if keys * size <= 160 * 1024)
        return most if self.page > most else self.page * min(most // self.page, _MOST_PAGES)


@jit()
def paged_attention(cache: Paged, table_type: str, is_split: bool) -> PrimFunc:
    """One query for each head. If `is_split`, blocks share a sequence's keys, and a second phase joins their parts.

    A length that is out of range makes its sequence's result NaN.
    """
    (B, pages, slots, splits), G = T.symbolic("B, pages, slots, splits"), cache.kv_heads
    dtype, group, page, m, n, v_depth = cache.dtype, cache.group, cache.page, cache.queries, cache.keys, cache.v_depth
    together, pieces, bundles = max(n // page, 1), T.ceildiv(page, n), T.ceildiv(group, m)
    shapes = zip((cache.depth, v_depth), cache.strides, strict=True)
    keys, values = (T.StridedTensor((pages, page, G, size), strides, dtype) for size, strides in shapes)
    result, query = T.Tensor((B, G, group, v_depth), dtype), rows_of("q", (B, G, group, cache.depth), dtype)
    parts = {
        "Parts": T.Tensor((splits, B, G, group, v_depth), "float32"),
        "Lse": T.Tensor((splits, B, G, group), "float32"),
    }
    optional, table = parts if is_split else {}, rows_of("table", (B, slots), table_type)

    @T.macro
    def load(Cache: Any, Table: Any, b: Any, h: Any, step: Any, count: Any, tile: Any) -> None:
        """A step's first `count` rows. The rest of a cache may hold anything, so it is not read."""
        first, rows = step % pieces * n, min(page, n)
        if count >= n:
            for at in list(range(together)):
                T.copy(
                    Cache[Table[b, step // pieces * together + at], first : first + rows, h, :],
                    tile[at * rows : (at + 1) * rows, :],
                )
        else:
            for at in T.serial(together):
                own = T.clamp(count - at * rows, 0, rows)
                T.copy(
                    Cache[Table[b, step // pieces * together + at], first : first + own, h, :],
                    tile[at * rows : (at + 1) * rows, :],
                )

    @T.prim_func
    def paged_attention(
        Out: result,
        Q: query,
        K: keys,
        V: values,
        Table: table,
        Lengths: T.Tensor((B,), "int32"),
        scale: T.float32,
        *rest: optional,
    ) -> None:
        with T.Kernel(G * bundles, splits if is_split else 1, B, threads=128) as (band, split, b):
            q, k = T.alloc_shared((m, cache.depth), dtype), T.alloc_shared((n, cache.depth), dtype)
            v = k[:, :v_depth] if cache.latent else T.alloc_shared((n, v_depth), dtype)
            scores, weights = T.alloc_fragment((m, n), "float32"), T.alloc_fragment((m, n), dtype)
            out = T.alloc_fragment((m, v_depth), "float32")
            h, first, given = band // bundles, band % bundles * m, Lengths[b]
            is_valid = given >= 0 and given <= slots * page
            length, factor = T.if_then_else(is_valid, given, 1), T.if_then_else(is_valid, scale, math.nan)
            steps = length // page * pieces + T.ceildiv(length % page, n) if pieces > 1 else T.ceildiv(length, n)
            share = T.ceildiv(steps, splits) if is_split else steps
            T.copy(Q[b, h, first, 0], q)
            peak, total = start_softmax(out)
            for step in T.Pipelined(split * share, T.min(split * share + share, steps), num_stages=2):
                within = step % pieces * n
                count = T.min(length - step // pieces * together * page, together * page) - within
                load(K, Table, b, h, step, count if cache.latent else n, k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(m, n):
                    scores[i, j] = T.if_then_else(j < count, scores[i, j] * factor, -T.infinity("float32"))
                fade(scores, peak, total, out, weights)
                if not cache.latent:
                    load(V, Table, b, h, step, count, v)
                T.gemm(weights, v, out)
            for i, j in T.Parallel(m, v_depth):
                out[i, j] = T.if_then_else(total[i] == 0, 0.0, out[i, j] / total[i])
            T.copy(out, rest[0][split, b, h, first, 0] if is_split else Out[b, h, first, 0])
            if is_split:
                for i in T.Parallel(m):
                    rest[1][split, b, h, first + i] = peak[i] + T.log(total[i])
        if is_split:
            with T.Kernel(B * G * group, threads=1, is_npu=True) as row:
                _join(Out, *rest, (row // group // G, row // group % G, row % group))

    return paged_attention


MOST_SPLITS = 20


@T.macro
def _join(Out: Any, Parts: Any, Lse: Any, head: tuple[Any, ...]) -> None:
    """The mean of one head's parts, weighted by their sums of exponentials."""
    depth = Out.shape[-1]
    parts, out = T.alloc_fragment((MOST_SPLITS, depth), "float32"), T.alloc_fragment((depth,), "float32")
    shares, peak, total = (
        T.alloc_fragment((MOST_SPLITS,), "float32"),
        T.alloc_fragment((1,), "float32"),
        T.alloc_fragment((1,), "float32"),
    )
    T.copy(Lse[(slice(0, MOST_SPLITS), *head)], shares, pad_value=-T.infinity("float32"))
    T.copy(Parts[(slice(0, MOST_SPLITS), *head, slice(None))], parts)
    T.fill(peak, T.min_value("float32"))
    T.reduce_max(shares, peak, dim=0, clear=False)
    for z in T.Parallel(MOST_SPLITS):
        shares[z] = T.exp(shares[z] - peak[0])
    T.reduce_sum(shares, total, dim=0)
    for z, j in T.Parallel(MOST_SPLITS, depth):
        parts[z, j] *= shares[z] / T.max(total[0], 1.0)
    T.reduce_sum(parts, out, dim=0)
    T.copy(out, Out[(*head, 0)])


@jit()
def packed_attention(
    dtype: str,
    depth: int,
    v_depth: int,
    tile: tuple[int, ...],
    is_causal: bool,
    offset_type: str,
    heads: tuple[int, int],
    strides: tuple[tuple[int, ...], ...],
) -> PrimFunc:
    """A causal mask ends at each sequence's last query and key. Queries outside every sequence give zeros."""
    (L, S, bounds), (H, G) = T.symbolic("L, S, bounds"), heads
    m, n = tile[0], tile[0 if is_causal else 1]  # a square wastes least on the diagonal
    offsets = T.Tensor((bounds,), offset_type)
    shapes = zip([(L, H, depth), (S, G, depth), (S, G, v_depth)], strides, strict=True)
    query, key, value = (T.StridedTensor(shape, steps, dtype) for shape, steps in shapes)

    @T.prim_func
    def packed_attention(
        Out: T.Tensor((L, H, v_depth), dtype),
        Q: query,
        K: key,
        V: value,
        Queries: offsets,
        Keys: offsets,
        scale: T.float32,
    ) -> None:
        with T.Kernel(H, bands(Queries, L, m), threads=128) as (h, band):
            q, k, v = (
                T.alloc_shared((m, depth), dtype),
                T.alloc_shared((n, depth), dtype),
                T.alloc_shared((n, v_depth), dtype),
            )
            scores, weights = T.alloc_fragment((m, n), "float32"), T.alloc_fragment((m, n), dtype)
            out = T.alloc_fragment((m, v_depth), "float32")
            part, first, stop = band_of(Queries, L, m, band)
            origin = T.max(bound(Keys, part - 1, 0, S), 0)
            keys = T.if_then_else(part > 0 and part < bounds, bound(Keys, part, origin, S) - origin, 0)
            diagonal = first - stop + keys
            seen = T.clamp(diagonal + m, 0, keys) if is_causal else keys
            if first < stop:
                T.copy(Q[first : first + m, h, :], q)
                peak, total = start_softmax(out)
                for step in T.Pipelined(T.ceildiv(seen, n), num_stages=2):
                    at = step * n
                    T.copy(K[origin + at : origin + at + n, h // (H // G), :], k)
                    T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                    for i, j in T.Parallel(m, n):
                        is_seen = at + j <= diagonal + i if is_causal else at + j < keys
                        scores[i, j] = T.if_then_else(is_seen, scores[i, j] * scale, -T.infinity("float32"))
                    fade(scores, peak, total, out, weights)
                    T.copy(V[origin + at : origin + T.min(at + n, keys), h // (H // G), :], v)
                    T.gemm(weights, v, out)
                for i, j in T.Parallel(m, v_depth):
                    if first + i < stop:
                        Out[first + i, h, j] = T.if_then_else(total[i] == 0, 0.0, out[i, j] / total[i])

    return packed_attention


@jit()
def write_cache(dtype: str, heads: int, depths: tuple[int, ...], slot_type: str) -> PrimFunc:
    """Copies each token's rows to its slot, in one cache for each of the `depths`. Any other slot is skipped."""
    n, pages, page = T.symbolic("n, pages, page")
    tensors = {}
    for at, depth in enumerate(depths):
        tensors[f"New{at}"] = rows_of(f"new{at}", (n, heads, depth), dtype)
        tensors[f"Cache{at}"] = rows_of(f"cache{at}", (pages, page, heads, depth), dtype)

    @T.prim_func
    def write_cache(Slots: T.Tensor((n,), slot_type), *rest: tensors) -> None:
        with T.Kernel(n, threads=1, is_npu=True) as token:
            slot = Slots[token]
            for New, Cache in list(zip(rest[::2], rest[1::2], strict=True)):
                for h, j in T.Parallel(heads, New.shape[2]):
                    Cache[slot // page, slot % page, h, j] = New[token, h, j]

    return write_cache
