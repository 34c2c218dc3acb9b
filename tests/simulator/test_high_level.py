"""The calls that only hand-written programs get: tensor operators, older forms and part of the high-level API."""

import numpy as np
import pytest
from ascend_c import run, switch

from tilewright.errors import KernelError

HEADERS = ("built_ins", "high_level_rows", "older_forms", "operators", "standard")
TOP = (
    "".join(f'#include "tilewright/{name}.h"\n' for name in HEADERS)
    + """
constexpr SoftmaxConfig NARROW = {false, 0, 0, SoftmaxMode::SOFTMAX_OUTPUT_WITHOUT_BRC};
"""
)
ROWS, STRIDE = 11, 160
SIZE = ROWS * STRIDE
X, Y = np.random.default_rng(0).uniform(0.5, 4, (2, ROWS, STRIDE)).astype("float32")


def softmax(width, config):
    """Two steps, over `a` and then `b`. It leaves the second's weights, sums, maxima and factors in `c`."""
    return (
        f"""auto sum = c[{SIZE}], peak = sum[128], fade = sum[256];
        const SoftMaxShapeInfo shape = {{{ROWS}, {STRIDE}, {ROWS}, 150}};
        const auto tiling = SoftMaxFlashV2TilingFunc(shape, 4, 4, 1024);
        SoftmaxFlashV2<float, false, false, false, false, {config}>(a, sum, peak, a, fade, sum, peak, tiling, shape);
        SoftmaxFlashV2<float, true, false, false, false, {config}>(c, sum, peak, b, fade, sum, peak, tiling, shape);
    """,
        running_softmax(width),
    )


def running_softmax(width):
    both = np.hstack([X[:, :150], Y[:, :150]])
    peak = both.max(1, keepdims=True)
    columns = np.exp(both - peak).sum(1), peak, np.exp(X[:, :150].max(1, keepdims=True) - peak)
    padded = [np.pad(np.repeat(column, width), (0, 128 - ROWS * width)) for column in columns]
    return np.concatenate([np.exp(Y - peak).ravel(), *padded])


def shape(length):
    return f"const uint32_t shape[] = {{{ROWS}, {length}}};"


# name: (the calls, what they leave at the start of `c`)
CASES = {
    "arithmetic": ("c.SetSize(100); c = a - b; ALL; c = c * a; ALL; c = c / b;", ((X - Y) * X / Y).ravel()[:100]),
    "logic": (
        "auto bits = c.ReinterpretCast<int>(); bits.SetSize(70);"
        "bits = a.ReinterpretCast<int>() & b.ReinterpretCast<int>();",
        (X.view("i4") & Y.view("i4")).view("f4").ravel()[:70],
    ),
    "comparison": (
        "auto less = ub<uint8_t>(49152); a.SetSize(128); less = a < b; ALL;"
        "Select(c, less, a, b, SELMODE::VSEL_TENSOR_TENSOR_MODE, 128);",
        np.minimum(X, Y).ravel()[:128],
    ),
    "silu": (f"Silu(c, a, {SIZE});", X / (1 + np.exp(-X))),
    "sigmoid": (f"Sigmoid(c, a, {SIZE});", 1 / (1 + np.exp(-X))),
    "sigmoid in little room": ("Sigmoid(c, a, ub<uint8_t>(49152, 96), 100);", 1 / (1 + np.exp(-X.ravel()[:100]))),
    "log": ("Log(c, a);", np.log(X)),
    "arange": ("Arange(c, 3.f, -.5f, 200);", 3 - np.arange(200) / 2),
    "short sums": (f"Sum(c, a, {{{ROWS}, {STRIDE}, 50}});", X[:, :50].sum(1)),
    "long sums": (f"Sum(c, a, {{{ROWS}, {STRIDE}, 150}});", X[:, :150].sum(1)),
    "row maxima": (shape(155) + "ReduceMax<float, Pattern::Reduce::AR>(c, a, shape, true);", X[:, :155].max(1)),
    "row minima in place": (
        shape(160) + "ReduceMin<float, Pattern::Reduce::AR, true>(c, a, shape, true);",
        X.min(1),
    ),
    "column sums": (shape(155) + "ReduceSum<float, Pattern::Reduce::RA>(c, a, shape, true);", X[:, :155].sum(0)),
    "softmax": softmax(8, "SOFTMAX_DEFAULT_CFG"),
    "softmax with one value a row": softmax(1, "NARROW"),
    "mask": ("AscendCUtils::SetMask<float>(5); Add<float, false>(c, a, b, 0, 1, {});", (X + Y).ravel()[:5]),
}
REFUSED = {
    "may not overlap": "Silu(a, a, 64);",
    "less than 32 bytes": "Sigmoid(c, a, ub<uint8_t>(49152, 16), 64);",
    "each row padded": shape(155) + "ReduceSum<float, Pattern::Reduce::AR>(c, a, shape, false);",
    "type of the operands": "ub<half>(49152, 64) = a + b;",
}


def run_case(calls, chip="A2"):
    bodies = [*(body for body, _ in CASES.values()), *REFUSED.values()]
    z = np.zeros(4096, "float32")
    body = f"""TPipe pipe; TBuf<> taken; pipe.InitBuffer(taken, 65536);
        auto a = ub(0, {SIZE}), b = ub(16384, {SIZE}), c = ub(32768, 4096);
        DataCopy(a, x, {SIZE}); DataCopy(b, y, {SIZE}); Duplicate(c, 0.f, 4096); ALL;
        {switch(bodies)}
        ALL; set_mask_norm(); DataCopy(z, ub(32768), 4096);"""
    run(body, chip=chip, top=TOP, which=bodies.index(calls), x=X.copy(), y=Y.copy(), z=z)
    return z


@pytest.mark.parametrize("chip", ["A2", "950"])
@pytest.mark.parametrize("name", CASES)
def test_values(name, chip):
    calls, expected = CASES[name]
    whole = np.pad(expected.ravel(), (0, 4096 - expected.size))
    np.testing.assert_allclose(run_case(calls, chip), whole, rtol=1e-5)


@pytest.mark.parametrize("words", REFUSED)
def test_refusals(words):
    with pytest.raises(KernelError, match=words):
        run_case(REFUSED[words])


def test_the_older_fixpipe_parameters_give_rows_and_strips():
    a, b = np.random.default_rng(1).integers(-4, 5, (2, 32, 16)).astype("float16")
    rows, strips = np.zeros((32, 32), "float32"), np.zeros((2, 32, 16), "float16")
    body = """DataCopy(l1<half>(0), a, 512); DataCopy(l1<half>(1024), b, 512); ALL;
        LoadData(l0a<half>(0), l1<half>(0), LoadData2DParams(0, 2, 1, 0, 0, false, 0));
        LoadData(l0b<half>(0), l1<half>(1024), LoadData2DParams(0, 2, 1, 0, 0, false, 0)); ALL;
        Mmad(l0c(0), l0a<half>(0), l0b<half>(0), MmadParams(32, 32, 16, 0, false, true)); ALL;
        FixpipeParams<float> nd(2, 64, 0, 32), nz(2, 64, 0, 0);
        nd.nz2ndParams = {true, 1, 0, 0, 32}, nz.quantParams = {F322F16};
        Fixpipe(rows, l0c(0), nd); Fixpipe(strips, l0c(0), nz);"""
    run(body, "__cube__", top=TOP, a=a, b=b, rows=rows, strips=strips)
    np.testing.assert_array_equal(rows, a @ b.T)
    np.testing.assert_array_equal(np.hstack(strips), rows)
