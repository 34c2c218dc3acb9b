"""Work goes to the right core, and data passes between cores by data flow alone."""

import numpy as np
import pytest
from kernels import assert_gives, integers, refused

import tilewright
import tilewright.language as T


def test_work_written_core_by_core_is_interleaved():
    @T.prim_func
    def main(
        A: T.Tensor((3, 32, 32), "float16"),
        there: T.Tensor((1, 32, 32), "float32"),
        back: T.Tensor((1, 32, 32), "float16"),
        Y: T.Tensor((3, 32, 32), "float32"),
    ):
        with T.Kernel(1, is_npu=True) as (cid, vid):
            a, b = T.alloc_L1((32, 32), "float16"), T.alloc_L1((32, 32), "float16")
            acc = T.alloc_L0C((32, 32), "float32")
            wide, narrow = T.alloc_ub((16, 32), "float32"), T.alloc_ub((16, 32), "float16")
            with T.Scope("C"):
                for step in T.serial(3):
                    T.copy(A[step, :, :], a)
                    T.gemm_v0(a, a, acc, init=True)
                    T.copy(acc, there[cid, :, :])
                    T.copy(back[cid, :, :], b)
                    T.gemm_v0(a, b, acc, init=True)
                    T.copy(acc, Y[step, :, :])
            with T.Scope("V"):
                for _step in T.serial(3):
                    T.copy(there[cid, vid * 16, 0], wide)
                    T.tile.relu(wide, wide)
                    T.copy(wide, narrow)
                    T.copy(narrow, back[cid, vid * 16, 0])

    a = integers(3, 32, 32)
    kernel = tilewright.compile(main, out_idx=3, workspace_idx=[1, 2])
    for run in (kernel.reference, kernel):
        np.testing.assert_array_equal(run(a.astype(np.float16)), a @ np.maximum(a @ a, 0))


def test_an_accumulator_that_is_scaled_between_products_lives_in_ub():
    @T.prim_func
    def main(A: T.Tensor((3, 24, 24), "float16"), Y: T.Tensor((24, 24), "float32")):
        with T.Kernel(1, threads=128):
            a, acc = T.alloc_shared((24, 24), "float16"), T.alloc_fragment((24, 24), "float32")
            T.fill(acc, 2.0)
            for step in T.serial(3):
                T.copy(A[step, :, :], a)
                T.gemm(a, a, acc)
                for i, j in T.Parallel(24, 24):
                    acc[i, j] *= 0.5
            T.copy(acc, Y)

    a = integers(3, 24, 24)
    assert_gives(main, [a.astype(np.float16)], 0.25 + np.tensordot([0.125, 0.25, 0.5], a @ a, 1))
    assert "lives in UB" in tilewright.compile(main).explain()


@pytest.mark.filterwarnings("ignore:this loop's stages cannot overlap")
def test_a_cleared_accumulator_is_zero_after_a_loop_of_no_iterations():
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), Steps: T.Tensor((45,), "int32"), Y: T.Tensor((45, 16, 16), "float32")):
        with T.Kernel(45, threads=128) as block:
            a, acc = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            T.clear(acc)
            for _step in T.Pipelined(Steps[block], num_stages=2):
                T.copy(A, a)
                T.gemm(a, a, acc)
            T.copy(acc, Y[block, :, :])

    a, iterations = integers(16, 16), np.arange(45, dtype=np.int32) % 3
    assert_gives(main, [a.astype(np.float16), iterations], iterations[:, None, None] * (a @ a))


