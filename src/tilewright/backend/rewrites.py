"""Rewrites of a graph that keep attention whole, and its operands as they lie."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.fx.node import map_arg

aten = torch.ops.aten
_FLASH = aten._scaled_dot_product_flash_attention_for_cpu.default
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_COPIES = (*_RESHAPES, aten.clone.default, aten.expand.default, aten.slice.Tensor, aten.alias.default)


def whole_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Traces as one operator on every device. PyTorch itself picks by device, and has no such operator for "meta"."""
    is_plain = query.ndim == key.ndim == value.ndim == 4 and query.shape[0] == key.shape[0] and key.shape == value.shape
    is_plain = is_plain and (enable_gqa or query.shape[1] == key.shape[1]) and query.dtype is not torch.float64
    if (
        dropout_p
        or not is_plain
        or (attn_mask is not None and attn_mask.requires_grad)
        or 0 in (*query.shape, *key.shape)
    ):
        options: dict[str, Any] = {"scale": scale, "enable_gqa": enable_gqa}
        return F.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = torch.where(attn_mask, query.new_zeros(()), query.new_full((), -math.inf))
    return _FLASH(query, key, value, 0.0, is_causal, attn_mask=attn_mask, scale=scale)[0]


def with_whole_attention(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """For a graph from Dynamo. Under autocast PyTorch's own function stays, since it converts the operands."""
    for node in module.graph.find_nodes(op="call_function", target=F.scaled_dot_product_attention):
        operands = [each.meta["example_value"] for each in node.all_input_nodes[:3]]
        if all(getattr(each, "dtype", None) is node.meta["example_value"].dtype for each in operands):
            node.target = whole_attention
    module.recompile()
    return module


def written_out_attention(q: Any, k: Any, v: Any, mask: Any, scale: float) -> Any:
    """Stands for two products and a softmax. Unlike PyTorch's operator, it gives NaN for a query that sees no key."""
    k, v = (each.repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    return (q @ k.mT * scale + (0 if mask is None else mask)).softmax(-1).to(v.dtype) @ v


def rewrite_attention(graph: Graph) -> None:
    """For an ATen graph. Models repeat the heads of k and v to match those of q, but the kernel shares them."""
    for product in graph.find_nodes(op="call_function", target=aten.bmm.default):
        _join_attention(graph, product)
    for node in (node for node in graph.nodes if node.target in (_FLASH, written_out_attention)):
        k, v = map(_before_repeating, node.args[1:3])
        if k and v and _have_shape(k, _shape(v)[:3]):
            node.args = (node.args[0], k, v, *node.args[3:])
    graph.eliminate_dead_code()


def _shape(node: Node) -> Any:
    return node.meta["val"].shape


def _have_shape(node: Node, leading: Any) -> bool:
    """Whether it has four axes, of which the first have these sizes."""
    return len(_shape(node)) == 4 and statically_known_true(sym_eq(tuple(_shape(node)[: len(leading)]), tuple(leading)))


def _source(node: Any, *also: Any) -> Any:
    """The node before any copies and views that change nothing, and before those other operators."""
    while (
        isinstance(node, Node) and node.target in (*_COPIES, *also) and len(_shape(node)) == len(_shape(node.args[0]))
    ):
        if not statically_known_true(sym_eq(tuple(_shape(node)), tuple(_shape(node.args[0])))):
            break
        node = node.args[0]
    return node


def _before_repeating(node: Any) -> Any:
    """`x`, if the node is `x[:, :, None].expand(...).reshape(...)` with only the new axis expanded and merged."""
    expanded = _source(node.args[0]) if (node := _source(node)).target in _RESHAPES else node
    if (
        expanded.target is not aten.expand.default
        or (single := _source(expanded.args[0])).target is not aten.unsqueeze.default
    ):
        return None
    (batch, _, length, depth), x = _shape(node), single.args[0]
    return (
        x
        if single.args[1] == 2 and len(_shape(x)) == 4 and _have_shape(x, (batch, _shape(x)[1], length, depth))
        else None
    )


def _join_attention(graph: Graph, mixing: Node) -> None:
    """Finds `softmax(q @ k.mT * scale + mask) @ v` on four axes, where the mask may also be filled in."""
    result, weights = next(iter(mixing.users), mixing), mixing.args[0]
    if len(mixing.users) != 1 or result.target not in _RESHAPES or weights.target not in _RESHAPES:
        return
    softmax = _source(weights.args[0], aten._to_copy.default)
    if softmax.target is not aten._softmax.default or softmax.args[1] not in (-1, 3) or len(_shape(softmax)) != 4:
        return
    scores, masked, scale = _source(softmax.args[0], aten._to_copy.default), None, 1.0
    if scores.target is aten.add.Tensor and not scores.kwargs and isinstance(scores.args[1], Node):
        scores, masked = _source(scores.args[0]), scores
    elif scores.target is aten.where.self and _is_minus_infinity(scores.args[1]):
        scores, masked = _source(scores.args[2]), scores
    if (
        scores.target in (aten.mul.Tensor, aten.div.Tensor)
        and isinstance(factor := scores.args[1], int | float)
        and factor
    ):
        scores, scale = _source(scores.args[0]), factor if scores.target is aten.mul.Tensor else 1 / factor
    if scores.target not in _RESHAPES or (scoring := scores.args[0]).target is not aten.bmm.default:
        return
    stacks = (*scoring.args, mixing.args[1])
    if not all(each.target in _RESHAPES for each in stacks):
        return
    (q, turned, v), (batch, heads, length, keys) = (_source(each.args[0]) for each in stacks), _shape(softmax)
    shapes = ((q, length), (turned, _shape(scoring.args[0])[2]), (v, keys), (scores, length), (result, length))
    is_plain = all(_have_shape(each, (batch, heads, size)) for each, size in shapes)
    if not is_plain or q.meta["val"].dtype is not v.meta["val"].dtype or _is_shared(weights, scoring):
        return

    def added(target: Any, *args: Any) -> Node:
        node = graph.call_function(target, args)
        node.meta = {**mixing.meta, "val": target(*map_arg(args, lambda each: each.meta["val"]))}
        return node

    with graph.inserting_before(result):
        is_turned = turned.target is aten.permute.default and list(turned.args[1]) == [0, 1, 3, 2]
        k, mask = (
            turned.args[0] if is_turned else added(aten.permute.default, turned, [0, 1, 3, 2]),
            masked and masked.args[1],
        )
        if masked and masked.target is aten.where.self:
            mask = added(aten.where.self, masked.args[0], mask, added(aten.full_like.default, mask, 0))
        whole = graph.call_function(written_out_attention, (q, k, v, mask, scale))
    whole.meta = dict(result.meta)
    result.replace_all_uses_with(whole)


def _is_minus_infinity(node: Node) -> bool:
    """Or so near that adding it leaves nothing of a score."""
    return node.target is aten.scalar_tensor.default and isinstance(node.args[0], float) and node.args[0] <= -1e9


def _is_shared(node: Node, first: Node) -> bool:
    """Whether something else uses a step on the way from `first`, as a gradient does."""
    while len(node.users) == 1 and node is not first:
        node = node.args[2 if node.target is aten.where.self else 0]
    return len(node.users) > 1
