"""Kernels with no reduction."""

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import jit
from tilewright.templates import Activation

BLOCK = 8192
HEADS = 64  # that share one load of the rotary tables


@jit(out_idx=0)
def activation(dtype: str, name: str, gated: bool) -> PrimFunc:
    """The named function of X, which if `gated` multiplies a second tensor."""
    n, function = T.symbolic("n"), Activation(name)
    second = {"Up": T.Tensor((n,), dtype)} if gated else {}

    @T.prim_func
    def activation(Y: T.Tensor((n,), dtype), X: T.Tensor((n,), dtype), *rest: second) -> None:
        with T.Kernel(T.ceildiv(n, BLOCK), threads=128) as block:
            for i in T.Parallel(BLOCK):
                at = block * BLOCK + i
                y = function.apply(T.float32(X[at]), 0, at)
                Y[at] = y * T.float32(rest[0][at]) if gated else y

    return activation


@jit(out_idx=0)
def rotary_halves(dtype: str, table_type: str, half: int, sides: int) -> PrimFunc:
    """Rotates element j of a row with element `half + j`. With two `sides`, each of them has its own angle."""
    H, L = T.symbolic("H, L")
    pairs = min(half, BLOCK // 8)
    rows = 2 * min(BLOCK // 4 // pairs, 64)
    data, table = T.Tensor((H, L, 2, half), dtype), T.Tensor((L, sides, half), table_type)

    @T.prim_func
    def rotary_halves(Y: data, X: data, Cos: table, Sin: table) -> None:
        with T.Kernel(T.ceildiv(L, rows), T.ceildiv(H, HEADS), T.ceildiv(half, pairs), threads=128) as (bx, by, bz):
            x, y = T.alloc_fragment((rows, 2, pairs), "float32"), T.alloc_fragment((rows, 2, pairs), "float32")
            cos = T.alloc_fragment((rows, sides, pairs), "float32")
            sin = T.alloc_fragment((rows, sides, pairs), "float32")
            T.copy(Cos[bx * rows, 0, bz * pairs], cos)
            T.copy(Sin[bx * rows, 0, bz * pairs], sin)
            for head in T.serial(by * HEADS, T.min(by * HEADS + HEADS, H)):
                T.copy(X[head, bx * rows, 0, bz * pairs], x)
                for i, j in T.Parallel(rows, pairs):
                    y[i, 0, j] = x[i, 0, j] * cos[i, 0, j] - x[i, 1, j] * sin[i, 0, j]
                    y[i, 1, j] = x[i, 1, j] * cos[i, sides - 1, j] + x[i, 0, j] * sin[i, sides - 1, j]
                T.copy(y, Y[head, bx * rows, 0, bz * pairs])

    return rotary_halves


@jit(out_idx=0)
def rotary_neighbours(dtype: str, table_type: str, sides: int) -> PrimFunc:
    """Rotates each even element of a head with the next. A head's rows are taken as one run of elements."""
    H, n, angles = T.symbolic("H, n, angles")
    data, table, share = T.Tensor((H, n), dtype), T.Tensor((angles,), table_type), 2 // sides
    rows, width = 4, BLOCK // 4

    @T.prim_func
    def rotary_neighbours(Y: data, X: data, Cos: table, Sin: table) -> None:
        with T.Kernel(T.ceildiv(n, width) * T.ceildiv(H, HEADS), threads=1, is_npu=True) as block:
            bx, by = block % T.ceildiv(n, width), block // T.ceildiv(n, width)
            x, other = T.alloc_fragment((rows, width), dtype), T.alloc_fragment((rows, width), dtype)
            cos, sin = T.alloc_fragment((width,), "float32"), T.alloc_fragment((width,), "float32")
            given = T.alloc_fragment((width // share,), "float32")
            for whole, spread in [(Cos, cos), (Sin, sin)]:
                T.copy(whole[bx * (width // share)], given)
                for j in T.Parallel(width):
                    spread[j] = given[j // share]
            for j in T.Parallel(width):
                sin[j] *= T.float32(j % 2 * 2 - 1)
            for head in T.serial(by * HEADS, T.min((by + 1) * HEADS, H), rows):
                T.copy(X[head, bx * width], x)
                if dtype == "float32":
                    for i, j in T.Parallel(rows, width):
                        other[i, j] = x[i, j + 1 - j % 2 * 2]
                else:  # a pair is one 32-bit word, and swapping its halves is faster than a gather
                    words, swapped = T.view(x, dtype="uint32"), T.view(other, dtype="uint32")
                    for i, j in T.Parallel(rows, width // 2):
                        swapped[i, j] = (words[i, j] << 16) | (words[i, j] >> 16)
                for i, j in T.Parallel(rows, width):
                    Y[head + i, bx * width + j] = T.float32(x[i, j]) * cos[j] + T.float32(other[i, j]) * sin[j]

    return rotary_neighbours


@jit()
def draws(distribution: str) -> PrimFunc:
    """Random numbers: "normal" ones, or "uniform" ones above 0 and up to 1."""
    n, width = T.symbolic("n"), BLOCK // 8

    @T.prim_func
    def draws(Y: T.Tensor((n,), "float32"), seed: T.int32) -> None:
        with T.Kernel(T.ceildiv(n, width), threads=128) as block:
            T.rng_init(seed, block, 0)
            for i in T.Parallel(width):
                Y[block * width + i] = T.rng_rand_float(dist=distribution)

    return draws
