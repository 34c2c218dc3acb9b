import ml_dtypes
import numpy as np
import pytest
from ascend_c import C_TYPES, run, switch

RANDOM = np.random.default_rng(0)
SIZE = 2048


def on_ub(bodies, which, dst, a, b=None, check=True):
    """Runs one of `bodies` with `a`, `b` and `d` in UB, and gives `d`."""
    b, dst = a if b is None else b, dst.copy()
    move = "DataCopy({}, {}, {})".format
    tensors = {"a": a, "b": b, "d": dst}
    text = f"using T = {C_TYPES[a.dtype]};"
    for slot, (name, array) in enumerate(tensors.items()):
        text += f"auto {name} = ub<{C_TYPES[array.dtype]}>({slot * 49152}); {move(name, f'{name}_gm', array.size)};"
    text += f"ALL;\n{switch(bodies)}\nALL; {move('d_gm', 'd', dst.size)};"
    run(text, which=which, check=check, auto_sync=True, a_gm=a, b_gm=b, d_gm=dst)
    return dst


def table(cases, name, *arrays, **options):
    return on_ub([call for call, _ in cases.values()], list(cases).index(name), *arrays, **options)


def values(dtype, size=SIZE):
    return (RANDOM.standard_normal(size) * (3 if np.dtype(dtype).kind == "f" else 100)).astype(dtype)


BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum, "Min": np.minimum}
ARITHMETIC = {
    **{op: (f"{op}(d, a, b, 1001);", lambda a, b, d, f=f: f(a, b)) for op, f in BINARY.items()},
    **{
        f"{op}s": (f"{op}s(d, a, T(3), 1001);", lambda a, b, d, f=f: f(a, 3)) for op, f in BINARY.items() if op != "Sub"
    },
    "Duplicate": ("Duplicate(d, T(7), 1001);", lambda a, b, d: a * 0 + 7),
    "CreateVecIndex": ("CreateVecIndex(d, T(5), 1001);", lambda a, b, d: np.arange(5, 5 + SIZE)),
}
REAL = {
    "Div": ("Div(d, a, b, 1001);", lambda a, b, d: a / b),
    "Exp": ("Exp(d, a, 1001);", lambda a, b, d: np.exp(a)),
    "Ln": ("Ln(d, a, 1001);", lambda a, b, d: np.log(a)),
    "Abs": ("Abs(d, a, 1001);", lambda a, b, d: abs(a)),
    "Sqrt": ("Sqrt(d, a, 1001);", lambda a, b, d: np.sqrt(a)),
    "Rsqrt": ("Rsqrt(d, a, 1001);", lambda a, b, d: 1 / np.sqrt(a)),
    "Reciprocal": ("Reciprocal(d, a, 1001);", lambda a, b, d: 1 / a),
    "Relu": ("Relu(d, a, 1001);", lambda a, b, d: np.maximum(a, 0)),
    "LeakyRelu": ("LeakyRelu(d, a, T(0.25), 1001);", lambda a, b, d: np.where(a < 0, a / 4, a)),
    "SubRelu": ("SubRelu(d, a, b, 1001);", lambda a, b, d: np.maximum(a - b, 0)),
    "Axpy": ("Axpy(d, a, T(2), 1001);", lambda a, b, d: 2 * a + d),
    "MulAddDst": ("MulAddDst(d, a, b, 1001);", lambda a, b, d: (a * b).astype("f4") + d),
    "FusedMulAdd": ("FusedMulAdd(d, a, b, 1001);", lambda a, b, d: (a * d).astype("f4") + b),
    "Select": (
        "auto m = ub<uint8_t>(150016); Compare(m, a, b, CMPMODE::GE, 1024); "
        "Select(d, m, a, b, SELMODE::VSEL_TENSOR_TENSOR_MODE, 1001);",
        lambda a, b, d: np.where(a >= b, a, b),
    ),
    "Select a scalar": (
        "auto m = ub<uint8_t>(150016); Compares(m, a, T(0), CMPMODE::NE, 1024); "
        "Select(d, m, b, T(9), SELMODE::VSEL_TENSOR_SCALAR_MODE, 1001);",
        lambda a, b, d: np.where(a != 0, b, 9),
    ),
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "int16", "int32"])
def test_arithmetic_is_exact_and_stops_at_its_count(dtype):
    a, b, d = (values(dtype) for _ in range(3))
    for name, (_, meaning) in ARITHMETIC.items():
        expected = np.concatenate([meaning(a, b, d)[:1001], d[1001:]])
        np.testing.assert_array_equal(table(ARITHMETIC, name, d, a, b), expected, name)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_real_functions_are_within_an_ulp(dtype):
    a, b, d = (values(dtype) for _ in range(3))
    a[:9] = [0, np.inf, -np.inf, np.nan, 88.5, -100, 200, 1e-40, 1]
    for name, (_, meaning) in REAL.items():
        with np.errstate(all="ignore"):
            expected = meaning(*(x.astype("f8") for x in (a, b, d)))[:1001].astype(dtype)
        info = np.finfo(dtype)
        np.testing.assert_allclose(
            table(REAL, name, d, a, b)[:1001], expected, 1.01 * info.eps, info.smallest_subnormal, err_msg=name
        )


