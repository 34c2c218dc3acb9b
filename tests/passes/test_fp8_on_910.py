"""A 910 has no FP8 instructions. It converts in software and multiplies as float16, with the same values."""

import ml_dtypes
import numpy as np
import pytest
from kernels import integers
from snippets import Snippet, check

import tilewright
import tilewright.language as T

FORMATS = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def converted(source, wanted):
    tensors = {"A": source, "C": np.zeros_like(wanted)}
    forms = ("T.copy(a, c)", "T.copy(A, c)", f"for i in T.Parallel({len(source)}):\n    c[i] = a[i]")
    return [Snippet(form, tensors, {"C": wanted}) for form in forms]


@pytest.mark.parametrize("fp8", [*FORMATS, ml_dtypes.float8_e8m0fnu])
def test_every_byte_widens_exactly(fp8):
    every = np.arange(256, dtype=np.uint8).view(fp8)
    targets = [np.float32, ml_dtypes.bfloat16, *([np.float16] if fp8 in FORMATS else [])]
    check([each for target in targets for each in converted(every, every.astype("f4").astype(target))])


@pytest.mark.parametrize("fp8", FORMATS)
def test_ties_and_their_neighbours_round_to_nearest_even(fp8):
    values = np.arange(128, dtype=np.uint8).view(fp8).astype("f4")
    values = values[np.isfinite(values)]
    ties = (values + np.append(values[1:], 2 * values[-1] - values[-2])) / 2
    x = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e-40, 3e38, np.inf, np.nan]])
    x = np.concatenate([x, -x]).astype("f4")
    func = narrowing(len(x), np.dtype(fp8).name)
    got, wanted = tilewright.compile(func, out_idx=[1])(x), x.astype(fp8)
    is_number = ~np.isnan(wanted.astype("f4"))
    np.testing.assert_array_equal(got.view("u1")[is_number], wanted.view("u1")[is_number])
    assert np.isnan(got.astype("f4")[~is_number]).all()


def narrowing(n, dtype):
    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), dtype)):
        with T.Kernel(1):
            for i in T.Parallel(n):
                Y[i] = X[i]

    return main


@pytest.mark.parametrize("operand", [T.alloc_shared, T.alloc_fragment])
def test_a_ragged_matmul_of_two_formats(operand):
    @T.prim_func
    def main(
        A: T.Tensor((70, 200), "float8_e4m3fn"), B: T.Tensor((90, 200), "float8_e5m2"), C: T.Tensor((70, 90), "float32")
    ):
        with T.Kernel(2, 2, threads=128) as (bx, by):
            a, b = operand((64, 64), "float8_e4m3fn"), T.alloc_shared((64, 64), "float8_e5m2")
            acc = T.alloc_fragment((64, 64), "float32")
            T.clear(acc)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[by * 64, k * 64], a)
                T.copy(B[bx * 64, k * 64], b)
                T.gemm(a, b, acc, transpose_B=True)
            T.copy(acc, C[by * 64, bx * 64])

    a, b = integers(70, 200) / 512, integers(90, 200, seed=1) * 64
    kernel = tilewright.compile(main, out_idx=[2])
    assert "widened to float16" in kernel.explain()
    np.testing.assert_array_equal(kernel(a.astype(FORMATS[0]), b.astype(FORMATS[1])), a @ b.T)


def test_fp4_is_converted_in_software_too():
    @T.prim_func
    def main(X: T.Tensor((128,), "float32"), Y: T.Tensor((128,), "float4_e2m1fn"), Z: T.Tensor((128,), "float32")):
        with T.Kernel(1):
            nibbles = T.alloc_shared(128, "float4_e2m1fn")
            T.copy(X, nibbles)
            T.copy(nibbles, Y)
            T.copy(nibbles, Z)

    ties = np.array([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 7], "f4")
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 9), np.arange(38) / 4, [1e-40, 3e38]])
    x = np.concatenate([x, -x]).astype("f4")
    packed, wide = tilewright.compile(main, out_idx=[1, 2])(x)
    np.testing.assert_array_equal(packed, tilewright.pack_float4(x))
    assert wide.tobytes() == x.astype(ml_dtypes.float4_e2m1fn).astype("f4").tobytes()
