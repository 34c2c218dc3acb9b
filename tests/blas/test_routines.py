"""The routines against SciPy, with BLAS's rules for the edges."""

import numpy as np
import pytest
import scipy.linalg
import torch
from kernels import integers
from scipy.linalg import blas as reference

from tilewright import blas
from tilewright.profile.recordings import recording
from tilewright.runtime.kernel import Kernel

RNG = np.random.default_rng(0)
NAN = np.float32("nan")


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (1, 1)])
def test_gemm_with_any_strides(trans_a, trans_b):
    a, b, c = integers(90, 140)[:, ::2], integers(90, 70, seed=1)[::-1], integers(90, 90, seed=2).T
    a, b = (a.T if trans_a else a), (b if trans_b else np.ascontiguousarray(b.T))
    expected = reference.sgemm(2.0, a, b, -0.5, c, trans_a, trans_b)
    np.testing.assert_array_equal(blas.gemm(2.0, a, b, -0.5, c, trans_a, trans_b), expected)


def test_what_has_a_factor_of_zero_is_not_read():
    a, c = integers(5, 5), integers(5, 5, seed=1)
    np.testing.assert_array_equal(blas.gemm(1.0, a, a, 0.0, c * NAN), a @ a)
    np.testing.assert_array_equal(blas.gemm(0.0, a * NAN, a, 2.0, c), 2 * c)
    np.testing.assert_array_equal(blas.gemv(1.0, a, a[0], 0.0, c[0] * NAN), a @ a[0])
    np.testing.assert_array_equal(blas.axpy(a[0] * NAN, c[0].copy(), a=0.0), c[0])
    np.testing.assert_array_equal(blas.trsm(0.0, a, c * NAN), 0 * c)


def test_empty_sizes():
    none, c = np.zeros((3, 0), np.float32), integers(3, 3)
    np.testing.assert_array_equal(blas.gemm(1.0, none, none.T, 2.0, c), 2 * c)
    assert blas.gemm(1.0, none.T, none).shape == (0, 0)
    assert (blas.dot(none[0], none[0]), blas.asum(none[0]), blas.nrm2(none[0]), blas.iamax(none[0])) == (0, 0, 0, -1)


def test_batched_gemm_on_torch_bfloat16_is_one_launch():
    a, b = (torch.from_numpy(x).bfloat16() for x in (integers(4, 9, 12), integers(4, 12, 7)))
    with recording(timelines=False) as launches:
        got = blas.gemm_batched(1.0, a, b)
    assert torch.equal(got, a @ b) and len(launches) == 1


def test_a_hundred_row_counts_build_a_handful_of_kernels(monkeypatch):
    used, call = set(), Kernel.__call__
    monkeypatch.setattr(Kernel, "__call__", lambda kernel, *args: (used.add(kernel), call(kernel, *args))[1])
    a, b = integers(300, 48, dtype="float16"), integers(48, 40, dtype="float16")
    for rows in range(1, 300, 3):
        np.testing.assert_array_equal(blas.gemm(1.0, a[:rows], b), a[:rows].astype(np.float32) @ b)
    assert len(used) <= 5


@pytest.mark.parametrize("trans", [0, 1])
def test_gemv(trans):
    a, x, y = integers(301, 1100), integers(2300), integers(2300, seed=1)
    options = {"offx": 1, "incx": 2, "incy": -2, "trans": trans}
    np.testing.assert_array_equal(
        blas.gemv(2.0, a, x, 3.0, y, **options), reference.sgemv(2.0, a, x, 3.0, y, **options)
    )


def test_ger():
    x, y, a = integers(37), integers(600), integers(37, 600)
    np.testing.assert_array_equal(blas.ger(0.5, x, y, a=a), reference.sger(0.5, x, y, a=a))


