"""No name or string of the user's can change what the C++ means."""

import keyword
import re

import numpy as np
import pytest
from kernels import defined_by, integers, refused
from matmul_gelu import matmul_gelu

import tilewright
import tilewright.language as T

AWKWARD = """int new errno NULL EOF linux unix half AscendC stream call M_PI M_PIf32 PIPE_V I L_tmpnam alloca htobe16
    ascendc_assert tw tw_arguments main_kernel options ub x x_ x__ _x __x__ x_1 x_gm x_end x_turn x_as_int32 _ __ _1
    v v1 块 u5757 é 𠀀 typeof final import_ __global__ GM_ADDR GM_ADDR_ uint inf nan INFINITY""".split()
ROLES = {
    "tensor": ("{0}: tl.Tensor(1), ", "Sum += {0}[0]"),
    "scalar": ("{0}: tl.float32, ", "Sum += {0}"),
    "symbol": ("X{1}: tl.Tensor(tl.symbolic('{0}')), ", "Sum += X{1}.shape[0]"),
    "tile": ("", "{0} = tl.alloc_ub(1, 'float32'); {0}[0] = One; Sum += {0}[0]"),
    "loop": ("", "for {0} in tl.serial(2): Sum += {0}"),
    "variable": ("", "{0} = tl.alloc_var('float32', One); Sum += {0}"),
}


@pytest.mark.parametrize("role", ROLES)
def test_awkward_names_and_those_that_the_emitted_code_uses(role):
    code = re.sub(r'//.*|".*"|(::|\.)\w+', "", matmul_gelu(300, 300, 64).get_kernel_source())
    names = sorted({*AWKWARD, *re.findall(r"\b[A-Za-z_]\w*", code)} - {*keyword.kwlist, "X", "Y"})
    declaration, use = ROLES[role]
    head = "".join(declaration.format(name, at) for at, name in enumerate(names))
    body = "".join(f"  {use.format(name, at)}\n" for at, name in enumerate(names))
    text = f"""
@tl.prim_func
def new({head}X: tl.Tensor(1), Y: tl.Tensor(1)):
 with tl.Kernel(1, is_npu=True, threads=1):
  Sum, One = tl.alloc_var("float32"), X[0]
{body}  Y[0] = Sum
"""
    scope = defined_by(text, tl=T)
    one = np.ones(1, np.float32)
    given = [1.0 if role == "scalar" else one] * len(names) * bool(declaration)
    assert tilewright.compile(scope["new"], out_idx=-1)(*given, one) == len(names)


TEXTS = [
    '"); abort(); ("',
    "back\\slash\\",
    "two\nlines\r",
    "??/ ??=",
    "*/ /* //",
    "k<<<1>>>(x)",
    "__global__ {",
    "中文 é",
]
TEXTS += ["\x01" + "7", "\x7f\\x41", "'", 'R"(', "%n %s"]


def test_printed_strings_stay_text(capfd):
    @T.prim_func
    def main(X: T.Tensor(1), Y: T.Tensor(1)):
        with T.Kernel(1, is_npu=True, threads=1):
            for text in TEXTS:
                T.printf(text.replace("%", "%%") + "|%s|%d\n", text, 7)
            Y[0] = X[0]  # */ ??/ <<<1>>>( " \

    tilewright.compile(main, out_idx=1)(integers(1))
    printed = capfd.readouterr().out
    assert [text for text in TEXTS if f"{text}|{text}|7\n" not in printed] == []


@pytest.mark.parametrize("text", ["a\0b", "\ud800", "%n"])
def test_what_cannot_be_printed_is_refused(text):
    with refused("cannot print|takes 1 value", "T.printf"):

        @T.prim_func
        def main():
            with T.Kernel(1):
                T.printf(text)
