import numpy as np
import pytest
from kernels import meaning

import tilewright
import tilewright.language as T
from tilewright.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32
from tilewright.reference import interpret
from tilewright.reference.arithmetic import convert


@pytest.mark.parametrize(
    ("name", "integers", "halves"),
    [
        ("cast_rint", [2, -2, 127], [2048, -2048, 2052]),
        ("cast_round", [3, -3, 127], [2050, -2050, 2052]),
        ("cast_floor", [2, -3, 127], [2048, -2050, 2050]),
        ("cast_ceil", [3, -2, 127], [2050, -2048, 2052]),
        ("cast_trunc", [2, -2, 127], [2048, -2048, 2050]),
        ("cast_odd", [3, -3, 127], [2050, -2050, 2050]),
    ],
)
def test_each_rounding(name, integers, halves):
    assert convert(np.float32([2.5, -2.5, 300]), FLOAT32, INT8, name).tolist() == integers
    assert convert(np.int32([2049, -2049, 2051]), INT32, FLOAT16, name).tolist() == halves


def test_a_parallel_statement_is_done_everywhere_before_the_next():
    @T.prim_func
    def main(Y: T.Tensor(8, "int32")):
        with T.Kernel(1):
            tile = T.alloc_shared(8, "int32")
            for i in T.Parallel(8):
                tile[i] = i
                Y[i] = tile[7 - i]

    assert meaning(main).tolist() == [7, 6, 5, 4, 3, 2, 1, 0]


def test_a_parallel_loop_that_accumulates_counts_every_point():
    @T.prim_func
    def main(Y: T.Tensor(2, "int32")):
        with T.Kernel(1):
            for i, j in T.Parallel(2, 4):
                Y[i] += j

    tilewright.compile(main).reference(y := np.zeros(2, np.int32))
    assert y.tolist() == [6, 6]


def handshake(vids):
    """The Cube's scope comes first, but has to wait for rows from the Vector cores."""

    @T.prim_func
    def main(W: T.Tensor((16, 16), "float16"), Y: T.Tensor((16, 16))):
        with T.Kernel(1, is_npu=True) as (_, vid):
            rows, both = T.alloc_ub((8, 16), "float16"), T.alloc_L1((16, 16), "float16")
            square = T.alloc_L0C((16, 16), "float32")
            with T.Scope("C"):
                T.wait_cross_flag(0)
                T.copy(W, both)
                T.gemm_v0(both, both, square, init=True)
                T.copy(square, Y)
            with T.Scope("V"):
                T.tile.fill(rows, vid + 1)
                T.copy(rows, W[vid * 8, 0])
                if vid < vids:
                    T.set_cross_flag("MTE3", 0)

    return main


def test_cores_wait_for_each_others_flags():
    assert meaning(handshake(2), np.zeros((16, 16), np.float16))[[0, 15], 0].tolist() == [24, 48]
    with pytest.raises(tilewright.KernelError, match=r"deadlock.*Cube core"):
        meaning(handshake(1), np.zeros((16, 16), np.float16))


def test_sync_all_holds_every_block():
    @T.prim_func
    def main(Y: T.Tensor((2, 3), "int32")):
        with T.Kernel(3, is_npu=True, threads=1) as block:
            Y[0, block] = block + 1
            T.sync_all()
            Y[1, block] = Y[0, 2 - block]

    assert meaning(main)[1].tolist() == [3, 2, 1]


def test_reaching_outside_a_tile_is_reported_at_its_line():
    @T.prim_func
    def main(at: T.int32):
        with T.Kernel(1):
            tile = T.alloc_shared(8, "float32")
            T.clear(tile[at : at + 4])

    with pytest.raises(tilewright.KernelError, match=r"out-of-bounds: element 8 is outside `tile`[^$]*T.clear"):
        interpret(main.kernel, {}, {main.kernel.params[0]: np.int32(6)})
