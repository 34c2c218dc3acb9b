"""The `tilelang` stand-in forgives only what changes no value. `test_scripts.py` runs this under it."""

import functools

import numpy as np
import pytest
import tilelang
import tilelang.language as T
import torch
from card_kernels import axpy
from frontend.test_python import X, function, meaning
from kernels import refused

import tilewright


def test_the_stand_in_refuses_only_when_the_result_is_differentiated():
    x, weight, z = torch.ones(8), torch.ones(8, requires_grad=True), torch.zeros(8)
    returned = tilelang.compile(axpy(), out_idx=-1)(x, 2, weight)
    for _ in range(2):
        tilelang.compile(axpy())(x, 2, weight, z)
    for result in (returned, z):
        assert (result == 3).all()
        with pytest.raises(RuntimeError, match="cannot pass back through a kernel"):
            (weight + result).sum().backward()


@T.prim_func
def first_rows(A: T.Tensor((8, 64), "float32"), B: T.Tensor((4, 64), "float32")):
    with T.Kernel(1):
        for i, j in T.Parallel(4, 64):
            B[i, j] = A[i, j]


@pytest.mark.parametrize("shape", [(512,), (2, 4, 64), (8, 2, 32), (1, 8, 64), (8, 1, 64), (16, 64), (4, 64), (256,)])
def test_the_stand_in_warns_of_a_shape_that_keeps_every_element_in_its_place(shape):
    a = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    with pytest.warns(tilewright.KernelWarning, match=r"A must have shape \(8, 64\)"):
        np.testing.assert_array_equal(tilelang.compile(first_rows, -1)(a).ravel(), np.arange(256))


@pytest.mark.parametrize(
    "shape", [(8, 128), (8, 32), (64, 8), (4, 128), (16, 32), (8, 1), (8, 2, 64), (2, 2, 128), (8,)]
)
def test_the_stand_in_refuses_any_other_shape(shape):
    with pytest.raises(ValueError, match=r"A must have shape \(8, 64\)"):
        tilelang.compile(first_rows, -1)(np.zeros(shape, np.float32))


def test_the_stand_in_refuses_an_overlap_and_reports_a_read_beyond_fewer_rows():
    a = np.zeros((12, 64), np.float32)
    with pytest.raises(ValueError, match="A and B overlap"):
        tilelang.compile(first_rows)(a[:8], a[1:5])
    with pytest.warns(tilewright.KernelWarning), pytest.raises(tilewright.KernelError, match="A"):
        tilelang.compile(first_rows, -1)(a[:2])


def test_in_tilelang_ascend_a_rebinding_that_stays_in_its_block_shadows():
    stand_in = {"launch": "T.Kernel(1, is_npu=True, threads=1)", "language": T}
    body = "base = 8\nfor i in range(3):\n    base = base + i\n    Y[i] = base\n"
    assert meaning(function(body, **stand_in), X).tolist()[:3] == [8, 9, 10]
    nested = "for i in range(3):\n    for i in T.Parallel(8):\n        Y[i] += 1\n    Y[i] += 10"
    assert meaning(function(nested, **stand_in), X).tolist()[1:4] == [13, 13, 3]
    with refused("in a block that has ended", "base"):
        function(body + "Y[3] = base", **stand_in)
    with refused("would carry", "base = base + i"):
        function(body, launch=stand_in["launch"])


def test_a_compiled_function_keeps_its_one_graph():
    def halves(x):
        return x.unflatten(-1, (2, -1)).sum(-1).to("npu")

    assert torch.compile(halves, backend="eager", fullgraph=True)(torch.arange(4)).tolist() == [1, 5]


@pytest.mark.filterwarnings("ignore:do_bench gives")
def test_a_script_reads_back_its_flags_and_a_detailed_time():
    factory = tilelang.jit(out_idx=-1, compile_flags=["-O3"])(lambda: first_rows)
    kernel = tilelang.compile(factory.get_tir(), -1, compile_flags=factory.compile_flags)
    run = functools.partial(kernel, torch.ones(8, 64))
    detail = tilelang.profiler.do_bench(run, backend="msprof_detail")
    assert detail.dur_us == pytest.approx(1e3 * tilelang.profiler.do_bench(run))
    assert detail.tflops(detail.dur_ns * 1e3) == detail.gbps(detail.dur_ns) == pytest.approx(1)
