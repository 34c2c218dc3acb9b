"""Short vector types, CUDA's library by name, and FP8 as kernels for GPUs use it."""

import ml_dtypes
import numpy as np
import pytest
from kernels import assert_gives, integers, kernel_with, refused

import tilewright
import tilewright.language as T
from tilewright.frontend.dialect import TILELANG
from tilewright.language.structure import launch


def test_each_lane_of_a_short_vector_is_a_number():
    @T.prim_func
    def main(X: T.Tensor((32, 4), "float16"), Y: T.Tensor((32, 4), "float32"), Bits: T.Tensor((32,), "uint32")):
        with T.Kernel(1, threads=32):
            t, pairs = T.get_thread_binding(), T.view(X, dtype=T.float16x2)
            own, total = T.alloc_local(2, "float32x2"), T.alloc_var(T.float32x2, 1)
            for j in T.unroll(2):
                own[j] = T.cast(T.max2(T.abs2(pairs[t, j]), T.float16x2(2, X[t, 0])), "float32x2")
                total = 2 * total - own[j]
            own[1] = T.float32x2(total[1], total[0])
            T.copy(T.view(own, (4,), "float32"), Y[t, :])
            Bits[t] = T.reinterpret(T.reinterpret(pairs[t, 1], "uint8x4"), "uint32")

    x = integers(32, 4, dtype="float16")
    own = np.maximum(abs(x).reshape(32, 2, 2), np.stack([np.full(32, 2), x[:, 0]], 1)[:, None])
    total = 4 - 2 * own[:, 0] - own[:, 1]
    assert_gives(main, [x], np.hstack([own[:, 0], total[:, ::-1]]), x.view(np.uint32)[:, 1])


def test_cudas_own_functions_are_called_by_name():
    @T.prim_func
    def main(X: T.Tensor((32,), "float32"), Y: T.Tensor((3, 32), "float32")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            Y[0, t] = T.call_extern(T.float16, "__float2half_rz", X[t])
            Y[1, t] = T.call_extern("float32", "__shfl_xor_sync", 0xFFFFFFFF, X[t], 1)
            Y[2, t] = T.call_pure_extern("int32", "__ffs", t)

    x = np.arange(32, dtype=np.float32) * 2 + 2049.5
    assert_gives(main, [x], [x - 1.5, x[np.arange(32) ^ 1], [(t & -t).bit_length() for t in range(32)]])


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("T.call_extern('int32', 'mine', n)", "cannot call `'mine'`"),
        ("T.float32x2(1, 2) + T.float32x4(0)", "2 lanes are needed here, not 4"),
        ("T.reinterpret(T.float32x2(0), 'uint32')", "must have the same size"),
    ],
)
def test_refusals(line, pattern):
    with refused(pattern, line):
        kernel_with(f"x = {line}")


def test_single_fp8_values_are_converted_and_computed_with(chip):
    @T.prim_func
    def main(X: T.Tensor((3,), "float8_e4m3fn"), Y: T.Tensor((3,), "float8_e5m2")):
        with T.Kernel(1):
            Y[0] = T.max(X[0], X[1]) * X[2]
            Y[1] = X[0] / T.max_value("float8_e4m3fn")
            Y[2] = 3

    assert_gives(main, [np.array([224, -1, 0.125], ml_dtypes.float8_e4m3fn)], [28, 0.5, 3])


def test_conversions_to_fp8_can_saturate_as_on_a_gpu():
    @T.prim_func
    def main(X: T.Tensor((32,), "float32"), Y: T.Tensor((3, 32), "float8_e4m3fn")):
        with launch([1], None, False, TILELANG):
            x, y = T.alloc_fragment(32, "float32"), T.alloc_shared(32, "float8_e4m3fn")
            T.copy(X, x)
            T.copy(x, Y[0, :])
            T.copy(X, y)
            T.copy(y, Y[1, :])
            for i in T.Parallel(32):
                Y[2, i] = T.min(x[i], 448)

    x = np.array([1e9, -500, np.inf, np.nan, *range(-14, 14)], np.float32)
    assert_gives(main, [x], [x.clip(-448, 448)] * 3)


def test_tilelangs_scripts_shift_in_32_bits_and_may_hide_a_tensor():
    @T.prim_func
    def main(X: T.Tensor((2, 32), "uint16"), Y: T.Tensor((2, 32), "uint32")):
        with launch([1], None, False, TILELANG):
            x = T.alloc_shared(32, "uint16")
            for k in T.serial(2):
                T.copy(X[k, :], x)
                for i in T.Parallel(32):
                    X = x[i] << 12
                    Y[k, i] = X

    x = np.arange(64, dtype=np.uint16).reshape(2, 32) * 1000
    assert_gives(main, [x], x.astype(np.uint32) << 12)


def test_fp4_is_scaled_in_groups_shorter_than_a_block():
    @T.prim_func
    def main(X: T.Tensor((4, 256), "float4_e2m1fn"), Scale: T.Tensor((4, 8)), Y: T.Tensor((4, 256), "float8_e4m3fn")):
        with T.Kernel(1):
            x = T.alloc_shared((4, 256), "float4_e2m1fn")
            T.copy(X, x)
            for i, j in T.Parallel(4, 256):
                Y[i, j] = x[i, j] * Scale[i, j // 32]

    x, scale = integers(4, 256), 2 ** integers(4, 8)
    assert_gives(main, [tilewright.pack_float4(x), scale], x * scale.repeat(32, 1))