@pytest.mark.parametrize(("dtype", "most", "overflowed"), [("int16", 32767, -2), ("float16", 65504, np.inf)])
def test_overflow_saturates_only_when_asked(dtype, most, overflowed):
    a = np.full(16, most, dtype)
    bodies = ["Add(d, a, b, 16);", "SetSaturationFlag<SaturationMode::FLOAT>(true); Add(d, a, b, 16);"]
    assert [on_ub(bodies, which, a * 0, a)[0] for which in (0, 1)] == [overflowed, most]


def test_bit_operations():
    cases = {
        "And": ("And(d, a, b, 2048);", lambda a, b: a & b),
        "Or": ("Or(d, a, b, 2048);", lambda a, b: a | b),
        "Not": ("Not(d, a, 2048);", lambda a, b: ~a),
        "left": ("ShiftLeft(d, a, T(3), 2048);", lambda a, b: a << 3),
        "right": ("ShiftRight(d, a, T(3), 2048);", lambda a, b: a >> 3),
    }
    for dtype in ("int16", "uint16"):
        a, b = values("int16").view(dtype), values("int16").view(dtype)
        for name, (_, meaning) in cases.items():
            np.testing.assert_array_equal(table(cases, name, a * 0, a, b), meaning(a, b), name)


@pytest.mark.parametrize("check", [True, False])
def test_masks_and_strides(check):
    def lanes(block, repeat, count):
        index = np.arange(count)
        return (index // 64 * repeat + index % 64 // 8 * block) * 8 + index % 8

    strides = "{2, 1, 0, 17, 9, 1}"
    cases = {
        "leading": (f"Add(d, a, b, 21, 3, {strides});", np.arange(192) % 64 < 21),
        "bits": (f"uint64_t m[] = {{0x5555555555555555, 0}}; Add(d, a, b, m, 3, {strides});", np.arange(192) % 2 == 0),
        "register": (
            f"SetVectorMask<T>(9); Add<T, false>(d, a, b, MASK_PLACEHOLDER, 3, {strides});",
            np.arange(192) % 64 < 9,
        ),
        "counter": (f"SetMaskCount(); Add(d, a, b, 139, 1, {strides});", np.arange(192) < 139),
    }
    a, b, d = (values("float32") for _ in range(3))
    for name, (_, active) in cases.items():
        expected = d.copy()
        expected[lanes(2, 17, 192)[active]] = (a[lanes(1, 9, 192)] + b[lanes(0, 1, 192)])[active]
        np.testing.assert_array_equal(table(cases, name, d, a, b, check=check), expected, name)


MODES = {
    "RINT": np.rint,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "TRUNC": np.trunc,
    "ROUND": lambda x: np.trunc(x + np.copysign(0.5, x)),
}
CASTS = {mode: (f"Cast(d, a, RoundMode::CAST_{mode}, 2048);", None) for mode in MODES}


@pytest.mark.parametrize(("source", "target"), [("float32", "int32"), ("float32", "float32"), ("float16", "int8")])
def test_casts_to_whole_numbers_round_and_saturate(source, target):
    a = np.concatenate([np.arange(-1020, 1020) / 4, [6e4, -6e4, np.inf, -np.inf, 0.49, -0.49, 127.5, -128.5]]).astype(
        source
    )
    limits = (np.iinfo(target).min, np.iinfo(target).max) if "int" in target else (-np.inf, np.inf)
    for mode, rounded in MODES.items():
        np.testing.assert_array_equal(
            table(CASTS, mode, np.zeros(SIZE, target), a), np.clip(rounded(a.astype("f8")), *limits), mode
        )


@pytest.mark.parametrize(
    ("source", "target"), [("float32", np.float16), ("float32", ml_dtypes.bfloat16), ("int32", np.float32)]
)
def test_narrowing_casts_round_in_their_direction(source, target):
    a = (
        RANDOM.standard_normal(SIZE) * 10.0 ** RANDOM.integers(*((-8, 5) if source == "float32" else (5, 9)), SIZE)
    ).astype(source)
    got = {mode: table(CASTS, mode, np.zeros(SIZE, target), a) for mode in MODES}
    np.testing.assert_array_equal(got["RINT"].astype("f8"), a.astype(target).astype("f8"))
    low, high = got["FLOOR"].astype("f8"), got["CEIL"].astype("f8")
    assert ((low <= a) & (a <= high)).all()
    np.testing.assert_array_equal(np.nextafter(got["FLOOR"], got["CEIL"]).astype("f8"), high)
    np.testing.assert_array_equal(got["TRUNC"].astype("f8"), np.where(a < 0, high, low))


def tree_sum(x):
    while x.shape[-1] > 1:
        x = x[..., 0::2] + x[..., 1::2]
    return x[..., 0]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_reductions(dtype):
    a = values(dtype)
    lanes, index = 256 // a.itemsize, f"u{a.itemsize}"
    rows = a.reshape(-1, lanes)[:8]
    masked = np.where(np.arange(lanes) < 50, rows, 0)
    cases = {
        "repeat": ("ReduceRepeat<ReduceType::SUM>(d, a, 50, 8, 1, 1, 8);", tree_sum(masked)),
        "block": ("BlockReduceMax(d, a, 8, 256 / sizeof(T), 1, 1, 8);", rows.reshape(64, -1).max(1)),
        "pair": ("PairReduceSum(d, a, 8, 256 / sizeof(T), 1, 1, 8);", tree_sum(rows.reshape(-1, 2))),
        "with index": (
            "WholeReduceMin(d, a, 50, 8, 1, 1, 8);",
            np.stack([rows[:, :50].min(1), rows[:, :50].argmin(1).astype(index).view(dtype)], 1).ravel(),
        ),
        "all": ("ReduceSum(d, a, b, 2048 / sizeof(T));", np.cumsum(tree_sum(rows), dtype=dtype)[-1:]),
        "all by mask": ("ReduceSum(d, a, b, 50, 8, 8);", tree_sum(tree_sum(masked)[None])),
        "all with index": (
            "ReduceMax(d, a, b, 1001, true);",
            np.array([a[:1001].max(), a[:1001].argmax().astype(index).view(dtype)]),
        ),
    }
    for name, (_, expected) in cases.items():
        got = table(cases, name, np.zeros(SIZE, dtype), a)
        np.testing.assert_array_equal(got[: expected.size].view(index), expected.view(index), name)
        assert not got[expected.size :].any()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_moving_elements(dtype):
    a = values(dtype)
    block = 32 // a.itemsize
    offsets = (RANDOM.integers(0, 64, 256) * 32).astype("uint32")
    cases = {
        "Brcb": ("Brcb(d, a, 3, {1, 8});", np.repeat(a[:24], block)),
        "Gather": ("Gather(d, a, b, sizeof(T), 201);", a[offsets[:201] // a.itemsize + 1]),
        "Gatherb": ("Gatherb(d, a, b, 2, {1, 8});", a.reshape(-1, block)[offsets[:16] // 32].ravel()),
        "GatherMask": ("uint64_t n; GatherMask(d, a, 2, false, 0, {1, 2, 8, 0}, n);", a[1 : 16 * block : 2]),
        "counted Copy": (
            "SetMaskCount(); Copy(d, a, 20 * 32 / sizeof(T), 1, {1, 3, 8, 8});",
            a.reshape(-1, block)[:60:3].ravel(),
        ),
        "TransDataTo5HD": (
            """LocalTensor<T> to[16], from[16];
            for (int i = 0; i < 16; ++i) to[i] = d[i * 32 / sizeof(T)], from[i] = a[i * 64 / sizeof(T)];
            TransDataTo5HD(to, from, {false, false, 2, 16, 1});""",
            a[: 32 * block].reshape(16, -1).T.ravel(),
        ),
    }
    for name, (_, expected) in cases.items():
        got = table(cases, name, np.zeros(SIZE, dtype), a, offsets)
        np.testing.assert_array_equal(got, np.pad(expected, (0, SIZE - expected.size)), name)


def test_sorting_is_descending_and_stable():
    scores, indices = np.round(values("float32", 128)), np.arange(128, dtype="uint32")
    body = """auto t = ub(150016); Sort32(t, a, b, 4); uint16_t lengths[] = {32, 32, 32, 32};
        MrgSort(d, {t, t[64], t[128], t[192]}, {lengths, false, 15, 1});"""
    got = on_ub([body], 0, np.zeros(256, "float32"), scores, indices)
    order = np.argsort(-scores, kind="stable")
    np.testing.assert_array_equal(got[0::2], scores[order])
    np.testing.assert_array_equal(got[1::2].view("uint32"), order)


def test_a_whole_sort():
    scores, indices = values("float16", 160), np.arange(160, dtype="uint32")
    body = "auto t = ub<T>(150016), u = ub<T>(160000); Sort<T, true>(t, a, b, u, 5); Extract(a, d, t, 5);"
    got = on_ub([body], 0, indices * 0, scores, indices)
    np.testing.assert_array_equal(got, np.argsort(-scores, kind="stable"))


def test_padded_copies_and_atomics():
    x, y = np.arange(40, dtype="float32"), np.ones(30, "float32")
    body = """DataCopyPad(ub(0), x[1], {3, 20, 8, 0, 0}, {true, 1, 2, -1.f}); SYNC(MTE2_MTE3);
        SetAtomicAdd<float>(); DataCopyPad(y, ub(0), DataCopyExtParams{3, 28, 0, 12, 0});"""
    run(body, blocks=4, x=x, y=y)
    rows = np.pad(x[1:22].reshape(3, 7)[:, :5], ((0, 0), (1, 1)), constant_values=-1)
    np.testing.assert_array_equal(y.reshape(3, 10), 1 + 4 * np.pad(rows, ((0, 0), (0, 3))))
