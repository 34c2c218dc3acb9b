"""A kernel's Python does what it would do if it were really run, or it is refused."""

import textwrap
import types

import numpy as np
import pytest
from kernels import assert_gives, defined_by, kernel_with, meaning, refused

import tilewright.language as T

HELPERS = """
import itertools, random
limit, log, numbers = 5, [], itertools.count()

@T.macro
def twice(x):
    x = x * 2
    return x

@T.macro
def bump(Y):
    Y[7] += 1
    return Y[7]

@T.macro
def first_odd(values):
    for value in values:
        if value % 2:
            return value

def swap(Y):
    kept = Y[0]
    Y[0] = Y[1]
    Y[1] = kept

def note():
    log.append(1)
    return len(log)
"""
X = np.int32([3, 0, 5, -2, 7, 1, 0, 4])
SAME_AS_PYTHON = {
    "a build-time branch": "x = X[0]\nif limit > 2:\n    x = x + 1\nY[0] = x",
    "a global's namesake": "if False:\n    log = 1\nelse:\n    log = 2\nY[0] = log",
    "an unrolled sum": "s = 0\nfor k in [0, 2, 4]:\n    s += X[k]\nY[0], Y[1] = s, k",
    "a run-time branch": """
        for i in range(8):
            x = 10
            if X[i] > 3:
                x = X[i] * 2
            elif X[i] < 0:
                x = i
            Y[i] = x""",
    "a branch on an index": "for i in range(8):\n    if i < 3:\n        x = 1\n    else:\n        x = i\n    Y[i] = x",
    "an empty loop": "x = 1\nfor i in range(0):\n    x = 2\nY[0] = x",
    "or and and": "for i in range(4):\n    Y[i], Y[i + 4] = X[i] or 9, X[i] and X[i + 1]",
    "a lazy chain": "Y[0] = X[1] > 0 < bump(Y)\nY[1] = 0 < X[0] < bump(Y) + 9\nY[2] = 1 < 0 < no_such_name",
    "a lazy operand": "Y[0] = X[0] or bump(Y)\nY[1] = X[1] or bump(Y)\nY[2] = bump(Y) if X[1] else Y[7]",
    "left to right": "Y[0] = Y[7] + bump(Y) * 10 + Y[7] * 100",
    "one subscript": "Y[bump(Y)] += 5",
    "a swap in a plain function": "Y[0], Y[1] = 1, 2\nswap(Y)",
    "a macro's argument": "Y[0] = 4\nY[1] = twice(Y[0])",
    "a list keeps values": "kept = [Y[0], X[0]]\nfor i in range(3):\n    Y[0] += kept[0] + kept[1]",
    "aliased lists": "a = [1]\nb = a\nb += [X[0]]\nb.append(2)\nY[0] = sum(a)",
    "assigned items": "a, d = [1, 2], {}\na[0] = X[0]\nd[5] = a\nd[5][1] += 1\nY[0] = a[0] * a[1]",
    "a list made in the loop": "for i in range(4):\n    a = [X[i]]\n    a.append(i)\n    Y[i] = sum(a)",
    "late binding": "x = 1\nf = lambda: x\nx = X[2]\nY[0] = f()",
    "a lazy generator": "for v in (Y[k] for k in range(3)):\n    Y[1] = v + 1\n    Y[2] += v",
    "a slice keeps its bounds": "part = X[Y[0] :]\nY[0] = 2\nY[1] = part[0]",
    "an early return": "for i in range(4):\n    Y[i] = first_odd([2, 3, 5])\n    if i == 2:\n        break",
}
REFUSED = {
    "a sum": ("s = 0\nfor i in range(4):\n    s += X[i]", "`s` would carry(?s:.*)T.alloc_var", "s += X[i]"),
    "the previous value": ("p = 0\nfor i in range(4):\n    Y[i] = p\n    p = X[i]", "`p` would carry", "p = X[i]"),
    "a conditional carry": ("p = 0\nfor i in range(4):\n    if X[i]:\n        p = i\n    Y[i] = p", "carry", "p = i"),
    "a lambda's carry": (
        "p = 0\nf = lambda: p\nfor i in range(4):\n    Y[i] = f()\n    p = i",
        "carry",
        "p = i",
    ),
    "a counter": ("n = 0\nwhile n < X[0]:\n    n += 1", "`n` would carry", "n += 1"),
    "a loop's variable": ("i = 9\nfor i in range(4):\n    Y[i] = 1\nY[0] = i", "`i` was set at line", "i"),
    "a flag": ("f = 0\nfor i in range(4):\n    f = 1\n    if X[i]:\n        break\n    f = 0\nY[0] = f", "ended", "f"),
    "an unset local": ("if False:\n    limit = 1\nY[0] = limit", "read before it is set", "limit"),
    "append": ("a = []\nfor i in range(4):\n    a.append(1)", "`a` holds changes in a run-time loop", "a.append(1)"),
    "an item": ("a = [0]\nfor i in range(4):\n    a[0] += X[i]", "`a` holds changes", "a[0] += X[i]"),
    "pop in a branch": ("a = {1: 2}\nif X[0]:\n    Y[0] = a.pop(1)", "run-time branch", "a.pop(1)"),
    "a helper's global": ("for i in range(4):\n    Y[i] = note()", "`note` holds", "note()"),
    "an iterator": ("for i in range(4):\n    Y[i] = next(numbers)", "`numbers` holds", "next(numbers)"),
    "random numbers": ("for i in range(4):\n    Y[i] = random.randint(0, 9)", "changes", "random.randint"),
    "a look-up": ("for i in range(4):\n    Y[i] = {1: 2}.get(i, 0)", "cannot be a key", "get(i, 0)"),
    "a formatted key": ("for i in range(4):\n    Y[i] = {'1': 2}.get(f'{i}', 0)", "cannot make text", "f'{i}'"),
    "print": ("for i in range(4):\n    print('step')", "T.printf", "print"),
    "a walrus": ("Y[0] = [(x := 2) for _ in [0]][0]", "`:=`", ":="),
}


