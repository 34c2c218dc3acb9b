"""Scaled dot-product attention, on the operator's kernels. They take q, k and v as they lie."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from tilewright.backend.expressions import Node, View, cast
from tilewright.backend.indices import ceildiv, is_dynamic
from tilewright.backend.rules.table import rule
from tilewright.backend.rules.views import placed
from tilewright.backend.tasks import Tasks, Unsupported
from tilewright.backend.values import Value, where
from tilewright.ops.kernels import attention as kernels

_TOKENS_FIRST = (0, 2, 1, 3)  # the order in which the next product wants the result
_WORTH_SKIPPING = 512  # queries, from which a mask is first searched for tiles that it hides


def _constant(node: Node) -> Any:
    while node.op == "cast":
        node = node.args[0]
    return node.data if node.op == "const" and not is_dynamic(node.data) else None


def _corner(mask: Value) -> str | None:
    """Where a causal mask starts from, if this is one that shows each query some key."""
    node, (_, _, queries, keys) = mask.node, mask.shape
    if node.op not in ("le", "lt") or any(arg.op != "index" for arg in node.args) or queries > keys:
        return None
    gap = node.args[1].address + node.args[0].address * -1
    corners = {keys - queries: "lower_right", 0: "upper_left"}
    return corners.get(gap.offset - (node.op == "lt")) if gap.steps == (0, 0, int(queries > 1), -1) else None


def _masking(
    tasks: Tasks, mask: Value | None, is_causal: bool, shape: tuple[int, ...]
) -> tuple[kernels.Masking, list[View]]:
    """PyTorch turns a mask of bools into one that is added. The kernel takes the bools, or a causal mask as a flag."""
    masking = kernels.Masking("upper_left" if is_causal else None)
    if mask is None:
        return masking, []
    node = cast(mask.node, mask.dtype)
    node = node.args[0] if node.op == "cast" else node
    seen, hidden = map(_constant, node.args[1:]) if node.op == "if_then_else" else (None, None)
    bools = Value(mask.shape, "bool", node.args[0]).expanded(shape) if seen == 0 else None
    if seen == -math.inf and hidden == 0:
        bools, hidden = ~Value(mask.shape, "bool", node.args[0]).expanded(shape), seen
    if bools and _constant(bools.node):
        return masking, []
    if bools and hidden is not None and hidden <= -1e30 and not is_causal and (corner := _corner(bools)):
        return kernels.Masking(corner), []
    mask = bools if bools and hidden == -math.inf else mask.expanded(shape)
    core = mask.core.expanded((*mask.core.shape[:3], shape[3]))
    view = Value.of(tasks.rows(core)).expanded((*shape[:2], *core.shape[2:])).memory
    return dataclasses.replace(masking, mask=mask.dtype, one_row=core.shape[2] == 1), [view]


def _limits(tasks: Tasks, view: View, queries: int) -> View:
    """For each block of that many queries, the number of keys after which the mask hides all."""
    mask = Value.of(view).core
    (batch, heads, _, keys), blocks = mask.shape, ceildiv(mask.shape[2], queries)
    is_seen = mask if mask.dtype == "bool" else mask.ne(-math.inf)
    ends = where(is_seen, (Value.position(mask.shape, 3) + 1).to("float32"), 0)
    whole = placed(tasks, ends, [0] * 4, (batch, heads, blocks * queries, keys), 0)
    limits = tasks.reduce("amax", whole.split((batch, heads, blocks, queries, keys)), [3, 4]).to("int32")
    return Value.of(tasks.dense(limits.split((batch, heads, blocks)))).expanded((*view.shape[:2], blocks)).memory


def _operations(q: Value, v: Value, masking: kernels.Masking) -> int:
    """Those that no kernel can skip. A causal mask hides a triangle, and so may a mask that is searched."""
    (batch, heads, length, depth), (_, _, keys, v_depth) = q.shape, v.shape
    side = min(length, keys) if masking.causal or masking.limited else 0
    hidden = side * (side - 1) // 2 + (length * max(keys - length, 0) if masking.causal == "upper_left" else 0)
    return 2 * batch * heads * (length * keys - hidden) * (depth + v_depth)


def _scale(q: Value, scale: float | None) -> float:
    return q.shape[3] ** -0.5 if scale is None else scale


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    tasks: Tasks,
    q: Value,
    k: Value,
    v: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
    blind: str = "0",
) -> tuple[Value, Value]:
    if not (q.size and v.size):
        raise Unsupported("it has an empty operand")
    (batch, heads, length, depth), (_, kv_heads, keys, v_depth) = q.shape, v.shape
    masking, masks = _masking(tasks, attn_mask, is_causal, (batch, heads, length, keys))
    masking = dataclasses.replace(masking, blind=blind) if masks else masking
    if length == 1 and masking.causal == "lower_right":
        masking = dataclasses.replace(masking, causal=None)
    order = tasks.order if tasks.order and tasks.order[-1] == 3 else _TOKENS_FIRST
    operations, shape = _operations(q, v, masking), (batch, heads, length, v_depth)
    out, lse = tasks.allocate(shape, q.dtype, order), tasks.allocate(shape[:3], "float32")
    results = Value.of(out), Value.of(lse)
    if length == 1 and not masking.causal and not any(view.strides[1] for view in masks):
        folded = (batch, kv_heads, heads // kv_heads)  # a group's queries share the loads of its keys
        q, out, lse = (
            tasks.reshape(q, (*folded, depth)),
            results[0].split((*folded, v_depth)).memory,
            results[1].split(folded).memory,
        )
        masks = [view._replace(shape=(batch, kv_heads, 1, keys)) for view in masks]
    tile = kernels.tile_for(
        128 if is_dynamic(q.shape[2]) else q.shape[2], int(max(depth, v_depth)), 4 if q.dtype == "float32" else 2
    )
    if (
        masks
        and not masking.one_row
        and length >= _WORTH_SKIPPING
        and Value.of(masks[0]).core.shape[1:3] == (1, length)
    ):
        masking, masks = dataclasses.replace(masking, limited=True), [*masks, _limits(tasks, masks[0], tile[0])]
        operations = _operations(q, v, masking)
    kept = [lse] if 1 in tasks.wanted else []
    settings = (q.dtype, int(depth), int(v_depth), tile, masking, bool(kept))
    operands = (*map(tasks.rows, (q, k, v)), _scale(q, scale), *masks, *kept)
    tasks.call(kernels.attention, settings, [out, *kept], out, *operands, operations=operations, greatest_position=keys)
    return results


@rule("python::written_out_attention")
def written_out(tasks: Tasks, q: Value, k: Value, v: Value, mask: Value | None, scale: float) -> Value:
    return attention(
        tasks,
        q,
        k,
        v,
        attn_mask=mask and mask.to(q.dtype if mask.dtype == q.dtype else "float32"),
        scale=scale,
        blind="nan",
    )[0]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    tasks: Tasks,
    gradient: Value,
    q: Value,
    k: Value,
    v: Value,
    out: Value,
    lse: Value,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value]:
    if not (q.size and v.size):
        raise Unsupported("it has an empty operand")
    masking, masks = _masking(tasks, attn_mask, is_causal, (*q.shape[:3], k.shape[2]))
    results = [tasks.allocate(each.shape, q.dtype, _TOKENS_FIRST) for each in (q, k, v)]
    operands = (*map(tasks.rows, (gradient, q, k, v, out)), tasks.dense(lse), _scale(q, scale), *masks)
    settings, operations = (q.dtype, int(q.shape[3]), int(v.shape[3]), masking), _operations(q, v, masking) * 5 // 2
    tasks.call(kernels.attention_backward, settings, results, *results, *operands, operations=operations)
    return list(map(Value.of, results))
