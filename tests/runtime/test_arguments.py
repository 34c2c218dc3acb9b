"""No gradient is lost in a kernel, and no argument is misread."""

import numpy as np
import pytest
from card_kernels import axpy

import tilewright
import tilewright.language as T
from tilewright import ops

torch = pytest.importorskip("torch")


def test_a_tensor_that_needs_a_gradient_is_refused_while_autograd_records():
    kernel, x, weight = tilewright.compile(axpy(), out_idx=-1), torch.ones(8), torch.ones(8, requires_grad=True)
    for run in (kernel, kernel.reference, kernel.profile):
        with pytest.raises(ValueError, match=r"Y needs a gradient.*no_grad"):
            run(x, 2, weight)
    with pytest.raises(ValueError, match="factor needs a gradient"):
        kernel(x, weight[0], x)
    with pytest.raises(ValueError, match="x needs a gradient"):
        ops.topk(weight, 2)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="X needs a gradient"):
        kernel(torch.autograd.forward_ad.make_dual(x, x), 2, x)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert (kernel(x, 2, weight) == 3).all()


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
