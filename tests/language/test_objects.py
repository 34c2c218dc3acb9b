import numpy as np
import pytest

import tilewright
import tilewright.language as T


@T.meta_class
class Marker:
    def __init__(self, tensor):
        self.tensor = tensor

    def mark(self, row, column, value):
        if row >= 0:
            self.tensor[row, column] = value

    @T.inline
    def doubled(self, value):
        return value * 2 if value > 0 else 0


@pytest.mark.parametrize("column_major", [True, False])
def test_a_scheduler_visits_each_tile_once_in_bands(column_major, chip):
    shape = (3, 5) if column_major else (5, 3)

    @T.prim_func
    def main(Order: T.Tensor(shape, "int32")):
        with T.Kernel(2) as block:
            tiles, marker = T.PersistentTileScheduler(*shape, 2, 2, column_major), Marker(Order)
            tiles.init(block)
            while tiles.valid():
                marker.mark(tiles.m_idx, tiles.n_idx, marker.doubled(tiles.current_iter) + block)
                tiles.next_tile()

    kernel = tilewright.compile(main, out_idx=0, pass_configs={"tilewright.advise": False})
    wanted = np.array([[0, 1, 6, 7, 12], [2, 3, 8, 9, 13], [4, 5, 10, 11, 14]])
    for got in (kernel(), kernel.reference()):
        np.testing.assert_array_equal(got, wanted if column_major else wanted.T)


def test_var_makes_and_recognises_a_symbolic_size():
    n = T.Var("n", "int32")
    assert [isinstance(each, T.Var) for each in (n, T.dynamic("m"), n + 1, 4)] == [True, True, False, False]
