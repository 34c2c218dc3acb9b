"""T.im2col against windows that NumPy cuts."""

import numpy as np
import pytest
from kernels import assert_gives, integers, kernel_with, refused

import tilewright
import tilewright.language as T


def windows(x, size, stride, dilation, pad):
    padded = np.pad(x.astype(np.float32), ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    cut = np.lib.stride_tricks.sliding_window_view(padded, ((size - 1) * dilation + 1,) * 2, (1, 2))
    return (
        cut[:, ::stride, ::stride, :, ::dilation, ::dilation]
        .transpose(0, 1, 2, 4, 5, 3)
        .reshape(-1, size**2 * x.shape[3])
    )


def check_convolution(shape, geometry, block=(32, 32), declared=None):
    x = integers(*shape, dtype="float16")
    left = windows(x, *geometry)
    (m, k), w = left.shape, integers(left.shape[1], 16, dtype="float16")

    @T.prim_func
    def main(X: T.Tensor(declared or shape, "float16"), W: T.Tensor((k, 16), "float16"), Y: T.Tensor((m, 16))):
        with T.Kernel(T.ceildiv(m, block[0])) as b:
            a, filters = T.alloc_shared(block, "float16"), T.alloc_shared((block[1], 16), "float16")
            acc = T.alloc_fragment((block[0], 16), "float32")
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(k, block[1]), num_stages=2):
                T.im2col(X, a, b, step, *geometry)
                T.copy(W[step * block[1], 0], filters)
                T.gemm(a, filters, acc)
            T.copy(acc, Y[b * block[0], 0])

    assert_gives(main, [x, w], left @ w)
    return tilewright.lower(main).kernel_source


@pytest.mark.parametrize(("shape", "geometry"), [((2, 8, 12, 48), (3, 1, 1, 1)), ((1, 15, 16, 64), (3, 2, 1, 1))])
def test_load_3d_cuts_the_windows(shape, geometry):
    assert "params.filterH = 3;" in check_convolution(shape, geometry)


def test_strides_dilation_and_ragged_edges(chip):
    check_convolution((2, 7, 9, 48), (3, 2, 2, 3))


def test_symbolic_sizes():
    check_convolution((2, 5, 6, 32), (3, 1, 1, 1), declared=(*T.symbolic("n, h, w"), 32))


def test_channels_that_fill_no_fractal():
    with pytest.warns(tilewright.KernelWarning, match="does not line up"):
        check_convolution((1, 6, 7, 3), (2, 1, 1, 0))


def test_an_image_has_four_axes():
    with refused(r"must be a tensor \[N, H, W, C\]", at="T.im2col"):
        kernel_with("T.im2col(X, a, 0, 0, 3, 1, 1, 1)")
