"""Many small pieces of kernel text built as one kernel, since each build of the C++ costs far more than running it."""

import re
import textwrap
import warnings
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from kernels import defined_by

import tilewright
import tilewright.language as T

ONE_CORE = "T.Kernel(1, threads=1, is_npu=True) as cid"


def numpy_type(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


@dataclass
class Snippet:
    """Statements on `tensors`. The lower-case name of a tensor is a UB tile, copied in before and out afterwards."""

    text: str
    tensors: dict
    wanted: dict = field(default_factory=dict)

    def lines(self, suffix):
        text = textwrap.dedent(self.text).strip("\n")
        tiles = [name for name in self.tensors if re.search(rf"\b{name.lower()}\b", text)]
        lines = [f"{n.lower()} = T.alloc_ub({self.tensors[n].shape}, '{self.tensors[n].dtype}')" for n in tiles]
        lines += [f"T.copy({name}, {name.lower()})" for name in tiles]
        lines += [text, *(f"T.copy({name.lower()}, {name})" for name in tiles)]
        names = "|".join([*self.tensors, *map(str.lower, tiles)])
        return re.sub(rf"(?<![.\w])({names})\b", rf"\1_{suffix}", "\n".join(lines))


def parse(snippets, head=ONE_CORE):
    tensors = {f"{name}_{at}": array for at, each in enumerate(snippets) for name, array in each.tensors.items()}
    params = ", ".join(f"{name}: T.Tensor({array.shape}, '{array.dtype}')" for name, array in tensors.items())
    body = textwrap.indent("\n".join(each.lines(at) for at, each in enumerate(snippets)), " " * 8)
    source = f"@T.prim_func\ndef main({params}):\n    with {head}:\n{body}\n"
    return defined_by(source, T=T)["main"], tensors


def source_of(*snippets, head=ONE_CORE):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return tilewright.lower(parse(snippets, head)[0]).kernel_source


def check(snippets, rtol=0.0, atol=0.0, slow=0, head=ONE_CORE):
    """The simulator leaves every tensor as the reference does, and as `wanted`; `slow` statements earn a warning."""
    func, tensors = parse(snippets, head)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernel = tilewright.compile(func)
    scalar = [f"{each.lineno}: {each.message}" for each in caught if "one element at a time" in str(each.message)]
    assert slow is None or len(scalar) == slow, scalar
    got, meant = ({name: array.copy() for name, array in tensors.items()} for _ in range(2))
    kernel(*got.values())
    kernel.reference(*meant.values())
    for at, each in enumerate(snippets):
        for name, array in each.tensors.items():
            label = f"{name} ({array.dtype}) in\n{each.text}"
            for expected in (meant[f"{name}_{at}"], *([each.wanted[name]] if name in each.wanted else ())):
                if array.dtype.kind in "iub":
                    np.testing.assert_array_equal(got[f"{name}_{at}"], expected, err_msg=label)
                else:
                    pair = (np.asarray(x, np.float64) for x in (got[f"{name}_{at}"], expected))
                    np.testing.assert_allclose(*pair, rtol=rtol, atol=atol, err_msg=label)
    return kernel
