"""A pipelined loop gives the serial loop's results for any start, length, stage count and nesting."""

import numpy as np
import pytest
from kernels import assert_gives, integers

import tilewright
import tilewright.language as T

PLAIN = {"tilewright.reschedule": False}


def decayed_products(stages, masked=False):
    """Cube to Vector to Cube to Vector in each iteration, with a sum whose order shows."""

    @T.prim_func
    def main(
        A: T.Tensor((9, 32, 32), "float16"), Bounds: T.Tensor((6, 2), "int32"), Y: T.Tensor((6, 32, 32), "float32")
    ):
        with T.Kernel(6, threads=128) as block:
            a, signs = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            first, second = T.alloc_fragment((32, 32), "float32"), T.alloc_fragment((32, 32), "float32")
            total = T.alloc_fragment((32, 32), "float32")
            T.fill(total, 1.0)
            for step in T.Pipelined(Bounds[block, 0], Bounds[block, 1], num_stages=stages):
                T.copy(A[step, :, :], a)
                T.gemm_v0(a, a, first, init=True)
                for i, j in T.Parallel(32, 32):
                    signs[i, j] = T.max(T.min(first[i, j], 1.0), -1.0)
                    if masked and j > step:
                        signs[i, j] = 0.0
                T.gemm_v0(signs, a, second, init=True)
                for i, j in T.Parallel(32, 32):
                    total[i, j] = total[i, j] * 0.5 + second[i, j]
            T.copy(total, Y[block, :, :])

    return main


@pytest.mark.parametrize("stages", [1, 2, 5])
def test_a_loop_over_both_cores_with_run_time_bounds(stages):
    a, bounds = integers(9, 32, 32), np.array([[0, 9], [0, 0], [5, 2], [3, 4], [2, 9], [0, 2]], np.int32)
    expected = np.ones((6, 32, 32))
    for block, (start, stop) in enumerate(bounds):
        for step in range(start, stop):
            expected[block] = expected[block] * 0.5 + np.sign(a[step] @ a[step]) @ a[step]
    assert_gives(decayed_products(stages), [a.astype(np.float16), bounds], expected)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.filterwarnings("ignore:.* does not line up with the Cube")
def test_the_cube_starts_on_a_later_iteration_before_it_finishes_this_one(masked):
    kernel = tilewright.compile(decayed_products(2, masked))
    # It is loaded three iterations before the second product takes it, and has a spare version.
    assert "`a` x5" in kernel.explain()
    assert "3 <= step_iteration" in kernel.get_kernel_source()


def nested_sums(outer, inner):
    @T.prim_func
    def main(X: T.Tensor((5, 4, 64), "float32"), Y: T.Tensor((5, 64), "float32")):
        with T.Kernel(1, threads=128):
            x, bias, total = (
                T.alloc_shared((64,), "float32"),
                T.alloc_shared((64,), "float32"),
                T.alloc_shared((64,), "float32"),
            )
            for row in T.Pipelined(5, num_stages=outer):
                T.copy(X[row, 0, :], bias)
                T.clear(total)
                for part in T.Pipelined(row, num_stages=inner):
                    T.copy(X[row, part, :], x)
                    T.tile.add(total, total, x)
                T.tile.sub(total, total, bias)
                T.copy(total, Y[row, :])

    return main


def test_nested_pipelines():
    x = integers(5, 4, 64)
    assert_gives(nested_sums(2, 3), [x], np.stack([x[row, :row].sum(0) - x[row, 0] for row in range(5)]))


@pytest.mark.parametrize("stages", [1, 2, 3])
def test_loaded_tiles_get_a_slot_for_each_stage(stages):
    tiles = tilewright.lower(nested_sums(1, stages), pass_configs=PLAIN).address_map
    assert tiles["x"].size == stages * tiles["bias"].size


def test_a_tile_read_after_the_loop_holds_the_last_iterations_data():
    @T.prim_func
    def main(X: T.Tensor((5, 64), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=128):
            x, total = T.alloc_shared((64,), "float32"), T.alloc_shared((64,), "float32")
            T.clear(total)
            for row in T.Pipelined(5, num_stages=2):
                T.copy(X[row, :], x)
                T.tile.add(total, total, x)
            T.tile.mul(total, total, x)
            T.copy(total, Y)

    x = integers(5, 64)
    with pytest.warns(tilewright.KernelWarning, match="stages cannot overlap"):
        assert_gives(main, [x], x.sum(0) * x[4])


def test_break_and_continue_in_a_pipelined_loop():
    @T.prim_func
    def main(X: T.Tensor((9, 64), "float32"), Y: T.Tensor((3, 64), "float32")):
        with T.Kernel(3, threads=128) as block:
            x, total = T.alloc_shared((64,), "float32"), T.alloc_shared((64,), "float32")
            T.clear(total)
            for row in T.Pipelined(9, num_stages=2):
                if row == 1:
                    continue
                T.copy(X[row, :], x)
                if row == block * 5:
                    break
                T.tile.add(total, total, x)
            T.copy(total, Y[block, :])

    x = integers(9, 64)
    assert_gives(main, [x], np.stack([0 * x[0], x[:5].sum(0) - x[1], x.sum(0) - x[1]]))


@pytest.mark.parametrize("tasks", [(1, 3), (4, 5), (7, 9)])
def test_persistent_with_fewer_as_many_and_more_tasks_than_cores(tasks):
    rows, columns = tasks

    @T.prim_func
    def main(X: T.Tensor((rows * 2, columns * 16), "float32"), Y: T.Tensor((rows * 2, columns * 16), "float32")):
        with T.Kernel(20, threads=128) as core:
            x = T.alloc_shared((2, 16), "float32")
            for row, column in T.Persistent([rows, columns], 20, core):
                T.copy(X[row * 2, column * 16], x)
                T.tile.add(x, x, 1.0)
                T.copy(x, Y[row * 2, column * 16])

    x = integers(rows * 2, columns * 16)
    assert_gives(main, [x], x + 1)
