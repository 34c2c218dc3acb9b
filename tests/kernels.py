"""Running a kernel on the reference interpreter and on the simulator, and expecting a refusal."""

import contextlib
import linecache

import numpy as np
import pytest

import tilewright
import tilewright.language as T


def meaning(func, *inputs, out=-1):
    """What the reference interpreter gives."""
    return tilewright.compile(func, out_idx=out).reference(*inputs)


def assert_gives(func, inputs, *wanted, rtol=0.0, atol=0.0):
    """The last parameters come out as `wanted`, both on the reference interpreter and on the simulator."""
    kernel = tilewright.compile(func, out_idx=list(range(-len(wanted), 0)))
    for way, run in (("reference", kernel.reference), ("simulator", kernel)):
        results = run(*inputs)
        for got, expected in zip(results if len(wanted) > 1 else [results], wanted, strict=True):
            np.testing.assert_allclose(got.astype(np.float64), expected, rtol=rtol, atol=atol, err_msg=way)


@contextlib.contextmanager
def refused(pattern, at):
    """The block raises a CompileError that matches `pattern`, and underlines the text `at`."""
    with pytest.raises(tilewright.CompileError, match=pattern) as caught:
        yield
    span = caught.value.span
    assert at in span.text[span.start : span.end or None]


def integers(*shape, dtype="float32", seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def calls(source, name):
    """The lines of Ascend C that make a call, without their comments."""
    return [line.split("//")[0].strip() for line in source.splitlines() if f"AscendC::{name}" in line]


def defined_by(text, **names):
    """Run source text, which is kept where Python looks for the source of functions, and give its globals."""
    file = f"<text {hash(text):x}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec"), names)
    return names


def kernel_with(body, tile="a"):
    """A kernel that ends with these lines, and has a tensor `X`, a number `n` and a tile."""
    text = f"""
@T.prim_func
def main(X: T.Tensor((8, 8), "float32"), n: T.int32):
    with T.Kernel(1):
        {tile} = T.alloc_ub((8, 8), "float32")
        {body}
"""
    return defined_by(text, T=T)["main"]


def device_code(source):
    """The source without the host functions that follow the kernel."""
    return source.partition('extern "C" size_t')[0]
