"""A fill with -0.0 keeps its sign, although the hardware has short cuts for a fill with zero."""

import numpy as np

import tilewright
import tilewright.language as T


def test_an_accumulator_filled_with_negative_zero_keeps_the_sign():
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), Y: T.Tensor((2, 16, 16), "float32")):
        with T.Kernel(1):
            a, acc = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            T.fill(acc, -0.0)
            T.copy(acc, Y[0, :, :])
            T.copy(A, a)
            T.gemm(a, a, acc)
            T.copy(acc, Y[1, :, :])

    y = tilewright.compile(main, out_idx=-1)(np.ones((16, 16), np.float16))
    assert np.signbit(y[0]).all() and not y[0].any() and (y[1] == 16).all()
