"""A kernel is reused only while all that its function reads is as it was."""

import math

import pytest
from kernels import defined_by

import tilewright
import tilewright.language as T

MODULE = """
from __future__ import annotations
import types, numpy as np

SCALE, SIZE, TABLE, WEIGHTS, builds = 1, 1, {"a": [1]}, np.ones(2), []
settings, options = types.ModuleType("settings"), types.SimpleNamespace(gain=1)
settings.GAIN = 1

class Limits:
    MOST = 1

def helper():
    return HIDDEN
HIDDEN = 1

@T.macro
def store(Y, value):
    T.fill(Y, value * SCALE * settings.GAIN * options.gain * Limits.MOST * helper() * TABLE["a"][0] * WEIGHTS[1])

@tilewright.jit(out_idx=0)
def factory(value):
    builds.append(value)

    @T.prim_func
    def main(Y: T.Tensor(SIZE)):
        with T.Kernel(1):
            store(Y, value)

    return main

@tilewright.jit
def eager(value):
    Y = T.empty(SIZE)
    with T.Kernel(1):
        store(Y, value)
    return Y
"""
CHANGES = ["SCALE", "SIZE", "HIDDEN", "settings.GAIN", "options.gain", "Limits.MOST", "TABLE['a'][0]", "WEIGHTS[1]"]


@pytest.mark.parametrize("changed", CHANGES)
def test_a_change_to_what_a_kernel_reads_builds_it_anew(changed):
    names = defined_by(MODULE, T=T, tilewright=tilewright, __name__="user")
    for make in (names["factory"], names["eager"].compile):
        exec(f"{changed} = 1", names)
        assert make(2).reference().sum() == 2
        exec(f"{changed} = 3", names)
        assert make(2).reference().sum() == 6


def test_objects_with_no_visible_parts_are_told_apart():
    names = defined_by(
        MODULE.replace("return HIDDEN", "return HIDDEN(2.5)"), T=T, tilewright=tilewright, __name__="user"
    )
    for function, wanted in ((math.floor, 2), (math.ceil, 3)):
        names["HIDDEN"] = function
        assert names["factory"](1).reference().sum() == wanted


def test_a_factorys_own_side_effects_and_other_globals_do_not():
    names = defined_by(MODULE, T=T, tilewright=tilewright, __name__="user")
    first = names["factory"](1)
    names["factory"](2)
    names["unrelated"] = 5
    assert names["factory"](1) is first
    assert names["builds"] == [1, 2]
