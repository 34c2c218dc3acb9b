"""The closing sentence names the true cause and its line, and doing what it says makes the kernel faster."""

import numpy as np
import pytest

import tilewright
import tilewright.language as T

CORES = 40


def by_hand(body):
    """A kernel with tiles of its own on each Vector core, which the compiler does not reschedule."""

    @T.prim_func
    def main(A: T.Tensor((CORES, 1 << 18), "float32"), B: T.Tensor((CORES, 8192), "float32")):
        with T.Kernel(CORES, threads=1, is_npu=True) as core:
            tile = T.alloc_ub((8192,), "float32")
            T.clear(tile)
            body(A, core, tile)
            T.copy(tile, B[core, :])

    return tilewright.compile(main, out_idx=-1, pass_configs={"tilewright.reschedule": False}).estimate()


def summed(width, step, count):
    @T.macro
    def body(A, core, tile):
        part = T.alloc_ub((width,), "float32")
        for k in T.serial(count):
            T.copy(A[core, k * step : k * step + width], part)
            T.tile.add(tile[:width], tile[:width], part)

    return by_hand(body)


@T.macro
def from_memory(A, core, tile):
    total = T.alloc_var("float32", init=0.0)
    for k in T.serial(8192):
        total = total * 0.5 + A[core, k]
    tile[0] = total


@T.macro
def from_a_tile(A, core, tile):
    total = T.alloc_var("float32", init=0.0)
    T.copy(A[core, :8192], tile)
    for k in T.serial(8192):
        total = total * 0.5 + tile[k]
    tile[0] = total


def test_small_copies():
    slow = summed(64, 256, 1024)
    assert "copies of only 256 bytes" in slow.bottleneck
    assert "`T.copy(A[core, k * step" in slow.bottleneck
    assert summed(4096, 16384, 16).time_us < slow.time_us / 2


def test_single_elements():
    slow, better = by_hand(from_memory), by_hand(from_a_tile)
    assert "scalar unit" in slow.bottleneck
    assert "single elements of global memory" in slow.bottleneck
    assert "copying them into a tile" in slow.bottleneck
    assert better.time_us < slow.time_us / 1.5
    assert "single elements of tiles" in better.bottleneck
    assert "+ tile[k]`" in better.bottleneck


def test_reading_again():
    @T.prim_func
    def main(A: T.Tensor((CORES, 1 << 16), "float32"), B: T.Tensor((CORES, 16384), "float32")):
        with T.Kernel(CORES, threads=1, is_npu=True) as core:
            tile = T.alloc_ub((16384,), "float32")
            for k in T.serial(64):
                T.copy(A[core, k % 4 * 16384], tile)
            T.copy(tile, B[core, :])

    assert "`A` is read 16.0 times over" in tilewright.compile(main, out_idx=-1).estimate().bottleneck


def test_blocks_that_are_launched_but_have_no_work_count_as_idle():
    @T.prim_func
    def main(A: T.Tensor((CORES, 1 << 22), "float32"), B: T.Tensor((CORES, 8192), "float32")):
        with T.Kernel(CORES, threads=1, is_npu=True) as core:
            tile = T.alloc_ub((8192,), "float32")
            if core < 3:
                for k in T.serial(512):
                    T.copy(A[core, k * 8192], tile)
                    T.copy(tile, B[core, :])

    assert tilewright.compile(main).estimate().bottleneck.startswith("Only 3 of the 40 Vector cores have work")


def test_the_compilers_warning_takes_the_place_of_advice_that_cannot_help():
    @T.prim_func
    def main(Ids: T.Tensor((8192,), "int32"), Next: T.Tensor((128,), "int32"), Place: T.Tensor((8192,), "int32")):
        with T.Kernel(64, threads=128) as bx:
            for i in T.Parallel(128):
                Place[bx * 128 + i] = T.atomic_add(Next[Ids[bx * 128 + i]], 1, return_prev=True)

    with pytest.warns(tilewright.KernelWarning):
        kernel = tilewright.compile(main, out_idx=-1)
    said = kernel.estimate(Ids=np.zeros(8192, np.int32)).bottleneck
    assert "the compiler warned" in said
    assert "more blocks" not in said
