"""Kernels are found and built wherever people type them."""

import linecache
import runpy
import subprocess
import sys

import numpy as np
import pytest
from kernels import defined_by, meaning, refused

import tilewright
import tilewright.language as T

KERNEL = """
@T.prim_func
def main(Y: T.Tensor(1, "int32")):
    with T.Kernel(1):
        Y[0] = 3 + 4
"""
FACTORY = """
@tilewright.jit(out_idx=0)
def make(长度):
\t@T.prim_func
\tdef 核(Y: T.Tensor(长度, "int32")):  # 注释
\t\twith T.Kernel(1):
\t\t\tT.fill(Y, 7)
\treturn 核
"""
HEAD = "from __future__ import annotations\nimport tilewright\nimport tilewright.language as T\n"


def run(text):
    return defined_by(text, T=T, tilewright=tilewright)


def test_each_text_builds_its_own_kernel():
    first, second = KERNEL, KERNEL.replace("3 + 4", "3 * 4")
    assert [meaning(run(text)["main"]).item() for text in (first, second, first)] == [7, 12, 7]


def test_texts_that_differ_only_in_annotations_are_told_apart():
    typed = HEAD + KERNEL.replace("Y[0] = 3 + 4", "x: T.int16 = 300; Y[0] = x")
    narrow, other = typed.replace("T.int16", "T.uint8"), typed.replace('"int32"', '"int64"')
    results = [meaning(run(text)["main"]) for text in (typed, narrow, other)]
    assert [(each.item(), each.dtype) for each in results] == [(300, "int32"), (44, "int32"), (300, "int64")]


def test_text_compiled_under_the_name_of_another_file(tmp_path):
    (path := tmp_path / "kernel.py").write_text(KERNEL)
    changed = KERNEL.replace("3 + 4", "3 - 4")
    with pytest.raises(tilewright.CompileError, match="no longer holds the source"):
        exec(compile(changed, str(path), "exec"), {"T": T})


@pytest.mark.parametrize(
    ("old", "new"), [("7", "99"), ("(Y, 7)", "(7, Y)"), ("):\n\t\t\tT", "): pass\n\t\tT"), ("def 核", "def")]
)
def test_a_file_that_changed_after_it_was_loaded_is_not_believed(old, new, tmp_path):
    (path := tmp_path / "kernel.py").write_text(HEAD + FACTORY, encoding="utf-8")
    make = runpy.run_path(str(path))["make"]
    path.write_text(HEAD + FACTORY.replace(old, new) + "# edited", encoding="utf-8")
    with pytest.raises(tilewright.CompileError, match=r"no longer holds the source(?s:.*)Reload"):
        make(3)


def test_a_notebook_cell_is_compiled_statement_by_statement():
    cell = "import tilewright.language as T\n" + KERNEL + "await nothing\n"
    linecache.cache["<cell 1>"] = (len(cell), None, cell.splitlines(keepends=True), "<cell 1>")
    exec(compile("\n" + KERNEL.strip(" "), "<cell 1>", "exec"), scope := {"T": T})
    assert meaning(scope["main"]).item() == 7


@pytest.mark.parametrize(
    ("prefix", "encoding", "newline"),
    [("", "utf-8-sig", "\r\n"), ("# coding: gbk\n", "gbk", "\r\n"), ("", "utf-8", "\r")],
)
def test_encodings_and_line_ends(prefix, encoding, newline, tmp_path):
    (path := tmp_path / "内核 \\.py").write_bytes((prefix + HEAD + FACTORY).replace("\n", newline).encode(encoding))
    kernel = runpy.run_path(str(path))["make"](2)
    assert kernel.reference().tolist() == [7, 7]
    assert "T.fill(Y, 7)" in kernel.get_kernel_source()


def test_python_dash_c_with_a_name_that_only_an_annotation_uses(python_env):
    script = f"{HEAD}{FACTORY}print(make(3).reference())\nmake('三')"
    ran = subprocess.run([sys.executable, "-c", script], env=python_env, capture_output=True, encoding="utf-8")
    assert ran.stdout == "[7 7 7]\n"
    assert '    def 核(Y: T.Tensor(长度, "int32")):  # 注释\n              ^^^^^^^^^^^^^^^^^^^^^^^\n' in ran.stderr
    assert sys.version_info < (3, 11) or "tilewright/" not in ran.stderr


def test_the_underline_allows_for_tabs_and_wide_characters():
    with pytest.raises(tilewright.CompileError) as caught:
        run(KERNEL.replace("Y[0] = 3 + 4", "块 =\t'é́' + 没有"))
    assert "    块 = 'é́' + 没有\n               ^^^^\n" in str(caught.value)


class Model:
    SIZE = 2

    def __init__(self):
        self.__value = 5

    @T.macro
    def store(self, tensor):
        T.fill(tensor, self.__value)

    @tilewright.jit(out_idx=0)
    def method(self):
        @T.prim_func
        def main(Y: T.Tensor(self.SIZE, "int32")):
            with T.Kernel(1):
                self.store(Y)

        return main

    @tilewright.jit(out_idx=0)
    @classmethod
    def of_class(cls):
        return cls().method().prim_func

    @T.prim_func
    @staticmethod
    def static(Y: T.Tensor(SIZE, "int32")):
        with T.Kernel(1):
            T.fill(Y, 5)

    @tilewright.jit
    def eager(self, X):
        X: T.Tensor(self.SIZE, "int32")
        Y = T.empty(self.SIZE, "int32")
        with T.Kernel(1):
            self.store(Y)
        return Y


def test_kernels_in_a_class():
    x = np.zeros(2, np.int32)
    results = Model().method().reference(), Model.of_class().reference(), meaning(Model.static)
    for result in (*results, Model().eager.compile(x).reference(x)):
        assert result.tolist() == [5, 5]


def test_a_method_is_no_kernel():
    with refused("`self` needs a type(?s:.*)inside the method", "self"):

        class Wrong:
            @T.prim_func
            def main(self):
                pass


def test_what_has_no_def_is_refused():
    with pytest.raises(tilewright.CompileError, match="cannot be a lambda"):
        T.macro(lambda x: x)
