import numpy as np
import pytest

import tilewright
import tilewright.language as T


def product(M, N, K, start="clear", leak=False):
    """A product with a bias, which each iteration changes if `leak`."""

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, N), "float16"),
        Bias: T.Tensor((N,), "float32"),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(T.ceildiv(N, 64), T.ceildiv(M, 32), threads=128) as (bx, by):
            a, b = T.alloc_shared((32, 64), "float16"), T.alloc_shared((64, 64), "float16")
            acc, bias = T.alloc_fragment((32, 64), "float32"), T.alloc_shared((64,), "float32")
            row = by * 32
            T.copy(Bias[bx * 64], bias)
            if start != "first iteration":
                T.fill(acc, 0 if start == "clear" else 1)
            for k in T.Pipelined(T.ceildiv(K, 64), num_stages=2):
                T.copy(A[row, k * 64], a)
                T.copy(B[k * 64, bx * 64], b)
                if leak:
                    for j in T.Parallel(64):
                        bias[j] += 1
                T.gemm(a, b, acc, clear_accum=k == 0 if start == "first iteration" else False)
            for i, j in T.Parallel(32, 64):
                acc[i, j] += bias[j]
            T.copy(acc, C[row, bx * 64])

    return main


def operands(M, N, K):
    """Small integers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    a, b, bias = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((M, K), (K, N), N))
    return a, b, bias.astype(np.float32)


def split(function, parts):
    return tilewright.compile(function, out_idx=-1, pass_configs={"tilewright.split_k": parts})


@pytest.mark.parametrize(("sizes", "start"), [((40, 70, 1024), "first iteration"), ((333, 200, 333), "clear")])
def test_the_parts_add_up(chip, sizes, start):
    kernel, (a, b, bias) = split(product(*sizes, start), 4), operands(*sizes)
    assert "split into 4 parts" in kernel.explain()
    assert "__schedmode__(1)" in kernel.get_kernel_source()
    np.testing.assert_array_equal(kernel(a, b, bias), a.astype(np.float32) @ b.astype(np.float32) + bias)


def test_symbolic_sizes_with_fewer_iterations_than_parts():
    kernel = split(product(*T.symbolic("M, N, K")), 3)
    for sizes in (1, 1, 1), (500, 130, 700), (5, 9, 0), (0, 4, 4):
        a, b, bias = operands(*sizes)
        np.testing.assert_array_equal(kernel(a, b, bias), a.astype(np.float32) @ b.astype(np.float32) + bias)


@pytest.mark.parametrize(
    ("keywords", "why"), [({"start": "one"}, "start from zero"), ({"leak": True}, "bias outlives")]
)
def test_a_sum_that_cannot_be_split_stays_whole(keywords, why):
    with pytest.warns(tilewright.KernelWarning, match=why):
        kernel = split(product(32, 64, 256, **keywords), 2)
    np.testing.assert_array_equal(kernel(*operands(32, 64, 256)), kernel.reference(*operands(32, 64, 256)))


@pytest.mark.parametrize("parts", [0, True, 2.5])
def test_the_number_of_parts_is_checked(parts):
    with pytest.raises(ValueError, match="number of parts"):
        split(product(32, 64, 64), parts)
