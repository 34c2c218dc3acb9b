"""The functions of C's and CUDA's libraries, against NumPy and exact arithmetic."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from kernels import kernel_with, refused
from snippets import Snippet, check

import tilewright
import tilewright.language as T

_SPECIAL = [0.0, -0.0, 1.0, -2.5, 7.25, 1e-42, -3e-30, 1e30, -3e38, np.inf, -np.inf, np.nan]


def _each(call, wanted, **inputs):
    """The call on whole tiles, and on the scalar unit for the first few elements."""
    text = call.format(*(f"{name.lower()}[i]" for name in inputs))
    tensors = {**inputs, "R": np.zeros_like(wanted), "S": np.zeros_like(wanted[:8])}
    lines = f"for i in T.Parallel({len(wanted)}):\n    r[i] = {text}\nfor i in T.serial(8):\n    s[i] = {text}"
    return Snippet(lines, tensors, {"R": wanted, "S": wanted[:8]})


def _rounded(exact):
    near = np.float32(float(exact))
    return min(
        (near, *np.nextafter(near, np.float32([-np.inf, np.inf]))), key=lambda it: abs(Fraction(float(it)) - exact)
    )


def test_float_functions(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CHIP", "950")  # whose division and square root flush subnormals
    x, y = np.array(list(itertools.product(_SPECIAL, repeat=2)), np.float32).T.copy()
    powers = np.resize(np.int32([0, 3, -7, 200, -140, -150, 260, -(2**31), 2**31 - 1, 100, -30]), x.shape)
    a, b, c = np.random.default_rng(0).standard_normal((3, 128)).astype(np.float32)
    c[:64] = -(a * b)[:64]
    fused = [
        _rounded(Fraction(float(p)) * Fraction(float(q)) + Fraction(float(r))) for p, q, r in zip(a, b, c, strict=True)
    ]
    with np.errstate(all="ignore"):
        half, other = x.astype(np.float16), y.astype(np.float16)
        snippets = [
            _each("T.reinterpret(T.copysign({}, {}), dtype='int32')", np.copysign(x, y).view(np.int32), X=x, Y=y),
            _each("T.copysign({}, {})", np.copysign(half, other), X=half, Y=other),
            _each("T.nextafter({}, {})", np.nextafter(x, y), X=x, Y=y),
            _each("T.ldexp({}, {})", np.ldexp(x, powers), X=x, Y=powers),
            _each("T.fmod({}, {})", np.fmod(a * 50, b), X=a * 50, Y=b),
            _each("T.ieee_fmaf({}, {}, {})", np.float32(fused), X=a, Y=b, Z=c),
            _each("T.ieee_fdiv(T.ieee_add({0}, 1), T.ieee_mul({0}, {1}))", (a + 1) / (a * b), X=a, Y=b),
        ]
        near = [_each("T.hypot({}, {})", np.hypot(x, y), X=x, Y=y), _each("T.__exp({})", np.exp(a), X=a)]
    check(snippets)
    check(near, rtol=3e-7, atol=2e-45)


def test_counting_bits():
    snippets = []
    for dtype in ("int32", "uint32", "int8", "uint16", "int64"):
        width = np.iinfo(dtype).bits
        patterns = [0, 1, 2**width - 1, 2 ** (width - 1), *((2**width - 1) // 3 >> shift for shift in range(0, 60, 5))]
        x = np.array(patterns, f"uint{width}").view(dtype)
        snippets.append(_each("T.popcount({})", np.array([n.bit_count() for n in patterns], dtype), X=x))
        snippets.append(_each("T.clz({})", np.int32([width - n.bit_length() for n in patterns]), X=x))
    check(snippets, slow=None)


def test_helpers_for_indices():
    assert (T.align_up(13, 8), T.cdiv(13, 8), T.index_to_coordinates(23, (2, 3, 5))) == (16, 2, [1, 1, 3])


def test_only_rounding_to_nearest_is_taken():
    with refused("rounds only to nearest", at="T.ieee_add"):
        kernel_with("X[0, 0] = T.ieee_add(X[0, 1], 1, 'rz')")


def test_assertions_and_assumptions(chip):
    n = T.symbolic("n")

    @T.prim_func
    def main(X: T.Tensor((n, 16), "float16"), Y: T.Tensor((16, 16), "float32")):
        with T.Kernel(1):
            T.assume(n % 16 == 0)
            x, acc = T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
            T.copy(X[0, 0], x)
            T.gemm(x, x, acc, clear_accum=True)
            for i, j in T.Parallel(16, 16):
                T.assume(i < n)
                acc[i, j] += 1
            for i in T.serial(16):
                T.device_assert(acc[i, 0] < 20, "too large")
            T.copy(acc, Y)

    kernel, x = tilewright.compile(main, out_idx=1), np.ones((16, 16), np.float16)
    large = x.copy()
    large[13] = 2
    for run in (kernel, kernel.reference):
        np.testing.assert_array_equal(run(x), x * 17)
        with pytest.raises(tilewright.KernelError, match="Assertion failed: too large"):
            run(large)
        with pytest.raises(tilewright.KernelError, match=r"Assume: .*n % 16"):
            run(x[:9])
