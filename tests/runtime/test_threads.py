"""Several threads compile at once."""

import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from vector_add import vector_add

import tilewright
from tilewright.frontend.source import _parse
from tilewright.ir.algebra import const


@pytest.fixture
def hasty_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


def test_threads_compile_and_launch_at_once(hasty_switches):
    def adds(n):
        a, c = np.arange(n, dtype=np.float32), np.zeros(n, np.float32)
        tilewright.compile(vector_add.function(n))(a, a, c)
        return (c == 2 * a).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(adds, [1, 300] * 4))


def test_threads_that_read_source_leave_warnings_on(hasty_switches):
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(_parse, [f"x = {number}\n" * 100 for number in range(200)]))
    assert warnings.filters == filters


def test_threads_share_each_expression(hasty_switches):
    together = threading.Barrier(4)

    def constants(_):
        together.wait()
        return [const(10**12 + number) for number in range(5000)]

    with ThreadPoolExecutor(4) as pool:
        assert all(len(set(made)) == 1 for made in zip(*pool.map(constants, range(4)), strict=True))
