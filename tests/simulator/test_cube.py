import ml_dtypes
import numpy as np
import pytest
from ascend_c import C_TYPES, run, switch

RANDOM = np.random.default_rng(1)
M, N, K = 40, 56, 72

# Every way of loading an operand. `a` is M x K and `at` its transpose; `b` is K x N and `bt` its transpose.
HELPERS = f"""
constexpr uint16_t M = {M}, N = {N}, K = {K}, C0 = 32 / sizeof(T), MF = (M + 15) / 16, NF = (N + 15) / 16,
    KF = (K + C0 - 1) / C0;
constexpr uint16_t F = 16 * C0, PITCH = 96;
auto A1 = l1<T>(0), B1 = l1<T>(65536), A = l0a<T>(0), B = l0b<T>(0);
auto stage = [](LocalTensor<T> to, GlobalTensor<T> from, uint16_t rows, uint16_t columns) {{
    DataCopy(to, from, Nd2NzParams{{1, rows, columns, 0, columns, PITCH, 1, 0}}); ALL;
}};
auto load_a = [&] {{
    stage(A1, a, M, K);
    for (int i = 0; i < MF;
        ++i) LoadData(A[i * KF * F], A1[i * F], LoadData2DParams{{0, KF, PITCH / 16, 0, 0, false, 0}});
}};
auto load_bt = [&] {{
    stage(B1, bt, N, K);
    for (int j = 0; j < KF;
        ++j) LoadData(B[j * NF * F], B1[j * PITCH * C0], LoadData2DParams{{0, NF, 1, 0, 0, false, 0}});
}};
auto load_3d = [](LocalTensor<T> to, LocalTensor<T> from, uint16_t rows, uint16_t columns, bool transposed) {{
    LoadData3DParamsV2<T> p;
    p.l1H = 1, p.l1W = PITCH, p.mExtension = AlignUp(rows, 16), p.enTranspose = transposed;
    p.channelSize = p.kExtension = AlignUp(columns, C0);
    LoadData(to, from, p);
}};
MmadParams product{{M, N, K, 0, false, true}};
"""
LOADS = {
    "2D": "load_a(); load_bt();",
    "3D": "stage(A1, a, M, K); load_3d(A, A1, M, K, false); load_bt();",
    "3D, transposing both": """stage(A1, at, K, M); load_3d(A, A1, K, M, true); product.kDirectionAlign = true;
        stage(B1, b, K, N); load_3d(B, B1, K, N, true);""",
    "transposing squares": """load_a(); stage(B1, b, K, N);
        for (int j = 0; j < KF; ++j) for (int i = 0; i < (N + C0 - 1) / C0; ++i)
            LoadDataWithTranspose(B[(j * NF + i * C0 / 16) * F], B1[(i * PITCH + j * C0) * C0], {0, 1, 0, 0, 0});""",
}
PAIRS = [
    (dtype, load)
    for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.int8)
    for load in LOADS
    if (dtype, load) not in [(np.int8, "3D, transposing both"), (np.float32, "transposing squares")]
]


def operands(dtype):
    a, b = (RANDOM.integers(-8, 8, shape).astype(dtype) for shape in ((M, K), (K, N)))
    return {"a": a, "at": a.T.copy(), "b": b, "bt": b.T.copy()}, a.astype("f8") @ b.astype("f8")


@pytest.mark.parametrize(("dtype", "load"), PAIRS)
def test_ragged_product(dtype, load):
    arrays, expected = operands(dtype)
    c = np.zeros((M, N), "int32" if dtype == np.int8 else "float32")
    body = f"""using T = {C_TYPES[np.dtype(dtype)]}; {HELPERS} {switch(LOADS.values())} ALL;
        auto C = l0c<{C_TYPES[c.dtype]}>(0); Mmad(C, A, B, product); product.cmatrixInitVal = false;
            Mmad(C, A, B, product);
        ALL; Fixpipe(c, C, FixpipeParamsV220{{N, M, MF * 16, N, false}});"""
    run(body, "__cube__", which=list(LOADS).index(load), fresh="c", c=c, **arrays)
    np.testing.assert_array_equal(c, 2 * expected)


