import subprocess
import sys
import warnings

import numpy as np
import pytest
from kernels import assert_gives, kernel_with, meaning, refused

import tilewright
import tilewright.language as T


def test_rebinding_in_one_block_does_not_warn():
    with warnings.catch_warnings():
        warnings.simplefilter("error")

        @T.prim_func
        def main(Y: T.Tensor(3, "int32")):
            with T.Kernel(1):
                for i in range(3):
                    x = i
                    x += 5
                    Y[i] = x

    assert meaning(main).tolist() == [5, 6, 7]


def test_a_binding_reads_memory_once_and_a_variable_changes():
    @T.prim_func
    def main(Y: T.Tensor(4, "int32")):
        with T.Kernel(1):
            a = T.alloc_var("int32", init=1)
            b = T.alloc_var("int32", init=2)
            Y[0] = 7
            before = Y[0]
            Y[0] = 9
            a, b = b, a
            Y[1] = before
            Y[2] = a
            Y[3] = b

    assert_gives(main, [], [9, 7, 2, 1])


def test_steps_break_continue_and_while():
    @T.prim_func
    def main(stop: T.int32, step: T.int32, Y: T.Tensor(3, "int32")):
        with T.Kernel(1):
            total = T.alloc_var("int32")
            for i in range(20, stop, step):
                if i % 2 == 1:
                    continue
                if i < 0:
                    break
                total += i
            Y[0] = total
            n = T.alloc_var("int32", init=27)
            steps = T.alloc_var("int32")
            while n != 1:
                n = n // 2 if n % 2 == 0 else 3 * n + 1
                steps += 1
            Y[1] = steps
            Y[2] = -7 // stop * 10 + (1 < step < 5)

    assert_gives(main, [-9, -3], [20 + 14 + 8 + 2, 111, 0])
    assert_gives(main, [27, 3], [20 + 26, 111, -9])


def test_a_branch_known_at_build_time_skips_the_other_arm():
    scale = None

    @T.prim_func
    def main(Y: T.Tensor(1, "float32")):
        with T.Kernel(1):
            if scale is not None and scale > 0:
                factor = scale.no_such_thing
            else:
                factor = 0.5
            Y[0] = factor

    assert meaning(main).tolist() == [0.5]


def test_macros_take_values_return_values_and_hide_the_callers_names():
    @T.macro
    def bump(tensor, value):
        tensor[0] = value + 1
        tensor[0] = value + 1
        return value * 10

    @T.prim_func
    def main(Y: T.Tensor(2, "int32")):
        with T.Kernel(1):
            Y[0] = 0
            Y[1] = bump(Y, Y[0])

    assert meaning(main).tolist() == [1, 0]

    @T.macro
    def peek():
        T.printf("%d", secret)  # noqa: F821

    with refused("`secret` is not defined", "secret"):

        @T.prim_func
        def nosy():
            with T.Kernel(1) as secret:  # noqa: F841
                peek()


def test_if_then_else_blocks_and_loops_over_python_lists():
    @T.prim_func
    def main(Y: T.Tensor((2, 2), "int32")):
        with T.Kernel(2) as block:
            for at, weight in enumerate([3, 5]):
                with T.If(block == 0):
                    with T.Then():
                        Y[block, at] = weight
                    with T.Else():
                        Y[block, at] = -weight

    assert meaning(main).tolist() == [[3, 5], [-3, -5]]


def test_literals_take_the_type_beside_them():
    @T.prim_func
    def main(X: T.Tensor(1, "float16"), B: T.Tensor(1, "int8"), Y: T.Tensor(3, "float32")):
        with T.Kernel(1):
            Y[0] = X[0] + 1.0
            Y[1] = X[0] + T.float32(1.0)
            Y[2] = B[0] + 300

    assert meaning(main, np.float16([2048]), np.int8([100])).tolist() == [2048, 2049, 400]


