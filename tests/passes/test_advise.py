"""The warnings about speed appear where they apply, and only there."""

import warnings

import pytest
from matmul import matmul
from matmul_gelu import matmul_gelu
from row_kernels import softmax
from vector_add import vector_add

import tilewright
import tilewright.language as T


@tilewright.jit
def copying(columns):
    @T.prim_func
    def main(X: T.Tensor((40, columns), "float32"), Y: T.Tensor((40, columns), "float32")):
        with T.Kernel(40, threads=1, is_npu=True) as row:
            x = T.alloc_ub((columns,), "float32")
            T.copy(X[row, :], x)
            T.copy(x, Y[row, :])

    return main


def lower(factory, *args, reschedule=True, **keywords):
    tilewright.lower(factory.__wrapped__(*args, **keywords), pass_configs={"tilewright.reschedule": reschedule})


@pytest.mark.parametrize(
    ("pattern", "factory", "sizes", "keywords"),
    [
        ("leaves cores idle.* has 4", matmul, (256, 256, 4096), {"reschedule": False}),
        ("32x32 tile starves the Cube", matmul, (4096, 4096, 4096, 32, 32), {"reschedule": False}),
        ("2 iterations, so 4 stages only add waits", matmul, (4096, 4096, 128), {"stages": 4, "reschedule": False}),
        ("UB is nearly full", copying, (47000,), {}),
    ],
)
def test_a_slow_kernel_is_told_why(pattern, factory, sizes, keywords):
    with pytest.warns(tilewright.KernelWarning, match=pattern):
        lower(factory, *sizes, **keywords)


def test_good_kernels_get_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", tilewright.KernelWarning)
        lower(matmul_gelu, 4096, 4096, 4096)
        lower(vector_add, 1000)
        lower(softmax, 4096, 4096)


@pytest.mark.filterwarnings("error::tilewright.KernelWarning")
def test_advice_can_be_turned_off():
    assert tilewright.lower(copying.__wrapped__(47000), pass_configs={"tilewright.advise": False}).kernel_source
