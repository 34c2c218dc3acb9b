"""The emitted text: its names, its scalar arithmetic, and that it is the same every time."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from kernels import assert_gives, integers
from matmul_gelu import matmul_gelu

import tilewright
import tilewright.language as T


def test_names_that_cpp_reserves_and_chinese_ones():
    @T.prim_func
    def main(EOF: T.Tensor((2, 16), "float32"), 输出: T.Tensor((2, 16), "float32")):
        with T.Kernel(1, is_npu=True) as (half, register):
            new, pipe = T.alloc_ub((16,), "float32"), T.alloc_ub((16,), "float32")
            T.copy(EOF[register + half, :], new)  # a comment that ends in a backslash \
            T.tile.abs(pipe, new)
            T.copy(pipe, 输出[register, :])

    x = integers(2, 16)
    assert_gives(main, [x], abs(x))


def test_division_floors_and_integers_wrap():
    @T.prim_func
    def main(X: T.Tensor((2, 6), "int32"), Y: T.Tensor((4, 6), "int32")):
        with T.Kernel(1, threads=1, is_npu=True):
            for at in T.serial(6):
                Y[0, at] = X[0, at] // X[1, at]
                Y[1, at] = X[0, at] % X[1, at]
                Y[2, at] = X[0, at] * X[0, at] + 1
                Y[3, at] = (at - 3) // 2

    a, b = x = np.array([[7, -7, 7, -7, 2**31 - 1, -(2**31)], [2, 2, -2, -2, 3, 5]], np.int32)
    assert_gives(main, [x], np.stack([a // b, a % b, a * a + 1, (np.arange(6) - 3) // 2]))


def test_index_divisions_are_cheap_and_still_floor():
    @T.prim_func
    def main(X: T.Tensor((8,), "int32"), Y: T.Tensor((6, 8), "int64")):
        with T.Kernel(1, threads=1, is_npu=True):
            for at in T.serial(8):
                Y[0, at] = (at * 1000 + X[at] + 5) // 128
                Y[1, at] = (at * 1000 + X[at] + 5) % 128
                Y[2, at] = (at + 100) // (at % 3 + 1)
                Y[3, at] = (at + 100) % (at % 3 + 1)
                Y[4, at] = (at + 100) // (at + 1)
                Y[5, at] = (at - 7) * 3 // 4 * 5 - (at - 9) % 8

    x, at = np.int32([0, -1, -133, -3128, 2**31 - 9000, -(2**31), 127, -7006]), np.arange(8)
    wide = at * 1000 + x.astype(np.int64) + 5
    rows = [*divmod(wide, 128), *divmod(at + 100, at % 3 + 1), (at + 100) // (at + 1)]
    assert_gives(main, [x], np.stack([*rows, (at - 7) * 3 // 4 * 5 - (at - 9) % 8]))
    profile = tilewright.compile(main, out_idx=-1).estimate()
    assert sum(site.divisions for site in profile.sites.values()) == 8  # one row's, and in 32 bits


def test_a_test_that_a_branch_has_settled_is_not_repeated():
    @T.prim_func
    def main(A: T.Tensor((5, 64), "float32"), Rows: T.Tensor((4,), "int32"), B: T.Tensor((4, 64), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            row = T.alloc_ub((64,), "float32")
            for at in T.serial(4):
                T.copy(A[Rows[at], :], row)
                T.copy(row, B[at, :])

    a = integers(5, 64)
    assert_gives(main, [a, np.int32([4, 5, 0, -9])], np.stack([a[4], 0 * a[0], a[0], 0 * a[0]]))
    device = tilewright.lower(main).kernel_source.partition("_workspace_size")[0]
    assert device.count("DataCopyPad(row") == device.count("Rows.GetValue") == 1


def test_float_literals_survive_to_the_last_bit():
    @T.prim_func
    def main(Y: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=1, is_npu=True):
            Y[0] = 1.0000001192092896
            Y[1] = 1.401298464324817e-45
            Y[2] = 3.4028234663852886e38
            Y[3] = -T.infinity("float32")

    assert_gives(main, [], np.float32([1 + 2**-23, 2**-149, np.finfo(np.float32).max, -np.inf]))


def test_the_text_includes_only_the_vendors_headers():
    includes = [line for line in matmul_gelu(4096, 4096, 512).get_kernel_source().splitlines() if "#" in line]
    assert includes == ['#include "kernel_operator.h"', '#include "acl/acl.h"']


def test_another_process_emits_the_same_text(python_env):
    """The build cache is keyed on it."""
    script = "from attention import attention; print(attention(3, 1000).get_kernel_source(), end='')"
    examples = Path(__file__).parents[2] / "examples"
    texts = {
        subprocess.run(
            [sys.executable, "-c", script],
            cwd=examples,
            env=python_env | {"PYTHONHASHSEED": seed},
            capture_output=True,
            check=True,
        ).stdout
        for seed in "12"
    }
    assert len(texts) == 1


def test_the_ir_is_dumped_after_each_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_DUMP_DIR", str(tmp_path))
    tilewright.lower(matmul_gelu.__wrapped__(512, 512, 512))
    dumps = {path.stem[3:]: path.read_text() for path in (tmp_path / "main").iterdir()}
    assert "a: shared float16[128, 64]" in dumps["parse"] and "a: L1 float16[128, 64]" in dumps["infer_spaces"]
    assert "WaitFlag" in dumps["insert_sync"] and "WaitFlag" not in dumps["plan_memory"]
