"""Products in every form, run on the simulator with its checker on. Inputs are small integers, so results are exact."""

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright import layouts

pytestmark = pytest.mark.usefixtures("chip")
ONLY_A2 = pytest.mark.parametrize("chip", ["A2"], indirect=True)
RNG = np.random.default_rng(0)


def numbers(shape, dtype):
    return RNG.integers(-4, 5, shape).astype({"bfloat16": ml_dtypes.bfloat16, "int4": "int8"}.get(dtype, dtype))


def total_type(dtype):
    return "int32" if dtype.startswith("int") else "float32"


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def matmul(shape, tile, dtype="float16", ta=False, tb=False, out=None, layout=None, **copy_out):
    (m, n, k), (bm, bn, bk) = shape, tile
    a_shape, b_shape = (k, m) if ta else (m, k), (n, k) if tb else (k, n)
    total = total_type(dtype)

    @T.prim_func
    def main(
        A: T.Tensor(a_shape, dtype), B: T.Tensor(b_shape, dtype, layout=layout), C: T.Tensor((m, n), out or total)
    ):
        with T.Kernel(T.ceildiv(n, bn), T.ceildiv(m, bm), threads=128) as (x, y):
            a = T.alloc_shared((bk, bm) if ta else (bm, bk), dtype)
            b = T.alloc_shared((bn, bk) if tb else (bk, bn), dtype)
            c = T.alloc_fragment((bm, bn), total)
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(k, bk), num_stages=2):
                T.copy(A[step * bk, y * bm] if ta else A[y * bm, step * bk], a)
                T.copy(B[x * bn, step * bk] if tb else B[step * bk, x * bn], b)
                T.gemm(a, b, c, transpose_A=ta, transpose_B=tb)
            T.copy(c, C[y * bm, x * bn], **copy_out)

    return main


def run(func, *args, reschedule=True):
    return tilewright.compile(func, out_idx=-1, pass_configs={"tilewright.reschedule": reschedule})(*args)


def check_matmul(shape, tile, dtype, ta, tb, reschedule=True):
    m, n, k = shape
    a, b = numbers((m, k), dtype), numbers((k, n), dtype)
    given = [np.ascontiguousarray(x.T if turned else x) for x, turned in ((a, ta), (b, tb))]
    if dtype == "int4":
        given = map(layouts.pack_int4, given)
    np.testing.assert_array_equal(run(matmul(shape, tile, dtype, ta, tb), *given, reschedule=reschedule), exact(a, b))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
@pytest.mark.parametrize(("ta", "tb"), [(False, False), (True, True)])
@pytest.mark.parametrize("reschedule", [True, False])
def test_tiles_and_tensors_of_odd_sizes(dtype, ta, tb, reschedule):
    check_matmul((83, 101, 131), (40, 40, 56), dtype, ta, tb, reschedule)


@pytest.mark.parametrize(
    ("shape", "tile", "dtype", "ta", "tb"),
    [
        ((1, 1, 1), (1, 1, 1), "float16", False, False),
        ((1, 300, 70), (128, 128, 64), "bfloat16", False, True),
        ((130, 260, 700), (128, 256, 320), "float16", True, False),  # five steps along K, in a loop
        ((16, 1100, 80), (16, 1100, 80), "float16", False, False),  # too wide for L0B
        ((1100, 16, 80), (1100, 16, 40), "float32", False, True),  # too tall for L0A
        ((20, 20, 66000), (32, 32, 2048), "int8", False, True),  # a row pitch beyond ND-to-NZ's field
    ],
)
def test_extreme_shapes(shape, tile, dtype, ta, tb):
    check_matmul(shape, tile, dtype, ta, tb)


@ONLY_A2
@pytest.mark.parametrize("tb", [False, True])
def test_int4(tb):
    check_matmul((70, 100, 200), (48, 80, 128), "int4", False, tb)


@pytest.mark.parametrize("chip", ["950"], indirect=True)
def test_the_950_names_the_chips_that_have_int4():
    with pytest.raises(tilewright.CompileError, match=r"(?s)has no matmul of int4 and int4.*910B"):
        tilewright.lower(matmul((64, 64, 64), (64, 64, 64), "int4"))


