"""Several T.Kernel blocks in one function, T.alloc_global, T.sync_grid and early returns."""

import numpy as np
import pytest
from fuzz.building import unoptimised

import tilewright
import tilewright.language as T
from tilewright.errors import CompileError

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def quick_builds():
    with unoptimised():
        yield


def check(func, inputs, want, chips=("A2", "950"), **tolerance):
    for chip in chips:
        kernel = tilewright.compile(func, out_idx=-1, chip=chip)
        for run in (kernel.reference, kernel):
            np.testing.assert_allclose(run(*inputs), want, **tolerance)


def test_blocks_run_in_order_through_a_global_of_symbolic_size():
    n = T.symbolic("n")

    @T.prim_func
    def main(A: T.Tensor((n, 64), "float32"), B: T.Tensor((n, 64), "float32")):
        mirrored = T.alloc_global((n, 64), "float32")
        with T.Kernel(n) as row:
            for j in T.Parallel(64):
                B[row, j] = A[row, j] + 1
        for step in range(2):
            with T.Kernel(n) as row:
                for j in T.Parallel(64):
                    mirrored[row, j] = B[n - 1 - row, j] * (step + 2) + B[0, 0]
            with T.Kernel(2, n) as (half, row):
                T.copy(mirrored[row, half * 32 : half * 32 + 32], B[row, half * 32 : half * 32 + 32])

    a = rng.integers(0, 9, (53, 64)).astype(np.float32)
    want = a + 1
    for step in range(2):
        want = want[::-1] * (step + 2) + want[0, 0]
    check(main, [a], want)


@pytest.mark.parametrize("dim", [0, 1], ids=["one Vector core", "two Vector cores"])
def test_matmuls_in_two_blocks(dim):
    @T.prim_func
    def main(A: T.Tensor((64, 32), "float16"), C: T.Tensor((32, 64), "float32")):
        hidden = T.alloc_global((64, 32), "float16")
        with T.Kernel(2) as bx:
            a, acc = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            most = T.alloc_fragment(32, "float32")
            T.copy(A[bx * 32, 0], a)
            T.gemm(a, a, acc, clear_accum=True)
            T.reduce_max(acc, most, dim=dim)
            for i, j in T.Parallel(32, 32):
                acc[i, j] -= most[i]
            T.copy(acc, hidden[bx * 32, 0])
        with T.Kernel(1):
            h, acc = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((32, 64), "float32")
            T.copy(hidden, h)
            T.gemm(h[32:, :], h, acc, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(32, 64):
                C[i, j] = acc[i, j] + 1

    a = rng.integers(-2, 3, (64, 32)).astype(np.float16)
    hidden = np.concatenate([x @ x - (x @ x).max(dim)[:, None] for x in a.reshape(2, 32, 32)]).astype(np.float32)
    check(main, [a], hidden[32:] @ hidden.T + 1)


def test_tiles_and_variables_outlive_a_grid_barrier_in_a_grid_larger_than_the_chip():
    blocks = 70

    @T.prim_func
    def main(A: T.Tensor((blocks, 16), "int32"), B: T.Tensor((blocks, 16), "int32")):
        with T.Kernel(blocks) as bx:
            own = T.alloc_shared(16, "int32")
            first = A[bx, 0]
            total = T.alloc_var("int32")
            T.copy(A[bx, :], own)
            for step in T.serial(2):
                T.copy(own, B[bx, :])
                T.sync_grid()
                total += B[(bx + 1) % blocks, step]
                for j in T.Parallel(16):
                    own[j] += B[blocks - 1 - bx, j]
                T.sync_grid()
            for j in T.Parallel(16):
                B[bx, j] = own[j] + total * first

    a = rng.integers(0, 9, (blocks, 16)).astype(np.int32)
    own, total = a, 0
    for step in range(2):
        own, total = own + own[::-1], total + np.roll(own[:, step], -1)
    check(main, [a], own + (total * a[:, 0])[:, None])


def test_return_leaves_branches_and_loops():
    @T.prim_func
    def main(A: T.Tensor((4, 6), "int32"), B: T.Tensor((4,), "int32")):
        with T.Kernel(4) as bx:
            B[bx] = -1
            if bx == 3:
                return
            for i in T.serial(2):
                for j in T.serial(3):
                    if A[bx, i * 3 + j] < 0:
                        T.thread_return()
                    B[bx] = i * 3 + j
            B[bx] = 100

    a = np.zeros((4, 6), np.int32)
    a[0, 1] = a[1, 4] = -1
    check(main, [a], [0, 3, 100, -1], chips=["A2"])


def test_a_tile_ends_with_its_block():
    with pytest.raises(CompileError, match=r"`x` belongs to a T\.Kernel block that has ended"):

        @T.prim_func
        def main(A: T.Tensor((8,), "float32")):
            with T.Kernel(1):
                x = T.alloc_shared(8, "float32")
                T.copy(A, x)
            with T.Kernel(1):
                T.copy(x, A)


def test_grid_barriers_in_run_time_branches_and_loops():
    @T.prim_func
    def main(A: T.Tensor((30, 8), "int32"), n: T.int32, B: T.Tensor((30, 8), "int32")):
        with T.Kernel(30) as bx:
            own, last = T.alloc_shared(8, "int32"), T.alloc_shared(8, "int32")
            T.copy(A[bx, :], own)
            for step in T.serial(n):
                T.copy(own, B[bx, :])
                if step == 3:
                    break
                T.sync_grid()
                if A[0, step] > 0:
                    first = B[(bx + 1) % 30, 0]
                    T.sync_grid()
                    for j in T.Parallel(8):
                        own[j] += first + (last[j] if step > 0 else 0)
                T.copy(own, last)
            T.copy(own, B[bx, :])

    a = rng.integers(0, 9, (30, 8)).astype(np.int32)
    a[0, :3] = 1, 0, 1
    once = a + np.roll(a[:, :1], -1)
    for n, want in ((0, a), (2, once), (9, 2 * once + np.roll(once[:, :1], -1))):
        check(main, [a, n], want, chips=["A2"])


def test_blocks_that_disagree_on_a_loop_of_grid_barriers_are_stopped():
    @T.prim_func
    def main(A: T.Tensor((2,), "int32")):
        with T.Kernel(2) as bx:
            for _ in T.serial(A[bx]):
                T.sync_grid()

    kernel = tilewright.compile(main)
    for run in (kernel.reference, kernel):
        with pytest.raises(tilewright.KernelError, match="equally often"):
            run(np.array([1, 2], np.int32))
