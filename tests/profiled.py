"""Kernels that the profiler's tests share."""

import functools

import tilewright
import tilewright.language as T


@functools.cache
def product(size):
    @T.prim_func
    def main(
        A: T.Tensor((size, size), "float16"), B: T.Tensor((size, size), "float16"), C: T.Tensor((size, size), "float32")
    ):
        with T.Kernel(size // 128, size // 128, threads=128) as (bx, by):
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 128), "float16")
            acc = T.alloc_fragment((128, 128), "float32")
            T.clear(acc)
            for k in T.Pipelined(size // 64, num_stages=2):
                T.copy(A[by * 128, k * 64], a)
                T.copy(B[k * 64, bx * 128], b)
                T.gemm(a, b, acc)  # </script><img src=x onerror="document.title='broken'"> <!--
            for i, j in T.Parallel(128, 128):
                acc[i, j] = T.abs(acc[i, j]) + 1
            T.copy(acc, C[by * 128, bx * 128])

    return tilewright.compile(main, out_idx=-1, chip="A2")


@functools.cache
def scale():
    n = T.symbolic("n")

    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), Factor: T.Tensor((1,), "float32"), B: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 4096), threads=128) as block:
            tile = T.alloc_shared((4096,), "float32")
            factor = Factor[0]
            T.copy(A[block * 4096], tile)
            for i in T.Parallel(4096):
                tile[i] = tile[i] * factor
            T.copy(tile, B[block * 4096])

    return tilewright.compile(main, out_idx=-1, chip="A2")


@functools.cache
def gather():
    @T.prim_func
    def main(A: T.Tensor((8, 64), "float32"), Rows: T.Tensor((4,), "int32"), B: T.Tensor((4, 64), "float32")):
        with T.Kernel(4, threads=128) as block:
            row = T.alloc_shared((1, 64), "float32")
            T.copy(A[Rows[block], 0], row)
            T.copy(row, B[block, 0])

    return tilewright.compile(main, out_idx=-1, chip="A2")
