"""Empty, aliased, misaligned, borrowed and very large arrays are right, or are refused by name."""

import numpy as np
import pytest
from vector_add import vector_add

import tilewright
import tilewright.language as T
from tilewright import blas, ops


def both_ways(func, **options):
    kernel = tilewright.compile(func, **options)
    return kernel, kernel.reference


def product(M, N, K):
    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float16")):
        with T.Kernel(T.ceildiv(N, 16), T.ceildiv(M, 16)) as (bx, by):
            a, b = T.alloc_shared((16, 16), "float16"), T.alloc_shared((16, 16), "float16")
            acc = T.alloc_fragment((16, 16), "float32")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, 16), num_stages=2):
                T.copy(A[by * 16, k * 16], a)
                T.copy(B[k * 16, bx * 16], b)
                T.gemm(a, b, acc)
            T.copy(acc, C[by * 16, bx * 16])

    return main


@pytest.mark.parametrize("sizes", [(0, 4, 4), (4, 0, 4), (2, 3, 0)])
@pytest.mark.parametrize("symbolic", [False, True])
def test_an_empty_product(sizes, symbolic):
    M, N, K = sizes
    for run in both_ways(product(*(map(T.symbolic, "MNK") if symbolic else sizes))):
        run(np.ones((M, K), np.float16), np.ones((K, N), np.float16), c := np.ones((M, N), np.float16))
        assert not c.any()


def test_every_twin_of_a_written_array_is_the_same_tensor():
    @T.prim_func
    def main(A: T.Tensor(64), B: T.Tensor(64), C: T.Tensor(64)):
        with T.Kernel(1, is_npu=True, threads=1):
            for step in T.Pipelined(7, num_stages=2):
                for i in T.Parallel(8):
                    C[step * 8 + 8 + i] = A[step * 8 + i] + B[step * 8 + i]

    for run in both_ways(main):
        locked = (x := np.ones(64, np.float32)).view()
        locked.flags.writeable = False
        run(locked, x, x)
        np.testing.assert_array_equal(x, 2 ** (np.arange(64) // 8))


def test_packed_values_are_changed_in_place():
    @T.prim_func
    def main(A: T.Tensor(128, "int4"), B: T.Tensor(128, "int4")):
        with T.Kernel(1, is_npu=True, threads=1):
            tile = T.alloc_ub(64, "int4")
            T.copy(A[0:64], tile)
            T.copy(tile, B[64:128])

    for run in both_ways(main):
        run(x := np.arange(64, dtype=np.uint8), x)
        np.testing.assert_array_equal(x, np.arange(64) % 32)


def misaligned(values):
    array = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def test_routines_read_and_write_misaligned_arrays():
    x = np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(ops.gelu(misaligned(x)), ops.gelu(x))
    blas.scal(2.0, y := misaligned(x))
    blas.axpy(misaligned(x), y, incx=-1)
    np.testing.assert_array_equal(y, 2 * x + x[::-1])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_subclass_of_ndarray_is_its_plain_values():
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    np.testing.assert_array_equal(ops.gelu(np.matrix(x)), ops.gelu(x))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_tensor_whose_memory_is_not_its_values_is_named():
    torch = pytest.importorskip("torch")
    kernel, plain = vector_add(4), torch.ones(4)
    with pytest.raises(ValueError, match=r"B is a negated view.*resolve_neg"):
        kernel(plain, torch.ones(4, dtype=torch.cfloat).conj().imag, plain)
    with pytest.raises(ValueError, match="x must be a dense tensor"):
        ops.gelu(torch.nested.nested_tensor([plain]))
    with pytest.raises(ValueError, match="A must be a tensor with memory of its own"):
        torch.vmap(lambda row: kernel(row, plain, plain))(torch.ones(2, 4))
    with pytest.raises(ValueError, match="y is broadcast"):
        blas.axpy(plain, torch.ones(1).expand(4))


def huge(*shape, dtype=np.int8):
    """Zeros but for the end of the last rows. Pages that nothing touches cost nothing."""
    try:
        array = np.zeros(shape, dtype)
    except MemoryError:
        pytest.skip("this machine does not overcommit memory")
    corner = np.atleast_2d(array)[-16:, -64:]
    corner[...] = np.arange(corner.size).reshape(corner.shape) % 101 + 1
    return array


LONG = 2**32 + 77


@pytest.mark.parametrize("n", [LONG, T.symbolic("n")], ids=["constant", "symbolic"])
def test_both_ends_of_a_tensor_of_over_four_thousand_million_elements(n):
    @T.prim_func
    def main(A: T.Tensor(n, "int8"), Page: T.Tensor(1, "int32"), B: T.Tensor(n, "int8")):
        with T.Kernel(1):
            tile = T.alloc_shared(64, "int8")
            T.copy(A[n - 64], tile)
            T.copy(tile, B[0])
            B[64] = A[n - 1]
            for i in T.Parallel(64):
                B[Page[0] * 1024 + 13 + i] = A[n - 64 + i]

    a = huge(LONG)
    for run in both_ways(main):
        run(a, np.int32([2**22]), b := huge(LONG))
        np.testing.assert_array_equal([b[:64], b[-64:]], [a[-64:]] * 2)
        assert b[64] == a[-1]


def test_rows_further_apart_than_a_copy_can_step():
    def corner(pitch):
        @T.prim_func
        def main(A: T.Tensor((2, pitch), "int8"), B: T.Tensor((2, 64), "int8")):
            with T.Kernel(1, is_npu=True, threads=1):
                tile = T.alloc_ub((2, 64), "int8")
                T.copy(A[0, pitch - 64], tile)
                T.copy(tile, B)

        return tilewright.compile(main, out_idx=-1)

    far, near, any_pitch = huge(2, LONG), huge(2, 2**32 - 5), corner(T.symbolic("pitch"))
    np.testing.assert_array_equal(corner(LONG)(far), far[:, -64:])
    np.testing.assert_array_equal(any_pitch(near), near[:, -64:])
    with pytest.raises(ValueError, match=r"(?s)rows of A .* less than 2\^32.*T.copy\(A.*sizes constant"):
        any_pitch(far)


def test_a_product_at_the_far_corners_of_very_large_matrices():
    M, K, R, N = map(T.symbolic, "MKRN")

    @T.prim_func
    def main(A: T.Tensor((M, K), "int8"), C: T.Tensor((R, N), "int32")):
        with T.Kernel(1):
            a, acc = T.alloc_shared((16, 64), "int8"), T.alloc_fragment((16, 16), "int32")
            T.copy(A[M - 16, K - 64], a)
            T.gemm(a, a, acc, transpose_B=True, clear_accum=True)
            T.copy(acc, C[T.max(R - 16, 0), N - 16])

    for run in both_ways(main):
        for a, c in (
            (huge(2**22 + 7, 1024), huge(2**21 + 7, 1024, dtype=np.int32)),
            (huge(17, 2**28), huge(2, 2**30 - 64, dtype=np.int32)),
        ):
            run(a, c)
            rows = a[-16:, -64:].astype(np.int32)
            np.testing.assert_array_equal(c[-16:, -16:], (rows @ rows.T)[: len(c)])
