import itertools

import numpy as np
import pytest
from kernels import assert_gives, integers, refused

import tilewright
import tilewright.language.ascend950 as T


def product_then_relu(A, B, rows, columns):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), T.float16)
    B: T.Tensor((N, K), T.float16)
    C = T.empty((M, N), T.float32)
    with T.Kernel(2) as bx:
        a, b = T.alloc_l1((32, 32), T.float16), T.alloc_l1((N, 32), T.float16)
        product, half = T.alloc_l0c((32, N), T.float32), T.alloc_shared((rows, columns), T.float32)
        for tile in T.Persistent([M // 32], 2, bx):
            for k in T.Pipelined(K // 32, num_stages=2):
                T.copy(A[tile * 32, k * 32], a)
                T.copy(B[0, k * 32], b, l2_cache_ctrl="NOTALLOC_KEEP")
                T.gemm(a, b, product, transpose_B=True, clear_accum=k == 0)
            T.dual_copy(product, half)
            with T.SimtVF(threads=128):
                for i, j in T.Parallel(rows, columns):
                    half[i, j] = T.max(half[i, j], 0)
            T.dual_copy(half, C[tile * 32 : tile * 32 + 32, :])
    return C


@pytest.mark.parametrize("half", [(16, 64), (32, 32)], ids=["rows", "columns"])
def test_a_dual_copy_splits_a_tile_between_the_vector_cores(half):
    rng = np.random.default_rng(3)
    a, b = rng.integers(-3, 4, (96, 64)).astype(np.float16), rng.integers(-3, 4, (64, 64)).astype(np.float16)
    kernel = tilewright.jit(chip="A2")(product_then_relu).compile(a, b, *half)
    for run in (kernel, kernel.reference):
        np.testing.assert_array_equal(run(a, b), np.maximum(a @ b.T, 0))


def test_what_is_not_a_half_is_refused():
    with refused(r"\(16, 32\) is not half of \(32, 64\)", "T.dual_copy"):
        tilewright.jit(product_then_relu).compile(M=32, N=64, K=32, rows=16, columns=32)


def test_threads_exchange_values_within_their_block():
    @T.prim_func
    def main(X: T.Tensor((64,)), Y: T.Tensor((64,))):
        with T.Kernel(1):
            x = T.alloc_shared(64, "float32")
            T.copy(X, x)
            with T.SimtVF(threads=64):
                thread = T.get_thread_binding()
                other = x[63 - thread]
                T.sync_threads()
                x[thread] = other * 2
            T.copy(x, Y)

    x = np.arange(64, dtype=np.float32)
    assert_gives(main, [x], x[::-1] * 2)


def test_the_store_mode_follows_a_branch():
    @T.prim_func
    def main(X: T.Tensor((16,)), keeps: T.int32, Y: T.Tensor((16,))):
        with T.Kernel(1):
            x = T.alloc_shared(16, "float32")
            T.copy(X, x)
            if keeps != 0:
                T.set_atomic("max")
            T.copy(x, Y)
            T.set_atomic_none()

    kernel, x = tilewright.compile(main), np.arange(16, dtype=np.float32)
    for run, keeps in itertools.product((kernel, kernel.reference), (0, 1)):
        run(x, keeps, y := np.full(16, 8, np.float32))
        np.testing.assert_array_equal(y, np.maximum(x, 8 * keeps))


def handed_over(ids):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32))):
        with T.Kernel(1):
            a, product = T.alloc_l1((32, 32), "float16"), T.alloc_l0c((32, 32), "float32")
            left, right = T.alloc_l0a((32, 32), "float16"), T.alloc_l0b((32, 32), "float16")
            half = T.alloc_shared((16, 32), "float32")
            with T.Cube():
                T.copy(A, a)
                T.ascend_set_flag("MTE2_MTE1", 0)
                T.ascend_wait_flag("MTE2_MTE1", 0)
                T.copy(a, left)
                T.copy(a, right)
                T.gemm(left, right, product, transpose_B=True, clear_accum=True)
                T.dual_copy(product, half)
                for flag in ids:
                    T.ascend_cross_core_set_flag(4, "PIPE_FIX", flag)
            with T.Vector():
                T.ascend_cross_core_wait_flag(4, "PIPE_MTE3", 1)
                T.dual_copy(half, C)

    return main


