"""Undefined values in what a kernel gives back."""

import ctypes

import numpy as np
import pytest
from ascend_c import memory, source

from tilewright.chips import get_chip
from tilewright.errors import KernelError, KernelWarning
from tilewright.simulator import build

# Stores `which` elements, of which at most the first 40 were ever given a value.
BODY = """Duplicate(ub(0), 1.f, 40); ALL;
    if (which) DataCopyPad(y, ub(0), DataCopyExtParams{1, uint32_t(4 * which), 0, 0, 0});"""


def result(shape, stored, **options):
    y = np.zeros(shape, "float32")
    output = memory("y", y, initialized=False, returned=True, shape=shape)
    library = build(source(BODY, {"y": "float"}), get_chip("A2"))
    library.call([output, ctypes.c_int64(stored), ctypes.c_int64(1)], **{"check": True, **options})
    return y


def test_an_output_that_is_all_written():
    assert (result((4, 10), 40) == 1).all()


@pytest.mark.parametrize(
    ("shape", "stored", "words"),
    [
        ((4, 10), 39, r"never writes y\[3, 9\]\n"),
        ((4, 10), 0, r"never writes y\[0, 0\] to y\[3, 9\]"),
        ((5000,), 40, r"never writes y\[40\] to y\[4999\]"),
        ((41,), 41, r"y\[40\], stored by DataCopyPad"),
    ],
)
def test_an_undefined_element_is_a_finding(shape, stored, words):
    with pytest.raises(KernelError, match=words) as caught:
        result(shape, stored)
    assert caught.value.kind == "uninitialized"


@pytest.mark.parametrize("stored", [40, 44, 48])
def test_a_lenient_call_gives_poison_and_names_the_range(stored):
    with pytest.warns(KernelWarning, match=r"y\[40\] to y\[47\]"):
        y = result((48,), stored, lenient=True)
    assert (y[:40] == 1).all()
    assert np.isnan(y[40:]).all()


@pytest.mark.parametrize("check", [False, "no-uninitialized", "race"])
def test_it_is_never_zero_without_the_check(check):
    assert np.isnan(result((48,), 44, check=check)[40:]).all()
