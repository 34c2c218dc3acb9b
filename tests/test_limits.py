"""Kernels near the stated limits are right, those beyond are refused, and the work of lowering grows with length."""

import cProfile
import gc
import itertools
import sys
import textwrap

import numpy as np
import pytest
import scaling

import tilewright

KERNEL = """\
import itertools
import tilewright.language as T

def squared(v, times):
    for _ in range(times):
        v = (v * v + v + 1) % 1001
    return v

def adding(y, times):
    for _ in range(times):
        T.tile.add(y, y, 1.0)

@T.macro
def nested(y, X, depth):
    if depth:
        for _ in T.serial(X[0, 0]):
            T.tile.add(y, y, 1.0)
            nested(y, X, depth - 1)

@T.macro
def forking(depth):
    if depth:
        forking(depth - 1)
        forking(depth - 1)

@T.prim_func
def main(X: T.Tensor((8, 64), "int32"), Y: T.Tensor((8, 64), "float32")):
    with T.Kernel(1):
        y = T.alloc_shared((8, 64), "float32")
        T.fill(y, 1.0)
{}
        T.copy(y, Y)
"""
EACH = "for i, j in T.Parallel(8, 64):\n    "


def kernel(body):
    return scaling.parse(KERNEL.format(textwrap.indent(body, " " * 8)))


def squared(value, times):
    for _ in range(times):
        value = (value * value + value + 1) % 1001
    return value


NEAR = {
    "nesting": ("nested(y, X, 62)", 63),
    "a long sum": (EACH + "y[i, j] = " + " + ".join(["y[i, j]"] * 490), 490),
    "a long scalar sum": ("T.fill(y, sum(T.float16(X[0, n % 64]) for n in range(490)))", 490),
    "a chain of names": (EACH + "v = y[i, j]\n" + "    v = T.min(v * v + v, 9.0)\n" * 300 + "    y[i, j] = v", 9),
    "a shared element": ("T.fill(y, squared(X[0, 0], 50))", squared(1, 50)),
    "a skipped inner loop": (
        "for a in list(range(900)):\n  if a == 5:\n    for b in list(range(50)):\n      adding(y, 1)",
        51,
    ),
}
BEYOND = {
    "straight lines": ("T.tile.add(y, y, y)\n" * 20_001, "the limit is 20,000"),
    "nested unrolling": ("for a in [0] * 999:\n  for b in [0] * 999:\n    pass", "at least 998,001 statements"),
    "forking macros": ("forking(50)", "the limit is 20,000"),
    "an endless iterator": ("for a in itertools.count():\n  pass", "1024 iterations at most"),
    "nesting": ("nested(y, X, 65)", "nested more than 64 deep"),
    "a long sum": ("T.fill(y, sum(X[0, 0] for _ in itertools.count()))", "chains more than 500 operations"),
}


@pytest.mark.parametrize(("body", "expected"), NEAR.values(), ids=NEAR)
def test_a_kernel_near_a_limit_is_right(body, expected):
    compiled = tilewright.compile(kernel(body), out_idx=-1)
    ones = np.ones((8, 64), np.int32)
    assert (compiled(ones) == expected).all() and (compiled.reference(ones) == expected).all()
    depths = itertools.accumulate((letter in "([{") - (letter in ")]}") for letter in compiled.get_kernel_source())
    assert max(depths) <= 256, "clang allows no more"


@pytest.mark.parametrize(("body", "message"), BEYOND.values(), ids=BEYOND)
def test_a_kernel_beyond_a_limit_is_refused(body, message):
    with pytest.raises(tilewright.CompileError, match=message):
        kernel(body)


@pytest.mark.filterwarnings("ignore:.* one element at a time")
def test_a_shared_index_is_not_written_out_as_a_tree():
    body = EACH + "v = j\n" + "    v = (v * v + v + 1) % 1001\n" * 30 + "    y[i, j] = v"
    assert len(tilewright.lower(kernel(body)).kernel_source) < 500_000


def test_pythons_settings_are_put_back_even_after_an_error():
    before = sys.getrecursionlimit(), gc.isenabled()
    with pytest.raises(tilewright.CompileError, match="buffer size exceeded"):
        tilewright.lower(kernel('T.fill(T.alloc_shared((2**20, 2**20), "float32"), 0)'))
    assert (sys.getrecursionlimit(), gc.isenabled()) == before


def calls_to_lower(*family):
    with cProfile.Profile(builtins=False) as profile:
        scaling.lower(scaling.source(*family))
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(("family", "style"), list(zip(scaling.FAMILIES, itertools.cycle(scaling.LAUNCHES))))
def test_ten_times_the_length_takes_under_fifteen_times_the_calls(family, style):
    scaling.lower(scaling.source(family, 1, style))  # which imports what is needed
    assert calls_to_lower(family, 50, style) < 15 * calls_to_lower(family, 5, style)
