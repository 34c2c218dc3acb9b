"""Kernels whose values depend on the compiler keeping to the language's meaning where the hardware's differs."""

import numpy as np
import pytest
from kernels import assert_gives, calls, integers, refused
from row_kernels import softmax
from snippets import numpy_type

import tilewright
import tilewright.language as T


def halves(*shape, seed=0):
    return integers(*shape, dtype="float16", seed=seed)


def times(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


# Views of the Cube's tiles


@pytest.mark.parametrize("shape", [(2, 16, 32), (4, 8, 32), (16, 64), (1024,)])
@pytest.mark.filterwarnings("ignore:.* does not line up with the Cube")
def test_an_operand_is_dense_rows_in_any_shape(shape, chip):
    @T.prim_func
    def main(A: T.Tensor(shape, "float16"), B: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared(shape, "float16"), T.alloc_shared((32, 32), "float16")
            acc = T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(T.reshape(a, (32, 32)), b, acc, clear_accum=True)
            T.copy(acc, C)

    a, b = halves(2, 32, 32)
    assert_gives(main, [a.reshape(shape), b], times(a, b))
    assert bool(calls(tilewright.lower(main).kernel_source, "DataCopyPad")) == (shape[-1] != 32)  # by way of UB


@pytest.mark.parametrize("shape", [(4, 8, 32), (16, 64)])
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.filterwarnings("ignore:.* does not line up with the Cube")
def test_an_accumulator_is_dense_rows_in_any_shape(shape, scaled):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor(shape, "float32")):
        with T.Kernel(1, threads=128):
            a, acc = T.alloc_shared((32, 32), "float16"), T.alloc_fragment(shape, "float32")
            T.copy(A, a)
            T.clear(acc)
            T.gemm(a, a, T.reshape(acc, (32, 32)))
            if scaled:
                for i, j in T.Parallel(8, 128):
                    T.reshape(acc, (8, 128))[i, j] *= i
            T.copy(acc, C)

    a = halves(32, 32)
    wanted = times(a, a).reshape(8, 128) * (np.arange(8)[:, None] if scaled else 1)
    assert_gives(main, [a], wanted.reshape(shape))


@pytest.mark.filterwarnings("ignore:.* does not line up with the Cube")
def test_one_tile_is_multiplied_in_two_shapes():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32"), D: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((32, 32), "float16")
            c, d = T.alloc_fragment((32, 32), "float32"), T.alloc_fragment((16, 16), "float32")
            wide = T.reshape(a, (16, 64))
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            T.gemm(wide, wide, d, transpose_B=True, clear_accum=True)
            T.copy(c, C)
            T.copy(d, D)

    a = halves(32, 32)
    assert_gives(main, [a], times(a, a), times(a.reshape(16, 64), a.reshape(16, 64).T))


def test_a_stack_of_operands_is_loaded_as_one_matrix():
    @T.prim_func
    def main(A: T.Tensor((64, 32), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=128):
            both, c = T.alloc_shared((2, 32, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            T.copy(A, T.reshape(both, (64, 32)))
            T.gemm(both[0, :, :], both[1, :, :], c, clear_accum=True)
            T.copy(c, C)

    a = halves(64, 32)
    assert_gives(main, [a], times(a[:32], a[32:]))


def test_a_grouped_query_load_is_folded_into_rows_and_padded():
    @T.prim_func
    def main(
        Q: T.Tensor((13, 8, 32), "float16"), W: T.Tensor((32, 32), "float16"), Out: T.Tensor((13, 8, 32), "float32")
    ):
        with T.Kernel(2, 2, threads=128) as (t, g):
            q, w = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            acc = T.alloc_fragment((32, 32), "float32")
            T.copy(Q[t * 8 : t * 8 + 8, g * 4 : g * 4 + 4, :], q)
            T.copy(W, w)
            T.gemm(q, w, acc, clear_accum=True)
            T.copy(acc, Out[t * 8 : t * 8 + 8, g * 4 : g * 4 + 4, :])

    q, w = halves(13, 8, 32), halves(32, 32)
    assert_gives(main, [q, w], times(q, w))


def test_data_may_not_pass_between_pinned_operands_of_two_shapes():
    @T.prim_func
    def main(A: T.Tensor((16, 64), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, is_npu=True):
            wide = T.alloc_L1((16, 64), "float16")
            square = T.alloc_L1((32, 32), "float16")
            c = T.alloc_L0C((32, 32), "float32")
            T.annotate_address({wide: 0, square: 0})
            T.copy(A, wide)
            T.gemm(square, square, c, clear_accum=True)
            T.copy(c, C)

    with refused("is pinned over `wide`", at="alloc_L1"):
        tilewright.lower(main)


# Nothing is written outside a region


def first_rows(pinned):
    @T.prim_func
    def main(
        A: T.Tensor((32, 32), "float16"), n: T.int32, C: T.Tensor((32, 32), "float32"), V: T.Tensor((2, 64), "float32")
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, c, u = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32"), T.alloc_ub((64,), "float32")
            if pinned:
                T.annotate_address({c: 0})
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            T.gemm(a[:n, :], a, c[:n, :])
            T.copy(c, C)
            T.fill(u, 1.0)
            T.copy(u, V[vid, :])

    return main


@pytest.mark.filterwarnings("ignore:.* does not line up with the Cube")
def test_a_matmul_of_some_rows_leaves_the_others_alone_beside_vid():
    a = halves(32, 32)
    assert_gives(first_rows(False), [a, 5], times(a, a) * (1 + (np.arange(32) < 5))[:, None], np.ones((2, 64)))


def test_in_a_pinned_accumulator_it_stops_unless_the_rows_are_whole_fractals():
    a = halves(32, 32)
    assert_gives(first_rows(True), [a, 16], times(a, a) * (1 + (np.arange(32) < 16))[:, None], np.ones((2, 64)))
    with pytest.raises(tilewright.KernelError, match=r"(?s)c\[:n, :\].*writes 16 rows of `c` at a time"):
        tilewright.compile(first_rows(True), out_idx=[2, 3])(a, 5)


def spliced(pinned):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32"), V: T.Tensor((2, 64), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, c, u = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32"), T.alloc_ub((64,), "float32")
            if pinned:
                T.annotate_address({a: 0})
            T.copy(A, a)
            T.copy(A[:, 0:5], a[:, 16:21])
            T.gemm(a, a, c, clear_accum=True)
            T.copy(c, C)
            T.fill(u, 1.0)
            T.copy(u, V[vid, :])

    return main


@pytest.mark.filterwarnings("ignore:.* does not line up with the Cube")
@pytest.mark.filterwarnings("ignore:two cores store the same values")
def test_a_ragged_load_keeps_its_neighbours_or_is_refused():
    a = halves(32, 32)
    patched = np.hstack([a[:, :16], a[:, :5], a[:, 21:]])
    assert_gives(spliced(False), [a], times(patched, patched), np.ones((2, 64)))
    with refused("writes 16 columns of `a` at a time.*because it is pinned", at="T.copy(A[:, 0:5]"):
        tilewright.lower(spliced(True))


def shifted(array, row, column):
    """The array's own shape from that corner on, with zeros outside it."""
    return np.pad(array, 64)[64 + row :, 64 + column :][: len(array), : array.shape[1]]


def test_copies_through_ub_stop_at_the_near_edge_of_a_tensor(chip):
    @T.prim_func
    def main(
        X: T.Tensor((8, 24), "float32"),
        At: T.Tensor((2,), "int32"),
        Y: T.Tensor((8, 24), "float32"),
        Z: T.Tensor((8, 24), "float32"),
    ):
        with T.Kernel(1):
            x = T.alloc_shared((8, 24), "float32")
            T.copy(X[At[0], At[1]], x)
            T.copy(x, Y)
            T.copy(X, x)
            T.copy(x, Z[At[0], At[1]])

    kernel, x = tilewright.compile(main), integers(8, 24)
    for corner in [(0, 0), (-3, 0), (2, -5), (-7, -23), (-8, 1), (1, -40)]:
        y, z = np.full((2, 8, 24), 0, np.float32)
        kernel(x, np.array(corner, np.int32), y, z)
        np.testing.assert_array_equal(y, shifted(x, *corner))
        np.testing.assert_array_equal(z, shifted(x, -corner[0], -corner[1]))


def test_the_cube_stops_at_the_near_edge_too(chip):
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), row: T.int32, C: T.Tensor((2, 32, 32), "float32")):
        with T.Kernel(2, threads=128) as block:
            a, b = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            c = T.alloc_fragment((32, 32), "float32")
            T.copy(A[row, 0], a)
            T.copy(A[0, block * 4 - 3], b)
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C[block, row, 0])

    kernel, a = tilewright.compile(main), halves(32, 32)
    for row in (0, -5, -32):
        c = np.zeros((2, 32, 32), np.float32)
        kernel(a, row, c)
        wanted = [shifted(times(shifted(a, row, 0), shifted(a, 0, column)), -row, 0) for column in (-3, 1)]
        np.testing.assert_array_equal(c, wanted)


# A grid-wide barrier


@pytest.mark.parametrize("switches", [{}, {"tl.ascend_auto_cross_core_sync": False}])
def test_the_compilers_hand_offs_stay_ordered_beside_a_barrier(switches, chip):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, acc = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.sync_all()
            T.gemm(a, a, acc, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                acc[i, j] += 1
            T.copy(acc, C)
            T.sync_all()

    a = halves(64, 64)
    np.testing.assert_array_equal(tilewright.compile(main, out_idx=-1, pass_configs=switches)(a), times(a, a) + 1)


def test_each_scope_may_have_its_own_half_of_a_barrier():
    @T.prim_func
    def main(
        A: T.Tensor((32, 32), "float16"),
        W: T.Tensor((32, 32), "float16"),
        P: T.Tensor((32, 32), "float32"),
        C: T.Tensor((32, 32), "float32"),
    ):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, c = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32")
            x, y = T.alloc_ub((16, 32), "float16"), T.alloc_ub((16, 32), "float32")
            with T.Scope("C"):
                T.sync_all()
                T.copy(W, a)
                T.gemm(a, a, c, clear_accum=True)
                T.copy(c, P)
            with T.Scope("V"):
                T.copy(A[vid * 16, 0], x)
                T.copy(x, W[vid * 16, 0])
                T.sync_all()
                T.copy(P[vid * 16, 0], y)
                T.copy(y, C[vid * 16, 0])

    a = halves(32, 32)
    assert_gives(main, [a], a, times(a, a), times(a, a))


# Division


def divided(dtype, then=lambda x: x, divisor=lambda d: d):
    @T.prim_func
    def main(A: T.Tensor((64, 256), "float32"), D: T.Tensor((64,), "float32"), B: T.Tensor((64, 256), dtype)):
        with T.Kernel(1):
            t, d = T.alloc_shared((64, 256), "float32"), T.alloc_shared((64,), "float32")
            T.copy(A, t)
            for i in T.Parallel(64):
                d[i] = divisor(D[i])
            for i, j in T.Parallel(64, 256):
                t[i, j] /= d[i]
            for i, j in T.Parallel(64, 256):
                B[i, j] = then(t[i, j])

    return main


def multiplies_rows(func, **switches):
    return "reciprocal" in tilewright.compile(func, pass_configs=switches).explain()


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_an_exact_quotient_is_exact(dtype):
    d, q = np.arange(1, 65, dtype=np.float32), np.tile(np.arange(256, dtype=np.float32), (64, 1))
    assert_gives(divided(dtype, T.floor, T.sqrt), [d[:, None] * q, d * d], q)


def test_a_subnormal_divisor_divides():
    d, q = np.full(64, 2.0**-140, np.float32), np.tile(np.arange(256, dtype=np.float32), (64, 1))
    assert_gives(divided("float16"), [d[:, None] * q, d], q)


def test_a_reciprocal_needs_both_proofs_or_fast_math():
    assert multiplies_rows(divided("float16", divisor=T.sqrt))
    assert not multiplies_rows(divided("float16"))
    assert not multiplies_rows(divided("float32", divisor=T.sqrt))
    assert not multiplies_rows(divided("float16", lambda x: x - 1, T.sqrt))
    assert multiplies_rows(divided("float32"), **{"tilewright.fast_math": True})
    assert multiplies_rows(divided("float32"), **{"tl.enable_fast_math": True})


def test_a_softmax_that_is_stored_in_16_bits_keeps_its_reciprocal():
    assert multiplies_rows(softmax.__wrapped__(64, 4096, dtype="float16"))
    assert not multiplies_rows(softmax.__wrapped__(64, 4096))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_subnormal_operands_keep_their_values(dtype, chip):
    @T.prim_func
    def main(X: T.Tensor((64,), dtype), Y: T.Tensor((64,), dtype), Out: T.Tensor((7, 64), dtype)):
        with T.Kernel(1):
            for i in T.Parallel(64):
                x, y = X[i], Y[i]
                Out[0, i], Out[1, i], Out[2, i], Out[3, i] = x / y, T.sqrt(x), T.rsqrt(x), T.log(x)
                Out[4, i], Out[5, i], Out[6, i] = T.log2(x), T.pow(x, 0.25), T.atan2(x, y)

    sizes = [2.0**-130, 3 * 2.0**-129, 2.0**-126, 1e-30, 1e-5, 0.75, 0, np.inf]
    x, y = (side.reshape(64).astype(numpy_type(dtype)) for side in np.meshgrid(sizes, sizes))
    a, b = x.astype(np.float64), y.astype(np.float64)
    with np.errstate(all="ignore"):
        wanted = np.array([a / b, a**0.5, a**-0.5, np.log(a), np.log2(a), a**0.25, np.arctan2(a, b)], np.float32)
    assert_gives(main, [x, y], wanted, rtol=1e-5 if dtype == "float32" else 2**-8, atol=2.0**-125)


def test_a_misaligned_load_over_the_vector_cores_halves_is_refused():
    """Both cores would make the load, and one of them could do so before the other has written its half."""

    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            a, half = T.alloc_L1((32, 32), "float16"), T.alloc_ub((16, 32), "float16")
            acc = T.alloc_L0C((32, 32), "float32")
            T.copy(A[vid * 16, 0], half)
            T.copy(half, a[vid * 16 : vid * 16 + 16, :])
            T.copy(A[0:1, 0:4], a[20:21, 6:10])
            T.gemm(a, a, acc, clear_accum=True)
            T.copy(acc, C)

    with refused("multiple of 16 columns", at="T.copy(A[0:1"):
        tilewright.lower(main)
