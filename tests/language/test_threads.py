"""Kernels that use threads, against what NumPy says that lock step gives."""

import warnings

import numpy as np
import pytest
from fuzz.building import unoptimised
from kernels import assert_gives, integers

import tilewright
import tilewright.language as T
from tilewright.errors import CompileError, KernelWarning

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def quick_builds():
    with unoptimised():
        yield


def check(func, inputs, *wanted, chips=("A2",), slow=False):
    """Unless it may be `slow`, a kernel that falls back to the scalar unit fails with a warning."""
    for chip in chips:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore" if slow else "error", KernelWarning)
            kernel = tilewright.compile(func, out_idx=list(range(-len(wanted), 0)), chip=chip)
        for run in (kernel.reference, kernel):
            results = run(*inputs)
            for result, want in zip(results if len(wanted) > 1 else [results], wanted, strict=True):
                np.testing.assert_array_equal(result, want)


def small(*shape, dtype=np.float32):
    return rng.integers(-8, 9, shape).astype(dtype)


BOTH = ("A2", "950")


def test_local_arrays_and_a_warp_for_each_row():
    @T.prim_func
    def main(X: T.Tensor((8, 256), "float16"), Y: T.Tensor((8, 256), "float32")):
        with T.Kernel(2, threads=128) as bx:
            row, lane = bx * 4 + T.get_warp_idx(), T.get_lane_idx()
            x, total = T.alloc_local(8, "float32"), T.alloc_var("float32")
            for j in T.vectorized(8):
                x[j] = X[row, lane * 8 + j]
            for j in T.unroll(8):
                total += x[j] * x[j]
            total = T.warp_reduce_sum(total)
            for j in T.vectorized(8):
                Y[row, lane * 8 + j] = x[j] * total

    x = small(8, 256)
    check(main, [x.astype(np.float16)], x * (x * x).sum(1, keepdims=True), chips=BOTH)


def test_strided_loops_early_return_and_a_symbolic_size():
    n = T.symbolic("n")

    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32"), C: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 64), threads=64) as bx:
            tx = T.get_thread_binding()
            if bx == 0:
                for i in T.serial(tx, n, T.get_thread_extent()):
                    B[i] = A[i] + 1
            if bx * 64 + tx >= n:
                return
            value = A[bx * 64 + tx]
            if value < 0:
                value = -2 * value
            C[bx * 64 + tx] = value

    a = small(150)
    check(main, [a], a + 1, np.where(a < 0, -2 * a, a), chips=BOTH)


def test_a_tree_reduction_among_tile_operations():
    @T.prim_func
    def main(A: T.Tensor((2, 128), "float32"), B: T.Tensor((2, 128), "float32"), S: T.Tensor((2,), "float32")):
        with T.Kernel(2, threads=64) as bx:
            tx = T.get_thread_binding()
            s, t = T.alloc_shared(128, "float32"), T.alloc_shared(128, "float32")
            T.copy(A[bx, :], s)
            for step in T.serial(7):
                if tx < 64 >> step:
                    s[tx] += s[tx + (64 >> step)]
                T.sync_threads()
            if tx == 0:
                S[bx] = s[0]
            if tx >= 32:
                for i in T.Parallel(128):
                    t[i] = A[bx, i] - s[0]
            if tx > 100:
                T.clear(t)
            T.copy(t, B[bx, :])

    a = small(2, 128)
    check(main, [a], a - a.sum(1, keepdims=True), a.sum(1), chips=BOTH)


def test_lock_step_settles_races():
    @T.prim_func
    def main(A: T.Tensor((32,), "int32"), B: T.Tensor((4, 32), "int32")):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            s = T.alloc_shared((4, 32), "int32")
            for row in T.serial(4):
                s[row, tx] = A[tx]
            s[0, tx] = s[0, (tx + 1) % 32]
            for step in T.serial(5):
                if tx >= 1 << step:
                    s[1, tx] += s[1, tx - (1 << step)]
            s[2, 0] += 1
            if s[3, 31 - tx] > 0:
                s[3, tx] = 0
            else:
                s[3, tx] = s[3, 31 - tx] - 1
            T.copy(s, B)

    a = small(32, dtype=np.int32)
    first = np.where(a[::-1] > 0, 0, a)
    last = np.where(a[::-1] > 0, 0, first[::-1] - 1)
    check(main, [a], [np.roll(a, -1), a.cumsum(), a + (np.arange(32) == 0), last], slow=True)


