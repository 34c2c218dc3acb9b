import numpy as np
import pytest
from kernels import assert_gives, integers

import tilewright
import tilewright.language as T
from tilewright.language.builder import build, enter, let, when


@pytest.mark.filterwarnings("ignore:.* one element at a time")
def test_a_list_of_steps_becomes_one_fused_kernel():
    n, steps = T.symbolic("n"), [T.abs, lambda x: x + 1, T.sqrt]

    def body(X, gain, Y):
        with enter(T.Kernel(T.ceildiv(n, 256))) as bx, enter(T.Parallel(256)) as i:
            x = value = let("x", X[bx * 256 + i])
            for step in steps:
                value = step(value)
            Y[bx * 256 + i] = value
            with when(x < 0):
                Y[bx * 256 + i] = value * gain

    x = integers(1000)
    func = build("fused", {"X": T.Tensor(n), "gain": T.float32, "Y": T.Tensor(n)}, body)
    assert_gives(func, [x, -2.0], np.sqrt(abs(x) + 1) * np.where(x < 0, -2, 1), rtol=1e-6)


def test_tiles_loops_and_variables():
    def body(A, B, C, Steps):
        with enter(T.Kernel(1)):
            a, b = T.alloc_shared((16, 16), "float16"), T.alloc_shared((16, 16), "float16")
            acc, steps = T.alloc_fragment((16, 16), "float32"), T.alloc_var("int32")
            T.clear(acc)
            with enter(T.Pipelined(3, num_stages=2)) as k:
                T.copy(A[0, k * 16], a)
                T.copy(B[k * 16, 0], b)
                T.gemm(a, b, acc)
                steps[0] += 1
            T.copy(acc, C)
            Steps[0] = steps

    a, b = integers(16, 48, dtype="float16"), integers(48, 16, dtype="float16")
    inputs = {"A": T.Tensor(a.shape, "float16"), "B": T.Tensor(b.shape, "float16")}
    func = build("matmul", {**inputs, "C": T.Tensor((16, 16)), "Steps": T.Tensor(1, "int32")}, body)
    assert_gives(func, [a, b], a @ b, [3])


def test_a_value_from_a_block_that_has_ended_is_refused():
    def body(Y):
        with enter(T.Kernel(1)):
            with enter(T.serial(4)) as i:
                Y[i] = 0
            Y[0] = i

    with pytest.raises(tilewright.CompileError, match="belongs to a block that has ended"):
        build("late", {"Y": T.Tensor(4)}, body)
