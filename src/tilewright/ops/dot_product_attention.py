"""Scaled dot-product attention, with grouped queries, ragged lengths and causal masks."""

from __future__ import annotations

from typing import Any

from tilewright.ops.arguments import choice, flag, in_rows
from tilewright.ops.dispatch import operator
from tilewright.ops.kernels import attention as kernels
from tilewright.runtime.array_ops import Operand, empty, full, is_empty, type_name
from tilewright.runtime.operands import counts, like, number, require_shape, view


@operator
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
    causal, factor, counted = _settings(queries, keys, is_causal, scale, q_lengths, kv_lengths, alignment)
    shape = (batch, heads, length, v_depth)
    if 0 in (*shape, kv_length):
        return like(q, full(shape, 0, queries))
    if depth == 0:
        queries, keys = (full((*each.shape[:3], 1), 0, each) for each in (queries, keys))
    if causal is None and q_lengths is None:  # a group's queries see the same keys, so they share the loads of those
        queries = queries.reshape(batch, kv_heads, heads // kv_heads * length, -1)
    return like(
        q, _attend(queries, keys, values, causal, factor, _length_tables(queries, keys, *counted)).reshape(shape)
    )


def attention_gradients(gradient: Any, q: Any, k: Any, v: Any, **options: Any) -> list[Any]:
    """The forward pass is run again, for each query's sum of exponentials."""
    queries, keys, values = operands = _checked(q, k, v)
    causal, factor, counted = _settings(queries, keys, **options)
    if any(map(is_empty, operands)):
        return [like(q, full(each.shape, 0, each)) for each in operands]
    tables, lse = _length_tables(queries, keys, *counted), empty(queries.shape[:3], queries, "float32")
    out, results = _attend(*operands, causal, factor, tables, lse), [empty(each.shape, each) for each in operands]
    masking = kernels.Masking(causal, bool(tables))
    kernel = kernels.attention_backward(type_name(queries), queries.shape[3], values.shape[3], masking)
    kernel(*results, *map(in_rows, (view(gradient, "gradient"), *operands, out)), lse, factor, *tables)
    return [like(q, each) for each in results]


def _attend(
    q: Operand, k: Operand, v: Operand, causal: str | None, factor: float, tables: list[Operand], *lse: Operand
) -> Operand:
    depths, result = (q.shape[3], v.shape[3]), empty((*q.shape[:3], v.shape[3]), q)
    tile, masking = kernels.tile_for(q.shape[2], max(depths), q.itemsize), kernels.Masking(causal, bool(tables))
    kernels.attention(type_name(q), *depths, tile, masking, bool(lse))(
        result, *map(in_rows, (q, k, v)), factor, *tables, *lse
    )
    return result


def _settings(
    q: Operand, k: Operand, is_causal: Any, scale: Any, q_lengths: Any, kv_lengths: Any, alignment: Any
) -> tuple[str | None, float, list[Operand]]:
    """The corner of the causal mask, the scale, and the two lengths or None."""
    causal = _causal_mask(is_causal, alignment, q.shape[2])
    factor = max(q.shape[3], 1) ** -0.5 if scale is None else number(scale, "scale")
    given = (("q_lengths", q_lengths, q), ("kv_lengths", kv_lengths, k))
    return (
        causal,
        factor,
        [None if it is None else counts(it, name, len(q), own.shape[2], q) for name, it, own in given],
    )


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
