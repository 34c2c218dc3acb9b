"""Atomic updates lose nothing, whichever points and blocks meet at an element."""

import numpy as np
import pytest
from kernels import integers

import tilewright
import tilewright.language as T

same = np.testing.assert_array_equal


def results(function, *args):
    """The arguments after a run on the simulator, and after one of the reference interpreter."""
    kernel = tilewright.compile(function)
    for run in (kernel, kernel.reference):
        copies = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
        run(*copies)
        yield copies


@pytest.mark.parametrize(
    ("name", "combine", "chip"),
    [("add", np.add, "A2"), ("max", np.maximum, "A2"), ("min", np.minimum, "950")],
    indirect=["chip"],
)
def test_tiles_numbers_and_points(name, combine, chip):
    atomic = getattr(T, f"atomic_{name}")

    @T.prim_func
    def main(X: T.Tensor((3, 10, 40)), Rows: T.Tensor(10, "int32"), Y: T.Tensor((7, 10, 40))):
        with T.Kernel(3) as b:
            x, shared = T.alloc_shared((10, 40), "float32"), T.alloc_shared((10, 40), "float32")
            T.copy(X[b, :, :], x)
            atomic(Y[0, 0, 0], x, memory_order="relaxed")
            atomic(Y[1, 2:5, :], 2.0)
            T.clear(shared)
            atomic(shared, x)
            atomic(Y[2, :, :], shared)
            for i, j in T.Parallel(10, 40):
                if x[i, j] > 0:
                    atomic(Y[3, i, j], x[i, j] - 2)
                    atomic(Y[4, i, 0], x[i, j])
                atomic(Y[5, Rows[i], j], X[b, i, j])
                if j == 7:
                    atomic(Y[6, 0, i], x[i, j])

    x, rows, y = (
        integers(3, 10, 40, dtype="float32"),
        np.arange(10, dtype=np.int32) % 4,
        np.ones((7, 10, 40), np.float32),
    )
    wanted = y.copy()
    for block in x:
        i, j = np.nonzero(block > 0)
        parts = [(0, block), ((1, slice(2, 5)), 2), (2, combine(block, 0)), ((3, i, j), block[i, j] - 2)]
        for where, values in (*parts, ((4, i, 0), block[i, j]), ((5, rows), block), ((6, 0, slice(10)), block[:, 7])):
            combine.at(wanted, where, values)
    for *_, found in results(main, x, rows, y):
        same(found, wanted)


def test_an_accumulator_is_combined_by_maximum():
    @T.prim_func
    def main(A: T.Tensor((2, 32, 32), "float16"), C: T.Tensor((32, 32)), D: T.Tensor((30, 32))):
        with T.Kernel(2) as b:
            a, c = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            T.copy(A[b, :, :], a)
            T.gemm(a, a, c, clear_accum=True)
            T.atomic_max(C, c)
            for i, j in T.Parallel(32, 32):
                T.atomic_add(D[i, j], c[i, j])
            for i, j in T.Parallel(32, 8):
                T.atomic_addx4(D[i, j * 4], c[i, j * 4])

    a = integers(2, 32, 32, dtype="float16")
    products = a.astype(float) @ a.astype(float)
    for _, c, d in results(main, a, np.zeros((32, 32), np.float32), np.zeros((30, 32), np.float32)):
        same(c, np.maximum(products.max(0), 0))
        same(d, 2 * products.sum(0)[:30])


def test_many_points_into_one():
    n = T.symbolic("n")

    @T.prim_func
    def main(X: T.Tensor(n, "int32"), Bins: T.Tensor(11, "int32"), Sums: T.Tensor((3, 130), "int32")):
        with T.Kernel(T.ceildiv(n, 64)) as b:
            overlaps = T.alloc_shared(130, "int32")
            T.clear(overlaps)
            for i in T.Parallel(64):
                if b * 64 + i < n:
                    T.atomic_add(Bins[X[b * 64 + i]], 1)
                T.atomic_add(Sums[0, 0], X[b * 64 + i])
            for i, k in T.Parallel(64, 3):
                T.atomic_add(overlaps[i * 2 + k], 1)
                T.atomic_add(Sums[1, k], 1)
            T.atomic_add(Sums[2, :], overlaps)

    x = np.random.default_rng(0).integers(-2, 13, 200).astype(np.int32)
    wanted = np.zeros((3, 130))
    wanted[0, 0], wanted[1, :3] = x.sum(), 4 * 64
    np.add.at(wanted[2], np.arange(64)[:, None] * 2 + np.arange(3), 4)
    for _, bins, sums in results(main, x, np.zeros(11, np.int32), np.zeros((3, 130), np.int32)):
        same(bins, np.bincount(x + 2)[2:13])
        same(sums, wanted)