def test_an_operand_gathered_row_by_row_reaches_l1():
    @T.prim_func
    def main(A: T.Tensor((50, 32), "float16"), Rows: T.Tensor((32,), "int32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=2, is_npu=True):
            rows, row = T.alloc_shared((32,), "int32"), T.alloc_shared((32,), "float16")
            a, acc = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            T.copy(Rows, rows)
            for at in T.serial(32):
                T.copy(A[rows[at], :], row)
                T.copy(row, a[at, :])
            T.gemm_v0(a, a, acc, init=True)
            T.copy(acc, Y)

    a, rows = integers(50, 32), np.random.default_rng(0).permutation(50)[:32].astype(np.int32)
    assert_gives(main, [a.astype(np.float16), rows], a[rows] @ a[rows])


def test_the_cube_follows_a_count_that_the_vector_cores_work_out():
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), X: T.Tensor((45, 8), "float32"), Y: T.Tensor((45, 16, 16), "float32")):
        with T.Kernel(45, threads=128) as block:
            a, acc = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            x, peak = T.alloc_shared((1, 8), "float32"), T.alloc_shared((1,), "float32")
            T.copy(X[block, 0], x)
            T.reduce_max(x, peak, dim=1)
            T.copy(A, a)
            T.clear(acc)
            for _step in T.serial(T.int32(peak[0])):
                T.gemm(a, a, acc)
            T.copy(acc, Y[block, :, :])

    a, x = integers(16, 16), integers(45, 8)
    assert_gives(main, [a.astype(np.float16), x], np.maximum(x.max(1), 0)[:, None, None] * (a @ a))


def test_ub_capacity_is_judged_after_the_rows_are_shared():
    @T.prim_func
    def main(X: T.Tensor((127, 512), "float32"), Y: T.Tensor((127, 512), "float32")):
        with T.Kernel(1, threads=2, is_npu=True):
            x, peak = T.alloc_shared((127, 512), "float32"), T.alloc_shared((127,), "float32")
            T.copy(X, x)
            T.reduce_max(x, peak, dim=1)
            for row in T.serial(127):
                T.tile.sub(x[row, :], x[row, :], peak[row])
            T.copy(x, Y)

    x = integers(127, 512)
    assert_gives(main, [x], x - x.max(1, keepdims=True))
    assert tilewright.lower(main).address_map["x"].size == 64 * 512 * 4


def test_a_column_reduction_and_an_atomic_add_happen_once():
    @T.prim_func
    def main(X: T.Tensor((16, 64), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=128):
            x, total = T.alloc_shared((16, 64), "float32"), T.alloc_shared((64,), "float32")
            T.copy(X, x)
            T.reduce_sum(x, total, dim=0)
            T.tile.atomic_add(Y, total)

    x, y = integers(16, 64), np.ones(64, np.float32)
    tilewright.compile(main)(x, y)
    np.testing.assert_array_equal(y, 1 + x.sum(0))


def test_an_operation_in_the_other_cores_scope_is_refused():
    @T.prim_func
    def main(X: T.Tensor((64,), "float32")):
        with T.Kernel(1, is_npu=True):
            x = T.alloc_ub((64,), "float32")
            with T.Scope("C"):
                T.tile.fill(x, 1.0)
            T.copy(x, X)

    with refused("runs on the Vector core", at="T.tile.fill"):
        tilewright.lower(main)


@pytest.mark.parametrize(("chip", "blocks"), [("A2", 20), ("A3", 24)])
def test_a_grid_wide_barrier_needs_every_block_resident(chip, blocks):
    def barrier(count):
        @T.prim_func
        def main(X: T.Tensor((64,), "float32")):
            with T.Kernel(count, is_npu=True):
                T.sync_all()

        return main

    assert f"blocks = {blocks};" in tilewright.lower(barrier(blocks), chip).kernel_source
    with refused(f"the grid has {blocks + 1} blocks", at="T.sync_all"):
        tilewright.lower(barrier(blocks + 1), chip)


def test_a_loop_written_core_by_core_hands_over_through_the_callers_tensor():
    @T.prim_func
    def main(Slot: T.Tensor((16, 16), "float16"), Y: T.Tensor((3, 16, 16))):
        with T.Kernel(1, is_npu=True) as (_, vid):
            rows, both = T.alloc_ub((8, 16), "float16"), T.alloc_L1((16, 16), "float16")
            square = T.alloc_L0C((16, 16), "float32")
            for step in T.serial(3):
                T.copy(Slot, both)
                T.gemm_v0(both, both, square, init=True)
                T.copy(square, Y[step, 0, 0])
                T.tile.fill(rows, step + 1)
                T.copy(rows, Slot[vid * 8, 0])

    assert_gives(main, [np.zeros((16, 16), np.float16)], np.ones((3, 16, 16)) * [[[16]], [[64]], [[144]]])
