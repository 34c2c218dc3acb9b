"""c = a + b, written as on a GPU. The guarded loop becomes tile copies and vector instructions."""

import numpy as np

import tilewright
import tilewright.language as T


@tilewright.jit(target="ascend")
def vector_add(n, block=256, dtype="float32"):
    @T.prim_func
    def main(A: T.Tensor((n,), dtype), B: T.Tensor((n,), dtype), C: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, block), threads=128) as bx:
            for i in T.Parallel(block):
                index = bx * block + i
                if index < n:
                    C[index] = A[index] + B[index]

    return main


if __name__ == "__main__":
    n = 1_000_003
    a, b = np.random.default_rng(0).standard_normal((2, n), np.float32)
    c = np.empty_like(a)
    vector_add(n)(a, b, c)
    np.testing.assert_array_equal(c, a + b)
    print(f"{n} sums match NumPy exactly")
