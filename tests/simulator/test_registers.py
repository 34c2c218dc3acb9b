"""The register API of architecture 3510: its values, its findings and its time."""

import ctypes

import numpy as np
import pytest
from ascend_c import run, switch

from tilewright.chips import get_chip
from tilewright.errors import KernelError
from tilewright.profile import Profile
from tilewright.simulator import Timer, build
from tilewright.simulator.dialect import REGISTERS, to_cpp

RANDOM = np.random.default_rng(5)
TOP = """
using namespace AscendC::Reg;
template <class T> T* at(uint32_t byte) { return reinterpret_cast<T*>(ub<T>(byte).GetPhyAddr()); }
constexpr CastTrait low = {RegLayout::ZERO, SatMode::NO_SAT, MaskMergeMode::ZEROING, RoundMode::CAST_RINT};
constexpr CastTrait high = {RegLayout::ONE, SatMode::NO_SAT, MaskMergeMode::ZEROING, RoundMode::CAST_RINT};
"""
NAMES = """RegTensor<float> a, b, c; RegTensor<half> h, g; RegTensor<uint32_t> n; UnalignReg stream;
    uint32_t count = 10; MaskReg all = CreateMask<float>(), ten = UpdateMask<float>(count), m;
    float *in = at<float>(0), *out = at<float>(1024), *spare = at<float>(4096);
    LoadAlign(a, in); LoadAlign(b, in + 64);"""
X = RANDOM.normal(size=128).astype("f4")
A, B, LANES = X[:64], X[64:], np.arange(64)


def tree_sum(values):
    while values.shape[-1] > 1:
        values = values[..., ::2] + values[..., 1::2]
    return values[..., 0]


def padded(*values):
    return np.concatenate([*map(np.atleast_1d, values), np.zeros(64, "f4")])[:64]


# name: (what leaves its result in c, the result)
VALUES = {
    "zeroing": ("Sub(c, a, b, ten);", np.where(LANES < 10, A - B, 0)),
    "merging": ("Move(c, b); Add<float, MaskMergeMode::MERGING>(c, a, a, ten);", np.where(LANES < 10, A + A, B)),
    "unrounded product": ("Mul(c, a, b, all); Neg(c, c, all); MulAddDst(c, a, b, all);", A.astype("f8") * B - A * B),
    "choice": (
        "Compare<float, CMPMODE::LT>(m, a, b, all); Or(m, m, ten, all); Select(c, a, b, m);",
        np.where((A < B) | (LANES < 10), A, B),
    ),
    "sum": ("Reduce<ReduceType::SUM>(c, a, all);", padded(tree_sum(A))),
    "block sums": ("ReduceDataBlock<ReduceType::SUM>(c, a, all);", padded(tree_sum(A.reshape(8, 8)))),
    "maximum": ("Reduce<ReduceType::MAX>(c, a, ten);", padded(A[:10].max(), np.int32(A[:10].argmax()).view("f4"))),
    "layouts": (
        "Cast<half, float, high>(h, a, all); m = CreateMask<half>(); Cast<float, half, high>(c, h, m);",
        A.astype("f2"),
    ),
    "packing": (
        """Cast<half, float, low>(h, a, all); StoreAlign<half, StoreDist::DIST_PACK_B32>((half*)spare, h, all);
        LocalMemBar<MemType::VEC_STORE, MemType::VEC_LOAD>();
        LoadAlign<half, LoadDist::DIST_UNPACK_B16>(g, (half*)spare);
        Cast<float, half, low>(c, g, all);""",
        A.astype("f2"),
    ),
    "broadcast": ("LoadAlign<float, LoadDist::DIST_BRC_B32>(c, in + 3);", np.full(64, X[3])),
    "element to block": ("LoadAlign<float, LoadDist::DIST_E2B_B32>(c, in + 8);", X[8:16].repeat(8)),
    "unzipping": ("LoadAlign<float, LoadDist::DIST_DINTLV_B32>(a, c, in);", X[1::2]),
    "zipping": ("Interleave(a, c, a, b);", np.stack([A, B], 1).ravel()[64:]),
    "strided blocks": (
        "LoadAlign<float, DataCopyMode::DATA_BLOCK_COPY>(c, in, 2, all);",
        X.reshape(8, 16)[:, :8].ravel(),
    ),
    "unaligned": ("Load(c, in + 3);", X[3:67]),
    "gather": (
        "Arange<int32_t, IndexOrder::DECREASE_ORDER>((RegTensor<int32_t>&)n, 5); Gather(c, in, n, all);",
        X[68:4:-1],
    ),
    "squeeze": ("Compares<float, CMPMODE::GT>(m, a, 0, all); Squeeze(c, a, m);", padded(A[A > 0])),
}

