"""Matmuls that data steers keep their values, and get the schedule that fixed offsets would."""

import dataclasses

import numpy as np
import pytest
from kernels import calls, integers

import tilewright
import tilewright.language as T
from tilewright.chips import get_chip
from tilewright.ir.algebra import cast
from tilewright.ir.dtypes import INDEX, INT64
from tilewright.ir.expr import Var
from tilewright.ir.visit import subexpressions
from tilewright.passes.config import PassConfig, Thresholds

LARGE = PassConfig(advise=False, thresholds=Thresholds(large_cycles=(0, 0)))


def on_two_cores(func, **options):
    chip = dataclasses.replace(get_chip("A2"), cube_cores=2, vector_cores=4)
    return tilewright.compile(func, chip=chip, pass_configs=LARGE, **options)


def rows_at(tensor, rows):
    inside = (rows >= 0) & (rows < len(tensor))
    return np.where(inside[:, None], tensor[rows % len(tensor)], 0).astype(np.float32)


def test_groups_of_any_start_and_length_are_stored_from_the_accumulator():
    @T.prim_func
    def main(
        A: T.Tensor((160, 128), "float16"),
        W: T.Tensor((32, 128), "float16"),
        Groups: T.Tensor((6, 2), "int32"),
        C: T.Tensor((160, 32), "float32"),
    ):
        with T.Kernel(6) as group:
            a, w = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            acc = T.alloc_fragment((32, 32), "float32")
            first, column = T.alloc_var("int32", init=Groups[group, 0]), T.alloc_var("int32", init=Groups[1, 1])
            if Groups[group, 1] > 0:
                T.clear(acc)
                for _ in T.Pipelined(4, num_stages=2):
                    T.copy(A[first, column], a)
                    T.copy(W[0, column], w)
                    T.gemm(a, w, acc, transpose_B=True)
                    column += 32
                for i, j in T.Parallel(32, 32):
                    if i < Groups[group, 1]:
                        C[first + i, j] = acc[i, j]

    groups = np.array([[-5, 20], [15, 0], [20, 32], [60, 1], [70, -3], [140, 32]], np.int32)
    a, w = integers(160, 128, dtype="float16"), integers(32, 128, dtype="float16")
    c, expected = np.full((2, 160, 32), 7, np.float32)
    for first, length in groups:
        rows = slice(max(first, 0), first + max(length, 0))
        expected[rows] = a[rows].astype(np.float32) @ w.T
    kernel = on_two_cores(main)
    kernel(a, w, groups, c)
    np.testing.assert_array_equal(c, expected)
    assert "__cube__" in kernel.get_kernel_source() and "unit flag" in kernel.explain()


