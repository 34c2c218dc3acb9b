"""Nothing is touched outside a tensor or a region, and negative, empty and rank-0 subscripts mean what NumPy's do."""

import numpy as np
import pytest
from kernels import assert_gives, integers

import tilewright
import tilewright.language as T


def test_a_run_time_slice_stops_at_the_end_of_its_axis():
    @T.prim_func
    def main(n: T.int32, Y: T.Tensor((4, 64))):
        with T.Kernel(1):
            t = T.alloc_shared((4, 64), "float32")
            T.fill(t, 1)
            T.fill(t[0, :n], 2)
            T.fill(t[2, n - 44 : n - 28], 3)
            T.copy(t, Y)

    wanted = np.ones((4, 64))
    wanted[0], wanted[2, 56:] = 2, 3
    assert_gives(main, [100], wanted)


def test_run_time_stores_and_corners_stay_in_their_rows():
    @T.prim_func
    def main(X: T.Tensor(16), n: T.int32, Y: T.Tensor((8, 64))):
        with T.Kernel(1):
            t = T.alloc_shared((8, 64), "float32")
            T.fill(t, 1)
            for j in T.serial(n):
                t[0, j] = 2
            for j in T.Parallel(n):
                t[2, j] = 3
            T.copy(X, t[4, n - 44])
            T.fill(t[7, n - 108 : n - 92], 5)
            T.copy(t, Y)

    wanted = np.ones((8, 64))
    wanted[0], wanted[2], wanted[4, 56:] = 2, 3, 4
    assert_gives(main, [np.full(16, 4, np.float32), 100], wanted)


@pytest.mark.parametrize("row", [-1, 1, 2])
def test_a_leading_index_outside_a_tensor_reads_zeros_and_writes_nothing(row):
    @T.prim_func
    def main(X: T.Tensor((2, 2, 8)), Y: T.Tensor((2, 2, 8)), at: T.int32, Seen: T.Tensor(8)):
        with T.Kernel(1):
            t = T.alloc_shared(8, "float32")
            T.copy(X[at, 0, :], t)
            T.copy(t, Seen)
            T.fill(t, 5)
            T.copy(t, X[at, 1, :])
            T.atomic_add(Y[at, 0, :], t)

    kernel = tilewright.compile(main, out_idx=-1)
    for run in (kernel, kernel.reference):
        x, y = np.ones((2, 2, 2, 8), np.float32)
        assert run(x, y, row).sum() == (8 if row == 1 else 0)
        assert (x.sum(), y.sum()) == ((64, 72) if row == 1 else (32, 32))


def test_an_index_that_is_certain_to_be_negative_counts_from_the_end():
    @T.prim_func
    def main(X: T.Tensor(16), Y: T.Tensor((4, 8))):
        with T.Kernel(1) as bx:
            t = T.alloc_shared(8, "float32")
            T.copy(X[-8:], t)
            for i in T.Parallel(8):
                Y[0, i] = t[i] - t[-1]
                Y[1, i] = X[-1 - i]
                Y[2, i] = X[i - 1]
                Y[-1, i] = X[bx * 8 - 1]

    x = np.arange(1, 17, dtype=np.float32)
    assert_gives(main, [x], [x[8:] - 16, x[:7:-1], np.arange(8), np.zeros(8)])


def test_empty_loops_are_not_built_and_tensors_may_have_no_axes():
    @T.prim_func
    def main(Gain: T.Tensor(()), X: T.Tensor(8), Total: T.Tensor(())):
        with T.Kernel(1):
            x, total = T.alloc_fragment(8, "float32"), T.alloc_fragment(1, "float32")
            for i in T.Parallel(8):
                x[i] = X[i] * Gain[()]
            for i in range(8, 8):
                x[i] = 0
            for i in T.Parallel(0):
                x[i + 8] = 0
            T.reduce_sum(x, total)
            T.copy(total, Total)

    assert_gives(main, [np.array(2, np.float32), np.arange(8, dtype=np.float32)], 56)


def test_a_load_at_the_origin_of_an_l1_tile_keeps_what_another_wrote():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), Eye: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32))):
        with T.Kernel(1, is_npu=True, threads=1):
            a, eye = T.alloc_L1((32, 32), "float16"), T.alloc_L1((32, 32), "float16")
            c = T.alloc_L0C((32, 32), "float32")
            T.copy(A, a)
            T.copy(A[:, 16:], a[:, :16])
            T.copy(Eye, eye)
            T.gemm(a, eye, c, clear_accum=True)
            T.copy(c, C)

    a = integers(32, 32, dtype="float16")
    assert_gives(main, [a, np.eye(32, dtype=np.float16)], np.tile(a[:, 16:], 2))
