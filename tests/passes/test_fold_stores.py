import numpy as np
import pytest
from kernels import assert_gives, integers

import tilewright
import tilewright.language as T


def relu_through_a_tile(read_again):
    @T.prim_func
    def main(A: T.Tensor((50, 50), "float16"), C: T.Tensor((2, 50, 50), "float16")):
        with T.Kernel(1, threads=128):
            a, staged = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.copy(A[0, 0], a)
            T.gemm(a, a, acc, clear_accum=True)
            T.copy(acc, C[0, 0, 0])
            for i, j in T.Parallel(64, 64):
                acc[i, j] = T.max(acc[i, j], 0)
            T.copy(acc, staged)
            T.copy(staged, C[1, 0, 0])
            if read_again:
                T.copy(acc, C[0, 0, 0])

    return main


@pytest.mark.parametrize("read_again", [False, True])
def test_relu_and_cast_go_into_fixpipe_unless_their_result_is_read_again(read_again):
    a, func = integers(50, 50), relu_through_a_tile(read_again)
    clipped = np.maximum(a @ a, 0)
    assert_gives(func, [a.astype(np.float16)], np.stack([clipped if read_again else a @ a, clipped]))
    assert ("__cube__" in tilewright.lower(func).kernel_source) != read_again


def test_a_store_that_is_read_back_is_still_made():
    Result = T.Tensor((64, 64), "float32")

    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), C: Result, D: Result):
        with T.Kernel(1):
            a, acc = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, acc, clear_accum=True)
            T.copy(acc, C)
            T.copy(C, D)

    a = integers(64, 64, dtype="float16")
    assert_gives(main, [a], a @ a, a @ a)
