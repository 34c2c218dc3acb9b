"""Tensors behind pointers, and tables of them."""

import numpy as np
import pytest
from kernels import integers, kernel_with, refused

import tilewright
import tilewright.language as T


@T.prim_func
def grouped(As: T.Tensor(3, T.ptr), Cs: T.Tensor(3, T.ptr), b_ptr: T.ptr, m: T.int32):
    B = T.make_tensor(b_ptr, (48, 16), "float16", strides=(20, 1))
    with T.Kernel(3) as group:
        A, C = T.make_tensor(As[group], (m, 48), "float16"), T.make_tensor(Cs[group], (m, 16), "float32")
        a, b = T.alloc_shared((16, 16), "float16"), T.alloc_shared((16, 16), "float16")
        acc = T.alloc_fragment((16, 16), "float32")
        T.clear(acc)
        for k in T.Pipelined(3, num_stages=2):
            T.copy(A[0, k * 16], a)
            T.copy(B[k * 16, 0], b)
            T.gemm(a, b, acc)
        T.copy(acc, C[0, 0])
        for i, j in T.Parallel(16, 16):
            C[i, j] = C[i, j] + A[0, 1]


def _operands():
    a, b = [integers(11, 48, dtype="float16", seed=seed) for seed in range(3)], integers(48, 20, dtype="float16")
    wanted = [each.astype(np.float32) @ b[:, :16] + each[0, 1] for each in a]
    return a, [np.zeros((11, 16), np.float32) for _ in a], b, wanted


def test_lists_of_arrays_stand_for_tables(chip):
    kernel = tilewright.compile(grouped)
    for run in (kernel, kernel.reference):
        a, c, b, wanted = _operands()
        run(a, c, b, 11)
        np.testing.assert_array_equal(c, wanted)
        with pytest.raises(tilewright.KernelError, match="out-of-bounds"):
            run(a, [*c[:2], c[2][:10]], b, 11)
        with pytest.raises(tilewright.KernelError, match="out-of-bounds"):
            run(np.full(3, 2**40), c, b, 11)
    with pytest.raises(tilewright.KernelError, match="race"):
        kernel(a, [c[0]] * 3, b, 11)


def test_addresses_of_torch_tensors():
    torch = pytest.importorskip("torch")
    kernel = tilewright.compile(grouped)
    for run in (kernel, kernel.reference):
        a, c, b, wanted = _operands()
        a, c, b = [torch.tensor(it) for it in a], [torch.tensor(it) for it in c], torch.tensor(b)
        run(*(torch.tensor([it.data_ptr() for it in table]) for table in (a, c)), b.data_ptr(), 11)
        np.testing.assert_array_equal(torch.stack(c), wanted)


def test_what_has_no_meaning_is_refused(tmp_path):
    with refused("An address has 64 bits", at="T.make_tensor"):
        kernel_with("P = T.make_tensor(n, (8,))")
    with refused("too few axes", at="T.copy"):
        kernel_with("T.copy(T.make_tensor(T.int64(n), (64,))[0], a)")
    with pytest.raises(ValueError, match="follows pointers"):
        tilewright.compile(grouped).export(tmp_path, "grouped", target="simulator")
