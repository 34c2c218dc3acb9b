"""The 950 dialect's vector registers, against NumPy."""

import numpy as np
import pytest
from kernels import assert_gives, refused

import tilewright
import tilewright.language.ascend950 as T
from tilewright.language import simd as S

X = np.random.default_rng(5).permutation(128).astype(np.float32) - 40
A, B, LANE = X[:64], X[64:], np.arange(64)


CASES = {
    "masked": (lambda a, b: S.vmul(a, b, S.pset(32, "PAT_M3")), np.where(LANE % 3, 0, A * B)),
    "selected": (lambda a, b: S.vsel(a, S.vneg(b), S.vcmp(a, b, op="gt")), np.where(A > B, A, -B)),
    "interleaved": (lambda a, b: S.vintlv(a, b)[1], np.stack([A, B], 1).ravel()[64:]),
    "odd": (lambda a, b: S.vdintlv(a, b)[1], X[1::2]),
    "sum": (lambda a, b: S.vdupv(S.vcadd(a, S.update_mask(9))), np.full(64, A[:9].sum())),
    "block maxima": (lambda a, b: S.vcgmax(a), np.pad(A.reshape(8, 8).max(1), (0, 56))),
    "reversed": (lambda a, b: S.vselr(a, S.vci(63, "int32", "DEC_ORDER")), A[::-1]),
    "squeezed": (lambda a, b: S.vsqz(a, S.vcmps(a, 0)), np.pad(A[A < 0], (0, (A >= 0).sum()))),
    "converted": (lambda a, b: S.vcvt(S.vcvt(a, "float16", part=1), "float32", part=1), A),
    "bits": (
        lambda a, b: T.reinterpret(S.vand(T.reinterpret(a, "int32x64"), S.vdup(2**31 - 1, "int32")), "float32x64"),
        abs(A),
    ),
}


def applying(*functions):
    @T.prim_func
    def main(X: T.Tensor((128,)), Y: T.Tensor((len(functions), 64))):
        with T.Kernel(1):
            x, y = T.alloc_shared(128, "float32"), T.alloc_shared(Y.shape, "float32")
            T.copy(X, x)
            with T.SimdVF():
                for row, function in enumerate(functions):
                    S.vsts(y[row, 0], function(S.vld(x[0]), S.vld(x[64])))
            T.copy(y, Y)

    return main


def test_operations_on_registers():
    functions, expected = zip(*CASES.values(), strict=True)
    assert_gives(applying(*functions), [X], np.array(expected, np.float32))


def test_a_register_keeps_its_value_when_its_source_changes_and_a_variable_merges():
    @T.prim_func
    def main(X: T.Tensor((128,)), count: T.int32, Y: T.Tensor((128,))):
        with T.Kernel(1):
            x = T.alloc_shared(128, "float32")
            T.copy(X, x)
            with T.SimdVF():
                first, total = S.vld(x[0]), S.alloc_var("float32")
                total = S.vdup(1, "float32")
                for i in T.serial(2):
                    total = S.vadd(total, S.vld(x[i * 64]), S.pset(32, "PAT_H"), "MODE_MERGING")
                S.vsts(x[0], total)
                S.vsts(x[64], first, S.update_mask(count))
            T.copy(x, Y)

    expected = np.concatenate([np.where(LANE < 32, 1 + A + B, 1), np.where(LANE < 11, A, B)])
    assert_gives(main, [X, 11], expected.astype(np.float32))


def test_a_chip_without_registers_is_refused():
    with refused("has no vector registers", "S.vld"):
        tilewright.compile(applying(S.vadd), chip="A2")


def test_registers_of_two_types_are_refused():
    with pytest.raises(tilewright.CompileError, match="must have one type"):
        applying(lambda a, b: S.vadd(a, S.vci(0, "int32")))
