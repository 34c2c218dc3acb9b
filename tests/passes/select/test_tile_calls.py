"""Each kernel is checked against NumPy, on the reference interpreter and on the simulator."""

import numpy as np
import pytest
from kernels import assert_gives

import tilewright.language as T

rng = np.random.default_rng(2)


def check(step, inputs, wanted, **tolerance):
    """`step(y, *tiles)` on tiles that hold the inputs leaves `wanted` in a tile of zeros."""
    first, second, third = (*inputs, *inputs, *inputs)[:3]

    def like(array):
        return array.shape, array.dtype.name

    @T.prim_func
    def main(
        A: T.Tensor(*like(first)), B: T.Tensor(*like(second)), C: T.Tensor(*like(third)), Y: T.Tensor(*like(wanted))
    ):
        with T.Kernel(1, is_npu=True, threads=1):
            tiles = [T.alloc_ub(*like(array)) for array in inputs]
            y = T.alloc_ub(*like(wanted))
            for tensor, tile in zip((A, B, C), tiles, strict=False):
                T.copy(tensor, tile)
            T.clear(y)
            step(y, *tiles)
            T.copy(y, Y)

    assert_gives(main, [first, second, third], wanted, **tolerance)


def numbers(shape, dtype):
    return rng.integers(-9, 9, shape).astype(dtype)


@pytest.mark.parametrize(("count", "dtype"), [(256, "float16"), (77, "float32"), (128, "int32")])
def test_compare_packs_bits(count, dtype):
    a, b = numbers(count, dtype), numbers(count, dtype)

    def step(y, a, b):
        T.tile.compare(y[0, :], a, b, "GE")
        T.tile.compare(y[1, :], a, 2, "LT")

    check(step, [a, b], np.packbits([a >= b, a < 2], axis=1, bitorder="little"))


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_select_reads_packed_bits(dtype):
    a, b, mask = numbers(256, dtype), numbers(256, dtype), numbers(32, "uint8")
    bits = np.unpackbits(mask, bitorder="little")

    def step(y, a, b, mask):
        T.tile.select(y[0, :], mask, a, b, "VSEL_TENSOR_TENSOR_MODE")
        T.tile.select(y[1, :], mask, a, 5, "VSEL_TENSOR_SCALAR_MODE")
        T.tile.select(y[2, :], mask, a, b, "VSEL_CMPMASK_SPR")

    leading = np.resize(bits[: 256 // a.itemsize], 256)
    check(step, [a, b, mask], np.stack([np.where(bits, a, b), np.where(bits, a, 5), np.where(leading, a, b)]))


def test_gathers_in_place_by_block_by_index_and_by_pattern():
    a, order = np.arange(64, dtype=np.float32), rng.permutation(64).astype(np.uint32)

    def step(y, a, order, offsets):
        T.tile.gatherb(y[0, :], a, offsets[1, :], 1, 1, 8)
        T.tile.gather_mask(y[1, :], a, order)
        T.tile.gather_mask(y[2, 3:], a, "P1010")
        T.tile.gather(a, a, offsets[0, :], 0)
        T.copy(a, y[3, :])

    wanted = [a.reshape(8, 8)[order[:8] % 8].ravel(), order, np.pad(a[1::2], (3, 29)), order]
    check(step, [a, order, np.stack([order * 4, order % 8 * 32])], np.float32(wanted))


@pytest.mark.parametrize(
    ("count", "kept", "dtype"), [(32, 32, "float16"), (700, 700, "float32"), (2500, 10, "float32")]
)
def test_sorting_is_stable_and_gives_positions(count, kept, dtype):
    a = numbers(count + 5, dtype)
    order = np.argsort(-a[:count], kind="stable")[:kept]
    check(lambda y, a: T.tile.topk(y, a, kept, count), [a], np.stack([a[order], order], axis=1).astype(dtype).ravel())


def test_runs_of_records_are_sorted_and_merged():
    a, names = rng.permutation(96).astype(np.float32), np.arange(96, dtype=np.float32)

    def step(y, a, names):
        runs = T.alloc_ub((3, 64), "float32")
        T.tile.sort32(runs, a, names)
        T.tile.init_sort_buf(y, 192)
        T.tile.merge_sort(y, runs[0, :], runs[1, :], runs[2, :])

    check(step, [a, names.view(np.uint32)], np.stack([np.sort(a)[::-1], names[np.argsort(-a)]], axis=1).ravel())


def test_instructions_with_strides():
    a = numbers((2, 64), "float32")

    def step(y, a):
        T.tile.brcb(y[0, :], a[1, :], 1, 2, 16)
        T.tile.block_reduce_max(y[1, :], a, 2, 64, 1, 1, 8)
        T.tile.wholereducesum(y[2, :], a, 20, 2, 1, 1, 8)
        T.tile.wholereducemin(y[3, :], a, 64, 2, 3, 1, 8, "ORDER_ONLY_VALUE")
        T.tile.fill_experiment(y[4, :], 7, [0b101], 2, 1, 8)
        T.tile.sum_experiment(y[5, :], a, [2, 64, 9])
        T.tile.reduce_sum_mask_experiment(y[6, :], a, 5, 2, 8)

    wanted = np.zeros((7, 128), np.float32)
    wanted[0].reshape(8, 16)[:, :8] = a[1, :8, None]
    wanted[1, :16] = a.reshape(16, 8).max(axis=1)
    wanted[2, :2] = a[:, :20].sum(axis=1)
    wanted[3, [0, 3]] = a.min(axis=1)
    wanted[4, [0, 2, 64, 66]] = 7
    wanted[5, :2] = a[:, :9].sum(axis=1)
    wanted[6, 0] = a[:, :5].sum()
    check(step, [a], wanted)


def test_a_real_bit_mask_packs_elements():
    a, bits = numbers(64, "float32"), np.uint32([0xF0F0000F, 3, *[0] * 6])
    kept = a[np.unpackbits(bits.view(np.uint8), bitorder="little")[:64] == 1]
    wanted = np.pad(kept, (0, 64 - len(kept)))
    check(lambda y, a, bits: T.tile.gathermask_experiment(y, a, bits, True, 64, [1, 1, 8, 0], 0), [a, bits], wanted)


@pytest.mark.parametrize("by_block", [False, True])
def test_bilinear_interpolation(by_block):
    a, weights, blocks = numbers((16, 16), "float16"), numbers(32, "float16"), rng.integers(0, 16, 32)
    scale = weights.reshape(2, 2, 8, 1) if by_block else weights[:4].reshape(2, 2, 1, 1)
    check(
        lambda y, a, offsets, w: T.tile.bilinear_interpolation(y, a, offsets, w, 128, 2, by_block, 1, 128, 2),
        [a, np.uint32(blocks * 32), weights],
        (a[blocks].reshape(2, 2, 8, 16) * scale).sum(axis=1).ravel(),
    )
