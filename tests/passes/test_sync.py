"""Flags and barriers: all that are needed on every path, and no others."""

import re

import numpy as np
import pytest
from kernels import assert_gives, integers
from matmul_gelu import matmul_gelu
from mutation import finding, without_each_flag

import tilewright
import tilewright.language as T

PLAIN = {"tilewright.reschedule": False}


def events(func, **configs):
    source = tilewright.lower(func, pass_configs=PLAIN | configs).kernel_source
    return re.findall(r"WaitFlag<AscendC::HardEvent::(\w+)>|PipeBarrier<PIPE_(?!ALL)(\w+)>", source)


def doubling(manual=lambda: None):
    @T.prim_func
    def main(X: T.Tensor((2, 64), "float32"), Y: T.Tensor((2, 64), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            x = T.alloc_ub((64,), "float32")
            T.copy(X[vid, :], x)
            manual()
            T.tile.add(x, x, x)
            T.tile.abs(x, x)
            T.copy(x, Y[vid, :])

    return main


@T.macro
def load_flag():
    T.set_flag("mte2", "v", 0)
    T.wait_flag("mte2", "v", 0)


def test_a_chain_gets_one_edge_a_link_and_none_that_the_links_imply():
    assert events(doubling()) == [("MTE2_V", ""), ("", "V"), ("V_MTE3", "")]


def test_the_authors_flags_are_kept_and_not_repeated():
    assert events(doubling(load_flag)) == events(doubling())


def test_with_automatic_flags_off_only_vector_barriers_are_added():
    assert events(doubling(load_flag), **{"tl.ascend_auto_sync": False}) == [("MTE2_V", ""), ("", "V")]


def test_a_flag_that_the_author_left_out_is_a_race_when_automatic_flags_are_off():
    kernel = tilewright.compile(doubling(load_flag), out_idx=-1, pass_configs={"tl.ascend_auto_sync": False})
    with pytest.raises(tilewright.KernelError, match=r"T\.copy\(x, Y") as caught:
        kernel(integers(2, 64))
    assert caught.value.kind == "race"


def test_added_flags_keep_clear_of_the_authors_ids():
    @T.prim_func
    def main(X: T.Tensor((2, 64), "float32"), Y: T.Tensor((2, 64), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            x, y = T.alloc_ub((64,), "float32"), T.alloc_ub((64,), "float32")
            T.copy(X[vid, :], x)
            T.set_flag("mte2", "v", 0)
            T.copy(X[1 - vid, :], y)
            T.tile.abs(y, y)
            T.wait_flag("mte2", "v", 0)
            T.tile.add(x, x, y)
            T.copy(x, Y[vid, :])

    x = integers(2, 64)
    assert_gives(main, [x], x + abs(x[::-1]))


def test_each_wait_says_what_it_protects():
    source = tilewright.lower(doubling()).kernel_source
    assert re.search(r"WaitFlag<AscendC::HardEvent::MTE2_V>\(0\);  // x: loaded at line \d+, read at line \d+", source)


def test_skipped_branches_and_empty_loops_stay_ordered():
    @T.prim_func
    def main(X: T.Tensor((8, 32), "float32"), Plan: T.Tensor((8, 2), "int32"), Y: T.Tensor((8, 32), "float32")):
        with T.Kernel(4, is_npu=True) as (cid, vid):
            row = cid * 2 + vid
            x, term = T.alloc_ub((32,), "float32"), T.alloc_ub((32,), "float32")
            T.copy(X[row, :], x)
            for iteration in T.serial(Plan[row, 0]):
                if iteration != Plan[row, 1]:
                    T.copy(X[iteration, :], term)
                    T.tile.add(x, x, term)
                else:
                    T.copy(x, Y[row, :])
            T.copy(x, Y[row, :])

    x, plan = (
        integers(8, 32),
        np.array([[iterations, skip] for iterations in (0, 1, 2, 5) for skip in (0, 4)], np.int32),
    )
    added = [sum(x[t] for t in range(iterations) if t != skip) + np.zeros(32) for iterations, skip in plan]
    assert_gives(main, [x, plan], x + added)


def test_global_memory_is_ordered_across_iterations():
    @T.prim_func
    def main(X: T.Tensor((2, 32), "float32"), Y: T.Tensor((2, 7, 32), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            x, y = T.alloc_ub((32,), "float32"), T.alloc_ub((32,), "float32")
            T.copy(X[vid, :], x)
            T.copy(x, Y[vid, 0, :])
            T.copy(x, Y[vid, 1, :])
            for step in T.Pipelined(5, num_stages=3):
                T.copy(Y[vid, step, :], y)
                T.tile.add(y, y, 1.0)
                T.copy(y, Y[vid, step + 2, :])

    x = integers(2, 32)
    assert_gives(main, [x], x[:, None] + (np.arange(7) // 2)[:, None])


def test_more_loads_in_flight_than_there_are_event_ids():
    @T.macro
    def summed(X, vid, total, rows):
        if rows > 0:
            row = T.alloc_ub((32,), "float32")
            T.copy(X[vid, rows - 1, :], row)
            summed(X, vid, total, rows - 1)
            T.tile.add(total, total, row)

    @T.prim_func
    def main(X: T.Tensor((2, 9, 32), "float32"), Y: T.Tensor((2, 32), "float32")):
        with T.Kernel(1, is_npu=True) as (_, vid):
            total = T.alloc_ub((32,), "float32")
            T.tile.fill(total, 0.0)
            for _iteration in T.serial(3):
                summed(X, vid, total, 9)
            T.copy(total, Y[vid, :])

    x = integers(2, 9, 32)
    assert_gives(main, [x], 3 * x.sum(1))
    assert not re.search(r"Flag<[\w:]+>\([67]\)", tilewright.lower(main).kernel_source)


def test_a_core_that_only_signals_is_kept_from_overflowing_the_counter():
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), P: T.Tensor((40, 16, 16), "float32"), Y: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, threads=128):
            a, acc = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            part, total = T.alloc_shared((16, 16), "float32"), T.alloc_shared((16, 16), "float32")
            T.copy(A, a)
            T.clear(total)
            for step in T.serial(40):
                T.gemm_v0(a, a, acc, init=True)
                T.copy(acc, P[step, :, :])
                T.copy(P[step, :, :], part)
                T.tile.add(total, total, part)
            T.copy(total, Y)

    a = integers(16, 16)
    assert_gives(main, [a.astype(np.float16)], np.stack([a @ a] * 40), 40 * (a @ a))


def test_no_loop_holds_a_barrier_over_all_pipes():
    source = matmul_gelu(4099, 4099, 4099).get_kernel_source()
    loops = [loop[0] for loop in re.finditer(r"^( *)for \(.*?^\1}", source, re.MULTILINE | re.DOTALL)]
    assert any("Mmad" in loop for loop in loops)
    assert not any("PipeBarrier<PIPE_ALL>" in loop for loop in loops)
    assert "    AscendC::PipeBarrier<PIPE_ALL>();\n}" in source


def test_every_flag_of_a_fused_kernel_is_needed():
    @T.prim_func
    def main(A: T.Tensor((128, 64), "float16"), Y: T.Tensor((128, 32), "float32")):
        with T.Kernel(1, threads=128):
            a, acc = T.alloc_shared((32, 64), "float16"), T.alloc_fragment((32, 32), "float32")
            for step in T.Pipelined(4, num_stages=2):
                T.copy(A[step * 32, 0], a)
                T.gemm_v0(a, a, acc, transpose_B=True, init=True)
                for i, j in T.Parallel(32, 32):
                    Y[step * 32 + i, j] = acc[i, j] + 1.0

    assert finding(tilewright.compile(main, out_idx=-1)) is None
    found = {flag: finding(mutant) for flag, mutant in without_each_flag(main, out_idx=-1)}
    assert len(found) >= 8
    assert set(found.values()) == {"race"}, found


def test_an_index_vector_waits_for_readers_on_the_scalar_pipe_too():
    """The vendor's CreateVecIndex begins with scalar stores, and ends them with event 0 of S_V."""

    @T.prim_func
    def main(Y: T.Tensor((3, 64), "int32")):
        with T.Kernel(1, threads=1, is_npu=True):
            places = T.alloc_ub((64,), "int32")
            for row in T.Pipelined(3, num_stages=1):
                T.tile.createvecindex(places, 0)
                places[5] = row
                T.tile.add(places, places, places)
                T.copy(places, Y[row, :])

    source = tilewright.lower(main).kernel_source
    assert "WaitFlag<AscendC::HardEvent::MTE3_S>" in source and "HardEvent::S_V>(0)" not in source
    expected = np.tile(np.arange(64), (3, 1))
    expected[:, 5] = range(3)
    assert_gives(main, [], 2 * expected)
