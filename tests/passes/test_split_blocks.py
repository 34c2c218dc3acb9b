import math

import numpy as np
from kernels import integers
from matmul import matmul
from matmul_gelu import matmul_gelu


def test_a_long_sum_on_few_blocks_is_shared_by_rows():
    a, b = integers(150, 16384), integers(16384, 100)
    kernel = matmul(150, 100, 16384)
    assert "divided among 8 cores" in kernel.explain()
    np.testing.assert_array_equal(kernel(a.astype(np.float16), b.astype(np.float16)), a @ b)


def test_the_epilogue_is_divided_with_it():
    a, b = integers(150, 16384) / 32, integers(16384, 100) / 32
    kernel, x = matmul_gelu(150, 100, 16384), (a @ b).astype(np.float64)
    assert "divided among" in kernel.explain()
    expected = 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))
    np.testing.assert_allclose(kernel(a.astype(np.float16), b.astype(np.float16)), expected, rtol=2**-10, atol=2e-6)
