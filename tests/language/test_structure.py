import numpy as np
import pytest
from kernels import assert_gives, meaning, refused

import tilewright
import tilewright.language as T


@pytest.mark.parametrize(("rows", "columns", "cores"), [(3, 11, 4), (2, 2, 7), (4, 8, 8)])
def test_a_persistent_loop_visits_each_task_once(rows, columns, cores):
    @T.prim_func
    def main(Y: T.Tensor((rows, columns), "int32")):
        with T.Kernel(cores) as core:
            for i, j in T.Persistent([rows, columns], cores, core, group_size=4):
                Y[i, j] += 1

    tilewright.compile(main).reference(y := np.zeros((rows, columns), np.int32))
    assert (y == 1).all()


@pytest.mark.parametrize(
    ("direction", "order"),
    [(0, [0, 3, 1, 4, 2, 5, 8, 7, 6]), (1, [0, 1, 3, 4, 6, 7, 8, 5, 2])],
    ids=["rows", "columns"],
)
def test_a_swizzle_snakes_through_bands(direction, order):
    @T.prim_func
    def main(Y: T.Tensor(9, "int32")):
        with T.Kernel(9) as task:
            Y[task] = T.use_swizzle(task, 48, 48, 16, 16, 16, off=2, dir=direction)

    assert meaning(main).tolist() == order


def test_a_three_dimensional_grid_and_sizes_known_only_at_the_call():
    @T.prim_func
    def main(A: T.Tensor((2, 3, T.dyn["n"])), Y: T.Tensor((2, 3, T.dyn["n"]))):
        with T.Kernel(T.ceildiv(A.shape[2], 32), 3, 2, threads=128) as (x, y, z):
            for i in T.Parallel(32):
                at = x * 32 + i
                if at < A.shape[2]:
                    Y[z, y, at] = A[z, y, at] + y
            T.sync_threads()

    a = np.random.default_rng(0).integers(0, 99, (2, 3, 71)).astype(np.float32)
    assert_gives(main, [a], a + np.arange(3)[:, None])


def test_views_and_pinned_tiles_share_bytes():
    @T.prim_func
    def main(A: T.Tensor(16), Bits: T.Tensor((2, 8), "int32"), Tail: T.Tensor(8)):
        with T.Kernel(1, is_npu=True, threads=1):
            whole, tail = T.alloc_ub(16, "float32"), T.alloc_ub(8, "float32")
            T.annotate_address({whole: 64, tail: 96})
            T.copy(A, whole)
            T.copy(T.view(whole, (2, -1), "int32"), Bits)
            T.copy(tail, Tail)

    a = np.arange(16, dtype=np.float32)
    assert_gives(main, [a], a.view(np.int32).reshape(2, 8), a[8:])


def test_printing_keeps_strings_as_text(capsys):
    @T.prim_func
    def main(Y: T.Tensor(1)):
        with T.Kernel(1) as block:
            T.printf('%s "%d" %f 100%%\n', "5%d", block + 7, 0.5)
            Y[0] = 0

    assert_gives(main, [], [0])
    assert capsys.readouterr().out == '5%d "7" 0.500000 100%\n' * 2


def test_a_parameter_needs_a_type():
    with refused("`A` needs a type", "A"):

        @T.prim_func
        def main(A):
            pass


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_parameter_that_is_annotated_with_a_constant_is_that_constant(has_bias):
    @T.prim_func
    def main(gain: 2.5, Bias: T.Tensor(8) if has_bias else None, Y: T.Tensor(8)):
        with T.Kernel(1):
            for i in T.Parallel(8):
                Y[i] = gain if Bias is None else gain + Bias[i]

    assert_gives(main, [np.ones(8, np.float32)] * has_bias, [2.5 + has_bias] * 8)