def test_flags_for_each_vector_core_and_a_transposed_operand_in_l0():
    a = integers(32, 32, dtype="float16")
    assert_gives(handed_over((1, 17)), [a], (a @ a.T).astype(np.float32))


def test_a_flag_for_only_one_vector_core_is_refused():
    with refused("must come in pairs", "T.ascend_cross_core_set_flag"):
        handed_over((1,))


def two_programs(blocks, steps, loop, half_shape=(16, 32)):
    """Each core has its own loop, and only the author's flags say when `half` is full and when it is free."""

    @T.prim_func
    def main(A: T.Tensor((blocks, steps, 32, 32), "float16"), C: T.Tensor((blocks, steps, 32, 32))):
        with T.Kernel(blocks) as bx:
            a, product = T.alloc_l1((32, 32), "float16"), T.alloc_l0c((32, 32), "float32")
            half, doubled = T.alloc_shared(half_shape, "float32"), T.alloc_shared(half_shape, "float32")
            with T.Cube():
                for step in loop(steps):
                    T.copy(A[bx, step, :, :], a)
                    T.gemm(a, a, product, transpose_B=True, clear_accum=True)
                    if step > 0:
                        T.ascend_cross_core_wait_flag(4, "PIPE_FIX", 2)
                        T.ascend_cross_core_wait_flag(4, "PIPE_FIX", 18)
                    T.dual_copy(product, half)
                    T.ascend_cross_core_set_flag(4, "PIPE_FIX", 1)
                    T.ascend_cross_core_set_flag(4, "PIPE_FIX", 17)
            with T.Vector() as core:
                for step in loop(steps):
                    T.ascend_cross_core_wait_flag(4, "PIPE_V", 1 + 16 * core)
                    for i, j in T.Parallel(*half_shape):
                        doubled[i, j] = half[i, j] * 2
                    if step < steps - 1:
                        T.ascend_cross_core_set_flag(4, "PIPE_V", 2 + 16 * core)
                    T.dual_copy(doubled, C[bx, step, :, :])

    return main


@pytest.mark.parametrize(("blocks", "steps", "loop"), [(70, 3, T.serial), (1, 2, T.unroll)], ids=["loops", "unrolled"])
def test_a_tile_arrives_before_the_flag_that_announces_it(blocks, steps, loop):
    a = integers(blocks, steps, 32, 32, dtype="float16")
    assert_gives(two_programs(blocks, steps, loop), [a], 2 * (a @ a.swapaxes(2, 3)).astype(np.float32))


@pytest.mark.parametrize(("chip", "half_shape"), [("A2", (16, 32)), ("950", (32, 16))])
def test_a_tile_that_cannot_arrive_before_its_flag_is_refused(chip, half_shape):
    with refused("`half` cannot reach the Vector cores before the flag", "T.dual_copy"):
        tilewright.lower(two_programs(1, 3, T.serial, half_shape), chip=chip)


def test_a_load_pads_its_rows_to_whole_blocks():
    @T.prim_func
    def main(X: T.Tensor((2, 5)), Y: T.Tensor((4, 16))):
        with T.Kernel(1):
            x = T.alloc_shared((4, 16), "float32")
            T.fill(x, 9)
            T.copy(X, x[:2, :5], pad_value=-1)
            T.ascend_set_copy_pad_value(-2, "float32")
            T.copy(X, x[2:, :5], data_select=True)
            T.copy(x, Y)

    x, expected = integers(2, 5), np.full((4, 16), 9)
    expected[:2, :8], expected[2:, :8], expected[:, :5] = -1, -2, np.tile(x, (2, 1))
    assert_gives(main, [x], expected)


