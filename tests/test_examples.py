"""The example kernels are right at any size, and come out as the tile and vector code that they should."""

import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from attention import attention, numpy_attention
from kernels import calls, integers
from matmul import matmul
from matmul_gelu import matmul_gelu
from row_kernels import rms_norm, softmax
from serving_kernels import grouped_gemm, grouped_inputs, paged_decode, paged_inputs
from vector_add import vector_add

pytestmark = pytest.mark.usefixtures("chip")
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("n", [1, 257, 1_000_003])
def test_vector_add(n):
    a, b = integers(2, n)
    guarded = np.full(n + 64, 7, np.float32)
    vector_add(n)(a, b, guarded[:n])
    np.testing.assert_array_equal(guarded, [*(a + b), *[7] * 64])


def test_vector_add_is_vector_code_on_vector_cores_alone():
    source = vector_add(100_003).get_kernel_source()
    assert calls(source, "Add(") and "__vector__" in source
    assert "GetValue" not in source and "SetValue" not in source


@pytest.mark.parametrize(
    ("shape", "dtype", "accumulator"),
    [
        ((1, 1, 1), "float16", "float32"),
        ((1201, 701, 331), "float16", "float32"),
        ((131, 257, 67), "bfloat16", "float32"),
        ((131, 257, 67), "float32", "float32"),
        ((131, 257, 67), "int8", "int32"),
    ],
)
def test_matmul(shape, dtype, accumulator):
    m, n, k = shape
    a, b = integers(m, k), integers(k, n, seed=1)
    kernel = matmul(m, n, k, dtype=dtype, out_dtype=accumulator)
    stored = getattr(ml_dtypes, dtype, dtype)
    np.testing.assert_array_equal(kernel(a.astype(stored), b.astype(stored)), a @ b)
    assert "__cube__" in kernel.get_kernel_source()


@pytest.mark.parametrize("shape", [(1, 1, 1), (1201, 701, 131)])
def test_matmul_gelu(shape):
    m, n, k = shape
    a, b = integers(m, k, dtype="float16") / 8, integers(k, n, dtype="float16", seed=1) / 4
    x = a.astype(np.float64) @ b.astype(np.float64)
    expected = 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))
    np.testing.assert_allclose(matmul_gelu(m, n, k)(a, b), expected, rtol=2**-10, atol=2e-6)


@pytest.mark.parametrize("chip", ["A2"], indirect=True)
def test_workspace_grows_with_cores_and_not_with_the_problem():
    small, large = (matmul_gelu(size, size, 512) for size in (4096, 32768))
    assert small.program.source.workspace_bytes == large.program.source.workspace_bytes > 0
    assert large.get_kernel_source().count("<<<") == 1


@pytest.mark.parametrize(("heads", "length", "stages"), [(1, 1, 2), (8, 300, 2), (2, 700, 4)])
def test_attention(heads, length, stages):
    q, k, v = np.random.default_rng(0).standard_normal((3, heads, length, 128)).astype(np.float16)
    out = attention(heads, length, stages=stages)(q, k, v)
    np.testing.assert_allclose(out, numpy_attention(q, k, v), rtol=2**-10, atol=1e-3)


def test_paged_decode():
    q, k, v, table, lengths = arguments = paged_inputs(np.random.default_rng(0))
    out = paged_decode(16, 2, 128, 16)(*arguments)
    for at, length in enumerate(lengths):
        keys, values = (cache[table[at]].reshape(-1, 2, 128)[:length].swapaxes(0, 1) for cache in (k, v))
        expected = numpy_attention(q[at].reshape(2, 8, 128), keys, values)
        np.testing.assert_allclose(out[at], expected.reshape(16, 128), rtol=2**-10, atol=1e-3)


def test_grouped_gemm_needs_no_vector_core():
    a, w, offsets = grouped_inputs(np.random.default_rng(0))
    kernel, groups = grouped_gemm(4, 256, 512), np.split(a.astype(np.float32), offsets[1:-1])
    expected = np.concatenate([rows @ weight.T for rows, weight in zip(groups, w, strict=True)])
    np.testing.assert_array_equal(kernel(a, w, offsets), expected)
    assert "__cube__" in kernel.get_kernel_source()


def test_softmax_and_rms_norm():
    x = np.random.default_rng(0).standard_normal((301, 1501), np.float32)
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(softmax(*x.shape)(x), weights / weights.sum(1, keepdims=True), rtol=2e-6)
    mean_square = (x.astype(np.float64) ** 2).mean(1, keepdims=True)
    np.testing.assert_allclose(rms_norm(*x.shape)(x), x / np.sqrt(mean_square + 1e-6), rtol=2e-6)


def test_the_demo_runs_as_a_tilelang_script(tmp_path, command):
    text = (EXAMPLES / "matmul_gelu.py").read_text().replace("tilewright", "tilelang")
    (tmp_path / "demo.py").write_text(text)
    output = command("run", "demo.py", "--size", "300", cwd=tmp_path).stdout
    assert "Largest error" in output and "L0C" in output
    assert "AscendC::Mmad" in (tmp_path / "build" / "matmul_gelu.asc").read_text()


def test_a_hand_off_holds_only_its_own_pipes_where_the_chip_can(chip):
    source = matmul_gelu(2048, 2048, 256).get_kernel_source()
    assert ("CrossCoreWaitFlag<2, PIPE_FIX>" in source) == (chip == "950")
    assert ("CrossCoreWaitFlag(" in source) == (chip != "950")
