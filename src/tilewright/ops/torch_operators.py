"""The operators as `torch.ops.tilewright`: their schemas, the shapes of their results, and their gradients."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from tilewright.deploy.torch_op import REGISTERED
from tilewright.ops import convolution, dot_product_attention, experts, linear_layers, pointwise, rows, tokens
from tilewright.ops.dispatch import FUNCTIONS
from tilewright.runtime.gradients import refuse_gradient

_library = torch.library.Library("tilewright", "DEF")
_ours = torch.ops.tilewright
_TENSORS: dict[str, list[str]] = {}  # each operator's parameters that are tensors
_DIFFERENTIABLE: dict[str, list[str]] = {}
_RESULTS = {"topk": rows.TopK, "route_experts": experts.Routes, "sort_by_expert": experts.Sorted}
_PAIRS = ("stride", "padding", "dilation")


def call(name: str, given: dict[str, Any]) -> Any:
    """Lists and numbers may stand for tensors, as they may in a direct call."""
    device = next(value.device for value in given.values() if isinstance(value, torch.Tensor))
    for key, value in list(given.items()):
        if key not in _DIFFERENTIABLE[name] and isinstance(value, torch.Tensor) and not torch.compiler.is_compiling():
            refuse_gradient(value, key)
        if key in _TENSORS[name] and value is not None and not isinstance(value, torch.Tensor):
            given[key] = torch.as_tensor(value, device=device)
        elif key in _PAIRS and isinstance(value, int):
            given[key] = [value, value]
        elif key == "dtype" and isinstance(value, str):
            given[key] = getattr(torch, value)
    result = getattr(_ours, name)(**given)
    return _RESULTS[name](*result) if name in _RESULTS else result


def _define(
    schema: str,
    shapes: Callable[[Any], Any],
    function: Callable[..., Any] | None = None,
    gradients: Callable[[Any, Any], Any] | None = None,
    of: str = "",
) -> None:
    """`shapes` and `gradients` get the arguments as attributes. The latter gives those `of` these parameters."""
    name = _library.define(schema)
    function, parameters = function or FUNCTIONS[name], getattr(_ours, name).default._schema.arguments
    _TENSORS[name], _DIFFERENTIABLE[name] = [it.name for it in parameters if "Tensor" in str(it.type)], of.split()
    REGISTERED.add(f"tilewright::{name}")

    def named(args: Any, keywords: dict[str, Any]) -> dict[str, Any]:
        return {
            it.name: args[at] if at < len(args) else keywords.get(it.name, it.default_value)
            for at, it in enumerate(parameters)
        }

    def launch(*args: Any, **keywords: Any) -> Any:
        with torch.no_grad():
            result = function(**named(args, keywords))
        return tuple(result) if isinstance(result, tuple | list) else result

    def refuse(keys: Any, *args: Any, **keywords: Any) -> Any:
        for key, value in named(args, keywords).items():
            refuse_gradient(value, key)
        return getattr(_ours, name).default.redispatch(keys & torch._C._after_autograd_keyset, *args, **keywords)

    def remember(ctx: Any, inputs: Any, output: Any) -> None:
        given = named(inputs, {})
        ctx.others = {key: value for key, value in given.items() if key not in _TENSORS[name]}
        ctx.save_for_backward(*(given[key] for key in _TENSORS[name]), output if name == "softmax" else None)
        for key in _TENSORS[name]:
            if key not in _DIFFERENTIABLE[name] and given[key] is not None and given[key].requires_grad:
                raise ValueError(f"{key} needs a gradient, which {name} cannot give. Use .detach()")

    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        given = ctx.others | dict(zip([*_TENSORS[name], "result"], ctx.saved_tensors, strict=True))
        found = dict(zip(of.split(), gradients(gradient, SimpleNamespace(**given)), strict=True))  # type: ignore[misc]
        return tuple(None if given[it.name] is None else found.get(it.name) for it in parameters)

    _library.impl(name, launch, "CompositeExplicitAutograd")
    torch.library.register_fake(
        f"tilewright::{name}", lambda *args, **keywords: shapes(SimpleNamespace(**named(args, keywords))), lib=_library
    )
    if gradients:
        torch.library.register_autograd(f"tilewright::{name}", backward, setup_context=remember, lib=_library)
    else:
        _library.impl(name, refuse, "Autograd", with_keyset=True)


def _like(tensor: Any, last: Any = None, dtype: Any = None) -> Any:
    """A dense tensor of that one's shape, perhaps with another last size or type."""
    return tensor.new_empty(tensor.shape if last is None else (*tensor.shape[:-1], last), dtype=dtype)


