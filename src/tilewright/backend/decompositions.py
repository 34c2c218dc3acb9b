"""What PyTorch should break into simpler operators before the rules see a graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch._decomp import core_aten_decompositions, get_decompositions

from tilewright.backend.rewrites import whole_attention
from tilewright.backend.rules import RULES

aten = torch.ops.aten
_BEYOND_CORE = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional _euclidean_dist
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    addmv batch_norm_backward diag dist elu grid_sampler_2d hardtanh leaky_relu linalg_vector_norm logsumexp
    narrow_copy native_batch_norm native_group_norm native_layer_norm permute_copy unbind_copy upsample_bicubic2d
    upsample_bilinear2d upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d view_copy
"""


def _max_pool_backward(count: int, gradient: Any, x: Any, *rest: Any) -> Any:
    first = x.ndim - count
    return (
        torch.zeros_like(x)
        .flatten(first)
        .scatter_add(first, rest[-1].flatten(first), gradient.flatten(first))
        .view(x.shape)
    )


def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten()[places].view(x.shape), x) if source.numel() else x.clone()


def _distances(a: Any, b: Any, p: float, mode: int | None = None) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


def _pair_distances(x: Any, p: float = 2) -> Any:
    count = x.shape[0]
    rows = torch.arange(count, device=x.device)
    starts, pairs = rows * (2 * count - 1 - rows) // 2, torch.arange(count * (count - 1) // 2, device=x.device)
    first = torch.bucketize(pairs, starts, right=True) - 1
    return torch.linalg.vector_norm(x[first] - x[pairs - starts[first] + first + 1], p, -1)


def _sum_of_products(x: Any, a: Any, b: Any, **factors: Any) -> Any:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


def _kth_value(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    found = [each.narrow(dim, k - 1, 1) if x.ndim else each for each in x.sort(dim)]
    return tuple(each.clone() if keepdim else each.squeeze(dim).clone() for each in found)


def _median(x: Any, dim: int, keepdim: bool = False) -> Any:
    middle, (peak, place) = _kth_value(x, (x.shape[dim] + 1) // 2 if x.ndim else 1, dim, keepdim), x.max(dim, keepdim)
    return torch.where(peak.isnan(), peak, middle[0]), torch.where(peak.isnan(), place, middle[1])


def _index_reduce(x: Any, dim: int, index: Any, source: Any, reduce: str, *, include_self: bool = True) -> Any:
    places = index.view([-1 if each == dim % x.ndim else 1 for each in range(x.ndim)]).expand(source.shape)
    return x.scatter_reduce(dim, places, source, reduce, include_self=include_self)


def _trilinear(a: Any, b: Any, c: Any, *settings: Any) -> Any:
    factors = [functools.reduce(torch.unsqueeze, sorted(dims), x) for x, dims in zip((a, b, c), settings, strict=False)]
    return (factors[0] * factors[1] * factors[2]).sum(settings[3])


def _embedding_bag(
    weight: Any,
    ids: Any,
    offsets: Any,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    factors: Any = None,
    include_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """Sums and means. The last three results are for the gradient: each row's bag, and twice each bag's size."""
    if mode not in (0, 1):
        return NotImplemented
    count, is_real = offsets.shape[0] - include_last_offset, ids != padding
    bags = torch.bucketize(torch.arange(ids.shape[0], device=ids.device), offsets[:count], right=True) - 1
    rows = torch.where(is_real[:, None], weight[ids] if factors is None else weight[ids] * factors[:, None], 0)
    sums = weight.new_zeros(count, weight.shape[1]).index_add(0, bags, rows)
    sizes = ids.new_zeros(count).index_add(0, bags, is_real.to(ids.dtype))
    return sums / sizes.clamp(min=1)[:, None] if mode else sums, bags.to(ids.dtype), sizes, sizes.clone()


def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> Any:
    """`nn.MultiheadAttention` in inference. Its mask says what is hidden, and one of type 1 is for padding."""
    projections = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2) for each in projections)
    is_seen = mask if mask is None else (mask[:, None, None] if mask_type == 1 and mask.ndim == 2 else mask) == 0
    if need_weights:
        scores = q @ k.mT * q.shape[-1] ** -0.5
        weights = (scores if mask is None else torch.where(is_seen, scores, -math.inf)).softmax(-1)
    mixed = weights @ v if need_weights else whole_attention(q, k, v, is_seen)
    result = F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, query.new_empty(0) if not need_weights else weights.mean(1) if average else weights


def _encoder_layer(x: Any, *given: Any) -> Any:
    """`nn.TransformerEncoderLayer` in inference."""
    attention, (uses_gelu, norm_first, eps), weights, (mask, mask_type, *_) = (
        given[:6],
        given[6:9],
        given[9:17],
        (*given[17:], None, None),
    )

    def attend(x: Any) -> Any:
        arguments: list[Any] = [x, x, x, *attention, mask, False, True, mask_type]
        return _multi_head_attention(*arguments)[0]

    def feed(x: Any) -> Any:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *weights[4:6])), *weights[6:])

    for block, affine in ((attend, weights[:2]), (feed, weights[2:4])):
        norm = functools.partial(F.layer_norm, normalized_shape=x.shape[-1:], weight=affine[0], bias=affine[1], eps=eps)
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    return x


def _dropout(x: Any, p: float, train: bool | None) -> Any:
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    is_kept = torch.rand(x.shape, device=x.device) >= p
    return x * is_kept * (1 / (1 - p) if p < 1 else 0.0), is_kept


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {**core_aten_decompositions(), **get_decompositions([getattr(aten, name) for name in _BEYOND_CORE.split()])}
    table = {op: function for op, function in table.items() if op._schema.name not in RULES}
    return table | {
        aten.max_pool2d_with_indices_backward.default: functools.partial(_max_pool_backward, 2),
        aten.max_pool3d_with_indices_backward.default: functools.partial(_max_pool_backward, 3),
        aten.adaptive_max_pool2d_backward.default: functools.partial(_max_pool_backward, 2),
        aten.adaptive_max_pool3d_backward.default: functools.partial(_max_pool_backward, 3),
        aten.addbmm.default: _sum_of_products,
        aten.kthvalue.default: _kth_value,
        aten.median.dim: _median,
        aten.median.default: lambda x: _median(x.flatten(), 0)[0] if x.numel() else NotImplemented,
        aten.index_reduce.default: _index_reduce,
        aten._trilinear.default: _trilinear,
        aten._embedding_bag.default: _embedding_bag,
        aten._embedding_bag_forward_only.default: _embedding_bag,
        aten._native_multi_head_attention.default: _multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
        aten.masked_scatter.default: _masked_scatter,
        aten._cdist_forward.default: _distances,
        aten._pdist_forward.default: _pair_distances,
        aten.native_dropout.default: _dropout,
    }
