"""Coarsened grids and loops give the values of the kernel as written, and what cannot be coarsened says why."""

import numpy as np
import pytest

import tilewright
import tilewright.language as T

RNG = np.random.default_rng(0)


def numbers(*shape, dtype="float16"):
    return RNG.integers(-4, 5, shape).astype(dtype)


def matmul(m, n, k, tile=(128, 128, 64), stages=2, grid=None, steps=None, epilogue=None):
    bm, bn, bk = tile
    columns, rows = grid or (T.ceildiv(n, bn), T.ceildiv(m, bm))
    steps = steps or (0, T.ceildiv(k, bk))

    @T.prim_func
    def main(A: T.Tensor((m, k), "float16"), B: T.Tensor((k, n), "float16"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(columns, rows, threads=128) as (x, y):
            a, b = T.alloc_shared((bm, bk), "float16"), T.alloc_shared((bk, bn), "float16")
            c = T.alloc_fragment((bm, bn), "float32")
            T.clear(c)
            for step in T.Pipelined(steps[0], steps[1], num_stages=stages):
                T.copy(A[y * bm, step * bk], a)
                T.copy(B[step * bk, x * bn], b)
                T.gemm(a, b, c)
            if epilogue is not None:
                for i, j in T.Parallel(bm, bn):
                    c[i, j] = epilogue(c[i, j], y * bm + i, x * bn + j)
            T.copy(c, C[y * bm, x * bn])

    return main


def test_a_large_matmul_gets_the_tiles_of_a_hand_written_one():
    kernel = tilewright.compile(matmul(4096, 4096, 4096))
    assert "c is now 128x256" in kernel.explain()
    assert "a is now 128x256, b is now 256x256" in kernel.explain()
    assert "unitFlag" in kernel.get_kernel_source()


@pytest.mark.parametrize(("size", "reschedule"), [(512, True), (4096, False)])
def test_small_problems_and_the_switch_keep_the_declared_tiles(size, reschedule):
    kernel = tilewright.compile(matmul(size, size, size), pass_configs={"tilewright.reschedule": reschedule})
    assert kernel.address_map["a"].size == 2 * 128 * 64 * 2


@pytest.mark.parametrize(
    ("options", "memory"), [({"tile": (256, 256, 64)}, "L0C"), ({"tile": (128, 128, 256), "stages": 5}, "L1")]
)
def test_without_rescheduling_tiles_that_do_not_fit_are_an_error(options, memory):
    with pytest.raises(tilewright.CompileError, match=f"{memory} buffer size exceeded"):
        tilewright.lower(matmul(4096, 4096, 4096, **options), pass_configs={"tilewright.reschedule": False})


def test_a_ragged_matmul_needs_no_padding():
    kernel = tilewright.compile(matmul(1301, 1088, 1856, tile=(32, 32, 32)), out_idx=-1)
    a, b = numbers(1301, 1856), numbers(1856, 1088)
    np.testing.assert_array_equal(kernel(a, b), a.astype("float32") @ b.astype("float32"))
    assert "Coarsened the grid" in kernel.explain() and "Coarsened the loop" in kernel.explain()
    assert "Fill" not in kernel.get_kernel_source()


def test_lanes_beyond_the_grid_and_the_loop_touch_nothing():
    kernel = tilewright.compile(matmul(1400, 1400, 1400, tile=(32, 32, 32), grid=(37, 41), steps=(3, 40)))
    a, b, c = numbers(1400, 1400), numbers(1400, 1400), np.full((1400, 1400), 7, "float32")
    kernel(a, b, c)
    expected = np.full_like(c, 7)
    expected[: 41 * 32, : 37 * 32] = a[: 41 * 32, 96:1280].astype("float32") @ b[96:1280, : 37 * 32].astype("float32")
    np.testing.assert_array_equal(c, expected)
    assert "Coarsened the grid" in kernel.explain() and "Coarsened the loop" in kernel.explain()


def test_an_epilogue_that_knows_its_place_is_merged_along():
    func = matmul(900, 1000, 1100, tile=(32, 32, 32), epilogue=lambda c, row, column: c * 2 + T.float32(column - row))
    kernel = tilewright.compile(func, out_idx=-1)
    a, b = numbers(900, 1100), numbers(1100, 1000)
    expected = 2 * (a.astype("float32") @ b.astype("float32")) + np.arange(1000) - np.arange(900)[:, None]
    np.testing.assert_array_equal(kernel(a, b), expected)
    assert "Coarsened the grid" in kernel.explain()


def test_a_grid_of_one_dimension_is_unfolded():
    @T.prim_func
    def main(A: T.Tensor((1280, 1280), "float16"), C: T.Tensor((1280, 1280), "float32")):
        with T.Kernel(40 * 40, is_npu=True) as (cid, _):
            row, column = cid // 40 * 32, cid % 40 * 32
            a, b = T.alloc_L1((64, 32), "float16"), T.alloc_L1((32, 64), "float16")
            c = T.alloc_L0C((32, 32), "float32")
            for step in T.serial(20):
                T.copy(A[step * 64, row], a)
                T.copy(A[column, step * 64], b)
                T.gemm_v0(a, b, c, transpose_A=True, transpose_B=True, init=step == 0)
            T.copy(c, C[row, column])

    kernel, a = tilewright.compile(main, out_idx=-1), numbers(1280, 1280)
    np.testing.assert_array_equal(kernel(a), a.T.astype("float32") @ a.T.astype("float32"))
    assert "Coarsened the grid" in kernel.explain()


def guarded_add(n, limit):
    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32"), C: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 256), threads=128) as x:
            for i in T.Parallel(256):
                at = x * 256 + i
                if at < limit:
                    C[at] = A[at] + B[at]

    return main


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("spared", [0, 700])
def test_a_guarded_add_moves_tens_of_kib_at_a_time(symbolic, spared):
    size = T.symbolic("n") if symbolic else 2_000_003
    kernel = tilewright.compile(guarded_add(size, size - spared))
    assert max(place.size for place in kernel.address_map.values()) >= 16 * 1024
    for n in (1, 1000, 300_007) if symbolic else (size,):
        a, b, c = numbers(n, dtype="float32"), numbers(n, dtype="float32"), np.full(n, 99, "float32")
        kernel(a, b, c)
        np.testing.assert_array_equal(c, np.where(np.arange(n) < n - spared, a + b, 99))


@pytest.mark.parametrize("shape", [(200,), (1, 200)])
def test_a_softmax_takes_several_rows_in_a_block(shape):
    @T.prim_func
    def main(X: T.Tensor((5003, 200), "float32"), Y: T.Tensor((5003, 200), "float32")):
        with T.Kernel(5003, threads=128) as row:
            x = T.alloc_shared(shape, "float32")
            peak, total = T.alloc_fragment((1,), "float32"), T.alloc_fragment((1,), "float32")
            lead = T.meta_var((0,) * (len(shape) - 1))
            T.copy(X[row, 0], x)
            T.reduce_max(x, peak, dim=-1)
            for j in T.Parallel(200):
                x[(*lead, j)] = T.exp(x[(*lead, j)] - peak[0])
            T.reduce_sum(x, total, dim=-1)
            scale = 1 / total[0]
            for j in T.Parallel(200):
                Y[row, j] = x[(*lead, j)] * scale

    kernel, x = tilewright.compile(main, out_idx=-1), RNG.standard_normal((5003, 200), "float32")
    np.testing.assert_allclose(kernel(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    assert "blocks along row are done at once" in kernel.explain()


def test_blocks_that_reduce_along_the_axis_that_would_grow_are_left_alone():
    @T.prim_func
    def main(X: T.Tensor((4096 * 256,), "float32"), Y: T.Tensor((4096,), "float32")):
        with T.Kernel(4096, threads=128) as x:
            part, total = T.alloc_shared((256,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X[x * 256], part)
            T.reduce_sum(part, total, dim=0)
            T.copy(total, Y[x])

    kernel, x = tilewright.compile(main, out_idx=-1), numbers(4096 * 256, dtype="float32")
    np.testing.assert_array_equal(kernel(x), x.reshape(-1, 256).sum(1))
    assert "a reduction runs along the axis that would grow" in kernel.explain()


@pytest.mark.parametrize("lag", [0, 1])
def test_steps_are_merged_unless_one_reads_what_another_wrote(lag):
    @T.prim_func
    def main(X: T.Tensor((513 * 64,), "float32")):
        with T.Kernel(1, threads=128):
            part = T.alloc_shared((64,), "float32")
            for step in T.serial(511):
                T.copy(X[step * 64], part)
                for i in T.Parallel(64):
                    part[i] = part[i] + 1
                T.copy(part, X[(step + lag) * 64])

    kernel, x = tilewright.compile(main), np.zeros(513 * 64, "float32")
    kernel(x)
    np.testing.assert_array_equal(x[::64], [*range(512), 0] if lag else [1] * 511 + [0, 0])
    assert ("an iteration may use what another wrote" if lag else "Coarsened the loop") in kernel.explain()


def test_an_operand_that_every_block_shares_stays_in_l1():
    kernel = tilewright.compile(matmul(100, 60_032, 448), out_idx=-1)
    a, b = numbers(100, 448), numbers(448, 60_032)
    np.testing.assert_array_equal(kernel(a, b), a.astype("float32") @ b.astype("float32"))
    assert "a is loaded once and stays in L1" in kernel.explain()


@pytest.mark.parametrize(("M", "split_k", "fetched", "copied"), [(1301, 1, 0, 2), (1301, 2, 0, 2), (None, 1, 2, 0)])
def test_the_vector_cores_realign_operands_with_misaligned_rows(M, split_k, fetched, copied):
    kernel = tilewright.compile(
        matmul(M or T.symbolic("M"), 1111, 1777), out_idx=-1, pass_configs={"tilewright.split_k": split_k}
    )
    a, b = numbers(1301, 1777), numbers(1777, 1111)
    np.testing.assert_array_equal(kernel(a, b), a.astype("float32") @ b.astype("float32"))
    assert kernel.explain().count("so the Vector cores fetch them") == fetched
    assert kernel.explain().count("so it is copied whole first") == copied
