import numpy as np
import pytest
from kernels import assert_gives, refused

import tilewright
import tilewright.language as T

X = np.arange(2 * 12 * 3 * 16, dtype=np.float32).reshape(2, 12, 3, 16)


def test_a_slice_walks_its_own_axes_and_a_corner_the_last_ones():
    @T.prim_func
    def main(A: T.Tensor(X.shape), Sliced: T.Tensor((4, 16)), Corner: T.Tensor((4, 16))):
        with T.Kernel(1, is_npu=True, threads=1):
            tile = T.alloc_ub((4, 16), "float32")
            T.copy(A[1, 2:6, 1, :], tile)
            T.copy(tile, Sliced)
            T.copy(A[1, 2, 1, 0], tile, pad_value=-1)
            T.copy(tile, Corner)

    assert_gives(main, [X], X[1, 2:6, 1], np.pad(X[1, 2, 1:], ((0, 2), (0, 0)), constant_values=-1))


def test_runs_and_tiles_of_one_size_stand_for_each_other():
    @T.prim_func
    def main(A: T.Tensor(64), Y: T.Tensor((8, 8))):
        with T.Kernel(1, is_npu=True, threads=1):
            wide = T.alloc_ub((4, 16), "float32")
            run = T.alloc_ub(64, "float32")
            T.copy(A[0:64], wide)
            T.copy(wide, run)
            T.copy(run, Y[:, :])

    assert_gives(main, [X.ravel()[:64]], X.ravel()[:64].reshape(8, 8))


def test_a_corner_of_a_vector_loads_one_row():
    @T.prim_func
    def main(A: T.Tensor(64), Y: T.Tensor((2, 16))):
        with T.Kernel(1, is_npu=True, threads=1):
            tile = T.alloc_ub((2, 16), "float32")
            T.copy(A[16], tile)
            T.copy(tile, Y)

    assert_gives(main, [X.ravel()[:64]], [np.arange(16, 32), np.zeros(16)])


def test_a_single_row_past_the_edge_is_padded_and_not_stored():
    @T.prim_func
    def main(A: T.Tensor((3, 16)), Y: T.Tensor((3, 16)), Seen: T.Tensor((4, 16))):
        with T.Kernel(2, is_npu=True) as (cid, vid):
            row = T.alloc_ub((1, 16), "float32")
            T.copy(A[cid * 2 + vid, 0], row, pad_value=-1)
            T.copy(row, Y[cid * 2 + vid, :])
            T.copy(row, Seen[cid * 2 + vid, 0])

    assert_gives(main, [X[0, 0]], X[0, 0], np.vstack([X[0, 0], np.full(16, -1)]))


def test_pieces_spliced_into_l1_leave_zeros_in_the_rest():
    @T.prim_func
    def main(A: T.Tensor((32, 16), "float16"), Eye: T.Tensor((16, 16), "float16"), n: T.int32, Y: T.Tensor((32, 16))):
        with T.Kernel(1, is_npu=True, threads=1):
            a, eye = T.alloc_L1((32, 16), "float16"), T.alloc_L1((16, 16), "float16")
            product = T.alloc_L0C((32, 16), "float32")
            T.copy(A[0:n, :], a[0:n, :])
            T.copy(A[20:24, :], a[n : n + 4, :])
            T.copy(Eye, eye)
            T.gemm_v0(a, eye, product, init=True)
            T.copy(product, Y)

    a = X.ravel()[:512].reshape(32, 16).astype(np.float16)
    assert_gives(main, [a, np.eye(16, dtype=np.float16), 5], np.vstack([a[:5], a[20:24], np.zeros((23, 16))]))


def test_atomic_adds_of_elements_with_and_without_a_parallel_loop():
    @T.prim_func
    def main(A: T.Tensor((2, 12, 3, 16)), Y: T.Tensor((3, 13)), Count: T.Tensor(1)):
        with T.Kernel(12) as block:
            for i, j in T.Parallel(4, 16):
                if i < 3 and j != 5:
                    T.atomic_add(Y[i, j], A[1, block, i, j] * 2)
            T.atomic_add(Count[0], block)

    y, count = np.ones((3, 13), np.float32), np.ones(1, np.float32)
    kernel = tilewright.compile(main)
    kernel(X, y, count)
    kernel.reference(X, y, count)
    np.testing.assert_array_equal(y, 1 + 4 * X[1, :, :, :13].sum(axis=0) * (np.arange(13) != 5))
    assert count == 1 + 2 * sum(range(12))


def test_atomic_adds_of_all_blocks_meet():
    @T.prim_func
    def main(A: T.Tensor((3, 16)), Y: T.Tensor(16)):
        with T.Kernel(3) as block:
            row = T.alloc_shared(16, "float32")
            T.copy(A[block, :], row)
            T.atomic_add(Y[0], row)

    tilewright.compile(main).reference(X[0, 0], y := np.zeros(16, np.float32))
    np.testing.assert_array_equal(y, X[0, 0].sum(axis=0))


@pytest.mark.parametrize(
    ("source", "pattern"),
    [(lambda A: A, r"\(32, 16\), but `tile` has \(8, 16\)"), (lambda A: A[0:16, :], r"\(16, 16\) does not fit")],
)
def test_a_tile_that_is_too_small_is_refused(source, pattern):
    with refused(pattern, "T.copy"):

        @T.prim_func
        def main(A: T.Tensor((32, 16))):
            with T.Kernel(1):
                tile = T.alloc_shared((8, 16), "float32")
                T.copy(source(A), tile)


def test_a_copy_from_a_negative_column_pads_and_a_store_there_is_skipped():
    @T.prim_func
    def main(X: T.Tensor((4, 32), "float32"), column: T.int32, Y: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((8,), "float32")
            T.copy(X[2, column], x, pad_value=-1)
            T.copy(x, Y)
            T.fill(x, 7)
            T.copy(x, X[2, column])

    x = np.arange(128, dtype="f4").reshape(4, 32)
    wanted = x.copy()
    wanted[2, :5] = 7
    assert tilewright.compile(main, out_idx=-1).reference(x, -3).tolist() == [-1, -1, -1, 64, 65, 66, 67, 68]
    np.testing.assert_array_equal(x, wanted)
