"""What architecture 3510 adds, changes and drops."""

import ml_dtypes
import numpy as np
import pytest
from ascend_c import C_TYPES, run, switch

from tilewright.errors import KernelError

RANDOM = np.random.default_rng(2)
M, N, K = 48, 64, 128

OPERANDS = f"""
constexpr uint16_t M = {M}, N = {N}, K = {K}, C0 = 32 / sizeof(T);
auto A1 = l1<T>(0), B1 = l1<T>(65536), A = l0a<T>(0), B = l0b<T>(0);
DataCopy(A1, a, Nd2NzParams{{1, M, K, 0, K, M, 1, 0}});
DataCopy(B1, b, Nd2NzParams{{1, K, N, 0, N, K, 1, 0}});
const LoadData2DParamsV2 left{{0, 0, M / 16, K / C0, M / 16, M / 16, false, 0}};
const LoadData2DParamsV2 right{{0, 0, K / 16, N / C0, K / 16, N / 16, true, 0}};
const MmadParams product{{M, N, K, 0, false, true}};
"""
MULTIPLY = f"{OPERANDS} ALL; LoadData(A, A1, left); LoadData(B, B1, right); ALL; Mmad(l0c(0), A, B, product); ALL;"
STORE = "Fixpipe(c, l0c(0), FixpipeParamsArch3510<>{N, M, M, N});"


def operands(dtype):
    a, b = (RANDOM.integers(-7, 8, shape).astype("f4").astype(dtype) for shape in ((M, K), (K, N)))
    return a, b, np.zeros((M, N), "float32")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, ml_dtypes.float8_e4m3fn])
def test_product_in_rows_and_in_columns(dtype):
    a, b, c = operands(dtype)
    columns = np.zeros((N, M), "float32")
    body = f"""using T = {C_TYPES[a.dtype]}; {MULTIPLY} {STORE}
        FixpipeParamsArch3510<CO2Layout::COLUMN_MAJOR> p{{N, M, M, M}}; p.params.srcNzC0Stride = 1;
        Fixpipe<float, float, CFG_COLUMN_MAJOR>(columns, l0c(0), p);"""
    run(body, "__cube__", chip="950", fresh=("c", "columns"), a=a, b=b, c=c, columns=columns)
    np.testing.assert_array_equal(c, a.astype("f8") @ b.astype("f8"))
    np.testing.assert_array_equal(columns, c.T)


LOADS_WITH_SCALES = {
    "together": """LoadData(A, A1, l1<fp8_e8m0_t>(131072), left, {0, 0, M / 16, K / 64, K / 64, K / 64});
        LoadData(B, B1, l1<fp8_e8m0_t>(196608), right, {0, 0, N / 16, K / 64, K / 64, K / 64});""",
    "apart": """LoadData(A, A1, left); LoadData(B, B1, right);
        const auto scales = [](int at) { return (void*)l1<uint8_t>(at).GetPhyAddr(); };
        load_cbuf_to_ca_mx(A.GetPhyAddr() / 16, scales(131072), 0, 0, M / 16, K / 64, K / 64, K / 64);
        load_cbuf_to_cb_mx(B.GetPhyAddr() / 16, scales(196608), 0, 0, N / 16, K / 64, K / 64, K / 64);""",
}