def test_sizes_known_only_at_the_call():
    kernel = tilewright.compile(matmul([T.symbolic(name) for name in "mnk"], (128, 128, 64)), out_idx=-1)
    for m, n, k in [(1, 1, 1), (130, 257, 321), (3, 20, 66000)]:
        a, b = numbers((m, k), "float16"), numbers((k, n), "float16")
        np.testing.assert_array_equal(kernel(a, b), exact(a, b))


def test_weights_packed_in_nz_skip_the_conversion():
    a, b = numbers((50, 80), "float16"), numbers((80, 112), "float16")
    kernel = tilewright.compile(matmul((50, 112, 80), (32, 64, 32), layout="zN"), out_idx=-1)
    np.testing.assert_array_equal(kernel(a, layouts.pack_nz(b)), exact(a, b))
    assert "DataCopyParams" in kernel.get_kernel_source()


@pytest.mark.parametrize(
    ("dtype", "out", "options", "expected"),
    [
        ("float16", "bfloat16", {"enable_relu": True}, lambda c: np.maximum(c, 0).astype(ml_dtypes.bfloat16)),
        ("int8", "float16", {"scale": 0.375}, lambda c: (c * 0.375).astype(np.float16)),
        ("int8", "int8", {"scale": 1.5}, lambda c: np.clip(np.rint(c * 1.5), -128, 127)),
        ("float16", "uint8", {"scale": 2.0}, lambda c: np.clip(c * 2, 0, 255)),
    ],
)
def test_fixpipe_converts_on_the_way_out(dtype, out, options, expected):
    a, b = numbers((33, 64), dtype), numbers((64, 50), dtype)
    kernel = tilewright.compile(matmul((33, 50, 64), (32, 32, 64), dtype, out=out, **options), out_idx=-1)
    np.testing.assert_array_equal(kernel(a, b).astype(np.float64), expected(exact(a, b)).astype(np.float64))
    assert "Cast" not in kernel.get_kernel_source()


@pytest.mark.parametrize(("chip", "dtype"), [("A2", "int8"), ("A2", "int4"), ("950", "int8")], indirect=["chip"])
def test_bias_and_a_scale_for_each_channel(dtype):
    m, n, k = 20, 600, 128

    @T.prim_func
    def main(
        A: T.Tensor((m, k), dtype),
        B: T.Tensor((n, k), dtype),
        Bias: T.Tensor((n,), "int32"),
        Scale: T.Tensor((n,), "uint64"),
        C: T.Tensor((m, n), "float16"),
    ):
        with T.Kernel(2, threads=128) as x:
            a, b = T.alloc_shared((m, 64), dtype), T.alloc_shared((320, 64), dtype)
            bias = T.alloc_shared((320,), "int32")
            c = T.alloc_fragment((m, 320), "int32")
            T.copy(Bias[x * 320], bias)
            for step in T.serial(2):
                T.copy(A[0, step * 64], a)
                T.copy(B[x * 320, step * 64], b)
                T.gemm(a, b, c, transpose_B=True, clear_accum=step == 0, bias=bias)
            T.copy(c, C[0, x * 320], scale=Scale[x * 320 : x * 320 + 320])

    a, b, bias, scale = numbers((m, k), dtype), numbers((n, k), dtype), numbers(n, "int32"), RNG.integers(1, 9, n) / 8
    pack = layouts.pack_int4 if dtype == "int4" else np.asarray
    result = run(main, pack(a), pack(b), bias, layouts.pack_scales(scale))
    np.testing.assert_array_equal(result, ((exact(a, b.T) + bias) * scale).astype(np.float16))


