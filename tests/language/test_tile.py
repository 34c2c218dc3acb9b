import numpy as np
import pytest
from kernels import assert_gives, meaning, refused

import tilewright.language as T

A, B = np.random.default_rng(1).integers(1, 50, (2, 8, 16)).astype(np.float32)


def on_tiles(step, shape=(8, 16), dtype="float32"):
    """A kernel in which `step(y, a, b)` changes a tile of zeros."""

    @T.prim_func
    def main(A: T.Tensor((8, 16)), B: T.Tensor((8, 16)), Y: T.Tensor(shape, dtype)):
        with T.Kernel(1, is_npu=True, threads=1):
            a, b, y = T.alloc_ub((8, 16), "float32"), T.alloc_ub((8, 16), "float32"), T.alloc_ub(shape, dtype)
            T.copy(A, a)
            T.copy(B, b)
            T.clear(y)
            step(y, a, b)
            T.copy(y, Y)

    return main


def placed(where, values):
    result = np.zeros((8, 16))
    result[where] = values
    return result


@pytest.mark.parametrize(
    ("step", "wanted"),
    [
        (lambda y, a, b: T.tile.sub(y, 60, a), 60 - A),
        (lambda y, a, b: T.tile.mul(y, a, b[2, 3]), A * B[2, 3]),
        (lambda y, a, b: T.tile.add(y[:, 8:], a[:, :8], b[:, ::2]), placed(np.s_[:, 8:], A[:, :8] + B[:, ::2])),
        (lambda y, a, b: T.tile.neg(y[0:2, :], a[:, 0:4]), placed(np.s_[:2], -A[:, :4].reshape(2, 16))),
        (lambda y, a, b: T.tile.clamp(y, a, 9, 20, 21), np.pad(A.clip(9, 20).ravel()[:21], (0, 107)).reshape(8, 16)),
        (lambda y, a, b: T.tile.broadcast(y, a[3, :]), np.tile(A[3], (8, 1))),
        (lambda y, a, b: T.tile.broadcast(y, a[0, 0:8]), np.tile(A[0, :8, None], 16)),
        (lambda y, a, b: T.tile.broadcast(y[:, :8], a[0, :8], axis=1), placed(np.s_[:, :8], A[0, :8, None])),
        (lambda y, a, b: T.tile.transpose(y[:, :8], a[:, 8:]), placed(np.s_[:, :8], A[:, 8:].T)),
        (lambda y, a, b: T.tile.row_expand_mul(y, a, b[0, :8]), A * B[0, :8, None]),
        (lambda y, a, b: T.tile.arith_progression(y, 3, 2, 128), 3 + 2 * np.arange(128).reshape(8, 16)),
        (lambda y, a, b: (T.copy(b, y), T.tile.axpy(y, a, 2)), B + 2 * A),
        (lambda y, a, b: T.reduce_max(a, y[1, :], dim=0), placed(1, A.max(axis=0))),
        (lambda y, a, b: T.reduce_sum(a, y, -1, [3, 5]), placed(np.s_[0, :3], A[:3, :5].sum(axis=1))),
        (lambda y, a, b: (T.tile.neg(a, a), T.reduce_absmax(a, y[:, 2])), placed(np.s_[:, 2], A.max(axis=1))),
    ],
)
def test_what_an_operation_means(step, wanted):
    np.testing.assert_array_equal(meaning(on_tiles(step), A, B), wanted)


def test_the_dequantisation_scale_applies_to_later_conversions():
    def step(y, a, b):
        whole = T.alloc_ub((8, 16), "int32")
        T.tile.cast(whole, a, "CAST_RINT", 128)
        T.set_deq_scale(0.25)
        T.tile.cast(y, whole, "CAST_NONE", 128)

    assert_gives(on_tiles(step, dtype="float16"), [A, B], A / 4)


def test_a_run_time_count_stops_at_the_end_of_its_slice():
    kernel = on_tiles(lambda y, a, b: T.tile.abs(y[6, :], a[6, :], T.int32(b[0, 0]) + 20))
    assert_gives(kernel, [A, B], placed(6, A[6]))


def test_what_a_reduction_leaves_of_a_fresh_tile_is_zero():
    def step(y, a, b):
        T.reduce_max(a, fresh := T.alloc_ub(16, "float32"))
        T.copy(fresh, y[0, :])

    assert_gives(on_tiles(step), [A, B], placed(np.s_[0, :8], A.max(axis=1)))


def test_what_a_pattern_leaves_is_kept_or_else_zero():
    def step(y, a, b):
        fresh = T.alloc_ub((8, 16), "float32")
        T.tile.gather_mask(fresh, a, "P0101")
        T.tile.gather_mask(b, a, "P1010")
        T.tile.add(y, fresh, b)

    assert_gives(on_tiles(step), [A, B], np.vstack([(A[:, ::2] + A[:, 1::2]).reshape(4, 16), B[4:]]))


@pytest.mark.parametrize(
    ("step", "pattern"),
    [
        (lambda y, a, b: T.tile.exp(y, a[0, :]), "128 elements.*has 16"),
        (lambda y, a, b: T.tile.add(y, a, b[0:2, :]), "128 elements.*only 32"),
        (lambda y, a, b: T.tile.add(y, a, T.alloc_ub((8, 16), "float16")), "float32 and .* float16"),
        (lambda y, a, b: T.tile.bitwise_and(y, a, b), "needs integer tiles"),
        (lambda y, a, b: T.tile.cast(y, a, "NEAREST"), "CAST_RINT"),
        (lambda y, a, b: T.tile.broadcast(y, a[0, :5]), r"\(5,\) cannot be broadcast to \(8, 16\)"),
        (lambda y, a, b: T.reduce_sum(a, y, dim=2), "`dim` is 2"),
        (lambda y, a, b: T.reduce_sum(a, y[0, :4]), r"gives shape \(8,\)"),
        (lambda y, a, b: T.gemm(a, b, y), "8 x 16.*8 x 16"),
        (lambda y, a, b: T.tile.sort(y, a, 128), "needs 1024 bytes"),
    ],
)
def test_shapes_and_types_are_checked(step, pattern):
    with refused(pattern, "step(y, a, b)"):
        on_tiles(step)


def test_ceildiv_rounds_up_whatever_the_signs():
    @T.prim_func
    def main(X: T.Tensor((4, 2), "int32"), Y: T.Tensor((4,), "int32")):
        with T.Kernel(1):
            for i in T.serial(4):
                Y[i] = T.ceildiv(X[i, 0], X[i, 1])

    assert_gives(main, [np.int32([[7, 2], [7, -2], [-7, -2], [-6, -2]])], [4, -3, 4, 3])
    assert T.ceildiv(6, -2) == -3