@pytest.mark.parametrize("loads", LOADS_WITH_SCALES)
def test_block_scaled_product(loads):
    a, b, c = operands(ml_dtypes.float8_e5m2)
    of_a, of_b = (RANDOM.integers(125, 130, (lines, K // 32)).astype("uint8") for lines in (M, N))
    fractals = [x.reshape(-1, 16, K // 64, 2).transpose(0, 2, 1, 3).copy() for x in (of_a, of_b)]
    body = f"""using T = fp8_e5m2_t; {OPERANDS}
        DataCopy(l1<uint8_t>(131072), of_a, M * K / 32); DataCopy(l1<uint8_t>(196608), of_b, N * K / 32); ALL;
        {LOADS_WITH_SCALES[loads]}
        ALL; MmadMx(l0c(0), A, B, product); ALL; {STORE}"""
    top = '#include "tilewright/built_ins.h"\n'
    run(body, "__cube__", chip="950", top=top, fresh=("c",), a=a, b=b, c=c, of_a=fractals[0], of_b=fractals[1])
    scale_a, scale_b = (np.repeat(2.0 ** (x - 127.0), 32, axis=1) for x in (of_a, of_b))
    np.testing.assert_array_equal(c, (a.astype("f8") * scale_a) @ (b.astype("f8") * scale_b.T))


BOTH, EACH = "CrossCoreSetFlag<2, PIPE_FIX>(0);", "CrossCoreSetFlag<4, PIPE_FIX>(0); CrossCoreSetFlag<4, PIPE_FIX>(16);"
# name: (the Cube's signal, the Vector cores' wait, the finding)
TRANSFERS = {
    "scalar wait": (BOTH, "CrossCoreWaitFlag(0);", None),
    "pipe wait": (BOTH, "CrossCoreWaitFlag<2, PIPE_MTE3>(0);", None),
    "one flag each": (EACH, "CrossCoreWaitFlag<4, PIPE_MTE3>(0);", None),
    "wait on another pipe": (BOTH, "CrossCoreWaitFlag<2, PIPE_V>(0);", "race"),
    "no wait": ("", "", "race"),
    "one core forgotten": ("CrossCoreSetFlag<4, PIPE_FIX>(0);", "CrossCoreWaitFlag<4, PIPE_MTE3>(0);", "deadlock"),
}


@pytest.mark.parametrize("name", TRANSFERS)
def test_the_result_goes_straight_to_both_vector_cores(name):
    a, b, c = operands(np.float16)
    top = "constexpr FixpipeConfig to_ub{CO2Layout::ROW_MAJOR, true};"
    body = f"""using T = half;
        if ASCEND_IS_AIC {{
            {MULTIPLY} FixpipeParamsArch3510<> p{{N, M, M, N}}; p.dualDstCtl = 1;
            Fixpipe<float, float, to_ub>(ub(0), l0c(0), p);
            {switch(signal for signal, _, _ in TRANSFERS.values())}
        }} else {{
            {switch(wait for _, wait, _ in TRANSFERS.values())}
            DataCopy(c[GetSubBlockIdx() * {M * N // 2}], ub(0), {M * N // 2});
        }}"""
    try:
        run(body, "__mix__(1, 2)", chip="950", top=top, which=list(TRANSFERS).index(name), fresh=("c",), a=a, b=b, c=c)
    except KernelError as error:
        assert error.kind == TRANSFERS[name][2], error
    else:
        assert TRANSFERS[name][2] is None
        np.testing.assert_array_equal(c, a.astype("f8") @ b.astype("f8"))


def cast(values, source, target, mode, size_bytes):
    """The bytes that Cast makes of `values`."""
    result = np.zeros(size_bytes, "uint8")
    count = size_bytes * 2 if "fp4" in target else size_bytes // {"float": 4, "bfloat16_t": 2}.get(target, 1)
    body = f"""DataCopyPad(ub<uint8_t>(0), x, {{1, {values.nbytes}, 0, 0, 0}}, {{}}); ALL;
        Cast(ub<{target}>(131072), ub<{source}>(0), RoundMode::CAST_{mode}, {count}); ALL;
        DataCopyPad(y, ub<uint8_t>(131072), DataCopyExtParams{{1, {size_bytes}, 0, 0, 0}});"""
    run(body, chip="950", x=values.view("uint8"), y=result)
    return result


def around(values):
    """The values, the midpoints between them, the floats next to those, and some beyond the range."""
    ladder = np.unique(values[np.isfinite(values)])
    points = np.concatenate(
        [ladder, (ladder[1:] + ladder[:-1]) / 2, ladder[[0, -1]] * np.float32(1.3), [-0.0]], dtype="f4"
    )
    return np.concatenate([points, np.nextafter(points, np.float32(np.inf)), np.nextafter(points, np.float32(-np.inf))])


@pytest.mark.parametrize(("name", "mode"), [("fp8_e4m3fn_t", "RINT"), ("fp8_e5m2_t", "RINT"), ("hifloat8_t", "ROUND")])
def test_every_8_bit_float(name, mode):
    if name == "hifloat8_t":
        dtype = pytest.importorskip("en_dtypes").hifloat8
    else:
        dtype = getattr(ml_dtypes, name.replace("fp8", "float8").removesuffix("_t"))
    codes = np.arange(256, dtype="uint8")
    values = codes.view(dtype).astype("float32")
    np.testing.assert_array_equal(cast(codes, name, "float", "NONE", 1024).view("float32"), values)
    points = np.concatenate([around(values), [np.inf, -np.inf, np.nan]], dtype="float32")
    got = cast(points, "float", name, mode, points.size)
    np.testing.assert_array_equal(got.view(dtype).astype("float32"), points.astype(dtype).astype("float32"))


@pytest.mark.parametrize(
    ("name", "package", "twin"), [("e2m1", "ml_dtypes", "float4_e2m1fn"), ("e1m2", "en_dtypes", "float4_e1m2")]
)
def test_every_4_bit_float(name, package, twin):
    dtype = getattr(pytest.importorskip(package), twin)
    codes = np.arange(16, dtype="uint8")
    values = codes.view(dtype).astype("float32")
    got = cast(codes[0::2] | codes[1::2] << 4, f"fp4x2_{name}_t", "bfloat16_t", "NONE", 32)
    np.testing.assert_array_equal(got.view(ml_dtypes.bfloat16).astype("float32"), values)
    points = np.arange(-8, 8, 1 / 16).astype(ml_dtypes.bfloat16)
    packed = cast(points, "bfloat16_t", f"fp4x2_{name}_t", "RINT", points.size // 2)
    got = np.stack([packed & 15, packed >> 4], axis=1).ravel()
    np.testing.assert_array_equal(values[got], points.astype("float32").astype(dtype).astype("float32"))


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, ml_dtypes.bfloat16])
def test_more_vector_types(dtype):
    x = RANDOM.integers(0, 100, (2, 256)).astype(dtype)
    y = np.zeros(256, dtype)
    body = f"""using T = {C_TYPES[x.dtype]}; auto a = ub<T>(0), b = a[256], sum = a[512]; auto less = ub<uint8_t>(8192);
        DataCopy(a, x, 512); ALL; Add(sum, a, b, 256); Compare(less, a, b, CMPMODE::LT, 256);
        Select(sum, less, sum, T(7), SELMODE::VSEL_TENSOR_SCALAR_MODE, 256); ALL; DataCopy(y, sum, 256);"""
    run(body, chip="950", auto_sync=True, x=x, y=y)
    np.testing.assert_array_equal(y.astype("f8"), np.where(x[0] < x[1], (x[0] + x[1]).astype("f8"), 7))


def test_subnormals_are_flushed_and_an_empty_count_is_refused():
    x = np.array([1e-40, 4] * 4, "float32")
    body = "DataCopy(ub(0), x, 8); ALL; Sqrt(ub(0), ub(0), 8); ALL; DataCopy(x, ub(0), 8);"
    body += "if (which) Sqrt(ub(32), ub(32), 0);"
    run(body, chip="950", x=x)
    assert x.tolist() == [0, 2] * 4
    with pytest.raises(KernelError, match="count or repeat of 0"):
        run(body, chip="950", which=1, x=x)


def test_the_exact_forms_keep_subnormals():
    x = np.array([2.0**-140, 4] * 4, "float32")
    y = np.zeros((3, 8), "float32")
    top = """constexpr SqrtConfig root = {SqrtAlgo::PRECISION_0ULP_FTZ_FALSE};
        constexpr LnConfig ln = {LnAlgo::PRECISION_1ULP_FTZ_FALSE};
        constexpr DivConfig divide = {DivAlgo::PRECISION_1ULP_FTZ_FALSE};"""
    body = """DataCopy(ub(256), x, 8); ALL;
        Sqrt<float, root>(ub(0), ub(256), 8); Ln<float, ln>(ub(32), ub(256), 8); ALL;
        Div<float, true, divide>(ub(64), ub(256), ub(0), 8, 1, {}); ALL; DataCopy(y, ub(0), 24);"""
    run(body, chip="950", top=top, x=x, y=y)
    np.testing.assert_allclose(y, [np.sqrt(x), np.log(x), np.sqrt(x)], rtol=2e-7)


def test_a_transposing_padded_copy_and_scalar_atomics():
    x, y, total = np.arange(24, dtype="float32"), np.zeros((6, 8), "float32"), np.array([5, 0], "int32")
    body = """if (AtomicAdd(total.GetPhyAddr(), 1) != 5) return;
        DataCopy(ub(0), x, NdDmaParams<float, 2>{{{6, 1}, {1, 8}, {4, 6}, {1, 0}, {3, 0}}, -1.f}); ALL;
        DataCopy(y, LocalTensor<float>(TPosition::VECOUT, ub(0).GetPhyAddr(), 48), 48);"""
    run(body, chip="950", blocks=30, x=x, y=y, total=total)
    np.testing.assert_array_equal(y, np.pad(x.reshape(4, 6).T, ((0, 0), (1, 3)), constant_values=-1))
    assert total[0] == 35


PRODUCT = "Mmad(l0c<{0}>(0), l0a<{1}>(0), l0b<{1}>(0), MmadParams{{16, 16, 64, 0, false, true}});".format
REFUSED = {
    "950": {
        "copy from L1 to GM": "DataCopy(x, l1(0), 8);",
        "load from GM to L0A": "LoadData(l0a(0), x, LoadData2DParams{0, 1, 1, 0, 0, false, 0});",
        "Fill of L0A": "Fill(l0a(0), {1, 1, 0, 0.f});",
        "matmul of int4b_t": PRODUCT("int", "int4b_t"),
        "sparse matrices": "MmadWithSparse(l0c<int>(0), l0a<int8_t>(0), l0b<int8_t>(0), MmadParams{});",
    },
    "A2": {
        "LoadData2DParamsV2": "LoadData(l0a(0), l1(0), LoadData2DParamsV2{});",
        "fm is hifloat8_t": PRODUCT("float", "hifloat8_t"),
        "path from L0C to UB": "Fixpipe(ub(0), l0c(0), FixpipeParamsV220{16, 16, 16, 16, false});",
        "cross-core mode 4": "CrossCoreSetFlag<4, PIPE_FIX>(0);",
        "srcDValue is 70000": "DataCopy(l1(0), x, Nd2NzParams{1, 1, 8, 0, 70000, 1, 1, 0});",
    },
}


@pytest.mark.parametrize(("chip", "words"), [(chip, words) for chip in REFUSED for words in REFUSED[chip]])
def test_what_a_chip_lacks_is_refused_by_name(chip, words):
    cases = REFUSED[chip]
    with pytest.raises(KernelError, match=f"illegal-instruction.*{words}"):
        run(switch(cases.values()), "__mix__(1, 2)", chip=chip, which=list(cases).index(words), x=np.zeros(128, "f4"))


def test_an_unmarked_kernel_is_refused():
    with pytest.raises(KernelError, match="marked __cube__"):
        run("", "", chip="950")
