"""The libraries give the right value or an error: with gradients, with int8 sums, and at the ends of each type."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tilewright
from tilewright import blas, ops
from tilewright.templates import DatatypePolicy, Elementwise, GemmKernel

RNG = np.random.default_rng(0)
INT8 = DatatypePolicy("int8")


@pytest.mark.parametrize(
    "call",
    [
        lambda w: ops.topk(w, 2),
        lambda w: torch.ops.tilewright.route_experts(w, 2),
        lambda w: ops.rotary_embedding(torch.ones(4, 4), w, w),
        lambda w: ops.quantized_linear(torch.ones(4, 4), torch.ones(4, 4, dtype=torch.int8), w[0, 0]),
        lambda w: blas.nrm2(w[0]),
        lambda w: blas.scal(w[0, 0], torch.ones(4)),
        blas.lu,
        lambda w: GemmKernel(datatype=DatatypePolicy("float32"))(torch.ones(4, 4), w),
        tilewright.pack_nz,
        tilewright.pack_float4,
        tilewright.pack_hifloat8,
        tilewright.pack_scales,
    ],
)
def test_a_gradient_is_refused_while_autograd_records(call):
    with pytest.raises(ValueError, match="needs a gradient"):
        call(torch.ones(4, 4, requires_grad=True))


def test_parameters_are_plain_data_under_no_grad():
    weight = torch.nn.Parameter(torch.ones(4, 4))
    with torch.no_grad():
        torch.testing.assert_close(ops.gelu(weight), functional.gelu(weight))
        assert (tilewright.unpack_float4(tilewright.pack_float4(weight.bfloat16())) == 1).all()


@pytest.mark.parametrize(
    "overwrite",
    [
        lambda c: blas.scal(2.0, c[0]),
        lambda c: blas.axpy(torch.ones(4), c[0]),
        lambda c: blas.gemm(0.0, c, c, 2.0, c, overwrite_c=True),
        lambda c: blas.gemv(0.0, c, c[0], 2.0, c[1], overwrite_y=True),
    ],
)
def test_overwriting_a_saved_tensor_fails_the_backward_pass(overwrite):
    saved = torch.ones(4, 4)
    loss = (torch.ones(4, 4, requires_grad=True) * saved).sum()
    overwrite(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_target_whose_elements_overlap_is_refused():
    windows = torch.ones(7).unfold(0, 4, 1)
    with pytest.raises(ValueError, match=r"c is .* elements that share memory"):
        blas.gemm(0.0, windows, windows, 2.0, windows, overwrite_c=True)


def test_an_int32_result_is_exact_or_refused():
    a, b = RNG.integers(100, 128, (8, 4096), np.int8), RNG.integers(100, 128, (4096, 8), np.int8)
    c, sums = RNG.integers(2**29, 2**30, (8, 8), np.int32), a.astype(int) @ b
    for alpha, beta in [(1, 1), (50, -2), (0, 1)]:
        np.testing.assert_array_equal(blas.gemm(alpha, a, b, beta, c), alpha * sums + beta * c.astype(int))
    with pytest.raises(ValueError, match="does not fit in int32"):
        blas.gemm(50, a, b, 1, c)
    with pytest.raises(ValueError, match=r"alpha is 0\.5"):
        blas.gemm(0.5, a, b)
    with pytest.raises(ValueError, match="could round"):
        GemmKernel(datatype=INT8, epilogue=lambda x: x + 1)(a, b)
    with pytest.raises(ValueError, match="may not fit in int8"):
        GemmKernel(datatype=DatatypePolicy("int8", "int8"))(a, b)
    exact = GemmKernel(datatype=INT8, epilogue=Elementwise(lambda x: x + 1, exact_in_integers=True))
    np.testing.assert_array_equal(exact(a, b), sums + 1)


def test_a_sum_too_long_for_int32_is_made_in_parts_or_refused():
    row = np.full((1, 140_000), -128, np.int8)
    result = ops.quantized_linear(row, row, 2.0**-14, np.float32([5]), dtype="float32")
    assert result.item() == 140_005
    with pytest.raises(ValueError, match="K = 140000"):
        blas.gemm(1, row, row.T)


@pytest.mark.parametrize(("length", "k", "largest"), [(9, 9, True), (3000, 40, False), (3000, 2500, True)])
def test_topk_orders_every_float32(length, k, largest):
    x = torch.from_numpy(RNG.integers(-4, 5, (2, length)).astype(np.float32) * np.float32(2.0**-149))
    top = np.finfo(np.float32).max
    x[0, :5] = torch.tensor([np.nextafter(top, 0), top, np.inf, np.nan, -np.inf])
    x[1] = x[1].abs().clamp(max=2.0**-148)
    expected = x.sort(descending=largest, stable=True)
    torch.testing.assert_close(ops.topk(x, k, largest=largest).indices, expected.indices[:, :k])


@pytest.mark.parametrize("length", [97, 20011])
@pytest.mark.parametrize("eps", [0.0, 1e-5])
def test_norms_neither_overflow_nor_vanish(length, eps):
    sizes = np.array([[1e-40], [1e-25], [1], [1e25], [5e37], [1], [1]])
    x = torch.from_numpy(RNG.standard_normal((7, length)) * sizes).float()
    x[5] += 1e6
    x[6, -9:] *= 1e30
    for ours, theirs in [(ops.layer_norm, functional.layer_norm), (ops.rms_norm, functional.rms_norm)]:
        torch.testing.assert_close(ours(x, eps=eps), theirs(x.double(), [length], eps=eps).float())


@pytest.mark.parametrize("length", [97, 20011])
def test_layer_norm_of_equal_values_is_zero(length):
    assert not ops.layer_norm(torch.tensor([[1000.1], [-3e38], [0]]).expand(3, length)).any()


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_at_the_ends_of_float32(approximate):
    x = torch.tensor([3e38, -3e38, 1e20, -1e20, 1e-30, -1e-30, 0, np.nan])
    expected = functional.gelu(x.double(), approximate=approximate).float()
    torch.testing.assert_close(ops.gelu(x, approximate), expected, rtol=1e-5, atol=0, equal_nan=True)


def test_what_a_type_cannot_hold_is_refused():
    with pytest.raises(ValueError, match=r"scale is 1e\+39"):
        ops.quantized_linear(np.ones((1, 4), np.int8), np.ones((1, 4), np.int8), 1e39)
    with pytest.raises(ValueError, match="scales must be"):
        tilewright.pack_scales(np.array([1e-50]))
    with pytest.raises(ValueError, match="values must be finite"):
        tilewright.pack_float4(np.array([np.nan, 1]))
