"""No gradient is lost in a kernel, and the `tilelang` stand-in forgives only what changes no value."""

import numpy as np
import pytest
from card_kernels import axpy

import tilewright
import tilewright.language as T
from tilewright import ops
from tilewright.compat import kernels as stand_in

torch = pytest.importorskip("torch")


def test_a_tensor_that_needs_a_gradient_is_refused_while_autograd_records():
    kernel, x, weight = tilewright.compile(axpy(), out_idx=-1), torch.ones(8), torch.ones(8, requires_grad=True)
    for run in (kernel, kernel.reference, kernel.profile):
        with pytest.raises(ValueError, match=r"Y needs a gradient.*no_grad"):
            run(x, 2, weight)
    with pytest.raises(ValueError, match="factor needs a gradient"):
        kernel(x, weight[0], x)
    with pytest.raises(ValueError, match="x needs a gradient"):
        ops.gelu(weight)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="X needs a gradient"):
        kernel(torch.autograd.forward_ad.make_dual(x, x), 2, x)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert (kernel(x, 2, weight) == 3).all()


def test_the_stand_in_refuses_only_when_the_result_is_differentiated():
    x, weight, z = torch.ones(8), torch.ones(8, requires_grad=True), torch.zeros(8)
    returned = stand_in.compile(axpy(), out_idx=-1)(x, 2, weight)
    for _ in range(2):
        stand_in.compile(axpy())(x, 2, weight, z)
    for result in (returned, z):
        assert (result == 3).all()
        with pytest.raises(RuntimeError, match="cannot pass back through a kernel"):
            (weight + result).sum().backward()


@T.prim_func
def first_rows(A: T.Tensor((8, 64), "float32"), B: T.Tensor((4, 64), "float32")):
    with T.Kernel(1):
        for i, j in T.Parallel(4, 64):
            B[i, j] = A[i, j]


@pytest.mark.parametrize("shape", [(512,), (2, 4, 64), (8, 2, 32), (1, 8, 64), (8, 1, 64), (16, 64), (4, 64), (256,)])
def test_the_stand_in_warns_of_a_shape_that_keeps_every_element_in_its_place(shape):
    a = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    with pytest.warns(tilewright.KernelWarning, match=r"A must have shape \(8, 64\)"):
        np.testing.assert_array_equal(stand_in.compile(first_rows, -1)(a).ravel(), np.arange(256))


@pytest.mark.parametrize(
    "shape", [(8, 128), (8, 32), (64, 8), (4, 128), (16, 32), (8, 1), (8, 2, 64), (2, 2, 128), (8,)]
)
def test_the_stand_in_refuses_any_other_shape(shape):
    with pytest.raises(ValueError, match=r"A must have shape \(8, 64\)"):
        stand_in.compile(first_rows, -1)(np.zeros(shape, np.float32))


def test_the_stand_in_refuses_an_overlap_and_reports_a_read_beyond_fewer_rows():
    a = np.zeros((12, 64), np.float32)
    with pytest.raises(ValueError, match="A and B overlap"):
        stand_in.compile(first_rows)(a[:8], a[1:5])
    with pytest.warns(tilewright.KernelWarning), pytest.raises(tilewright.KernelError, match="A"):
        stand_in.compile(first_rows, -1)(a[:2])


def test_the_reference_leaves_unwritten_elements_poisoned():
    @T.prim_func
    def main(B: T.Tensor((4,), "float32")):
        with T.Kernel(1):
            B[0] = 1

    np.testing.assert_array_equal(tilewright.compile(main, out_idx=-1).reference(), [1, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("run", [lambda kernel: kernel, lambda kernel: kernel.reference])
def test_one_array_may_be_passed_in_two_shapes(run):
    @T.prim_func
    def main(Flat: T.Tensor((512,), "float32"), Rows: T.Tensor((8, 64), "float32"), Y: T.Tensor((512,), "float32")):
        with T.Kernel(1):
            rows, flat = T.alloc_shared((8, 64), "float32"), T.alloc_shared((512,), "float32")
            for i, j in T.Parallel(8, 64):
                rows[i, j] = 64 * i + j
            T.copy(rows, Rows)
            T.copy(Flat, flat)
            T.copy(flat, Y)

    x = np.zeros(512, np.float32)
    np.testing.assert_array_equal(run(tilewright.compile(main, out_idx=[2]))(x, x.reshape(8, 64)), np.arange(512))
    np.testing.assert_array_equal(x, np.arange(512))