@pytest.mark.parametrize(("page", "how"), [(8, "in runs of rows"), (1, "row by row")])
def test_an_operand_is_gathered_by_pages(page, how):
    @T.prim_func
    def main(
        Cache: T.Tensor((96 // page, page, 128), "float16"),
        W: T.Tensor((16, 128), "float16"),
        Table: T.Tensor((64,), "int32"),
        start: T.int32,
        C: T.Tensor((32, 16), "float32"),
    ):
        with T.Kernel(1):
            a, w = T.alloc_shared((32, 32), "float16"), T.alloc_shared((16, 32), "float16")
            table, acc = T.alloc_shared((64,), "int32"), T.alloc_fragment((32, 16), "float32")
            T.copy(Table, table)
            T.clear(acc)
            for k in T.Pipelined(4, num_stages=2):
                for i, j in T.Parallel(32, 32):
                    token = start + i
                    a[i, j] = T.if_then_else(i < 29, Cache[table[token // page], token % page, k * 32 + j], 0)
                T.copy(W[0, k * 32], w)
                T.gemm(a, w, acc, transpose_B=True)
            T.copy(acc, C)

    cache, w = integers(96, 128, dtype="float16"), integers(16, 128, dtype="float16")
    table, tokens = np.resize(np.array([3, -1, 0, 200, 7], np.int32), 64), np.arange(32) + 3
    a = rows_at(cache, table[tokens // page] * page + tokens % page) * (np.arange(32) < 29)[:, None]
    kernel = on_two_cores(main, out_idx=-1)
    np.testing.assert_array_equal(kernel(cache.reshape(-1, page, 128), w, table, 3), a @ w.T)
    assert f"a is gathered {how}" in kernel.explain() and "Coarsened the loop over k" in kernel.explain()


@pytest.mark.parametrize("pages", [1, 4])
def test_copies_into_different_rows_of_an_operand_have_no_barrier(pages):
    @T.prim_func
    def main(K: T.Tensor((512, 32), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            k, acc = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(acc)
            for n in T.Pipelined(4, num_stages=2):
                for t in T.serial(pages):
                    T.copy(K[n * 128 + t * 32, 0], k[t * (64 // pages) : (t + 1) * (64 // pages), :])
                T.gemm(k, k, acc, transpose_B=True)
            T.copy(acc, C)

    assert not calls(tilewright.lower(main).kernel_source, "PipeBarrier<PIPE_MTE2>")


@pytest.mark.parametrize("mask", [[0] * 6, [0, 1, 0, 0, 1, 1], [1] * 6])
def test_a_sparse_loop_takes_just_its_selected_iterations(mask):
    @T.prim_func
    def main(A: T.Tensor((96, 16), "float16"), Mask: T.Tensor((6,), "int32"), C: T.Tensor((16, 16), "float32")):
        with T.Kernel(1):
            a, p = T.alloc_shared((16, 16), "float16"), T.alloc_shared((16, 16), "float16")
            s, acc = T.alloc_fragment((16, 16), "float32"), T.alloc_fragment((16, 16), "float32")
            T.clear(acc)
            for n in T.Pipelined(6, num_stages=1):
                if Mask[n] != 0:
                    T.copy(A[n * 16, 0], a)
                    for i, j in T.Parallel(16, 16):
                        s[i, j] = T.if_then_else(i >= j, 0, -n)
                    T.gemm(a, a, s, transpose_B=True)
                    T.copy(s, p)
                    T.gemm(p, a, acc)
            T.copy(acc, C)

    a, expected = integers(6, 16, 16), np.zeros((16, 16), np.float32)
    for n in np.flatnonzero(mask):
        expected += (a[n] @ a[n].T - n * np.triu(np.ones((16, 16)), 1)) @ a[n]
    kernel = on_two_cores(main, out_idx=-1)
    np.testing.assert_array_equal(kernel(a.reshape(96, 16).astype(np.float16), np.array(mask, np.int32)), expected)
    assert "selected" in kernel.get_kernel_source()


def test_the_last_store_to_a_repeated_row_wins():
    @T.prim_func
    def main(X: T.Tensor((64, 16), "float32"), Rows: T.Tensor((64,), "int32"), Y: T.Tensor((200, 16), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((32, 16), "float32")
            for half in T.serial(2):
                T.copy(X[half * 32, 0], x)
                for r in T.serial(32):
                    T.copy(x[r, :], Y[Rows[half * 32 + r], :])

    x, rows = integers(64, 16), np.random.default_rng(0).integers(0, 12, 64, np.int32) * 61 % 200
    y, expected = np.zeros((2, 200, 16), np.float32)
    expected[rows] = x
    kernel = tilewright.compile(main)
    kernel(x, rows, y)
    np.testing.assert_array_equal(y, expected)
    assert "seen" in kernel.get_kernel_source()


@pytest.mark.parametrize(("blocks", "heads"), [(5, 1), (3, 11)])
def test_blocks_of_unequal_length_each_run_once(blocks, heads):
    @T.prim_func
    def main(Y: T.Tensor((heads, blocks, 8), "float32")):
        with T.Kernel(blocks, heads) as (bx, head):
            one = T.alloc_shared((8,), "float32")
            T.fill(one, head + 1)
            for _ in T.serial(bx + 1):
                T.atomic_add(Y[head, bx, :], one)

    y = np.zeros((heads, blocks, 8), np.float32)
    on_two_cores(main)(y)
    np.testing.assert_array_equal(y[..., 0], np.outer(np.arange(heads) + 1, np.arange(blocks) + 1))


def test_dividing_any_int64_needs_no_wider_constant():
    quotient = (cast(Var("n", INT64), INDEX) * -4 + 15) // 16
    assert all(abs(getattr(part, "constant", 0)) < 2**63 for part in subexpressions(quotient))