def test_float16_bias_straight_from_global_memory():
    @T.prim_func
    def main(A: T.Tensor((24, 24), "float16"), Bias: T.Tensor((24,), "float16"), C: T.Tensor((24, 24), "float32")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((24, 24), "float16"), T.alloc_fragment((24, 24), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True, bias=Bias)
            T.copy(c, C)

    a, bias = numbers((24, 24), "float16"), numbers(24, "float16")
    np.testing.assert_array_equal(run(main, a, bias), exact(a, a) + bias)


@ONLY_A2
def test_two_of_four_sparse_weights():
    m, n, k = 40, 200, 1280

    @T.prim_func
    def main(
        A: T.Tensor((m, k), "int8"),
        Values: T.Tensor((n, k // 2), "int8"),
        Index: T.Tensor((k // 64, 8 * n), "uint8"),
        C: T.Tensor((m, n), "int32"),
    ):
        with T.Kernel(2, threads=128) as x:
            a, values = T.alloc_shared((m, 640), "int8"), T.alloc_shared((128, 320), "int8")
            index, c = T.alloc_shared((10, 1024), "uint8"), T.alloc_fragment((m, 128), "int32")
            for step in T.Pipelined(2, num_stages=2):
                T.copy(A[0, step * 640], a)
                T.copy(Values[x * 128, step * 320], values)
                T.copy(Index[step * 10, x * 1024], index)
                T.gemm_sp(a, values, index, c, init=step == 0)
            T.copy(c, C[0, x * 128])

    kept = RNG.permuted(np.broadcast_to([1, 1, 0, 0], (n, k // 4, 4)), axis=-1).reshape(n, k)
    a, weights = numbers((m, k), "int8"), numbers((n, k), "int8") * kept
    np.testing.assert_array_equal(run(main, a, *layouts.pack_sparse(weights)), exact(a, weights.T))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_parts_of_tiles_in_every_memory(dtype):
    total = total_type(dtype)

    @T.prim_func
    def main(A: T.Tensor((2, 64, 3, 64), dtype), B: T.Tensor((64, 64), dtype), C: T.Tensor((2, 64, 64), total)):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_L1((2, 64, 64), dtype), T.alloc_L1((64, 64), dtype)
            left, right = T.alloc_L0A((64, 64), dtype), T.alloc_L0B((64, 64), dtype)
            c = T.alloc_L0C((2, 64, 64), total)
            T.copy(A[:, :, 1, :], a)
            T.copy(B[0:7, :], b[0:7, :])
            T.copy(B[7:64, 0:32], b[7:64, 0:32])
            T.copy(B[7:64, 32:64], b[7:64, 32:64])
            T.clear(c)
            T.gemm(a[1, 5:37, 32:64], b[32:64, :], c[0, 16:48, :])
            T.copy(a[0, :, 0:32], left[:, 32:64], transpose=False)
            T.copy(a[0, 0:32, :], left[:, 0:32], transpose=True)
            T.copy(b, right)
            T.mma(left[:, 32:64], right[0:32, 32:64], c[1, :, 0:32])
            T.mma(left[:, 0:32], right[32:64, 0:32], c[1, :, 32:64])
            T.copy(c, C)

    a, b = numbers((2, 64, 3, 64), dtype), numbers((64, 64), dtype)
    expected = np.zeros((2, 64, 64))
    expected[0, 16:48] = exact(a[1, 5:37, 1, 32:], b[32:])
    expected[1] = np.hstack([exact(a[0, :, 1, :32], b[:32, 32:]), exact(a[0, :32, 1].T, b[32:, :32])])
    with pytest.warns(tilewright.KernelWarning, match="parts of tiles in L0"):
        np.testing.assert_array_equal(run(main, a, b), expected)


def test_rows_and_depth_of_run_time_length():
    @T.prim_func
    def main(
        A: T.Tensor((64, 96), "float16"),
        B: T.Tensor((96, 48), "float16"),
        m: T.int32,
        k: T.int32,
        C: T.Tensor((64, 48), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 96), "float16"), T.alloc_shared((96, 48), "float16")
            c = T.alloc_fragment((64, 48), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a[0:m, 0:k], b[0:k, :], c[0:m, :], clear_accum=True)
            T.copy(c[0:m, :], C[0:m, :])

    kernel = tilewright.compile(main)
    a, b = numbers((64, 96), "float16"), numbers((96, 48), "float16")
    for m, k in [(1, 1), (37, 50), (64, 96), (20, 0), (0, 5)]:
        c = np.full((64, 48), 7, np.float32)
        kernel(a, b, m, k, c)
        np.testing.assert_array_equal(c, np.vstack([exact(a[:m, :k], b[:k]), np.full((64 - m, 48), 7)]))


def test_a_result_goes_back_to_l1_and_is_added_atomically():
    @T.prim_func
    def main(A: T.Tensor((30, 32), "float16"), C: T.Tensor((40, 40), "float32")):
        with T.Kernel(3, threads=128):
            a, square = T.alloc_L1((40, 32), "float16"), T.alloc_L1((40, 40), "float16")
            c = T.alloc_L0C((40, 40), "float32")
            T.copy(A[0, 0], a, pad_value=1)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            T.copy(c, square, enable_relu=True)
            T.gemm(square, square, c, clear_accum=True)
            T.atomic_add(C[0, 0], c)

    a, c = numbers((30, 32), "float16"), np.ones((40, 40), np.float32)
    tilewright.compile(main)(a, c)
    padded = np.vstack([a, np.ones((10, 32))])
    square = np.maximum(exact(padded, padded.T), 0)
    np.testing.assert_array_equal(c, 1 + 3 * exact(square, square))


def test_a_load_that_transposes():
    @T.prim_func
    def main(A: T.Tensor((40, 24), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_L1((32, 48), "float16"), T.alloc_L0C((32, 32), "float32")
            T.copy(A[0, 0], a, transpose=True)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    a = numbers((40, 24), "float16")
    np.testing.assert_array_equal(run(main, a), np.pad(exact(a.T, a), (0, 8)))
    assert "__cube__" in tilewright.lower(main).kernel_source


def product_of_parts(parts, dtype="float16"):
    total = total_type(dtype)

    @T.prim_func
    def main(A: T.Tensor((64, 64), dtype), C: T.Tensor((64, 64), total)):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_L1((64, 64), dtype), T.alloc_L0C((64, 64), total)
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            T.gemm(*parts(a, c))
            T.copy(c, C)

    return main


AWKWARD_PARTS = [
    (lambda a, c: (a[:, 8:40], a[0:32, :], c), "multiple of 16, and 8 is not"),
    (lambda a, c: (a[:, 0:64:2], a[0:32, :], c), "with no step"),
    (lambda a, c: (a[0:24, :], a, c[0:24, :]), "16 rows of `c` at a time, and those after this part are in use"),
    (lambda a, c: (a[0:16, :], a, c[8:24, :]), "starting at a multiple of 16 rows"),
]


@pytest.mark.parametrize("parts", [parts for parts, _ in AWKWARD_PARTS])
def test_parts_that_do_not_line_up_with_fractals_go_through_ub(parts):
    a = numbers((64, 64), "float16")
    expected = exact(a, a)
    left, right, total = parts(a, expected)
    total += exact(left, right)
    with pytest.warns(tilewright.KernelWarning, match="does not line up"):
        np.testing.assert_array_equal(run(product_of_parts(parts), a), expected)


@pytest.mark.parametrize(("parts", "message"), AWKWARD_PARTS)
def test_such_parts_are_refused_in_a_kernel_that_is_synchronised_by_hand(parts, message):
    with pytest.raises(tilewright.CompileError, match=message):
        tilewright.lower(product_of_parts(parts), pass_configs={"tl.ascend_auto_sync": False})


def test_pieces_spliced_into_l1_at_any_column():
    @T.prim_func
    def main(A: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, is_npu=True) as (_, _):
            a, c = T.alloc_L1((32, 32), "float16"), T.alloc_L0C((32, 32), "float32")
            T.copy(A[:, 0:27], a[:, 5:32])
            T.copy(A[:, 27:32], a[:, 0:5])
            T.gemm_v0(a, a, c, init=True)
            T.copy(c, C)

    a = numbers((32, 32), "float16")
    with pytest.warns(tilewright.KernelWarning, match="does not line up"):
        np.testing.assert_array_equal(run(main, a), exact(np.roll(a, 5, 1), np.roll(a, 5, 1)))


@ONLY_A2
def test_a_left_operand_of_int4_cannot_be_transposed():
    with pytest.raises(tilewright.CompileError, match="cannot transpose a left operand of int4"):
        tilewright.lower(product_of_parts(lambda a, c: (a, a, c, True), "int4"))