def test_each_thread_goes_its_own_way_through_loops():
    @T.prim_func
    def main(A: T.Tensor((40,), "int32"), B: T.Tensor((3, 40), "int32")):
        with T.Kernel(1, threads=40):
            tx = T.get_thread_binding()
            x, steps, total = T.alloc_var("int32", A[tx]), T.alloc_var("int32"), T.alloc_var("int32")
            while x != 1:
                x = 3 * x + 1 if x & 1 else x >> 1
                steps += 1
            B[0, tx] = steps
            for i in T.serial(tx % 3, A[tx]):
                if i == tx:
                    continue
                if total > 20:
                    break
                total += i
            B[1, tx] = total
            B[2, tx] = -1
            for i in T.serial(6):
                if A[tx] < 2 * i:
                    T.thread_return()
                B[2, tx] = i

    def one_thread(tx, start):
        x, steps, total = start, 0, 0
        while x != 1:
            x, steps = 3 * x + 1 if x & 1 else x >> 1, steps + 1
        for i in range(tx % 3, start):
            total += i * (i != tx and total <= 20)
        return steps, total, min(start // 2, 5)

    a = rng.integers(1, 13, 40).astype(np.int32)
    check(main, [a], np.transpose([one_thread(*each) for each in enumerate(a.tolist())]), chips=BOTH)


def test_shuffles():
    @T.prim_func
    def main(A: T.Tensor((64,), "float32"), B: T.Tensor((6, 64), "float32")):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            x = T.alloc_var("float32", A[tx])
            B[0, tx] = T.shfl_sync(x, 3)
            B[1, tx] = T.shfl_sync(x, tx + 1, width=8)
            B[2, tx] = T.shfl_down(x, 3, width=16)
            B[3, tx] = T.shfl_up(x, 2)
            B[4, tx] = T.shfl_xor(x, 9, width=8)
            for i in T.unroll(5):
                x += T.shfl_xor(x, 1 << i)
            B[5, tx] = x

    a, t = small(64), np.arange(64)
    sources = [t // 32 * 32 + 3, t // 8 * 8 + (t + 1) % 8, np.where(t % 16 < 13, t + 3, t)]
    sources += [np.where(t % 32 >= 2, t - 2, t), np.where(t & 8, t ^ 9, t)]
    check(main, [a], [*a[np.array(sources)], a.reshape(2, 32).sum(1).repeat(32)], chips=BOTH)


def test_votes_and_reductions():
    @T.prim_func
    def main(A: T.Tensor((64,), "int32"), B: T.Tensor((10, 64), "int64")):
        with T.Kernel(1, threads=(16, 4)):
            tx, ty, _ = T.get_thread_bindings()
            t = ty * 16 + tx
            x = A[t]
            B[0, t] = T.ballot(x > 0)
            B[1, t] = T.any_sync(x > 8) + 2 * T.all_sync(x < 9) + 4 * T.any_sync(x > 8, 0xFFFFFFFE)
            B[2, t] = T.syncthreads_count(x > 0) + 100 * T.syncthreads_and(x < 9) + 200 * T.syncthreads_or(x > 8)
            B[3, t] = T.warp_reduce_max(x)
            B[4, t] = T.warp_reduce_min(x)
            B[5, t] = T.warp_reduce_bitor(x & 0x15)
            B[6, t] = T.match_any_sync(x)
            B[7, t] = T.shuffle_elect(32)
            mask = T.alloc_var("uint64")
            if tx < 3:
                mask = T.activemask()
            B[8, t] = mask
            with T.attr(T.comm_reducer(lambda a, b: a + b, [0]), "reduce_scope", 0):
                T.evaluate(T.tvm_thread_allreduce(1, x, True, B[9, t], ty))

    a, t = small(2, 32, dtype=np.int32), np.arange(64)
    a[0, 0], bits = 9, 1 << np.arange(32)
    of_warps = [(a > 0) @ bits, [1, 2], [(a > 0).sum() + 200] * 2, a.max(1), a.min(1), np.bitwise_or.reduce(a & 21, 1)]
    of_threads = [((a[:, :, None] == a[:, None, :]) @ bits).ravel(), t % 32 == 0, (t % 16 < 3) * 0x70007]
    want = [*np.repeat(of_warps, 32, 1), *of_threads, np.tile(a.reshape(4, 16).sum(0), 4)]
    check(main, [a.ravel()], want, chips=BOTH, slow=True)


def test_copies_fills_and_reductions_of_local_arrays():
    @T.prim_func
    def main(A: T.Tensor((250,), "int8"), B: T.Tensor((256,), "float32"), C: T.Tensor((3, 32), "int32")):
        with T.Kernel(1, threads=32):
            for tx in T.thread_binding(32, thread="threadIdx.x"):
                q, dot = T.alloc_local(8, "int8"), T.alloc_local(1, "int32")
                x, most = T.alloc_local(8, "float32"), T.alloc_local(1, "float32")
                T.copy(A[tx * 8], q)
                T.fill(dot, 5)
                T.dp4a(q[0], q[4], dot[0])
                T.copy(q, x)
                T.reduce_max(x, most, dim=0)
                T.copy(x, B[tx * 8 : tx * 8 + 8])
                C[0, tx], C[1, tx], C[2, tx] = dot[0], most[0], T.view(q, dtype="int32")[1]

    a = small(250, dtype=np.int8)
    q = np.pad(a, (0, 6)).reshape(32, 8)
    dot = (q[:, :4].astype(int) * q[:, 4:]).sum(1) + 5
    check(main, [a], q.ravel(), [dot, q.max(1), q.view(np.int32)[:, 1]], chips=BOTH)


def test_state_that_a_vectorized_loop_carries_and_a_parallel_loop_that_uses_a_threads_value():
    @T.prim_func
    def main(A: T.Tensor((32, 4), "float32"), B: T.Tensor((32,), "float32"), C: T.Tensor((100,), "float32")):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            best, second = T.alloc_var("float32", -99), T.alloc_var("float32", -99)
            for j in T.vectorized(4):
                if A[tx, j] > best:
                    second = best
                    best = A[tx, j]
                elif A[tx, j] > second:
                    second = A[tx, j]
            held = T.alloc_fragment(1, "float32")
            held[0] = second
            B[tx] = held[0]
            first = T.shfl_sync(best, 0)
            total = T.alloc_fragment(1, "float32")
            T.clear(total)
            for _ in T.Parallel(70):
                total[0] += first
            for i in T.Parallel(100):
                C[i] = first + i + total[0]

    a = small(32, 4)
    check(main, [a], np.sort(a)[:, -2], a[0].max() * 71 + np.arange(100))


def test_the_points_of_a_parallel_loop_keep_values_in_a_local_array():
    @T.prim_func
    def main(A: T.Tensor((5, 30), "float32"), B: T.Tensor((5, 30), "float32")):
        with T.Kernel(1, threads=64):
            held = T.alloc_local(1, "float32")
            for i, j in T.Parallel(5, 30):
                held[0] = A[i, j] + 1
                B[i, j] = held[0] * held[0]

    a = small(5, 30)
    check(main, [a], (a + 1) ** 2, slow=True)


def test_threads_finish_a_matmul():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=(32, 4)):
            tx, ty = T.get_thread_binding(0), T.get_thread_binding(1)
            a, acc = T.alloc_shared((32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            c = T.alloc_shared((32, 32), "float32")
            for i in T.serial(8):
                a[i * 4 + ty, tx] = A[tx, i * 4 + ty]
            T.sync_threads()
            T.gemm(a, a, acc, clear_accum=True)
            T.copy(acc, c)
            for i in T.serial(ty, 32, 4):
                C[i, tx] = c[tx, i] + tx

    a = small(32, 32)
    check(main, [a.astype(np.float16)], a @ a + np.arange(32), chips=BOTH)


def test_barriers_in_both_arms_of_a_divergent_branch_are_refused():
    with pytest.raises(CompileError, match="wait for each other in both"):

        @T.prim_func
        def main(A: T.Tensor((64,), "float32")):
            with T.Kernel(1, threads=64):
                if T.get_thread_binding() < 32:
                    T.sync_threads()
                    A[1] = A[0]
                else:
                    A[0] = 1
                    T.sync_threads()


def test_subscripts_that_divide_data_or_that_a_shared_condition_keeps_in_range():
    @T.prim_func
    def main(K: T.Tensor((2, 32), "int32"), A: T.Tensor((2, 32), "float32"), B: T.Tensor((7, 32), "float32")):
        with T.Kernel(1, threads=32):
            tx, s = T.get_thread_binding(), T.alloc_shared((2, 32), "float32")
            T.copy(A, s)
            B[0, tx] = s[0, K[0, tx] % 20]
            B[1, tx] = s[0, (K[0, tx] * 7 + K[1, tx] + 3) % 20]
            B[2, tx] = s[0, K[1, tx] // 7]
            for k in T.serial(2):
                B[3 + k, tx] = s[k - 1, tx] if k != 0 else 0
                B[5 + k, tx] = s[0, tx + 999 * k] if k == 0 else 1

    k, a = np.stack([rng.integers(-(2**31), 2**31, 32), rng.integers(0, 200, 32)]), small(2, 32)
    gathered = a[0, [k[0] % 20, (k[0] * 7 + k[1] + 3) % 20, k[1] // 7]]
    check(main, [k.astype(np.int32), a], [*gathered, np.zeros(32), a[0], a[0], np.ones(32)], chips=BOTH)


def test_an_atomic_is_issued_by_each_thread_but_once_for_each_point_of_a_parallel_loop():
    @T.prim_func
    def main(A: T.Tensor((48,), "int32"), B: T.Tensor((8,), "int32"), C: T.Tensor((48,), "int32")):
        with T.Kernel(1, threads=48):
            tx, counts = T.get_thread_binding(), T.alloc_shared(8, "int32")
            seen = T.alloc_shared(48, "int32")
            T.clear(counts)
            T.clear(seen)
            T.atomic_add(counts[4], 1)
            T.atomic_add(counts[A[tx] & 3], 1)
            for i in T.Parallel(10):
                T.atomic_add(counts[5], i)
            if tx == 3:
                T.atomic_max(counts[6], tx)
            own = T.alloc_local(2, "int32")
            while T.any_sync(own[0] < tx % 4):
                own[0] += 1
            T.atomic_add(counts[5:7], own)
            if A[tx] > 0:
                seen[T.atomic_add(counts[7], 1, return_prev=True)] = 1
            T.copy(counts, B)
            T.copy(seen, C)

    a = small(48, dtype=np.int32)
    check(main, [a], [*np.bincount(a & 3), 48, 45 + 48 * 3, 3, (a > 0).sum()], np.arange(48) < (a > 0).sum(), slow=True)


def test_local_arrays_that_overflow_ub_are_spilled():
    @T.prim_func
    def main(X: T.Tensor((2, 256, 256), "float32"), Y: T.Tensor((2, 256, 256), "float32")):
        with T.Kernel(2, threads=256) as b:
            t, own = T.get_thread_binding(), T.alloc_local(256, "float32")
            for j in T.serial(256):
                own[j] = X[b, j, t] * 2
            for j in T.serial(256):
                Y[b, j, t] = own[255 - j] + own[0]

    x = integers(2, 256, 256)
    with pytest.warns(tilewright.KernelWarning, match="`own` does not fit in UB"):
        assert_gives(main, [x], 2 * (x[:, ::-1] + x[:, :1]))
