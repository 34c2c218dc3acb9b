"""Scaled dot-product attention, with grouped queries, ragged lengths and causal masks."""

from __future__ import annotations

from typing import Any

from tilewright.ops.arguments import choice, flag, in_rows
from tilewright.ops.kernels import attention as kernels
from tilewright.runtime.array_ops import Operand, empty, full, type_name
from tilewright.runtime.operands import counts, like, number, require_shape, view


def attention(
    q: Any,
    k: Any,
    v: Any,
    is_causal: bool = False,
    scale: float | None = None,
    *,
    q_lengths: Any = None,
    kv_lengths: Any = None,
    alignment: str = "upper_left",
) -> Any:
    """`softmax(q @ k.T * scale) @ v` on `[batch, heads, length, depth]`. Groups of q's heads may share one of k's.

    The lengths say how much of each sequence in the batch is real. A causal mask starts from the first query and key,
    or with `alignment="lower_right"` ends at the last real ones. A query that is padding or sees no key gives zeros.
    """
    queries, keys, values = _checked(q, k, v)
    (batch, heads, length, depth), (_, kv_heads, kv_length, v_depth) = queries.shape, values.shape
    causal = _causal_mask(is_causal, alignment, length)
    factor = max(depth, 1) ** -0.5 if scale is None else number(scale, "scale")
    query_counts = None if q_lengths is None else counts(q_lengths, "q_lengths", batch, length, queries)
    key_counts = None if kv_lengths is None else counts(kv_lengths, "kv_lengths", batch, kv_length, queries)
    shape = (batch, heads, length, v_depth)
    if 0 in (*shape, kv_length):
        return like(q, full(shape, 0, queries))
    if depth == 0:
        queries, keys = (full((*each.shape[:3], 1), 0, each) for each in (queries, keys))

    group = heads // kv_heads
    if causal is None and q_lengths is None:  # a group's queries see the same keys, so they share the loads of those
        queries = queries.reshape(batch, kv_heads, group * length, -1)
    tables = _length_tables(queries, keys, query_counts, key_counts)
    tile = kernels.tile_for(queries.shape[2], max(depth, v_depth), queries.itemsize)
    kernel = kernels.attention(
        type_name(queries), queries.shape[3], v_depth, tile, kernels.Masking(causal, bool(tables)), False
    )
    result = empty((*queries.shape[:3], v_depth), queries)
    kernel(result, *map(in_rows, (queries, keys, values)), factor, *tables)
    return like(q, result.reshape(shape))


def _checked(q: Any, k: Any, v: Any) -> tuple[Operand, Operand, Operand]:
    queries = view(q, "q", ranks=[4])
    keys = view(k, "k", [type_name(queries)], [4], beside=queries)
    values = view(v, "v", [type_name(queries)], [4], beside=queries)
    (batch, heads, _, depth), (_, kv_heads, kv_length, _) = queries.shape, keys.shape
    require_shape(keys, "k", (batch, kv_heads, kv_length, depth))
    require_shape(values, "v", (batch, kv_heads, kv_length, values.shape[3]))
    if heads % kv_heads if kv_heads else heads:
        raise ValueError(f"k has {kv_heads} heads, which must divide the {heads} of q")
    return queries, keys, values


def _causal_mask(is_causal: Any, alignment: Any, queries: int) -> str | None:
    """The mask's alignment, or None if it hides nothing: a single query at the lower right sees every key."""
    corner = choice(alignment, "alignment", ("upper_left", "lower_right"))
    return corner if flag(is_causal, "is_causal") and (queries, corner) != (1, "lower_right") else None


def _length_tables(queries: Operand, keys: Operand, query_counts: Operand, key_counts: Operand) -> list[Operand]:
    """The kernel's `Lengths` in a list, which is empty if no lengths were given."""
    if query_counts is None and key_counts is None:
        return []
    table = empty((len(keys), 2), keys, "int32")
    table[:, 0] = queries.shape[2] if query_counts is None else query_counts
    table[:, 1] = keys.shape[2] if key_counts is None else key_counts
    return [table]
