import numpy as np
from kernels import assert_gives, integers

import tilewright.language as T


def test_numbers_in_lists_keep_the_values_that_they_had():
    @T.prim_func
    def main(X: T.Tensor(5, "int32"), Y: T.Tensor(5, "int32")):
        with T.Kernel(1):
            x = T.alloc_shared(5, "int32")
            T.copy(X, x)
            listed, pair, named, grown = [x[0]], (x[1] + 1, 0), {"third": x[2]}, []
            comprehended = [x[i] for i in range(4)]
            grown.append(x[3])
            for last in [x[4]]:
                T.fill(x, 9)
                Y[4] = last
            Y[0], Y[1], Y[2], Y[3] = listed[0], pair[0], named["third"], grown[0] + comprehended[3]

    assert_gives(main, [np.int32([1, 2, 3, 4, 5])], [1, 3, 3, 8, 5])


def test_an_element_in_a_list_is_still_a_corner():
    @T.prim_func
    def main(A: T.Tensor((32, 16), "float16"), C: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            a, acc = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float32")
            T.clear(acc)
            for source, operand in [(A[0, 0], a[0, 0]), (A[16, 0], a[0, 0])]:
                T.copy(source, a)
                T.gemm(operand, operand, acc)
            T.copy(acc, C)

    a = integers(32, 16, dtype="float16")
    assert_gives(main, [a], a[:16] @ a[:16] + a[16:] @ a[16:])


def test_an_index_that_cannot_fit_a_typed_integer_is_not_cut_down():
    @T.prim_func
    def main(X: T.Tensor(2, "int32"), U: T.Tensor(2, "uint32"), Y: T.Tensor((2, 2), "int64")):
        with T.Kernel(1):
            for i in T.serial(2):
                Y[0, i], Y[1, i] = i * 2**32 + X[i], i - 1 < U[i]

    assert_gives(main, [np.int32([1, 2]), np.uint32([5, 5])], [[1, 2**32 + 2], [1, 1]])