def visits(scheduler_of, ends):
    """For each group and tile of 4 x 4: how often a block came there, and the sum of the sizes that it was given."""

    @T.prim_func
    def main(Ends: T.Tensor(len(ends), "int32"), Seen: T.Tensor((len(ends), 8, 3, 2), "int32")):
        with T.Kernel(5) as block:
            tiles, group_and_size = scheduler_of(Ends, block_m=4, block_n=4, num_cores=5, shape_n=10)
            tiles.init(block)
            while tiles.valid():
                row, column, rows, columns = tiles.tile()
                group, size = group_and_size(tiles)
                T.atomic_add(Seen[group, row // 4, column // 4, 0], 1)
                T.atomic_add(Seen[group, row // 4, column // 4, 1], size + rows * columns)
                tiles.next_block()

    seen = np.zeros((len(ends), 8, 3, 2), np.int32)
    tilewright.compile(main, pass_configs={"tilewright.advise": False})(np.int32(ends), seen)
    return seen


def expected_visits(groups):
    wanted = np.zeros((len(groups), 8, 3, 2), np.int32)
    for group, (first, heights, size) in enumerate(groups):
        wanted[group, first : first + len(heights), :, 0] = 1
        wanted[group, first : first + len(heights), :, 1] = size + np.outer(heights, [4, 4, 2])
    return wanted


def batches(ends, **sizes):
    return T.AscendBatchedTileScheduler(shape_m=22, num_groups=4, **sizes), lambda tiles: (tiles.batch(), 0)


def groups_of_rows(ends, **sizes):
    tiles = T.AscendMGroupedTileScheduler(shape_m=32, grouped_layout=ends, num_groups=4, alignment=8, **sizes)
    return tiles, lambda tiles: (tiles.group(), 0)


def groups_along_k(ends, **sizes):
    tiles = T.AscendKGroupedTileScheduler(
        shape_m=5, shape_k=32, grouped_layout=ends, num_groups=4, alignment=8, **sizes
    )
    return tiles, lambda tiles: (tiles.group()[0], 100 * tiles.group()[1] + 10000 * tiles.group()[2])


@pytest.mark.parametrize(
    ("scheduler_of", "groups"),
    [
        (batches, [(0, [4, 4, 4, 4, 4, 2], 0)] * 4),
        (groups_of_rows, [(0, [], 0), (0, [4], 0), (0, [], 0), (2, [4] * 6, 0)]),
        (groups_along_k, [(0, [], 0), (0, [4, 1], 30000), (0, [], 0), (0, [4, 1], 210800)]),
    ],
)
def test_a_scheduler_hands_out_each_tile_once(scheduler_of, groups):
    np.testing.assert_array_equal(visits(scheduler_of, [0, 3, 8, 29]), expected_visits(groups))


def test_a_dual_copy_halves_an_accumulator_of_run_time_height():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), pairs: T.int32, C: T.Tensor((32, 32))):
        with T.MixedKernel(1):
            a, product, half = (
                T.alloc_l1((32, 32), "float16"),
                T.alloc_l0c((32, 32), "float32"),
                T.alloc_shared((16, 32), "float32"),
            )
            T.copy(A, a)
            T.gemm(a, a, product, transpose_B=True, clear_accum=True)
            T.fill(half, -1)
            T.dual_copy(product[: T.max(T.min(pairs, 16), 0) * 2, :], half)
            T.dual_copy(half, C)

    a, wanted = integers(32, 32, dtype="float16"), np.full((2, 16, 32), -1, np.float32)
    wanted[:, :5] = (a @ a.T)[:10].reshape(2, 5, 32)
    assert_gives(main, [a, 5], wanted.reshape(32, 32))
