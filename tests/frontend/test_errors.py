"""Mistakes get one error in the kernel's own terms, and those that Python would let pass are caught."""

import pickle
import re
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest
from kernels import kernel_with, refused

import tilewright
import tilewright.language as T


@pytest.mark.parametrize(
    ("body", "pattern", "at"),
    [
        ("T.copy(X, a, pad_valu=1)", "no parameter `pad_valu`(?s:.*)Did you mean `pad_value`", "T.copy"),
        ("T.tile.add(a, a)", r"T.tile.add needs a value for `src1`(?s:.*)\(dst, src0, src1, count=None\)", "T.tile"),
        ("T.relu(a, a)", "Did you mean `tile.relu`", "T.relu"),
        ("a += 1", "`\\+` cannot be applied to the tile `a` and `1`(?s:.*)T.tile", "a += 1"),
        ("b = a @ a", "T.gemm", "a @ a"),
        ("b = a.shpe", "Did you mean `shape`", "a.shpe"),
        ("b = n[0]", "`n` takes no subscript", "n[0]"),
        ("b = len(a)", "Python cannot do this with a tile", "len(a)"),
        ("assert n > 0", "known only at run time", "assert"),
        ("with T.Then(): X[0, 0] = 1", "outside any T.If", "T.Then"),
        ("T.alloc_ub(8, 'bf16')", "Did you mean 'bfloat16'", "T.alloc_ub"),
        # Python would take each of these to be true or false, or the C++ compiler would refuse it.
        ("if a == 0: X[0, 0] = 1", "`==` cannot be applied to the tile", "a == 0"),
        ("T.copy(X, a, a)", "`enable_relu` must be True or False", "T.copy"),
        ("X[0, 0] = T.if_then_else(a, 1, 2)", "A condition is needed here, not the tile", "T.if_then_else"),
        ("X = a", "stores nothing in the tensor `X`", "X = a"),
        ("a = 0", "stores nothing in the tile `a`", "a = 0"),
        ("for j in T.Parallel(16): a[0, j] = 1", "`j` on axis 1 reaches 15", "a[0, j]"),
        ("with T.Scope('C'), T.Scope('V'): T.clear(a)", "would never run", "T.Scope"),
        ("T.copy(X[0:4, :], a[0:2, :])", r"\(4, 8\) does not fit in the \(2, 8\)", "T.copy"),
        ("T.tile.abs(a[0, :], a[0, :], 9)", "The count is 9", "T.tile.abs"),
        ("return X", "cannot return a value", "return X"),
        ("T.set_flag('mte3', 'm', 0)", "no event from pipe MTE3 to M", "T.set_flag"),
        ("T.tile.block_reduce_sum(a, a, 1, 65, 1, 1, 8)", "at most 64", "T.tile"),
        ("for i, j in T.Parallel(9, 8): a[i, j] = 1", r"shape \(8, 8\).*`i` on axis 0 reaches 8", "a[i, j]"),
        ("for i in T.serial(8): X[i, 0] = a[i - 1, 0]", "`i - 1` on axis 0 reaches -1", "a[i - 1, 0]"),
        ("for i in T.serial(3): T.clear(a[i * 4 : i * 4 + 4, :])", "reaches 8", "T.clear"),
    ],
)
def test_a_mistake_is_named(body, pattern, at):
    with refused(pattern, at):
        kernel_with(body)


@pytest.mark.parametrize(
    "body",
    [
        "for i in T.serial(9): X[0, 0] = a[i, 0] if i < 8 else 0",
        "for i in T.serial(9): X[i, 0] = a[i, 0]",
        "b = T.alloc_L1((8, 4), 'float32')\n        for i, j in T.Parallel(8, 8): b[i, j] = X[i, j]",
        "for i in T.serial(n): a[i, 0] = 1",
        "for i in T.serial(9):\n            if i < n: a[i, 0] = 1",
        "for i in T.serial(9):\n            if i == n: break\n            a[i, 0] = 1",
        "for i in T.serial(8):\n            for j in T.serial(8 - i): a[i + j, 0] = 1",
    ],
)
def test_a_subscript_that_may_stay_inside_is_left_alone(body):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "for i" in kernel_with(body).script()


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        ("T.barrier_all", "not called"),
        ("a[0, 0] == 1", "not used"),
    ],
)
def test_what_is_legal_but_unlikely_to_be_meant_warns(body, pattern):
    with pytest.warns(tilewright.KernelWarning, match=pattern):
        kernel_with(body)


@pytest.mark.parametrize("line", ["q[0] = q[1]", "q[0] = 1", "X[0, 0] = q[1]", "X[0, 0] = T.cast(n, 'int4')"])
def test_one_element_of_half_a_byte_is_refused(line):
    with refused("one int4, which is half a byte", line):
        tilewright.lower(kernel_with(f"q = T.alloc_ub(64, 'int4'); T.copy(a, q); {line}; T.copy(q, a); T.copy(a, X)"))


def test_an_annotation_is_underlined_and_only_the_users_frames_show():
    with pytest.raises(tilewright.CompileError, match="Did you mean 'float16'") as caught:

        def main(X: T.Tensor(8, "flaot16")):
            pass

    span = caught.value.span
    assert 'T.Tensor(8, "flaot16")' in span.text[span.start : span.end or None]
    assert sys.version_info < (3, 11) or {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}


def test_an_error_in_a_macro_shows_the_call():
    @T.macro
    def wipe(tile):
        T.clear(tile)

    with pytest.raises(tilewright.CompileError) as caught:

        @T.prim_func
        def main():
            with T.Kernel(1):
                wipe(3)

    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert re.search(r"at .*\n +T.clear\(tile\)\n.*\n +called from .*\n +wipe\(3\)", str(error))


def test_a_kernel_that_python_runs_itself_is_told_of_the_decorator():
    with refused("@T.prim_func", "T.Kernel(1)"), T.Kernel(1):
        pass


def test_emitted_code_that_does_not_compile_is_our_fault(monkeypatch, tmp_path):
    monkeypatch.setattr("tilewright.codegen.statements.string_literal", lambda text: "undeclared")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(tilewright.ToolchainError, match="the fault is ours"):
        tilewright.compile(kernel_with("T.printf('hello')"))(np.zeros((8, 8), np.float32), 0)
    assert "printf(undeclared)" in next(tmp_path.glob("tilewright-fault-*")).read_text(encoding="utf-8")


def test_an_unknown_option_is_named():
    with pytest.raises(TypeError, match=r"no option `out_index`. Did you mean `out_idx`"):
        tilewright.jit(out_index=0)


@pytest.mark.parametrize("broken", ["tilewright.language.copies.long_axes", "tilewright.transforms.spaces.walk"])
def test_our_own_fault_says_so_and_saves_a_reproducer(broken, monkeypatch, tmp_path):
    monkeypatch.setattr(broken, None)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(tilewright.CompileError, match="The fault is ours") as caught:
        tilewright.lower(kernel_with("T.copy(X, a)"))
    report = Path(re.search(r"with (\S+\.txt)", caught.value.hint)[1]).read_text(encoding="utf-8")
    assert "Traceback" in report and "copy(X" in report
