"""C = gelu(A @ B) in one launch: the Vector cores finish one tile while the Cube multiplies the next."""

import argparse
import math
import time
from pathlib import Path

import numpy as np

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1], target="ascend")
def matmul_gelu(M, N, K, block_M=128, block_N=128, block_K=64):
    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float16")):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
            a = T.alloc_shared((block_M, block_K), "float16")
            b = T.alloc_shared((block_K, block_N), "float16")
            acc = T.alloc_fragment((block_M, block_N), "float32")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
                T.copy(A[by * block_M, k * block_K], a)
                T.copy(B[k * block_K, bx * block_N], b)
                T.gemm(a, b, acc)
            for i, j in T.Parallel(block_M, block_N):
                x = acc[i, j]
                acc[i, j] = 0.5 * x * (1.0 + T.erf(x * 0.7071067811865476))
            T.copy(acc, C[by * block_M, bx * block_N])

    return main


def numpy_matmul_gelu(a, b):
    x = a.astype(np.float32) @ b.astype(np.float32)
    grid = np.linspace(-6, 6, 200_001)  # NumPy has no erf; this table of it is good to 1e-9
    return 0.5 * x * (1 + np.interp(x / math.sqrt(2), grid, [math.erf(point) for point in grid]))


def demo(size, source_path):
    started = time.perf_counter()
    kernel = matmul_gelu(size, size, size)
    print(f"Compiled a {size}x{size}x{size} float16 matmul+GELU to Ascend C in {time.perf_counter() - started:.2f} s")

    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((2, size, size), np.float32) / size**0.25).astype(np.float16)
    started = time.perf_counter()
    c = kernel(a, b)
    print(f"Built it and ran it on the CPU simulator in {time.perf_counter() - started:.2f} s")

    expected = numpy_matmul_gelu(a, b)
    np.testing.assert_allclose(c, expected, rtol=1e-3, atol=1e-4)
    print(f"Largest error against NumPy: {np.abs(c - expected).max():.1e}, on values up to {expected.max():.1f}")

    print(f"\nMemory plan\n  {'memory':8}{'offset':>8}{'bytes':>9}  tile")
    for name, tile in sorted(kernel.address_map.items(), key=lambda item: (item[1].memory, item[1].offset)):
        print(f"  {tile.memory:8}{tile.offset:8}{tile.size:9}  {name}")

    source_path.parent.mkdir(parents=True, exist_ok=True)
    source_path.write_text(kernel.get_kernel_source(), encoding="utf-8")
    print(f"\nThe Ascend C that ran is in {source_path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="M, N and K")
    parser.add_argument("--source", type=Path, default=Path("build/matmul_gelu.asc"), help="where to save the Ascend C")
    options = parser.parse_args()
    demo(options.size, options.source)
