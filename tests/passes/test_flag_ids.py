"""An author's flag id that the chip lacks is given a free one."""

import pytest
from kernels import integers, refused

import tilewright
import tilewright.language as T

BY_HAND = {"tl.ascend_auto_sync": False}


def through_ub(first, others=()):
    @T.prim_func
    def main(X: T.Tensor((2, 2, 64), "float32"), Y: T.Tensor((2, 2, 64), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            x = T.alloc_ub((2, 64), "float32")
            T.init_flag({"mte2": {"mte3": list(others)}})
            for row in T.serial(2):
                T.copy(X[vid, row, :], x[row, :])
                T.set_flag("mte2", "mte3", first + row)
            for row in T.serial(2):
                T.wait_flag("mte2", "mte3", first + row)
                T.copy(x[row, :], Y[vid, row, :])
            T.clear_flag({"mte2": {"mte3": list(others)}})

    return main


def test_run_time_ids_get_those_that_the_author_leaves_free():
    x = integers(2, 2, 64)
    with pytest.warns(tilewright.KernelWarning) as caught:
        kernel = tilewright.compile(through_ub(8, others=(0, 2)), out_idx=[1], pass_configs=BY_HAND)
    assert {"8 from MTE2 to MTE3, so the free id 1", "9 from MTE2 to MTE3, so the free id 3"} <= {
        str(each.message).removeprefix("The chip has no event id ").removesuffix(" takes its place.") for each in caught
    }
    assert (kernel(x) == x).all()


@pytest.mark.filterwarnings("ignore:The event ids from 6 up")
def test_it_is_an_error_if_none_is_free():
    with refused("no event id 8 from MTE2 to MTE3, and too few", at="T.set_flag"):
        tilewright.lower(through_ub(8, others=range(7)))
