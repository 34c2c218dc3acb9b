"""`ops`, `blas` and `GemmKernel` on the stand-in card: the host's results, with no wait and from a recorded graph."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import tilewright
from tilewright import blas, ops
from tilewright.templates import DatatypePolicy, GemmKernel, MatMulPolicy

NZ = 29  # torch_npu's number for the format
F32 = DatatypePolicy("float32")


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def int8(*shape):
    return (normal(*shape) * 30).to(torch.int8)


X, W, SQUARE, V = normal(2, 3, 10), normal(7, 10), normal(70, 70) / 30 + torch.eye(70), normal(30)
Q, KV = normal(3, 2, 20, 32).half(), normal(3, 1, 40, 32).half()
GROUPED = GemmKernel(MatMulPolicy(16, 16, 16), F32, form="grouped")
SPARSE = GemmKernel(MatMulPolicy(64, 64, 128, sparse=True), DatatypePolicy("int8"))
SPARSE_WEIGHTS = tilewright.pack_sparse(int8(96, 256) * torch.tensor([1, 0, 0, 1] * 64, dtype=torch.int8))


def ragged_attention(q, kv, q_lengths, kv_lengths):
    return ops.attention(q, kv, kv, True, -0.2, q_lengths=q_lengths, kv_lengths=kv_lengths, alignment="lower_right")


CALLS = {
    "softmax": (lambda x: ops.softmax(x, 1), X),
    "softmax of rank 0": (lambda x: ops.softmax(x[0]), V),
    "layer_norm": (lambda x, w: ops.layer_norm(x.transpose(0, 1), w[0], w[1]), X, W),
    "rms_norm": (lambda x, w: ops.rms_norm(x, w[0]), X, W),
    "gelu": (lambda x: ops.gelu(x[..., ::2]), X),
    "gelu of nothing": (lambda x: ops.gelu(x[:0]), X),
    "swiglu": (ops.swiglu, X.half()),
    "rotary_embedding": (lambda x, w: ops.rotary_embedding(x, w[:2, None, :5], w[2:4, None, 5:]), X, W),
    "topk": (lambda x: tuple(ops.topk(x, 2, 1)), X),
    "linear": (lambda x, w, v: ops.linear(x, w, v[:14:2]), X, W, V),
    "quantized_linear": (ops.quantized_linear, X, int8(7, 10), torch.tensor(0.25)),
    "attention": (ragged_attention, Q, KV, torch.tensor([20, 7, 0]), torch.tensor([40, 9, 3], dtype=torch.int32)),
    "attention with lists": (lambda q, kv: ragged_attention(q, kv, [20, 20, 5], (40, 0, 3)), Q, KV),
    "gemm": (lambda a: blas.gemm(2.0, a[:9], a[:, :9], 0.5, a[:18:2, :9]), SQUARE),
    "gemm over no depth": (lambda a: blas.gemm(2.0, a[:, :0], a[:0], 0.5, a), SQUARE),
    "gemm in int8": (lambda a, c: blas.gemm(3, a, a, -2, c), int8(9, 9), int8(9, 9).int()),
    "gemm_batched": (lambda x, w: blas.gemm_batched(1.0, x, w, trans_b=True), X, W),
    "gemv": (lambda a, v: blas.gemv(2.0, a, v, 3.0, v.clone(), incx=2, incy=-3, overwrite_y=True), W, V),
    "ger": (lambda v: blas.ger(2.0, v, v, incx=-2), V),
    "syrk": (lambda a: blas.syrk(2.0, a), W),
    "trsm": (lambda a: blas.trsm(2.0, a, a[:5].clone(), side=1, lower=1, overwrite_b=True), SQUARE),
    "axpy": (lambda v: blas.axpy(v[:9], v.clone(), a=2.0, incy=-2), V),
    "scal": (lambda v: blas.scal(2.0, v.clone(), n=4, offx=1, incx=3), V),
    "cholesky": (blas.cholesky, SQUARE @ SQUARE.T),
    "lu_factor": (blas.lu_factor, normal(40, 20)),
    "lu": (lambda a: (blas.lu(a), blas.lu(a.T, permute_l=True)), normal(40, 20)),
    "grouped": (GROUPED, normal(40, 10), normal(4, 10, 7), torch.tensor([17, 0, 22, 1])),
    "grouped by a list": (lambda a, b: GROUPED(a, b, [0, 32, 8, 0]), normal(40, 10), normal(4, 10, 7)),
    "sparse": (SPARSE, int8(70, 256), SPARSE_WEIGHTS),
}


def on_card(tree):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.npu(), tree)


def assert_same(results, expected):
    assert all(result.device.type == "npu" for result in tree_leaves(results))
    fetched = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu(), results)
    torch.testing.assert_close(fetched, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", CALLS)
def test_a_routine_never_waits_and_replays_on_new_data(card, name):
    routine, *given = CALLS[name]
    expected, tensors, graph = routine(*given), on_card(given), torch.npu.NPUGraph()
    with card.never_waiting():
        results = routine(*tensors)
    assert_same(results, expected)
    for tensor in tree_leaves(tensors):
        tensor.zero_()
    with torch.npu.graph(graph):
        results = routine(*tensors)
    for tensor, values in zip(tree_leaves(tensors), tree_leaves(given), strict=True):
        tensor.copy_(values)
    graph.replay()
    assert_same(results, expected)


@pytest.mark.parametrize("routine", [lambda x: blas.dot(x, x, incy=-1), blas.asum, blas.nrm2, blas.iamax])
def test_a_python_number_costs_one_transfer(card, routine):
    assert routine(V.npu()[::2]) == routine(V[::2])
    assert card.calls["transfer"] == 1
    assert routine(V.npu()[:0]) == routine(V[:0])


def test_what_the_host_cannot_check_gives_nan(card):
    result = ragged_attention(*on_card([Q, KV, torch.tensor([20, -1, 20]), torch.tensor([40, 40, 2**32 + 5])])).cpu()
    assert result[0].isfinite().all() and result[1:].isnan().all()
    for sizes in ([17, 0, 22, 2], [17, 0, 22, 0], [41, -1, 0, 0]):
        assert GROUPED(*on_card([normal(40, 10), normal(4, 10, 7), torch.tensor(sizes)])).cpu().isnan().all()
    assert blas.cholesky(-torch.eye(3).npu()).cpu().diagonal().isnan().all()


def test_operands_on_two_devices_and_numbers_on_a_card_are_refused(card):
    with pytest.raises(ValueError, match="weight is on cpu, but the other operands are on npu"):
        ops.linear(X.npu(), W)
    with pytest.raises(ValueError, match="kv_lengths is on npu"):
        ops.attention(Q, KV, KV, kv_lengths=torch.tensor([1, 2, 3]).npu())
    with pytest.raises(TypeError, match="a must be a number on the host"):
        blas.scal(torch.tensor(2.0).npu(), V.npu())
    with pytest.raises(ValueError, match="values is on npu"):
        tilewright.pack_int4(int8(4).npu())


def test_weights_in_nz_are_read_where_declared_and_refused_elsewhere(card):
    import torch_npu

    x, weight, whole = normal(5, 40).half(), normal(24, 40).half(), int8(24, 40)
    nz_weight, nz_whole = (torch_npu.npu_format_cast(each.npu(), NZ) for each in (weight, whole))
    expected = (x.float() @ weight.float().T).half()
    torch.testing.assert_close(ops.linear(x.npu(), nz_weight, weight_layout="NZ").cpu(), expected)
    packed = GemmKernel(shape=(None, 24, 40), trans_b=True, b_layout="NZ")(x, tilewright.pack_nz(weight))
    torch.testing.assert_close(packed, expected)
    result = ops.quantized_linear(x.npu(), nz_whole, 0.01, weight_layout="NZ")
    assert_same(result, ops.quantized_linear(x, whole, 0.01))
    for refused in (ops.linear, lambda x, w: ops.softmax(w), lambda x, w: blas.gemm(1.0, x, w, trans_b=True)):
        with pytest.raises(ValueError, match="private format NZ"):
            refused(x.npu(), nz_weight)