@pytest.mark.parametrize(
    ("body", "pattern", "at"),
    [
        ("T.copy(X, tiel)", "Did you mean `tile`", "tiel"),
        ("T.tile.exq(tile, tile)", "Did you mean `exp", "T.tile.exq"),
        ("T.cpy(X, tile)", "Did you mean `copy`", "T.cpy"),
        ("T.tma_copy(X, tile)", "Use T.copy", "T.tma_copy"),
        ("T.shmem_put_nbi(X, X, 1, 1)", "shmem", "T.shmem_put_nbi"),
        ("x = n / 2", "not defined between integers", "n / 2"),
        ("x = [1, 2][n]", "known only at run time", "[1, 2][n]"),
        ("x = tile[1]", "needs 2 subscripts, not 1", "tile[1]"),
        ("x = tile[8, 0]", "has 8 elements, but this reaches element 8", "tile[8, 0]"),
        ("x = tile[-9, 0]", "reaches element -9", "tile[-9, 0]"),
        ("x = X[0.5, 0]", "must be an integer", "X[0.5, 0]"),
        ("x = T.alloc_ub((n,), 'float32')", "must be constant", "T.alloc_ub"),
        ("x = T.alloc_ub(8, 'flaot32')", "Did you mean 'float32'", "T.alloc_ub"),
        ("tile[0, :] = 1", "T.fill", "tile[0, :] = 1"),
        ("break_ = T.loop_break()", "outside any loop", "T.loop_break()"),
        ("for i in T.Parallel(8): break", "T.Parallel", "break"),
        ("while n > 0: n = n - 1", "never end", "while"),
        ("T.set_flag('v', 'mte3', -1)", "no event id -1", "T.set_flag"),
        ("import os", "`import` cannot be used", "import os"),
        ("T.serial(4)", "belongs in a `for`", "T.serial(4)"),
        ("T.copy(X)", "dst", "T.copy(X)"),
        ("x = 1 // 0", "ZeroDivisionError", "1 // 0"),
        ("X[0, 0] = T.symbolic('m')", "Nothing gives `m`", "X[0, 0]"),
        ("T.printf('%d %d', n)", "takes 2 values, but 1", "T.printf"),
        ("if n > 0: y = 1\n        X[0, 0] = y", "in a block that has ended", "y"),
        ("T.copy(X, 块)  # 没有", "`块` is not defined", "块"),
    ],
)
@pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")
def test_mistakes_are_refused_at_their_place(body, pattern, at):
    with refused(pattern, at):
        kernel_with(body, tile="tile")


def test_an_error_has_no_frames_of_the_parser():
    with pytest.raises(tilewright.CompileError) as caught:
        kernel_with("T.copy(X, 3)")
    ours = [entry.name for entry in caught.traceback if "tilewright/frontend" in str(entry.path)]
    assert ours == ([] if sys.version_info >= (3, 11) else ["entry"])  # Python 3.10 always shows the frame that raises


def test_a_macro_that_never_ends_is_refused():
    @T.macro
    def forever():
        forever()

    with pytest.raises(tilewright.CompileError, match="nested too deeply"):

        @T.prim_func
        def main():
            with T.Kernel(1):
                forever()


_SCRIPT = """from __future__ import annotations
import tilewright.language as T
def make(长度):
\t@T.prim_func
\tdef main(Y: T.Tensor(长度, "int32")):
\t\twith T.Kernel(1):
\t\t\tY[0] = 1
\treturn main
import sys
print(make(5), "numpy" in sys.modules)
"""


@pytest.mark.parametrize("way", ["file", "-c"])
def test_source_is_found_and_numpy_is_not_loaded(way, tmp_path, python_env):
    script = tmp_path / "kernel.py"
    script.write_bytes(b"\xef\xbb\xbf" + _SCRIPT.replace("\n", "\r\n").encode())
    words = [script] if way == "file" else ["-c", _SCRIPT]
    printed = subprocess.run(
        [sys.executable, *words], env=python_env, capture_output=True, text=True, check=True
    ).stdout
    assert "int32[5]" in printed
    assert printed.endswith("False\n")


def test_missing_source_is_said_to_be_missing(python_env):
    ran = subprocess.run([sys.executable], input=_SCRIPT, env=python_env, capture_output=True, text=True)
    assert "Python has kept no source for `main`" in ran.stderr
