"""Copies between parts of tiles that no single instruction can make."""

import numpy as np
import pytest

import tilewright
import tilewright.language as T

A = np.random.default_rng(0).integers(-9, 9, (32, 32)).astype(np.float16)
EYE = np.eye(32, dtype=np.float16)
Square = T.Tensor((32, 32), "float16")


def test_an_accumulator_is_read_with_steps_and_from_any_column():
    @T.prim_func
    def main(X: Square, E: Square, Out: T.Tensor((7, 21), "float32")):
        with T.Kernel(1, threads=128):
            x, e = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            acc = T.alloc_fragment((32, 32), "float32")
            T.copy(X, x)
            T.copy(E, e)
            T.gemm(x, e, acc, clear_accum=True)
            T.copy(acc[3:17:2, 5:26], Out)

    np.testing.assert_array_equal(tilewright.compile(main, out_idx=-1)(A, EYE), A[3:17:2, 5:26])


def splice(column, from_accumulator):
    @T.prim_func
    def main(X: Square, E: Square, Out: Square):
        with T.Kernel(1, threads=128):
            x, e = T.alloc_L1((32, 32), "float16"), T.alloc_L1((32, 32), "float16")
            acc, ub = T.alloc_L0C((32, 32), "float32"), T.alloc_ub((32, 32), "float16")
            T.copy(X, x)
            T.copy(E, e)
            T.gemm(e, e, acc, clear_accum=True)
            T.copy(E, ub)
            source = T.meta_var(acc if from_accumulator else ub)
            T.copy(source[:, 0:7], x[:, column : column + 7])
            T.gemm(x, e, acc, clear_accum=True)
            T.copy(acc, Out)

    return main


@pytest.mark.parametrize(("column", "from_accumulator"), [(16, True), (16, False), (3, False)])
@pytest.mark.filterwarnings("ignore:.* does not line up with the Cube")
def test_a_narrow_piece_in_an_operand_leaves_its_neighbours(column, from_accumulator):
    expected = A.copy()
    expected[:, column : column + 7] = EYE[:, :7]
    np.testing.assert_array_equal(tilewright.compile(splice(column, from_accumulator), out_idx=-1)(A, EYE), expected)


def test_a_misplaced_piece_is_refused_in_a_schedule_by_hand():
    with pytest.raises(tilewright.CompileError, match="not at column 3"):
        tilewright.lower(splice(3, False), pass_configs={"tl.ascend_auto_sync": False})


def test_a_transposed_store_stops_at_the_edge_of_a_tensor_smaller_than_the_tile():
    @T.prim_func
    def main(X: Square, E: Square, Out: T.Tensor((3, 32), "float16")):
        with T.Kernel(1, threads=128):
            x, e = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            acc = T.alloc_fragment((32, 32), "float32")
            T.copy(X, x)
            T.copy(E, e)
            T.gemm(x, e, acc, clear_accum=True)
            T.copy(acc, Out[0, 0], transpose=True)

    np.testing.assert_array_equal(tilewright.compile(main, out_idx=-1)(A, EYE), A.T[:3])


@pytest.mark.filterwarnings("ignore:.* does not line up with the Cube")
def test_a_bias_may_start_at_any_column():
    @T.prim_func
    def main(X: Square, E: Square, Bias: T.Tensor((40,), "float32"), Out: Square):
        with T.Kernel(1, threads=128):
            x, e = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            bias, acc = T.alloc_shared((40,), "float32"), T.alloc_fragment((32, 32), "float32")
            T.copy(X, x)
            T.copy(E, e)
            T.copy(Bias, bias)
            T.gemm(x, e, acc, bias=bias[3:35])
            T.copy(acc, Out)

    bias = np.arange(40, dtype=np.float32)
    np.testing.assert_array_equal(tilewright.compile(main, out_idx=-1)(A, EYE, bias), A + bias[3:35])