def test_updates_outside_a_tensor_are_skipped():
    @T.prim_func
    def main(At: T.Tensor(5, "int32"), Y: T.Tensor((2, 3), "int32"), Z: T.Tensor((2, 3), "int64")):
        with T.Kernel(1):
            for k in T.serial(5):
                T.atomic_add(Y[At[k], 0], 1)
                T.atomic_add(Y[1, At[k]], 10)
                T.atomic_add(Z[At[k], 2], 1)
                for i in T.Parallel(5):
                    T.atomic_add(Y[At[k], At[i]], 100)
                    T.atomic_add(Z[At[k], At[i]], 100)

    at = np.array([-1, 0, 1, 2, 3], np.int32)
    for _, y, z in results(main, at, np.zeros((2, 3), np.int32), np.zeros((2, 3), np.int64)):
        same(y, [[101, 100, 100], [111, 110, 110]])
        same(z, [[100, 100, 101]] * 2)


def test_previous_values_in_a_tile_and_in_a_block_s_own_elements():
    @T.prim_func
    def main(X: T.Tensor((2, 70), "int32"), Y: T.Tensor((2, 4, 70), "int32")):
        with T.Kernel(2) as b:
            count, bins = T.alloc_shared(1, "int32"), T.alloc_shared(16, "int32")
            T.fill(count, 3)
            T.clear(bins)
            for i in T.Parallel(70):
                place = T.alloc_var("int32", 1)
                if X[b, i] > 0:
                    place = T.atomic_add(count[0], X[b, i], return_prev=True)
                Y[b, 0, i] = place
                Y[b, 1, i] = T.atomic_add(bins[X[b, i] % 16], 1, return_prev=True)
                Y[b, 2, i] = T.atomic_max(Y[b, 3, i], X[b, i], return_prev=True)

    x = integers(2, 70, dtype="int32")
    terms = np.maximum(x, 0)
    ranks = [[np.sum(row[:at] == value) for at, value in enumerate(row)] for row in x]
    wanted = [np.where(x > 0, 3 + terms.cumsum(1) - terms, 1), ranks, np.ones_like(x), np.maximum(x, 1)]
    for _, y in results(main, x, np.ones((2, 4, 70), np.int32)):
        same(y, np.stack(wanted, 1))


def test_blocks_take_turns_where_a_store_cannot_do_the_update():
    @T.prim_func
    def main(X: T.Tensor(100, "int32"), Next: T.Tensor(8, "int64"), Places: T.Tensor(104, "int64")):
        with T.Kernel(2, 2) as (bx, by):
            block = by * 2 + bx
            for i in T.Parallel(32):
                if block * 32 + i < 100:
                    Places[block * 32 + i] = T.atomic_add(Next[X[block * 32 + i]], 1, return_prev=True)
            T.atomic_or(Next[6], 1 << block)
            ticket = T.atomic_add(Next[7], 1, return_prev=True)
            Places[100 + block] = ticket * ticket

    x = np.abs(integers(100, dtype="int32")) % 6
    with pytest.warns(tilewright.KernelWarning, match="take turns"):
        found = list(results(main, x, np.zeros(8, np.int64), np.zeros(104, np.int64)))
    for _, counts, places in found:
        same(counts, [*np.bincount(x, minlength=6), 15, 4])
        same(places, [*(np.sum(x[:at] == value) for at, value in enumerate(x)), 0, 1, 4, 9])


def chain(step):
    @T.prim_func
    def main(Ready: T.Tensor(4, "int32"), Y: T.Tensor(4, "int32")):
        with T.Kernel(4) as b:
            if 0 <= b + step < 4:
                seen = T.alloc_var("int32")
                while seen == 0:
                    seen = T.atomic_load(Ready[b + step], memory_order="acquire")
            Y[b] = Y[b + step] + 2
            T.atomic_store(Ready[b], 1, memory_order="release")

    with pytest.warns(tilewright.KernelWarning, match="take turns"):
        kernel, y = tilewright.compile(main), np.zeros(4, np.int32)
        kernel(np.zeros(4, np.int32), y)
    return y


def test_a_block_may_wait_only_for_an_earlier_one():
    same(chain(-1), [2, 4, 6, 8])
    with pytest.raises(tilewright.KernelError, match="waits for a later block"):
        chain(1)


def test_two_vector_cores_cannot_take_turns():
    @T.prim_func
    def main(Next: T.Tensor(1, "int32"), Y: T.Tensor(2, "int32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            Y[vid] = T.atomic_add(Next[0], 1, return_prev=True)

    with pytest.raises(tilewright.CompileError, match="take turns"):
        tilewright.lower(main)
