"""Tensors with strides, unused tensors, safe values, and the sizes of T.const."""

import ctypes

import numpy as np
import pytest
from kernels import assert_gives, integers, kernel_with, refused

import tilewright
import tilewright.language as T


def _rotation():
    n, pitch = T.symbolic("n, pitch")

    @T.prim_func
    def main(Q: T.StridedTensor((n, 24), (pitch, 1)), K: T.StridedTensor[(n, 24), (pitch, 1), T.float32]):
        with T.Kernel(T.ceildiv(n, 8)) as b:
            q = T.alloc_shared((8, 24), "float32")
            T.copy(Q[b * 8, 0], q)
            for i, j in T.Parallel(8, 24):
                Q[b * 8 + i, j] = q[i, j] + K[b * 8 + i, j]
                K[b * 8 + i, j] = -q[i, j]

    return tilewright.compile(main)


def _rotated(qkv):
    q, k, v = np.split(qkv, 3, axis=1)
    return np.hstack([q + k, -q, v])


def test_the_parts_of_one_array_are_changed_in_place(chip):
    kernel = _rotation()
    for run in (kernel, kernel.reference):
        for rows in (13, 1, 0):
            qkv = integers(rows, 72)
            wanted = _rotated(qkv)
            run(qkv[:, :24], qkv[:, 24:48])
            np.testing.assert_array_equal(qkv, wanted)


def test_wrong_strides_are_refused():
    kernel, qkv = _rotation(), integers(4, 72)
    q, k = qkv[:, :24], qkv[:, 24:48]
    repeated = [np.lib.stride_tricks.as_strided(part, strides=(0, 4)) for part in (q, k)]
    for arguments, message in [
        ((q, k.copy()), r"K must have the strides \(72, 1\), from \(pitch, 1\), not \(24, 1\)"),
        ((q, qkv[:, 23:47]), "Q and K overlap"),
        ((q[::-1], k[::-1]), "none may be negative"),
        (repeated, "let its elements overlap"),
    ]:
        with pytest.raises(ValueError, match=message):
            kernel(*arguments)
    with pytest.raises(ValueError, match="has strides; allocate it yourself"):
        tilewright.compile(kernel.prim_func, out_idx=1)
    with refused("one stride for each axis", at="T.StridedTensor"):
        kernel_with("T.StridedTensor((4, 4), (1,))")


def test_strides_on_a_card(card):
    torch = pytest.importorskip("torch")
    kernel = _rotation()
    for width in (72, 72, 96):
        qkv = integers(13, width)
        on_card = torch.from_numpy(qkv.copy()).npu()
        kernel(*on_card.split(24, dim=1)[:2])
        np.testing.assert_array_equal(on_card.cpu().numpy()[:, :72], _rotated(qkv[:, :72]))


def test_strides_in_an_exported_library(tmp_path):
    library = ctypes.CDLL(str(_rotation().export(tmp_path, "rotate", target="simulator")))
    assert "float32[n, 24] with strides (pitch, 1)" in (tmp_path / "rotate.h").read_text()
    qkv = integers(13, 72)
    wanted = _rotated(qkv)
    pointers = [ctypes.c_void_p(qkv[:, first:].ctypes.data) for first in (0, 24)]
    assert library.rotate_launch(*pointers, ctypes.c_int64(13), ctypes.c_int64(-72), None, None) == 1
    library.call(*pointers, ctypes.c_int64(13), ctypes.c_int64(72), None)
    np.testing.assert_array_equal(qkv, wanted)


def test_a_matmul_on_slices_and_on_a_repeated_row(chip):
    m, a_pitch, c_pitch = T.symbolic("m, a_pitch, c_pitch")

    @T.prim_func
    def main(
        A: T.StridedTensor((m, 40), (a_pitch, 1), "float16"),
        B: T.StridedTensor((40, 16), (1, 50), "float16"),
        C: T.StridedTensor((m, 16), (c_pitch, 1), "float32"),
    ):
        with T.Kernel(T.ceildiv(m, 16)) as bx:
            a, b = T.alloc_shared((16, 32), "float16"), T.alloc_shared((32, 16), "float16")
            acc = T.alloc_fragment((16, 16), "float32")
            T.clear(acc)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[bx * 16, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, acc)
            T.copy(acc, C[bx * 16, 0])

    kernel, b = tilewright.compile(main), integers(16, 50, dtype="float16")[:, :40].T
    wide = integers(21, 47, dtype="float16")
    for a in (wide[:, 3:43], np.broadcast_to(wide[0, :40], (21, 40)), wide[:1, :40]):
        out = np.full((len(a), 30), 7, np.float32)
        wanted = out.copy()
        wanted[:, 5:21] = a.astype(np.float32) @ b
        kernel(a, b, out[:, 5:21])
        np.testing.assert_array_equal(out, wanted)


