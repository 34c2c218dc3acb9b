import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from ascend_c import PRELUDE, memory, run, source

from tilewright.chips import get_chip
from tilewright.errors import KernelError, ToolchainError
from tilewright.simulator import Memory, build, toolchain_report

DOUBLE = """auto at = GetBlockIdx() * 8; DataCopy(ub(0), x[at], 8); SYNC(MTE2_V);
    Add(ub(0), ub(0), ub(0), 8); SYNC(V_MTE3); DataCopy(y[at], ub(0), 8);"""


def doubles(blocks=100, **options):
    x = np.arange(blocks * 8, dtype="float32")
    y = np.zeros_like(x)
    run(DOUBLE, blocks=blocks, x=x, y=y, **options)
    return bool((y == 2 * x).all())


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_more_blocks_than_cores(threads):
    assert doubles(1000, threads=threads)


def test_calls_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(doubles, [50] * 16))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_call_after_fork():
    assert doubles()
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(not doubles()))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_ctrl_c_stops_a_launch():
    endless = "for (; which;) { Duplicate(ub(0), 1.f, 8); ALL; }"
    run(endless)
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        run(endless, which=1, blocks=4)
    signal.signal(signal.SIGINT, inherited)
    assert doubles()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_library_that_is_no_longer_used_is_unloaded():
    def mapped():
        return Path("/proc/self/maps").read_text().count("kernel.so")

    gc.collect()
    before = mapped()
    library = build(source("// unloaded", {}), get_chip("A2"))
    assert mapped() > before
    del library
    assert mapped() == before


def test_arguments_may_alias():
    x = np.arange(80, dtype="float32")
    run(DOUBLE, blocks=10, x=x, y=x)
    assert x.tolist() == list(range(0, 160, 2))
    with pytest.raises(KernelError, match="race"):
        run(DOUBLE, blocks=9, x=x[:72], y=x[8:])


def test_a_read_only_argument_is_not_written():
    y = np.zeros(8, "float32")
    y.flags.writeable = False
    with pytest.raises(KernelError, match="y, which is read-only"):
        run(DOUBLE, x=np.ones(8, "float32"), y=y, check=False)
    assert not y.any()


def test_a_run_without_data_touches_no_memory():
    library = build(source(DOUBLE, {"x": "float", "y": "float"}), get_chip("A2"))
    nowhere = [Memory("x", 1 << 40, 64), Memory("y", 1 << 41, 64), ctypes.c_int64(0)]
    library.call([*nowhere, ctypes.c_int64(2)], compute=False)
    with pytest.raises(KernelError, match="out-of-bounds"):
        library.call([*nowhere, ctypes.c_int64(3)], compute=False)
    with pytest.raises(ValueError, match="no data"):
        run("x.GetValue(0);", compute=False, x=np.ones(1, "float32"))


def test_a_launcher_with_a_workspace_and_scalars():
    text = f"""{PRELUDE}
    template <class T> __global__ __vector__ void put(T* to, T* from, T scale) {{
        GlobalTensor<T> a, b; a.SetGlobalBuffer(to); b.SetGlobalBuffer(from);
        a.SetValue(0, (from ? b.GetValue(0) : 1) * scale);
    }}
    extern "C" void call(float* out, float scale, aclrtStream stream) {{
        float* between; aclrtMalloc((void**)&between, 4, ACL_MEM_MALLOC_HUGE_FIRST);
        put<float><<<1, nullptr, stream>>>(between, nullptr, scale);  // k<<<1>>>( in a comment is left alone
        put<<<1, nullptr, stream>>>(out, between, scale);
        aclrtSynchronizeStream(stream);
        aclrtFree(between);
    }}"""
    out = np.zeros(1, "float32")
    build(text, get_chip("A2")).call([memory("out", out), ctypes.c_float(1.5)])
    assert out[0] == 2.25


@pytest.mark.parametrize(("which", "cores"), [(0, "v0/1 "), (1, "c0/1 "), (2, "c0/1 v0/2 v1/2 ")])
def test_an_unmarked_kernel_runs_on_the_cores_that_it_uses(which, cores, capsys):
    body = """AscendC::printf("%s%d/%d ", ASCEND_IS_AIC ? "c" : "v", GetBlockIdx(), GetTaskRatio());
        if (which != 1) Duplicate(ub(0), 0.f, 8);
        if (which != 0) Fill(l1(0), {1, 1, 0, 0.f});"""
    run(body, "", which=which)
    assert capsys.readouterr().out == cores


def test_an_unmarked_kernel_that_data_steers_is_not_run_without_data():
    body = "if (ASCEND_IS_AIC && x.GetValue(0)) Fill(l1(0), {1, 1, 0, 0.f});"
    with pytest.raises(ValueError, match="this run has no data"):
        run(body, "", compute=False, x=np.ones(1, "int32"))


def test_printing_is_in_block_order(capsys):
    body = """AscendC::printf("%d: %.1f %s 100%%\\n", GetBlockIdx(), half(1.5), "ok");
        if (GetBlockIdx() == 2) DumpTensor(x, 7, 2);"""
    run(body, blocks=3, x=np.array([-1, 2], "int16"))
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == [f"{block}: 1.5 ok 100%" for block in range(3)]
    assert "desc=7" in lines[3]
    assert lines[4] == "[-1, 2]"


def test_a_call_that_the_simulator_lacks_fails_by_name():
    with pytest.raises(ToolchainError, match="BilinearInterpolation"):
        run("BilinearInterpolation(ub(0));")


def test_a_missing_compiler_says_what_to_install(monkeypatch):
    assert toolchain_report().problem is None
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "apt install" in toolchain_report().problem
    with pytest.raises(ToolchainError, match="C\\+\\+17 compiler"):
        doubles()


def test_a_bad_thread_count_is_named(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_THREADS", "many")
    with pytest.raises(ValueError, match="TILEWRIGHT_THREADS"):
        doubles(threads=None)