def function(body, decorator="@T.prim_func", launch="T.Kernel(1)", language=T):
    head = f"def main(X: T.Tensor(8, 'int32'), Y: T.Tensor(8, 'int32')):\n    with {launch}:\n"
    text = textwrap.indent("T.clear(Y)\n" + textwrap.dedent(body), " " * 8)
    return defined_by(f"{HELPERS}\n{decorator}\n{head}{text}\n", T=language)["main"]


@pytest.mark.parametrize("body", SAME_AS_PYTHON.values(), ids=SAME_AS_PYTHON)
def test_a_kernel_gives_what_python_does(body):
    plain = types.SimpleNamespace(macro=lambda f: f, Tensor=lambda *_: None, clear=lambda y: y.fill(0))
    wanted = np.empty(8, np.int32)
    function(body, "", "memoryview(b'')", plain)(X, wanted)
    assert meaning(function(body), X).tolist() == wanted.tolist()


@pytest.mark.parametrize(("body", "pattern", "at"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_follow_python_is_refused(body, pattern, at):
    with refused(pattern, at):
        function(body)


def test_branches_and_operands_are_merged_in_vector_code_too():
    @T.prim_func
    def main(A: T.Tensor(64), Y: T.Tensor((2, 64))):
        with T.Kernel(1):
            for i in T.Parallel(64):
                x = A[i]
                if x < 0:
                    x = A[i] * 0.5
                Y[0, i] = x
                Y[1, i] = 12.0 / (A[i] or 1.0)

    a = np.arange(-32, 32, dtype=np.float32)
    assert_gives(main, [a], [np.where(a < 0, a / 2, a), 12 / np.where(a, a, 1)], rtol=1e-6)


def test_only_a_ref_parameter_changes_the_callers_variable_or_element():
    @T.macro
    def doubled(x):
        x *= 2
        return x

    @T.macro
    def double(x: T.Ref):
        x *= 2

    @T.macro
    def quadruple(x: "T.Ref"):
        double(x)
        double(x)

    @T.prim_func
    def main(Y: T.Tensor(5, "int32")):
        with T.Kernel(1):
            v, sums = T.alloc_var("int32", init=3), [T.alloc_var("int32", init=1)]
            Y[0], Y[1], Y[2] = doubled(v), v, 5
            quadruple(v)
            quadruple(Y[2])
            latest = T.meta_var(Y[1])
            Y[1] += 1
            sums[0] += latest
            Y[3], Y[4] = v, sums[0]

    assert_gives(main, [], [6, 4, 20, 12, 5])
    with refused("is a T.Ref, so it cannot be `3`", "double(3)"):

        @T.prim_func
        def wrong():
            with T.Kernel(1):
                double(3)


def test_names_outlive_a_scope():
    assert "= 2.0" in kernel_with("with T.Scope('V'): x = 2\n        X[0, 0] = x").script()
