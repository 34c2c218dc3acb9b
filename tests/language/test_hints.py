import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright.language.hints import FUNCTIONS


def product(hinted):
    def hints(**keywords):
        return keywords if hinted else {}

    layout = T.Fragment((32, 32), forward_fn=lambda i, j: (i, j)).replicate(2)
    copy, gemm = (T.async_copy, T.wgmma_gemm) if hinted else (T.copy, T.gemm)
    calls = [getattr(T, name) for names in FUNCTIONS for name in names if hinted]

    @T.prim_func
    def main(A: T.Tensor((32, 64), T.float16), C: T.Tensor((32, 32), T.tfloat32), D: T.Tensor((32, 32), T.float)):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((32, 32), T.float16), T.alloc_fragment((32, 32), T.float32)
            d, e = T.alloc_shared((32, 32), T.float32), T.alloc_shared((32, 32), T.float32)
            if hinted:
                T.annotate_layout({a: T.Layout(a.shape, lambda i, j: [j, i]), c: layout, d: lambda i, j: (j, i)})
            T.clear(c, **hints(annotations={}))
            for k in T.Pipelined(2, num_stages=2, **hints(annotations={})):
                copy(A[0, k * 32], a, **hints(prefer_instruction="tma", loop_layout=layout, disable_tma=True))
                _ = [call(0) for call in calls]
                gemm(a, a, c, policy=T.GemmWarpPolicy.FullRow, **hints(mbar=None, annotations={}))
            T.copy(c, C)
            for _ in T.unroll(1, **hints(explicit=True, unroll_factor=2)):
                for i, j in T.Parallel(32, 32, **hints(loop_layout=layout, prefer_async=True)):
                    d[i, j] = A[i, j]
            T.transpose(d, e)
            T.copy(e, D)

    return main


@pytest.mark.parametrize("chip", ["A2", "A5"])
def test_hints_change_nothing(chip):
    kernel = tilewright.compile(product(hinted=True), out_idx=[1, 2], chip=chip)
    assert kernel.get_kernel_source() == tilewright.lower(product(hinted=False), chip).kernel_source
    a = np.random.default_rng(0).integers(-3, 4, (32, 64)).astype(np.float16)
    c, d = kernel(a)
    np.testing.assert_array_equal(c, a[:, :32] @ a[:, :32] + a[:, 32:] @ a[:, 32:])
    np.testing.assert_array_equal(d, a[:, :32].T)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("tma_copy", "TMA"),
        ("alloc_tmem", "tensor memory"),
        ("tcgen05_gemm", "tensor memory"),
        ("ptx_mma", "PTX"),
        ("CUDASourceCodeKernel", "CUDA"),
        ("mbarrier_wait_parity", "T.Pipelined"),
        ("ClusterKernel", "clusters"),
        ("ldg128", "raw pointer"),
    ],
)
def test_a_gpus_own_hardware_is_refused_by_name(name, reason):
    with pytest.raises(tilewright.CompileError, match=f"T.{name} is not available: .*{reason}"):
        getattr(T, name)


@pytest.mark.parametrize("name", ["float64", "float8_e4m3fnuz", "float32x4"])
def test_a_type_that_the_chip_lacks_is_refused_where_it_is_used(name):
    kind = getattr(T, name)
    with pytest.raises(tilewright.CompileError, match=f"dtype '{name}'"):
        T.Tensor((4,), kind)


def test_a_misspelt_keyword_is_still_refused():
    with pytest.raises(tilewright.CompileError, match="no parameter `anotations`"):
        T.Parallel(4, annotations={}, anotations={})


@pytest.mark.parametrize("starts_itself", [False, True])
def test_an_accumulator_of_16_bits_is_rounded_after_each_product(starts_itself, chip):
    with pytest.warns(tilewright.KernelWarning, match="cannot accumulate in float16"):

        @T.prim_func
        def main(A: T.Tensor((32, 96), T.float16), C: T.Tensor((32, 32), T.float16)):
            with T.Kernel(1, threads=128):
                a, c = T.alloc_shared((32, 32), T.float16), T.alloc_fragment((32, 32), T.float16)
                if not starts_itself:
                    T.clear(c)
                for k in T.Pipelined(3, num_stages=2):
                    T.copy(A[0, k * 32], a)
                    T.gemm(a, a, c, transpose_B=True, clear_accum=starts_itself and k == 0)
                T.copy(c, C)

    a = np.random.default_rng(0).integers(-20, 21, (32, 96)).astype(np.float16)
    wanted = np.zeros((32, 32), np.float16)
    for part in np.split(a.astype(np.float32), 3, axis=1):
        wanted = (wanted + part @ part.T).astype(np.float16)
    kernel = tilewright.compile(main, out_idx=1)
    np.testing.assert_array_equal(kernel(a), wanted)
    np.testing.assert_array_equal(kernel.reference(a), wanted)