def test_bias_relu_conversion_and_layouts():
    arrays, product = operands(np.float16)
    bias = RANDOM.integers(-50, 50, 64).astype("float32")
    nd, nz, small = np.zeros((M, N), "float16"), np.zeros((3, M, 16), "float32"), np.zeros((M, N), "int8")
    body = f"""using T = half; {HELPERS} load_a(); load_bt();
        DataCopy(l1(131072), bias, 64); ALL; DataCopy(bt_tensor, l1(131072), 64); ALL;
        product.cmatrixInitVal = false; Mmad(l0c(0), A, B, bt_tensor, product); ALL;
        Fixpipe(nd, l0c(0), FixpipeParamsV220{{N, M, MF * 16, N, true, F322F16, 0, 1, 0, 0, 0}});
        Fixpipe<float, float, CFG_NZ>(nz, l0c(0), FixpipeParamsV220{{48, M, MF * 16, M * 2, false}});
        const uint64_t half_plus_three = 0x3f000000 | 3ull << 37 | 1ull << 46;
        Fixpipe(small, l0c(0), FixpipeParamsV220{{N, M, MF * 16, N, false, QF322B8_PRE, half_plus_three, 1, 0,
            0, 0}});"""
    run(
        f"LocalTensor<float> bt_tensor(TPosition::C2, 0, 64); {body}",
        "__cube__",
        bias=bias,
        nd=nd,
        nz=nz,
        small=small,
        **arrays,
    )
    expected = product + bias[:N]
    np.testing.assert_array_equal(nd, np.maximum(expected, 0).astype("float16"))
    np.testing.assert_array_equal(nz, expected[:, :48].reshape(M, 3, 16).transpose(1, 0, 2))
    np.testing.assert_array_equal(small, np.clip(np.rint(expected / 2) + 3, -128, 127))


def test_one_row_reads_a_plain_vector_and_long_sums_are_exact():
    k = 4064
    a, b = RANDOM.integers(100, 128, 4096).astype("int8"), RANDOM.integers(100, 128, (16, k)).astype("int8")
    c = np.zeros(16, "int32")
    body = f"""LoadData(l0a<int8_t>(0), a, LoadData2DParams{{0, 8, 1, 0, 0, false, 0}});
        DataCopy(l1<int8_t>(0), b, Nd2NzParams{{1, 16, {k}, 0, {k}, 16, 1, 0}}); ALL;
        LoadData(l0b<int8_t>(0), l1<int8_t>(0), LoadData2DParams{{0, {k // 32}, 1, 0, 0, false, 0}}); ALL;
        Mmad(l0c<int>(0), l0a<int8_t>(0), l0b<int8_t>(0), MmadParams{{1, 16, {k}, 0, false, true}}); ALL;
        Fixpipe(c, l0c<int>(0), FixpipeParamsV220{{16, 1, 16, 16, false}});"""
    run(body, "__cube__", a=a, b=b, c=c)
    np.testing.assert_array_equal(c, b.astype("int64") @ a[:k])


def test_int4_product():
    a, b = RANDOM.integers(-8, 8, (2, 16, 64))
    packed = [(x[:, 0::2] & 15 | (x[:, 1::2] & 15) << 4).astype("uint8") for x in (a, b)]
    c = np.zeros((16, 16), "int32")
    body = """LoadData2DParams one{0, 1, 1, 0, 0, false, 0};
        LoadData(l0a<uint8_t>(0), a, one); LoadData(l0b<uint8_t>(0), b, one); ALL;
        Mmad(l0c<int>(0), l0a<int4b_t>(0), l0b<int4b_t>(0), MmadParams{16, 16, 64, 0, false, true}); ALL;
        Fixpipe(c, l0c<int>(0), FixpipeParamsV220{16, 16, 16, 16, false});"""
    run(body, "__cube__", a=packed[0], b=packed[1], c=c)
    np.testing.assert_array_equal(c, a @ b.T)


def test_convolution_windows():
    image, weights = (RANDOM.integers(-4, 4, shape).astype("float16") for shape in ((8, 7, 16), (9, 16, 16)))
    c = np.zeros((16, 16), "float32")
    body = """DataCopy(l1<half>(0), image, 896);
        LoadData(l0b<half>(0), weights, LoadData2DParams{0, 9, 1, 0, 0, false, 0}); ALL;
        const uint8_t pads[] = {1, 1, 1, 0};
        LoadData(l0a<half>(0), l1<half>(0), LoadData3DParamsV2<half>(pads, 8, 7, 16, 144, 16, 0, 0, 2, 2, 3, 3,
            1, 1, false, false, 1));
        ALL; Mmad(l0c(0), l0a<half>(0), l0b<half>(0), MmadParams{16, 16, 144, 0, false, true}); ALL;
        Fixpipe(c, l0c(0), FixpipeParamsV220{16, 16, 16, 16, false});"""
    run(body, "__cube__", image=image, weights=weights, c=c)
    padded = np.pad(image, ((1, 0), (1, 1), (0, 0)), constant_values=1)
    windows = np.array([padded[y : y + 3, x : x + 3].reshape(9, 16) for y in range(0, 7, 2) for x in range(0, 7, 2)])
    np.testing.assert_array_equal(c, np.einsum("wpc,pnc->wn", windows.astype("f8"), weights))