def test_an_unused_tensor_may_be_none(card):
    torch = pytest.importorskip("torch")
    n, m = T.symbolic("n, m")

    @T.prim_func
    def main(Bias: T.Tensor((m, 4)), X: T.Tensor(n), Y: T.Tensor(n)):
        with T.Kernel(1):
            for i in T.Parallel(16):
                Y[i] = X[i] + 1

    kernel, x = tilewright.compile(main, out_idx=2), integers(9)
    assert_gives(main, [None, x], x + 1)
    for _ in range(2):
        np.testing.assert_array_equal(kernel(None, torch.from_numpy(x).npu()).cpu(), x + 1)
    with pytest.raises(TypeError, match=r"X must be .* not None, since the kernel uses it"):
        kernel(None, None)


def test_safe_values(chip):
    @T.prim_func
    def main(X: T.Tensor((12, 12), "int32"), Y: T.Tensor((3, 16, 16), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((16, 16), "float32")
            T.copy(X[0, 0], x)
            T.annotate_safe_value({X: -9})
            T.copy(x, Y[0, :, :])
            for i, j in T.Parallel(16, 16):
                Y[1, i, j] = X[i - 3, j - 1]
                Y[2, i, j] = X[X[0, 0] + 40, 0]

    x = integers(12, 12, dtype="int32")
    wanted = [np.pad(x, edges, constant_values=-9) for edges in ((0, 4), ((3, 1), (1, 3)))]
    assert_gives(main, [x], np.stack([*wanted, np.full((16, 16), -9)]))


def test_const_sizes_through_names_branches_and_strides():
    built = []

    @tilewright.jit
    def main(X, Ends, Bias, transposed, biased=False):
        m, n, count, pitch = T.const("m, n, count, pitch")
        built.append(1 << int(m).bit_length())
        shape = [n, m] if transposed else [m, n]
        X: T.StridedTensor(shape, (pitch, 1), "float32" if m < 100 else "float16")
        Ends: T.Tensor((count + 1,), "int32")
        if biased:
            Bias: T.Tensor((n,), "float32")
        Y = T.empty((4,), "float32")
        with T.Kernel(1):
            Y[0], Y[1], Y[2] = m, n, count
            Y[3] = X[1, 1] + (Bias[0] if biased else 0)
        return Y

    x, ends = integers(3, 5), np.zeros(8, np.int32)
    assert main(x, ends, None, False).tolist() == [3, 5, 7, x[1, 1]]
    assert main(x, ends, x[0, :3], True, True).tolist() == [5, 3, 7, x[1, 1] + x[0, 0]]
    assert built == [4, 8]


def test_const_strides():
    @tilewright.jit
    def main(X):
        m, n, a, b = T.const("m, n, a, b")
        X: T.StridedTensor[[m, n], [a, b], T.float32]
        Y = T.empty((m * n,), "float32")
        with T.Kernel(1):
            T.copy(X, T.Tensor((m, n), "float32", Y.data))
        return Y

    x = integers(9, 20)
    for view in (x[::2, ::3], x.T):
        np.testing.assert_array_equal(main(view), view.reshape(-1))


def test_an_eager_function_may_launch_through_a_macro():
    @T.macro
    def shifted(X):
        Y = T.empty(X.shape, "uint64")
        with T.Kernel(1):
            for i in T.serial(X.shape[0]):
                Y[i] = T.uint64(1) << X[i]
        return Y

    @tilewright.jit
    def main(X):
        n = T.const("n")
        X: T.Tensor((n,), "int64")
        return shifted(X)

    assert main(np.array([0, 5, 63])).tolist() == [1, 32, 2**63]