# name: (the code, the finding, a part of its message)
RULES = {
    "load after store": ("StoreAlign(spare, a, all); LoadAlign(c, spare);", "race", "VEC_STORE, MemType::VEC_LOAD"),
    "wrong barrier": (
        "StoreAlign(spare, a, all); LocalMemBar<MemType::VEC_LOAD, MemType::VEC_STORE>(); LoadAlign(c, spare);",
        "race",
        "VEC_STORE, MemType::VEC_LOAD",
    ),
    "store after load": ("StoreAlign(in, b, all); Move(c, a);", "race", "VEC_LOAD, MemType::VEC_STORE"),
    "store after store": ("StoreAlign(out, b, all); Move(c, a);", "race", "VEC_STORE, MemType::VEC_STORE"),
    "dependent store": ("Abs(c, a, all); StoreAlign(in, c, all);", None, ""),
    "same register": ("Move(c, a); StoreAlign(spare, c, all); LoadAlign(c, spare);", None, ""),
    "lanes under a copy": ("LoadAlign(b, in + 128); Abs(c, b, all);", "race", "MTE2_V"),
    "unused lanes under a copy": ("LoadAlign(b, in + 112); Abs(c, b, ten);", None, ""),
    "unchosen lanes under a copy": ("LoadAlign(b, in + 112); Select(c, b, a, ten);", None, ""),
    "never written": ("LoadAlign(b, spare); Add(c, a, b, all);", "uninitialized", "never written"),
    "not chosen": ("LoadAlign(b, spare); Select(c, a, b, all);", None, ""),
    "unset register": ("", "uninitialized", "undefined"),
    "unset mask": ("Abs(c, a, m);", "uninitialized", "mask was never set"),
    "misaligned": ("LoadAlign(c, in + 1);", "illegal-instruction", "not aligned to 32"),
    "beyond UB": ("StoreAlign(at<float>(248 * 1024 - 32), a, all);", "out-of-bounds", "UB ends"),
    "no such type": ("Exp(n, n, all);", "illegal-instruction", "takes half or float"),
    "no such mode": ("Mul<float, MaskMergeMode::MERGING>(c, a, b, all);", "illegal-instruction", "ZEROING"),
    "stream not started": ("LoadUnAlign(c, stream, in + 1);", "illegal-instruction", "LoadUnAlignPre"),
    "stream not finished": (
        "Move(c, a); StoreUnAlign(spare, a, stream, 3);",
        "illegal-instruction",
        "StoreUnAlignPost",
    ),
}
CASES = {name: code for name, (code, *_) in (VALUES | RULES).items()}


def result_of(name):
    y = np.zeros(64, "f4")
    body = f"""DataCopy(ub<float>(0), x, 128); ALL; DataCopy(ub<float>(512), x, 64);
        __VEC_SCOPE__ {{ {NAMES} {switch(CASES.values())} StoreAlign(out, c, all); }}
        ALL; DataCopy(y, ub<float>(1024), 64);"""
    run(body, chip="950", top=TOP, which=list(CASES).index(name), fresh=("y",), x=X, y=y)
    return y


@pytest.mark.parametrize("name", VALUES)
def test_values(name):
    np.testing.assert_array_equal(result_of(name), VALUES[name][1].astype("f4"))


@pytest.mark.parametrize("name", RULES)
def test_rules(name):
    _, kind, words = RULES[name]
    if kind is None:
        assert np.isfinite(result_of(name)).all()
        return
    with pytest.raises(KernelError, match=words) as caught:
        result_of(name)
    assert caught.value.kind == kind


TIMED = """#include "acl/acl.h"
#include "kernel_operator.h"
using namespace AscendC::Reg;
template <int chains>
__simd_vf__ void add(uint16_t turns) {
    RegTensor<float> sums[chains];
    MaskReg all = CreateMask<float>();
    for (uint16_t k = 0; k < chains; ++k) Duplicate(sums[k], k);
    for (uint16_t i = 0; i < turns; ++i)
        for (auto& sum : sums) Adds(sum, sum, 1, all);
}
__global__ __vector__ void kernel(int chains) {
    for (int i = 0; i < 2; ++i) {
        if (chains == 1) asc_vf_call<add<1>>(16000);
        if (chains == 16) asc_vf_call<add<16>>(1000);
        if (chains == 40) asc_vf_call<add<40>>(400);
    }
}
extern "C" void call(int chains, aclrtStream stream) { kernel<<<1, nullptr, stream>>>(chains); }
"""


def cycles_for_each_addition(chains, compute=False):
    chip = get_chip("950")
    timer = Timer(chip)
    build(TIMED, chip).call([ctypes.c_int(chains)], compute=compute, timer=timer)
    profile = Profile("add", timer)
    return profile.utilization["vector"] * profile.time_us * chip.clock_mhz / 32000


def test_independent_steps_issue_in_pairs_and_dependent_ones_wait():
    assert cycles_for_each_addition(16) == pytest.approx(0.5, rel=0.02)
    assert cycles_for_each_addition(1) == pytest.approx(
        Timer(get_chip("950")).constants["register_simple_latency"], 0.01
    )
    assert cycles_for_each_addition(16, compute=True) == cycles_for_each_addition(16)


def test_too_many_registers_are_slow_and_say_so():
    with pytest.warns(UserWarning, match="keeps 40 vectors"):
        assert cycles_for_each_addition(40, compute=True) > 2


def test_other_kernels_do_not_compile_the_register_api():
    assert REGISTERS in to_cpp(TIMED)
    assert REGISTERS not in to_cpp("__global__ __vector__ void kernel() {}")
