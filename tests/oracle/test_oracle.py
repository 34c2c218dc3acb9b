"""The oracle against values worked out without it."""

import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

import oracle
from oracle import dtypes
from oracle.scalars import Undecided


def run(body, launch="T.Kernel(1)", prelude="", **arrays):
    params = ", ".join(f"{name}: T.Tensor({it.shape}, {it.dtype.name!r})" for name, it in arrays.items())
    head = f"{textwrap.dedent(prelude)}\n@T.prim_func\ndef main({params}):\n    with {launch}:\n"
    return oracle.run(head + textwrap.indent(textwrap.dedent(body), " " * 8), arrays)


def test_it_imports_nothing_of_the_product():
    sources = [path.read_text(encoding="utf-8") for path in Path(oracle.__file__).parent.glob("*.py")]
    imported = {name for text in sources for name in re.findall(r"^\s*(?:from|import) (\w+)", text, re.MULTILINE)}
    assert "numpy" in imported
    assert not imported & {"tilewright", "fuzz"}


def test_python_means_what_it_always_does():
    prelude = """
        @T.macro
        def step(value, place: T.Ref):
            value = value * 2
            place = place + value
            return value
    """
    body = """
        v, total = 1, 0
        count = T.alloc_var('int32', init=3)
        for k in range(4):
            total += Y[k]
        Y[0], Y[1], Y[2] = total, k, Y[0] or 7
        Y[3] = count + step(count, count) + count
    """
    assert run(body, prelude=prelude, Y=np.arange(4, dtype=np.int32))["Y"].values.tolist() == [6, 3, 7, 18]


def test_the_points_of_a_parallel_loop_go_in_lock_step():
    body = """
        for i in T.Parallel(4):
            x = 10
            if i % 2 == 1 and Y[i] > 1:
                x = Y[i + 1] or 20
            Y[i] = Y[(i + 3) % 4] + x
    """
    assert run(body, Y=np.arange(4, dtype=np.int32))["Y"].values.tolist() == [13, 10, 11, 22]


def test_both_vector_cores_feed_one_matmul():
    body = """
        u, a = T.alloc_ub((1, 2), 'float32'), T.alloc_L1((2, 2), 'float32')
        c = T.alloc_L0C((2, 2), 'float32')
        T.fill(u, vid + 1)
        T.copy(u, a[vid, :])
        T.gemm(a, a, c, clear_accum=True)
        T.atomic_add(Y[-1, 0], c)
    """
    got = run(body, "T.Kernel(2, is_npu=True) as (cid, vid)", Y=np.ones((2, 2), np.float32))
    assert got["Y"].values.tolist() == [[1, 1], [7, 7]]


@pytest.mark.parametrize(
    ("a", "b", "both"),
    [("int8", "uint8", "int16"), ("int32", "float16", "float32"), ("float16", "bfloat16", "float32")],
)
def test_no_operand_loses_its_value(a, b, both):
    assert dtypes.promote(a, b) == dtypes.promote(b, a) == both


def test_the_error_bound_admits_any_order_of_a_sum_but_no_float16_on_the_way():
    x = np.random.default_rng(0).uniform(0, 1, (32, 64)).astype(np.float32)
    got = run("T.reduce_sum(X, Y, dim=1)", X=x, Y=np.zeros(32, np.float32))["Y"]
    for ordered in (x, x[:, ::-1], np.sort(x)):
        assert (np.abs(np.cumsum(ordered, axis=1)[:, -1] - got.values) <= got.error).all()
    assert (np.abs(got.values.astype(np.float16) - got.values) > got.error).mean() > 0.9


def test_a_branch_that_rounding_could_turn_is_no_test():
    with pytest.raises(Undecided):
        run("Y[0] = 1 if T.exp(Y[0]) > 1 else 2", Y=np.zeros(1, np.float32))
