"""Kernel factories as Graph Engine operators. Each command writes a package, whose run.sh builds and checks it.

tilewright ge examples/ge_operators.py:add -o build/add --op TileAdd --dtype float32 --dtype float16 --size N=100003
tilewright ge examples/ge_operators.py:add -o build/add_precompiled --op TileAdd --mode precompiled
tilewright ge examples/matmul_gelu.py:matmul_gelu -o build/gelu --op MatmulGelu --size M=300 --size N=520 --size K=200
"""

import tilewright
import tilewright.language as T


@tilewright.jit(out_idx=[-1])
def add(dtype="float32", block=4096):
    N = T.symbolic("N")

    @T.prim_func
    def main(x: T.Tensor((N,), dtype), y: T.Tensor((N,), dtype), z: T.Tensor((N,), dtype)):
        with T.Kernel(T.ceildiv(N, block), threads=128) as bx:
            for i in T.Parallel(block):
                index = bx * block + i
                if index < N:
                    z[index] = x[index] + y[index]

    return main
