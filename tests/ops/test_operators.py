"""The operators against PyTorch, and the launches that they make."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tilewright import ops
from tilewright.profile.recordings import recording
from tilewright.runtime.kernel import Kernel

pytestmark = pytest.mark.filterwarnings("error::tilewright.KernelWarning")

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32
TOLERANCE = {HALF: 2e-3, BRAIN: 1.6e-2, SINGLE: 2e-5}
INF, NAN = float("inf"), float("nan")


def normal(*shape, dtype=SINGLE, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape))).to(dtype)


def launched(operator, *args, launches=1, **keywords):
    with recording(timelines=False) as profiles:
        result = operator(*args, **keywords)
    assert len(profiles) == launches
    return result


def check(result, expected, dtype, floor=1.0):
    assert result.dtype == dtype
    limit = TOLERANCE[dtype]
    torch.testing.assert_close(result.double(), expected.double(), rtol=limit, atol=limit * floor, equal_nan=True)


@pytest.mark.parametrize(
    ("shape", "dim", "dtype"), [((3, 67, 5), 1, HALF), ((), 0, HALF), ((5, 8191), -1, SINGLE), ((3, 50021), 1, BRAIN)]
)
def test_softmax(shape, dim, dtype):
    x = normal(*shape, dtype=dtype) * 3
    check(launched(ops.softmax, x, dim), x.double().softmax(dim), dtype, floor=1e-4)


@pytest.mark.parametrize(("columns", "dtype"), [(100, HALF), (9000, BRAIN)])
def test_softmax_of_infinities(columns, dtype):
    x = normal(5, columns, dtype=dtype)
    x[0, :-3], x[1], x[2, 7], x[3, 9], x[4] = -INF, -INF, INF, NAN, x[4] - 30000
    check(ops.softmax(x), x.double().softmax(-1), dtype, floor=1e-4)


@pytest.mark.parametrize("length", [50, 9000])
def test_a_row_that_is_not_finite_gives_what_pytorch_gives_and_spoils_no_other(length):
    x = normal(8, length)
    x[0], x[2, 3], x[3, 5], x[5, -1], x[6, :-1] = -INF, -INF, INF, NAN, -INF
    torch.testing.assert_close(ops.softmax(x), x.softmax(-1), equal_nan=True)
    torch.testing.assert_close(ops.layer_norm(x), functional.layer_norm(x, (length,)), equal_nan=True)


@pytest.mark.parametrize(("columns", "dtype"), [(1, HALF), (97, HALF), (8191, SINGLE), (50021, SINGLE)])
def test_layer_norm(columns, dtype):
    x, (weight, bias) = normal(columns, 3, dtype=dtype).T + 20, normal(2, columns, dtype=dtype)
    expected = functional.layer_norm(x.double(), [columns], weight.double(), bias.double())
    check(launched(ops.layer_norm, x, weight, bias), expected, dtype)


def test_layer_norm_over_the_axes_of_its_bias():
    x, bias = normal(1031, 8, 129), normal(8, 129)
    check(launched(ops.layer_norm, x, bias=bias, eps=0.1), functional.layer_norm(x, [8, 129], None, bias, 0.1), SINGLE)


@pytest.mark.parametrize(("columns", "dtype"), [(769, BRAIN), (20011, HALF)])
def test_rms_norm(columns, dtype):
    x, weight = normal(3, columns, dtype=dtype) * torch.tensor([[300], [1e-3], [0]], dtype=dtype), normal(columns)
    check(launched(ops.rms_norm, x, weight), functional.rms_norm(x.float(), [columns], weight), dtype)


@pytest.mark.parametrize(("approximate", "dtype"), [("none", SINGLE), ("tanh", BRAIN)])
def test_gelu(approximate, dtype):
    x = normal(7, 2503, dtype=dtype)[:, ::2] * 8
    check(launched(ops.gelu, x, approximate), functional.gelu(x.double(), approximate=approximate), dtype, floor=0.01)


def test_swiglu():
    x = normal(9, 2 * 1009, dtype=HALF) * 5
    gate, up = x.chunk(2, -1)
    check(launched(ops.swiglu, x), functional.silu(gate.double()) * up, HALF)
    assert torch.equal(ops.swiglu(gate, up), ops.swiglu(x))


@pytest.mark.parametrize(
    ("shape", "table", "interleaved", "dtype"),
    [
        ((2, 35, 71, 64), (71, 32), False, HALF),
        ((2, 7, 3, 26), (2, 7, 1, 26), False, SINGLE),
        ((67, 37, 64), (37, 32), True, BRAIN),
        ((37, 6), (6,), True, SINGLE),
        ((2, 3, 20002), (3, 10001), False, HALF),
    ],
)
def test_rotary_embedding(shape, table, interleaved, dtype):
    x, angle = normal(*shape, dtype=dtype), normal(*table)
    result = launched(ops.rotary_embedding, x, angle.cos(), angle.sin(), interleaved)
    if table[-1] < shape[-1]:
        angle = angle.repeat_interleave(2, -1) if interleaved else torch.cat([angle, angle], -1)
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = torch.stack([-b, a], -1 if interleaved else -2).flatten(-2)
    check(result, x * angle.cos() + turned * angle.sin(), dtype)


@pytest.mark.parametrize(
    ("columns", "k", "largest", "dtype"), [(61, 61, True, HALF), (50021, 9, True, SINGLE), (2503, 2503, False, BRAIN)]
)
def test_topk_is_a_stable_sort(columns, k, largest, dtype):
    x = normal(columns, 3, dtype=dtype)
    x[:6, 0], x[:, 1] = torch.tensor([INF, NAN, -INF, torch.finfo(dtype).max, -NAN, 0]), -INF
    values, indices = launched(ops.topk, x, k, 0, largest)
    expected = x.sort(dim=0, descending=largest, stable=True)
    torch.testing.assert_close(values, expected.values[:k], rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(indices, expected.indices[:k])


@pytest.mark.parametrize(("activation", "dtype"), [(None, SINGLE), ("gelu", HALF), ("relu", BRAIN)])
def test_linear(activation, dtype):
    x, weight, bias = normal(2, 19, 67, dtype=dtype), normal(67, 37, dtype=dtype).T, normal(37, dtype=dtype)
    expected = functional.linear(x.double(), weight.double(), bias.double())
    expected = getattr(functional, activation)(expected) if activation else expected
    check(launched(ops.linear, x, weight, bias, activation), expected, dtype)
    check(
        ops.linear(x[0, 0, :0], weight[:, :0], bias, activation),
        ops.linear(x[0, 0] * 0, weight, bias, activation),
        dtype,
    )


def test_quantized_linear():
    x, weight = normal(2, 5, 1031, dtype=HALF), (normal(37, 1031) * 25).to(torch.int8)
    x[0, 0], scale, bias = 0, normal(37).abs() / 500, normal(37)
    x_scale = (x.float().abs().amax(-1, keepdim=True) / 127).clamp(min=1e-30)
    whole = (x / x_scale).round()
    expected = functional.silu(functional.linear(whole * x_scale, weight * scale[:, None], bias))
    check(
        launched(ops.quantized_linear, whole.to(torch.int8), weight, scale, bias, "silu", x_scale=x_scale),
        expected,
        HALF,
    )
    check(launched(ops.quantized_linear, x, weight, scale, bias, "silu", launches=2), expected, HALF)


def pytorch_attention(q, k, v, **keywords):
    return functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), enable_gqa=True, **keywords)


@pytest.mark.parametrize(
    ("length", "kv_length", "depth", "v_depth", "is_causal", "dtype"),
    [
        (131, 263, 64, 64, True, HALF),
        (263, 131, 64, 64, True, HALF),
        (37, 139, 23, 41, False, SINGLE),
        (1, 601, 128, 128, False, BRAIN),
        (19, 131, 300, 270, False, HALF),
    ],
)
def test_attention(length, kv_length, depth, v_depth, is_causal, dtype):
    q, k = normal(1, length, 4, depth, dtype=dtype).transpose(1, 2), normal(1, 2, kv_length, depth, dtype=dtype)
    v = normal(1, 2, kv_length, v_depth, dtype=dtype, seed=1)
    check(launched(ops.attention, q, k, v, is_causal), pytorch_attention(q, k, v, is_causal=is_causal), dtype)


@pytest.mark.parametrize("q_lengths", [[20, 7, 20], None])
def test_attention_ignores_what_lies_beyond_ragged_lengths(q_lengths):
    q, (k, v) = normal(3, 2, 20 if q_lengths else 1, 32, dtype=HALF), normal(2, 3, 1, 300, 32, dtype=HALF)
    kv_lengths, expected = torch.tensor([271, 3, 0]), torch.zeros_like(q)
    for b, (rows, keys) in enumerate(zip(q_lengths or [1] * 3, kv_lengths.tolist(), strict=True)):
        mask = torch.ones(rows, keys, dtype=torch.bool).tril(keys - rows)
        expected[b, :, :rows] = pytorch_attention(
            q[b, :, :rows], k[b, :, :keys], v[b, :, :keys], attn_mask=mask, scale=-0.2
        )
        q[b, :, rows:], k[b, :, keys:], v[b, :, keys:] = NAN, NAN, NAN
    lengths = {"q_lengths": q_lengths, "kv_lengths": kv_lengths, "alignment": "lower_right"}
    check(launched(ops.attention, q, k, v, True, -0.2, **lengths), expected, HALF)


def test_empty_sizes_launch_nothing():
    none, some = np.zeros((2, 1, 0, 4), np.float16), np.ones((2, 1, 3, 4), np.float16)
    for operator in (ops.softmax, ops.layer_norm, ops.rms_norm, ops.gelu):
        assert launched(operator, none, launches=0).shape == none.shape
    assert launched(ops.swiglu, none, launches=0).shape == (2, 1, 0, 2)
    assert launched(ops.rotary_embedding, none, none[0, 0], none[0, 0], launches=0).shape == none.shape
    assert launched(ops.topk, some, 0, launches=0).indices.shape == (2, 1, 3, 0)
    assert launched(ops.linear, none, some[0, 0], launches=0).shape == (2, 1, 0, 3)
    assert launched(ops.quantized_linear, none, np.ones((3, 4), np.int8), 1.0, launches=0).shape == (2, 1, 0, 3)
    np.testing.assert_array_equal(launched(ops.attention, some, none, none, launches=0), 0 * some)


def test_many_row_counts_share_a_few_kernels(monkeypatch):
    used, call = set(), Kernel.__call__
    monkeypatch.setattr(Kernel, "__call__", lambda kernel, *args: (used.add(kernel), call(kernel, *args))[1])
    for rows in range(17, 117, 3):
        x = np.ones((1, 1, rows, 64), np.float16)[..., ::-1, :]
        results = ops.softmax(x) * 64, ops.swiglu(x * 16, x) / 16, ops.attention(x, x, x, is_causal=True)
        assert all(isinstance(result, np.ndarray) and np.array_equal(result, x) for result in results)
    assert len(used) == 3


X = np.ones((1, 3, 2, 4), np.float32)
ROW, INT8 = X[0, 0, 0], np.ones((2, 4), np.int8)


@pytest.mark.parametrize(
    ("name", "error", "call"),
    [
        ("x", TypeError, lambda: ops.softmax(X.astype(np.float64))),
        ("x", TypeError, lambda: ops.gelu([1.0])),
        ("x", ValueError, lambda: ops.swiglu(ROW[:3])),
        ("x", ValueError, lambda: ops.layer_norm(np.ones((), np.float32))),
        ("dim", ValueError, lambda: ops.softmax(X, 4)),
        ("dim", TypeError, lambda: ops.softmax(X, 1.0)),
        ("weight", ValueError, lambda: ops.rms_norm(X, ROW[:3])),
        ("eps", ValueError, lambda: ops.layer_norm(X, eps=-1)),
        ("approximate", ValueError, lambda: ops.gelu(X, "fast")),
        ("up", ValueError, lambda: ops.swiglu(X, ROW)),
        ("cos", ValueError, lambda: ops.rotary_embedding(X, X[0, :, 0], X[0, :, 0])),
        ("k", ValueError, lambda: ops.topk(X, 5)),
        ("weight", ValueError, lambda: ops.linear(X, X[0, 0].T)),
        ("bias", ValueError, lambda: ops.linear(X, X[0, 0], ROW)),
        ("activation", ValueError, lambda: ops.linear(X, X[0, 0], activation="swish")),
        ("weight", TypeError, lambda: ops.quantized_linear(X, X[0, 0], 1.0)),
        ("scale", ValueError, lambda: ops.quantized_linear(X, INT8, ROW)),
        ("x_scale", ValueError, lambda: ops.quantized_linear(X, INT8, 1.0, x_scale=2.0)),
        ("dtype", ValueError, lambda: ops.quantized_linear(X, INT8, 1.0, dtype=torch.int8)),
        ("k", ValueError, lambda: ops.attention(X, X[:, :2], X[:, :2])),
        ("v", TypeError, lambda: ops.attention(X, X, X.astype(np.float16))),
        ("is_causal", TypeError, lambda: ops.attention(X, X, X, X)),
        ("kv_lengths", ValueError, lambda: ops.attention(X, X, X, kv_lengths=[3])),
    ],
)
def test_a_bad_argument_is_named(name, error, call):
    with pytest.raises(error, match=rf"^(each of )?{name}\b"):
        call()
