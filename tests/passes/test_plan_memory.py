"""Addresses: reuse where it is safe and needed, and overflow messages with the numbers."""

import itertools

import pytest
from kernels import assert_gives, integers, refused
from matmul import matmul

import tilewright
import tilewright.language as T


def phases(columns):
    """Every iteration needs `scale`, though it is last named early on. `late` can take the loop's bytes."""

    @T.prim_func
    def main(X: T.Tensor((4, 2, columns), "float32"), Y: T.Tensor((2, columns), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            scale, x = T.alloc_ub((columns,), "float32"), T.alloc_ub((columns,), "float32")
            square, total = T.alloc_ub((columns,), "float32"), T.alloc_ub((columns,), "float32")
            late = T.alloc_ub((columns,), "float32")
            T.copy(X[3, vid, :], scale)
            T.tile.fill(total, 0.0)
            for step in T.serial(3):
                T.copy(X[step, vid, :], x)
                T.tile.mul(x, x, scale)
                T.tile.mul(square, x, x)
                T.tile.add(total, total, square)
            T.copy(X[0, vid, :], late)
            T.tile.sub(late, total, late)
            T.copy(late, Y[vid, :])

    return main


def as_declared(**sizes):
    return tilewright.lower(
        matmul.__wrapped__(4096, 4096, 4096, **sizes), pass_configs={"tilewright.reschedule": False}
    )


def sharing(tiles):
    pairs = itertools.combinations(tiles.items(), 2)
    return {(m, n) for (m, a), (n, b) in pairs if a.offset < b.offset + b.size and b.offset < a.offset + a.size}


def test_fresh_space_is_used_while_there_is_some():
    tiles = tilewright.lower(phases(1001)).address_map
    assert not sharing(tiles)
    assert all(tile.offset % 32 == 0 for tile in tiles.values())


def test_dead_bytes_are_reused_but_not_those_that_the_next_iteration_reads():
    columns = 11_000
    shared = sharing(tilewright.lower(phases(columns)).address_map)
    assert shared and all("late" in pair and "total" not in pair for pair in shared)
    x = integers(4, 2, columns)
    assert_gives(phases(columns), [x], ((x[:3] * x[3]) ** 2).sum(0) - x[0])


def test_nothing_is_reused_when_planning_is_off():
    with refused("UB buffer size exceeded(.|\n)*turning memory planning on", at="T.alloc_ub"):
        tilewright.lower(phases(12_500), pass_configs={"tl.ascend_memory_planning": False})


def test_l1_overflow_gives_the_bytes_and_a_tiling_that_fits():
    with pytest.raises(tilewright.CompileError) as caught:
        as_declared(block_K=512, stages=3)
    message = str(caught.value)
    for part in ("L1 buffer size exceeded", "786432 bytes", "524288 bytes", "131072 bytes (128 KiB) x 3 stages"):
        assert part in message
    assert "`a` as 128x256, `b` as 256x128 would fit" in message and "num_stages=2" in message
    assert "a = T.alloc_shared" in message
    assert matmul(4096, 4096, 4096, block_K=256, stages=3).address_map["a"].memory == "L1"


def test_an_accumulator_beyond_l0c_is_refused():
    with refused("L0C buffer size exceeded.*262144", at="T.alloc_fragment"):
        as_declared(block_M=256, block_N=256)


@pytest.mark.parametrize(
    ("address", "message"), [(196600 // 32 * 32, "UB buffer size exceeded"), (20, "multiples? of 32")]
)
def test_a_bad_pin_is_refused(address, message):
    with pytest.raises(tilewright.CompileError, match=message):

        @tilewright.jit
        @T.prim_func
        def main(Y: T.Tensor((64,), "float32")):
            with T.Kernel(1, is_npu=True):
                y = T.alloc_ub((64,), "float32")
                T.annotate_address({y: address})
                T.tile.fill(y, 0.0)
                T.copy(y, Y)