@pytest.mark.parametrize(("trans", "lower", "beta"), [(0, 0, 2.0), (1, 1, 0.0)])
def test_syrk_leaves_the_other_triangle(trans, lower, beta):
    a, c = integers(70, 70), integers(70, 70, seed=1)
    np.testing.assert_array_equal(
        blas.syrk(2.0, a, beta, c, trans, lower), reference.ssyrk(2.0, a, beta, c, trans, lower)
    )


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("lower", "trans_a", "diag"), [(0, 0, 0), (1, 0, 1), (0, 1, 1), (1, 1, 0)])
def test_trsm_reads_one_triangle(side, lower, trans_a, diag):
    a, b = normal(150, 150) / 30 + np.eye(150, dtype=np.float32), normal(*((37, 150) if side else (150, 137)))
    a[np.triu_indices(150, 1 - diag) if lower else np.tril_indices(150, diag - 1)] = NAN
    expected = reference.dtrsm(2.0, a, b, side, lower, trans_a, diag)
    np.testing.assert_allclose(blas.trsm(2.0, a, b, side, lower, trans_a, diag), expected, atol=1e-5)


def test_reductions():
    x, y = integers(250_001), integers(250_001, seed=1)
    x[[200_003, 249_000]] = -7, 7
    assert blas.dot(x, y) == reference.ddot(x, y)
    assert blas.dot(x, y, n=50, offx=3, incx=2, incy=-1) == reference.ddot(x, y, n=50, offx=3, incx=2, incy=-1)
    assert blas.asum(x) == reference.dasum(x)
    assert blas.iamax(x) == reference.isamax(x) == 200_003
    assert blas.iamax(np.zeros(9, np.float32)) == 0


@pytest.mark.parametrize("scale", [1.0, 1e30, 1e-30, 0.0, np.inf])
def test_nrm2_neither_overflows_nor_vanishes(scale):
    x = (normal(5000) * scale).astype(np.float32)
    assert blas.nrm2(x) == pytest.approx(np.linalg.norm(x.astype(np.float64)), rel=1e-6, abs=0)


def test_axpy_and_scal_work_in_place():
    x, y = integers(9000), integers(18000, seed=1)
    expected = reference.sscal(3.0, reference.saxpy(x, y.copy(), a=2.0, incy=2), n=5, offx=1)
    assert blas.scal(3.0, blas.axpy(x, y, a=2.0, incy=2), n=5, offx=1) is y
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("lower", [False, True])
def test_cholesky(lower):
    root = normal(150, 150)
    a = root @ root.T / 150 + np.eye(150, dtype=np.float32)
    np.testing.assert_allclose(blas.cholesky(a, lower), scipy.linalg.cholesky(a.astype(np.float64), lower), atol=2e-6)
    a[99, 99] = -1
    with pytest.raises(np.linalg.LinAlgError, match="order 100"):
        blas.cholesky(a, lower)


@pytest.mark.parametrize("shape", [(1, 1), (90, 90), (600, 20), (20, 50)])
def test_lu(shape):
    a = normal(*shape)
    for got, expected in zip(blas.lu(a), scipy.linalg.lu(a.astype(np.float64)), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-4)


def test_a_singular_matrix_is_factorised_with_a_warning():
    with pytest.warns(RuntimeWarning, match="singular"):
        both, pivots = blas.lu_factor(np.float32([[1, 2], [2, 4]]))
    assert (both.tolist(), pivots.tolist()) == ([[2, 4], [0.5, 0]], [1, 1])


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match=r"a must have dtype .* no float64"):
        blas.gemm(1.0, np.eye(2), np.eye(2))
    with pytest.raises(ValueError, match=r"a and b do not multiply.*\(2, 3\) and \(2, 3\)"):
        blas.gemm(1.0, integers(2, 3), integers(2, 3))
    with pytest.raises(ValueError, match="a must have 3 dimensions"):
        blas.gemm_batched(1.0, integers(2, 2), integers(2, 2))
    with pytest.raises(ValueError, match="y has 2 elements, and x has 3"):
        blas.dot(integers(3), integers(2))


def test_norms_and_places_hold_at_the_ends_of_float32(chip):
    for values in ([3e-42, 4e-42], [2e38, 1e38], [1, np.inf, 2], [1, NAN, np.inf], [0, 0]):
        x = np.array(values, "float32")
        np.testing.assert_allclose(blas.nrm2(x), np.float32(np.linalg.norm(x.astype(float))), rtol=1e-6)
        assert blas.iamax(x) == np.argmax(x)
