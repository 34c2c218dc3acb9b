import numpy as np
from kernels import assert_gives

import tilewright.language as T


def test_a_loop_written_core_by_core_hands_over_through_the_callers_tensor():
    @T.prim_func
    def main(Slot: T.Tensor((16, 16), "float16"), Y: T.Tensor((3, 16, 16))):
        with T.Kernel(1, is_npu=True) as (_, vid):
            rows, both = T.alloc_ub((8, 16), "float16"), T.alloc_L1((16, 16), "float16")
            square = T.alloc_L0C((16, 16), "float32")
            for step in T.serial(3):
                T.copy(Slot, both)
                T.gemm_v0(both, both, square, init=True)
                T.copy(square, Y[step, 0, 0])
                T.tile.fill(rows, step + 1)
                T.copy(rows, Slot[vid * 8, 0])

    assert_gives(main, [np.zeros((16, 16), np.float16)], np.ones((3, 16, 16)) * [[[16]], [[64]], [[144]]])