def _like_x(a: Any) -> Any:
    return _like(a.x)


def _along(x: Any, dim: int | None, sizes: list[Any], dtype: Any) -> Any:
    """With those sizes in place of one axis, or of all."""
    if dim is None or not x.ndim:
        return x.new_empty(sizes * x.ndim, dtype=dtype)
    return x.new_empty((*x.shape[: dim % x.ndim], *sizes, *x.shape[dim % x.ndim + 1 :]), dtype=dtype)


def _convolution_shape(a: Any) -> Any:
    axes = zip(
        a.x.shape[2:], a.weight.shape[2:], *((each * 2)[:2] for each in (a.stride, a.padding, a.dilation)), strict=True
    )
    counts = [(length + 2 * pad - gap * (size - 1) - 1) // step + 1 for length, size, step, pad, gap in axes]
    if a.x.is_contiguous(memory_format=torch.channels_last) and not a.x.is_contiguous():
        return a.x.new_empty((a.x.shape[0], *counts, a.weight.shape[0])).permute(0, 3, 1, 2)
    return a.x.new_empty((a.x.shape[0], a.weight.shape[0], *counts))


def _linear_gradients(gradient: Any, a: Any) -> tuple[Any, ...]:
    if a.weight_layout != "ND":
        raise ValueError("a weight in NZ has no gradient, and gives x none")
    if a.activation:
        gradient = _ours.activation_backward(gradient, _ours.linear(a.x, a.weight, a.bias), a.activation)[0]
    return *_ours.linear_backward(gradient, a.x, a.weight), _bias_gradient(gradient, a.bias)


def _bias_gradient(gradient: Any, bias: Any) -> Any:
    return None if bias is None else _ours.bias_backward(gradient, bias)


def _swiglu_gradients(gradient: Any, a: Any) -> tuple[Any, ...]:
    gate, up = a.x.chunk(2, -1) if a.up is None else (a.x, a.up)
    both = _ours.activation_backward(gradient, gate, "silu", up)
    return (torch.cat(both, -1), None) if a.up is None else both


def _rotary_gradients(gradient: Any, a: Any) -> list[Any]:
    """The rotation back. Where each element has its own angle, it takes the sine of its partner's."""
    if a.sin.shape[-1] != a.x.shape[-1]:
        return [_ours.rotary_embedding(gradient, a.cos, -a.sin, a.interleaved)]
    pairs = a.sin.unflatten(-1, (-1, 2)).flip(-1) if a.interleaved else a.sin.unflatten(-1, (2, -1)).flip(-2)
    return [_ours.rotary_embedding(gradient, a.cos, -pairs.flatten(-2), a.interleaved)]


_ATTENTION = (
    "Tensor q, Tensor k, Tensor v, bool is_causal=False, float? scale=None, Tensor? q_lengths=None, "
    'Tensor? kv_lengths=None, str alignment="upper_left"'
)
_WINDOWS = "int[2] stride=1, int[2] padding=0, int[2] dilation=1"
_LOSS = 'Tensor logits, Tensor target, int ignore_index=-100, str reduction="mean"'

_define(
    "activation_backward(Tensor gradient, Tensor x, str name, Tensor? up=None) -> (Tensor, Tensor)",
    lambda a: (_like(a.x), a.x.new_empty(0) if a.up is None else _like(a.x)),
    pointwise.activation_gradients,
)
_define(
    "softmax_backward(Tensor gradient, Tensor result, int dim) -> Tensor",
    lambda a: _like(a.result),
    rows.softmax_gradient,
)
_define(
    "norm_backward(Tensor gradient, Tensor x, Tensor? weight, Tensor? bias, float? eps, bool centred) "
    "-> (Tensor, Tensor, Tensor)",
    lambda a: tuple(a.x.new_empty(0) if each is None else _like(each) for each in (a.x, a.weight, a.bias)),
    rows.norm_gradients,
)
_define("cumsum_backward(Tensor gradient, int dim) -> Tensor", lambda a: _like(a.gradient), rows.cumsum_gradient)
_define(
    "linear_backward(Tensor gradient, Tensor x, Tensor weight) -> (Tensor, Tensor)",
    lambda a: (_like(a.x), _like(a.weight)),
    linear_layers.linear_gradients,
)
_define("bias_backward(Tensor gradient, Tensor bias) -> Tensor", lambda a: _like(a.bias), linear_layers.bias_gradient)
_define(
    f"attention_backward(Tensor gradient, {_ATTENTION}) -> (Tensor, Tensor, Tensor)",
    lambda a: (_like(a.q), _like(a.k), _like(a.v)),
    dot_product_attention.attention_gradients,
)
_define(
    "grouped_weight_backward(Tensor gradient, Tensor x, Tensor offsets) -> Tensor",
    lambda a: a.x.new_empty((a.offsets.shape[0] - 1, a.gradient.shape[1], a.x.shape[1])),
    experts.grouped_weight_gradient,
)
_define(
    "embedding_backward(Tensor gradient, Tensor ids, SymInt count) -> Tensor",
    lambda a: a.gradient.new_empty((a.count, a.gradient.shape[-1])),
    tokens.embedding_gradient,
)
_define(
    f"cross_entropy_backward(Tensor gradient, {_LOSS}) -> Tensor",
    lambda a: _like(a.logits),
    tokens.cross_entropy_gradient,
)
_define(
    f"conv2d_backward(Tensor gradient, Tensor x, Tensor weight, {_WINDOWS}) -> (Tensor, Tensor)",
    lambda a: (_like(a.x), _like(a.weight)),
    convolution.conv2d_gradients,
)

_define(
    'gelu(Tensor x, str approximate="none") -> Tensor',
    _like_x,
    gradients=lambda g, a: _ours.activation_backward(g, a.x, pointwise.GELUS[a.approximate])[:1],
    of="x",
)
_define(
    "swiglu(Tensor x, Tensor? up=None) -> Tensor",
    lambda a: _like(a.x, a.x.shape[-1] // 2 if a.up is None else None),
    gradients=_swiglu_gradients,
    of="x up",
)
_define(
    "rotary_embedding(Tensor x, Tensor cos, Tensor sin, bool interleaved=False) -> Tensor",
    _like_x,
    gradients=_rotary_gradients,
    of="x",
)
_define(
    "softmax(Tensor x, int dim=-1) -> Tensor",
    _like_x,
    gradients=lambda g, a: [_ours.softmax_backward(g, a.result, a.dim)],
    of="x",
)
_define(
    "layer_norm(Tensor x, Tensor? weight=None, Tensor? bias=None, float eps=1e-5) -> Tensor",
    _like_x,
    gradients=lambda g, a: _ours.norm_backward(g, a.x, a.weight, a.bias, a.eps, True),
    of="x weight bias",
)
_define(
    "rms_norm(Tensor x, Tensor? weight=None, float? eps=None) -> Tensor",
    _like_x,
    gradients=lambda g, a: _ours.norm_backward(g, a.x, a.weight, None, a.eps, False)[:2],
    of="x weight",
)
_define(
    "cumsum(Tensor x, int dim=-1) -> Tensor",
    lambda a: _like(a.x, dtype=None if a.x.is_floating_point() else torch.int64),
    gradients=lambda g, a: [_ours.cumsum_backward(g, a.dim)],
    of="x",
)
_define(
    'linear(Tensor x, Tensor weight, Tensor? bias=None, str? activation=None, str weight_layout="ND") -> Tensor',
    lambda a: _like(a.x, a.weight.shape[0]),
    gradients=_linear_gradients,
    of="x weight bias",
)
_define(
    f"attention({_ATTENTION}) -> Tensor",
    lambda a: _like(a.q, a.v.shape[3]),
    gradients=lambda g, a: _ours.attention_backward(
        g, a.q, a.k, a.v, a.is_causal, a.scale, a.q_lengths, a.kv_lengths, a.alignment
    ),
    of="q k v",
)
_define(
    "grouped_linear(Tensor x, Tensor weight, Tensor offsets) -> Tensor",
    lambda a: _like(a.x, a.weight.shape[1]),
    gradients=lambda g, a: (
        _ours.grouped_linear(g, a.weight.mT, a.offsets),
        _ours.grouped_weight_backward(g, a.x, a.offsets),
    ),
    of="x weight",
)
_define(
    "embedding(Tensor ids, Tensor weight) -> Tensor",
    lambda a: a.weight.new_empty((*a.ids.shape, a.weight.shape[1])),
    gradients=lambda g, a: [_ours.embedding_backward(g, a.ids, a.weight.shape[0])],
    of="weight",
)
_define(
    f"cross_entropy({_LOSS}) -> Tensor",
    lambda a: a.logits.new_empty(a.target.shape if a.reduction == "none" else ()),
    gradients=lambda g, a: [_ours.cross_entropy_backward(g, a.logits, a.target, a.ignore_index, a.reduction)],
    of="logits",
)
_define(
    f"conv2d(Tensor x, Tensor weight, Tensor? bias=None, {_WINDOWS}) -> Tensor",
    _convolution_shape,
    gradients=lambda g, a: (
        *_ours.conv2d_backward(g, a.x, a.weight, a.stride, a.padding, a.dilation),
        _bias_gradient(g.movedim(1, -1), a.bias),
    ),
    of="x weight bias",
)

_define(
    "topk(Tensor x, int k, int dim=-1, bool largest=True, bool sorted=True) -> (Tensor, Tensor)",
    lambda a: tuple(_along(a.x, a.dim, [a.k], dtype) for dtype in (None, torch.int64)),
)
_define(
    "argmax(Tensor x, int? dim=None, bool keepdim=False) -> Tensor",
    lambda a: _along(a.x, a.dim, [1] * a.keepdim, torch.int64),
)
_define(
    "quantized_linear(Tensor x, Tensor weight, Tensor scale, Tensor? bias=None, str? activation=None, "
    'Tensor? x_scale=None, ScalarType? dtype=None, str weight_layout="ND") -> Tensor',
    lambda a: _like(a.x, a.weight.shape[0], a.dtype or (None if a.x.is_floating_point() else torch.float16)),
)
_define(
    "int4_linear(Tensor x, Tensor weight, Tensor scales, Tensor? bias=None) -> Tensor",
    lambda a: _like(a.x, a.weight.shape[0]),
)
_define(
    "paged_attention(Tensor q, Tensor k_cache, Tensor v_cache, Tensor block_table, Tensor lengths, "
    "float? scale=None) -> Tensor",
    lambda a: _like(a.q, a.v_cache.shape[3]),
)
_define(
    "mla_decode(Tensor q, Tensor cache, Tensor block_table, Tensor lengths, int value_depth=512, float? scale=None) "
    "-> Tensor",
    lambda a: _like(a.q, a.value_depth),
)
_define(
    "packed_attention(Tensor q, Tensor k, Tensor v, Tensor offsets, bool is_causal=False, float? scale=None, "
    "Tensor? kv_offsets=None) -> Tensor",
    lambda a: _like(a.q, a.v.shape[2]),
)
_define("write_cache(Tensor k, Tensor? v, Tensor(a!) k_cache, Tensor(b!)? v_cache, Tensor slots) -> ()", lambda a: None)
_define(
    "route_experts(Tensor logits, int k, bool normalize=True) -> (Tensor, Tensor)",
    lambda a: (_like(a.logits, a.k, torch.float32), _like(a.logits, a.k, torch.int32)),
)
_define(
    "sort_by_expert(Tensor ids, int experts) -> (Tensor, Tensor, Tensor)",
    lambda a: tuple(a.ids.new_empty(shape, dtype=torch.int32) for shape in (a.ids.numel(), a.ids.shape, a.experts + 1)),
)
_define(
    "combine_experts(Tensor rows, Tensor places, Tensor weights) -> Tensor",
    lambda a: a.rows.new_empty((a.places.shape[0], a.rows.shape[1])),
)
