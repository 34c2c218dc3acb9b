"""Launches give back all that they take. It is counted in a process of its own, where nothing else allocates."""

import ctypes
import functools
import gc
import itertools
import json
import os
import platform
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import tilewright
import tilewright.language as T

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="asks glibc and /proc")
_FACTORS = itertools.count(3.0)


def scaled_row(factor):
    """It has a Cube part, a Vector part and a workspace between them, and fails if `row` is outside its tile."""

    @T.prim_func
    def main(A: T.Tensor((16, 16), "float16"), row: T.int32, C: T.Tensor(16, "float32")):
        with T.Kernel(1):
            a, acc = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            rows = T.alloc_ub((16, 16), "float32")
            T.copy(A, a)
            T.gemm(a, a, acc, clear_accum=True)
            T.copy(acc, rows)
            for j in T.Parallel(16):
                C[j] = rows[row, j] * factor

    return tilewright.compile(main, out_idx=-1)


def resources():
    class Heap(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_int * 10)]

    memo_type = type(functools.cache(id))
    for memo in gc.get_objects():
        if type(memo) is memo_type and memo.cache_info().maxsize:
            memo.cache_clear()  # one with a bound is no leak
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    while gc.collect():
        pass
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = Heap
    counts = mallinfo().counts
    return {
        "heap bytes": counts[4] + counts[7],  # mapped on their own, and in arenas
        "Python objects": sys.getallocatedblocks(),
        "mappings": Path("/proc/self/maps").read_text().count("\n"),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": threading.active_count(),
    }


def launches(count, kernel):
    ones = np.ones((16, 16), np.float16)
    for number in range(count):
        if number % 10 == 0:
            with pytest.raises(tilewright.KernelError, match="out-of-bounds"):
                kernel(ones, 10**6)
        elif number % 100 == 1:
            assert kernel.profile(ones, 3).time_us > 0
        else:
            assert kernel(ones, 3)[0] == 32


def rebuilds(count):
    """Kernels that are dropped again: each time a new one is lowered, and another is loaded and run."""
    for _ in range(count):
        scaled_row(next(_FACTORS))
        launches(2, scaled_row(2.0))


def growth(work, warm_up, count):
    work(warm_up)
    before = resources()
    work(count)
    return {name: amount - before[name] for name, amount in resources().items()}


def test_ten_thousand_launches_and_many_kernels_leak_nothing(python_env):
    env = {**python_env, "MALLOC_ARENA_MAX": "1", "PYTHONWARNINGS": "ignore"}
    done = subprocess.run([sys.executable, __file__], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    launched, rebuilt = map(json.loads, done.stdout.splitlines())
    # The smallest leak in each failing launch would be 32,000 bytes or 1,000 objects; a library has five mappings.
    # Lowering's heap is left out, since the capacity of its tables goes up and down.
    assert launched["heap bytes"] < 30_000, launched
    for grown in (launched, rebuilt):
        assert grown["Python objects"] < 500 and grown["mappings"] < 20, grown
        assert grown["descriptors"] == grown["threads"] == 0, grown


if __name__ == "__main__":
    print(json.dumps(growth(functools.partial(launches, kernel=scaled_row(2.0)), 500, 10_000)))
    print(json.dumps(growth(rebuilds, 20, 20)))
