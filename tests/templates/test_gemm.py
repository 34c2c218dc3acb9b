"""Every policy gives the product's values, and a combination that cannot work is refused with the numbers."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from kernels import calls, integers

import tilewright
import tilewright.language as T
from tilewright.profile.recordings import recording
from tilewright.templates import (
    Activation,
    Bias,
    DatatypePolicy,
    Dequantize,
    Epilogue,
    GemmKernel,
    HardwarePolicy,
    MatMulPolicy,
    Residual,
)

EXACT = DatatypePolicy(input="float16", output="float32", accumulator="float32")
M, N, K = 150, 333, 200
A, B = integers(M, K), integers(K, N)


def halves(*arrays):
    return [array.astype(np.float16) for array in arrays]


def test_every_policy_has_a_default_and_torch_comes_back_as_torch():
    got = GemmKernel()(*map(torch.from_numpy, halves(A, B)))
    assert got.dtype == torch.float16
    np.testing.assert_array_equal(got.numpy(), A @ B)


@pytest.mark.parametrize(
    "policy",
    [
        MatMulPolicy(64, 64, 32, stages=3, order="columns"),
        MatMulPolicy(64, 128, 128, l0_k=32, order="rows"),
        MatMulPolicy(64, 128, 128, l0_k=64, unroll=True),
        MatMulPolicy(64, 64, 64, resident="a"),
        MatMulPolicy(32, 64, 64, resident="b", sweep=3),
        MatMulPolicy(64, 64, 32, split_k=3),
    ],
    ids=["columns", "l0", "unrolled", "resident a", "resident b", "split"],
)
def test_matmul_policies(policy):
    bias = integers(N)
    np.testing.assert_array_equal(GemmKernel(policy, EXACT, epilogue=Bias())(*halves(A, B), bias), A @ B + bias)


def test_the_policys_tiles_are_the_ones_that_run():
    gemm = GemmKernel(MatMulPolicy(128, 128, 64, stages=3), shape=(4096, 4096, 4096))
    in_l1 = [tile.size for tile in gemm.kernel().address_map.values() if tile.memory == "L1"]
    assert in_l1 == [3 * 128 * 64 * 2] * 2
    assert "Gemm(" in gemm.get_tile_program() and calls(gemm.get_kernel_source(), "Mmad")


def test_transposed_bfloat16_operands():
    gemm = GemmKernel(MatMulPolicy(64, 64, 64), DatatypePolicy("bfloat16", "float32"), trans_a=True, trans_b=True)
    np.testing.assert_array_equal(gemm(A.T.astype(ml_dtypes.bfloat16), B.T.astype(ml_dtypes.bfloat16)), A @ B)


def test_epilogues_compose_in_order():
    gemm = GemmKernel(datatype=EXACT, epilogue=Bias() >> Activation("relu") >> Residual() >> (lambda x: T.abs(x - 3)))
    bias, residual = integers(N, dtype="float16"), integers(M, N)
    expected = abs(np.maximum(A @ B + bias, 0) + residual - 3)
    np.testing.assert_array_equal(gemm(*halves(A, B), residual=residual, bias=bias), expected)


def test_an_epilogue_may_be_a_plain_dataclass():
    @dataclass
    class Clip(Epilogue):
        most: float

        def apply(self, x, row, column):
            return T.min(x, self.most)

    assert "Mins" in GemmKernel(epilogue=Clip(6.0)).get_kernel_source()


def test_bias_and_relu_need_no_vector_core():
    assert "__cube__" in GemmKernel(epilogue=["bias", "relu"], shape=(None, 512, 512)).get_kernel_source()


def test_dequantisation():
    gemm = GemmKernel(datatype=DatatypePolicy("int8", "float32"), epilogue=[Dequantize(per_row=True), Bias()])
    scale, row_scale, bias = integers(N) / 8, integers(M) / 2, integers(N, seed=1)
    got = gemm(A.astype(np.int8), B.astype(np.int8), scale, row_scale, bias)
    np.testing.assert_array_equal(got, A @ B * scale * row_scale[:, None] + bias)


def test_sparse_weights():
    a, weights = integers(70, 256, dtype="int8"), integers(96, 256, dtype="int8") * np.tile(np.int8([1, 0, 0, 1]), 64)
    gemm = GemmKernel(MatMulPolicy(64, 64, 128, sparse=True), DatatypePolicy("int8"))
    np.testing.assert_array_equal(gemm(a, tilewright.pack_sparse(weights)), a.astype(np.int32) @ weights.T)


def test_batched_with_a_stack_of_b_or_with_one():
    a, b = integers(3, 40, 50), integers(3, 50, 70)
    gemm = GemmKernel(datatype=EXACT, form="batched")
    np.testing.assert_array_equal(gemm(*halves(a, b)), a @ b)
    np.testing.assert_array_equal(gemm(*halves(a, b[0])), a @ b[0])


def test_grouped_is_one_launch_and_takes_empty_groups():
    sizes, b, bias = [70, 0, 1, 79], integers(4, K, 90), integers(4, 90)
    with recording(timelines=False) as launches:
        got = GemmKernel(MatMulPolicy(64, 64, 64), EXACT, epilogue=Bias(), form="grouped")(*halves(A, b), sizes, bias)
    group = np.repeat(range(4), sizes)
    np.testing.assert_array_equal(got, np.einsum("mk,mkn->mn", A, b[group]) + bias[group])
    assert len(launches) == 1


def test_an_empty_sum_still_gets_its_epilogue():
    bias = integers(N)
    got = GemmKernel(datatype=EXACT, epilogue=Bias())(*halves(A[:, :0], B[:0]), bias)
    np.testing.assert_array_equal(got, np.broadcast_to(bias, (M, N)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"matmul": MatMulPolicy(256, 256, 64)}, "L0C buffer size exceeded: 262144 bytes .* has 131072"),
        ({"matmul": MatMulPolicy(128, 256, 256, stages=3)}, "L1 buffer size exceeded: 589824 bytes"),
        ({"matmul": MatMulPolicy(128, 256, 256, l0_k=128)}, "L0B buffer size exceeded: 131072 bytes"),
        ({"matmul": MatMulPolicy(resident="a"), "shape": (None, None, 8192)}, "128x8192 of a"),
        ({"matmul": MatMulPolicy(100, 128, 64)}, "multiples of 16"),
        ({"matmul": MatMulPolicy(sparse=True)}, "sparsity needs int8"),
        ({"datatype": DatatypePolicy("float16", accumulator="float16")}, "cannot multiply float16 into float16"),
        ({"epilogue": [Bias(), Bias()]}, "distinct names"),
    ],
)
def test_what_cannot_work_is_refused_at_assembly(options, message):
    with pytest.raises(tilewright.CompileError, match=message):
        GemmKernel(hardware=HardwarePolicy("910"), **options)


def test_a_refusal_names_the_chips_that_would_do():
    with pytest.raises(tilewright.CompileError, match="no 2:4 sparse products; use an Ascend 910B"):
        GemmKernel(MatMulPolicy(sparse=True), DatatypePolicy("int8"), HardwarePolicy("950"))
    with pytest.raises(tilewright.CompileError, match=r"Use an Ascend 950 .* has hifloat8"):
        GemmKernel(datatype=DatatypePolicy("hifloat8"), hardware=HardwarePolicy("910"))


def test_bad_arguments_are_named():
    gemm = GemmKernel(epilogue=Bias())
    with pytest.raises(TypeError, match=r"takes \(a, b, bias\)"):
        gemm(*halves(A, B))
    with pytest.raises(TypeError, match="a must have dtype float16, not float32"):
        gemm(A, B, integers(N))
    with pytest.raises(ValueError, match=r"b must have shape \(200, 333\)"):
        gemm(*halves(A, B[1:]), integers(N))


@pytest.mark.parametrize("size", [100, 1000, 8192])
def test_default_tilings_leave_room_for_a_bias(chip, size):
    kernel = GemmKernel(hardware=HardwarePolicy(chip), epilogue=Bias()).kernel(size, size, 16384)
    assert "BT" in {tile.memory for tile in kernel.address_map.values()}


def test_the_example_runs(python_env):
    example = Path(__file__).parents[2] / "examples" / "gemm_policies.py"
    output = subprocess.run(
        [sys.executable, example], env=python_env, capture_output=True, text=True, check=True
    ).stdout
    assert "950" in output
