"""Attention over a paged cache and over packed sequences, and writing to a cache."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilewright.ops.arguments import flag, in_rows, indices, require_below, strides_of
from tilewright.ops.dispatch import operator
from tilewright.ops.kernels import serving as kernels
from tilewright.ops.kernels.attention import tile_for
from tilewright.runtime.array_ops import Operand, copied, dense, empty, full, is_empty, is_on_card, type_name
from tilewright.runtime.gradients import note_written
from tilewright.runtime.operands import counts, integer, like, number, require_shape, view
from tilewright.templates import HardwarePolicy

_LEAST_STEPS = 2  # for each part of a sequence that fills its table


@operator
def paged_attention(
    q: Any, k_cache: Any, v_cache: Any, block_table: Any, lengths: Any, scale: float | None = None
) -> Any:
    """Attention of one new token in each sequence, `[batch, heads, depth]`, on caches `[pages, page, kv_heads, depth]`.

    Row b of `block_table` lists the pages of sequence b, whose first `lengths[b]` entries are real.
    """
    queries = view(q, "q", ranks=[3])
    keys = view(k_cache, "k_cache", [type_name(queries)], [4], beside=queries)
    values = view(v_cache, "v_cache", [type_name(queries)], [4], beside=queries)
    require_shape(keys, "k_cache", (*keys.shape[:3], queries.shape[2]))
    require_shape(values, "v_cache", (*keys.shape[:3], values.shape[3]))
    return like(q, _decode(queries, keys, values, block_table, lengths, scale, latent=False))


@operator
def mla_decode(
    q: Any, cache: Any, block_table: Any, lengths: Any, value_depth: int = 512, scale: float | None = None
) -> Any:
    """The same on one latent cache `[pages, page, depth]` for all heads. A value is the start of its key."""
    queries = view(q, "q", ranks=[3])
    keys = view(cache, "cache", [type_name(queries)], [3], beside=queries)
    require_shape(keys, "cache", (*keys.shape[:2], queries.shape[2]))
    keys, depth = keys[:, :, None], integer(value_depth, "value_depth", 1, queries.shape[2])
    return like(q, _decode(queries, keys, keys[..., :depth], block_table, lengths, scale, latent=True))


def _decode(q: Operand, k: Operand, v: Operand, block_table: Any, lengths: Any, scale: Any, *, latent: bool) -> Operand:
    (batch, heads, depth), (pages, page, kv_heads, v_depth) = q.shape, v.shape
    group, factor = _group(heads, kv_heads, "k_cache"), _scale(scale, depth)
    table = indices(block_table, "block_table", q, [2])
    require_shape(table, "block_table", (batch, table.shape[1]))
    sizes = copied(counts(lengths, "lengths", batch, table.shape[1] * page, q), "int32")
    if not is_on_card(table):
        require_below(table, "block_table", pages, unless=np.arange(table.shape[1]) * page >= sizes[:, None])
    if any(map(is_empty, (q, v, table))):
        return full((batch, heads, v_depth), 0, q)
    k, v = in_rows(k), in_rows(v)
    cache = kernels.Paged(type_name(q), group, page, depth, v_depth, latent, kv_heads, (strides_of(k), strides_of(v)))
    splits = _splits(batch * kv_heads * math.ceil(group / cache.queries), table.shape[1] * page // cache.keys)
    result, shape = empty((batch, kv_heads, group, v_depth), q), (splits, batch, kv_heads, group)
    parts = [empty((*shape, v_depth), q, "float32"), empty(shape, q, "float32")] if splits > 1 else []
    operands = map(in_rows, (q.reshape(batch, kv_heads, group, depth), k, v, table))
    kernels.paged_attention(cache, type_name(table), splits > 1)(result, *operands, sizes, factor, *parts)
    return result.reshape(batch, heads, v_depth)


def _splits(blocks: int, steps: int) -> int:
    """Into how many parts to cut each sequence, so that the cores are done soonest. A part has a fixed cost too."""
    cores, most = HardwarePolicy().target.cube_cores, max(min(steps // _LEAST_STEPS, kernels.MOST_SPLITS), 1)
    return min(
        range(1, most + 1), key=lambda parts: math.ceil(blocks * parts / cores) * (steps / parts + 2) + (parts > 1)
    )


def _group(heads: int, kv_heads: int, name: str) -> int:
    if heads % kv_heads if kv_heads else heads:
        raise ValueError(f"{name} has {kv_heads} heads, which must divide the {heads} of q")
    return heads // max(kv_heads, 1)


def _scale(given: Any, depth: int) -> float:
    return max(depth, 1) ** -0.5 if given is None else number(given, "scale")


@operator
def packed_attention(
    q: Any, k: Any, v: Any, offsets: Any, is_causal: bool = False, scale: float | None = None, kv_offsets: Any = None
) -> Any:
    """Attention on `[tokens, heads, depth]`, within each sequence `offsets[s]:offsets[s + 1]`.

    `kv_offsets` are those of k and v, if they differ. A causal mask ends at a sequence's last query and key.
    """
    queries = view(q, "q", ranks=[3])
    keys, values = (view(each, name, [type_name(queries)], [3], beside=queries) for each, name in ((k, "k"), (v, "v")))
    (tokens, heads, depth), dtype = queries.shape, type_name(queries)
    require_shape(keys, "k", (*keys.shape[:2], depth))
    require_shape(values, "v", (*keys.shape[:2], values.shape[2]))
    _group(heads, keys.shape[1], "k")
    starts = dense(indices(offsets, "offsets", queries, [1]))
    kv_starts = (
        starts if kv_offsets is None else dense(view(kv_offsets, "kv_offsets", [type_name(starts)], beside=queries))
    )
    require_shape(kv_starts, "kv_offsets", starts.shape)
    factor, is_causal, shape = _scale(scale, depth), flag(is_causal, "is_causal"), (tokens, heads, values.shape[2])
    if any(map(is_empty, (queries, values, starts))):
        return like(q, full(shape, 0, queries))
    result, tile = empty(shape, queries), tile_for(128, max(depth, shape[2]), queries.itemsize)
    operands = list(map(in_rows, (queries, keys, values)))
    layout = (heads, keys.shape[1]), tuple(map(strides_of, operands))
    kernel = kernels.packed_attention(dtype, depth, shape[2], tile, is_causal, type_name(starts), *layout)
    kernel(result, *operands, starts, kv_starts, factor)
    return like(q, result)


@operator
def write_cache(k: Any, v: Any, k_cache: Any, v_cache: Any, slots: Any) -> None:
    """Stores `[tokens, kv_heads, depth]` in the caches, at entry `slot % page` of page `slot // page`.

    A negative slot is padding, and is skipped. For a latent cache, `v` and `v_cache` are None.
    """
    first = view(k, "k", ranks=[3])
    operands: list[Operand] = []
    places, dtype = dense(indices(slots, "slots", first, [1])), [type_name(first)]
    require_shape(places, "slots", first.shape[:1])
    pairs = {"k": (k, k_cache)} | ({} if v is None and v_cache is None else {"v": (v, v_cache)})
    for name, (new, cache) in pairs.items():
        rows, target = view(new, name, dtype, [3], beside=first), view(cache, f"{name}_cache", dtype, [4], beside=first)
        require_shape(rows, name, (*first.shape[:2], rows.shape[2]))
        require_shape(target, f"{name}_cache", (*(operands[1] if operands else target).shape[:2], *rows.shape[1:]))
        if in_rows(target) is not target:
            raise ValueError(f"{name}_cache is written in place, so its last axis must be contiguous")
        operands += [in_rows(rows), target]
    require_below(places, "slots", math.prod(operands[1].shape[:2]), unless=is_on_card(places) or places < 0)
    if not any(map(is_empty, operands)):
        depths = tuple(each.shape[2] for each in operands[::2])
        kernels.write_cache(dtype[0], first.shape[1], depths, type_name(places))(places, *operands)
    for _, cache in pairs.values():
        note_written(cache)
