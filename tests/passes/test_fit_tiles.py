"""Tiles that were sized for a GPU are made to fit, and `explain()` says how."""

import numpy as np
import pytest
from kernels import integers, refused
from matmul import matmul

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.filterwarnings("ignore:.* is nearly full|this loop's stages cannot overlap")


@pytest.mark.parametrize(
    "sizes, said",
    [
        ({"block_K": 512, "stages": 3}, "To fit L1, the loop has num_stages=2 instead of 3"),
        ({"block_M": 512, "block_N": 256}, "To fit L0C, each block is split into 4 bands"),
    ],
)
def test_a_matmul_gets_fewer_stages_or_bands(sizes, said):
    a, b = integers(1500, 1100, dtype="float16"), integers(1100, 1000, dtype="float16", seed=1)
    kernel = matmul(1500, 1000, 1100, out_dtype="float32", **sizes)
    assert said in kernel.explain()
    np.testing.assert_array_equal(kernel(a, b), a.astype("f4") @ b.astype("f4"))


def gradients(fragment=T.alloc_fragment):
    """As in attention's backward pass, one matmul sums over the block's rows, so the block cannot be split."""

    @T.prim_func
    def main(
        K: T.Tensor((128, 192), "float16"),
        Q: T.Tensor((96, 192), "float16"),
        dK: T.Tensor((128, 192), "float32"),
        dQ: T.Tensor((96, 192), "float32"),
    ):
        with T.Kernel(1, threads=256):
            k, q = T.alloc_shared((128, 192), "float16"), T.alloc_shared((48, 192), "float16")
            s, signs = T.alloc_fragment((128, 48), "float32"), T.alloc_shared((128, 48), "float16")
            dk, dq = fragment((128, 192), "float32"), T.alloc_fragment((48, 192), "float32")
            T.copy(K, k)
            T.clear(dk)
            for step in T.Pipelined(2, num_stages=1):
                T.copy(Q[step * 48, 0], q)
                T.gemm(k, q, s, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(128, 48):
                    signs[i, j] = T.clamp(s[i, j], -1, 1)
                T.gemm(signs, k, dq, transpose_A=True, clear_accum=True)
                T.gemm(signs, q, dk)
                T.copy(dq, dQ[step * 48, 0])
            T.copy(dk, dK)

    return main


def test_an_accumulator_moves_to_ub_where_the_rows_are_not_independent():
    k, q = integers(128, 192), integers(96, 192, seed=1)
    kernel = tilewright.compile(gradients(), out_idx=[2, 3])
    assert "To fit L0C, `dk` lives in UB" in kernel.explain()
    dk, dq = kernel(k.astype("f2"), q.astype("f2"))
    np.testing.assert_array_equal(dk, np.sign(k @ q.T) @ q)
    np.testing.assert_array_equal(dq, np.sign(k @ q.T).T @ k)


def test_a_named_memory_or_no_rescheduling_gets_the_error():
    with refused("L0C buffer size exceeded", at="fragment"):
        tilewright.lower(gradients(T.alloc_L0C))
    with refused("L0C buffer size exceeded", at="fragment"):
        tilewright.lower(gradients(), pass_configs={"tilewright.reschedule": False})


def centred(rows, columns):
    @T.prim_func
    def main(X: T.Tensor((300, columns), "float32"), Y: T.Tensor((300, columns), "float32")):
        with T.Kernel(T.ceildiv(300, rows), threads=128) as block:
            x, top = T.alloc_fragment((rows, columns), "float32"), T.alloc_fragment((rows,), "float32")
            T.copy(X[block * rows, 0], x)
            T.reduce_max(x, top, dim=1)
            for i, j in T.Parallel(rows, columns):
                x[i, j] -= top[i]
            T.copy(x, Y[block * rows, 0])

    return main


def test_rows_that_overflow_ub_go_in_bands():
    x, kernel = integers(300, 1024), tilewright.compile(centred(256, 1024), out_idx=[1])
    assert "To fit UB, each block is split" in kernel.explain()
    np.testing.assert_array_equal(kernel(x), x - x.max(1, keepdims=True))


def test_the_error_tells_of_the_declared_tiles_if_nothing_helps():
    with refused(r"UB buffer size exceeded(.|\n)*x65536 float32: 524288 bytes", at="T.alloc_fragment"):
        tilewright.lower(centred(4, 65536))
