"""Kernels with no reduction."""

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import jit
from tilewright.templates import Activation

BLOCK = 8192
HEADS = 32  # that share one load of the rotary tables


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
    """Turns each element of a row's first half with its like in the second. With two `sides`, each has an angle."""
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
    """Turns each even element of a head with the next. Copies that start one off bring each its neighbour."""
    H, n, angles = T.symbolic("H, n, angles")
    data, table, share = T.Tensor((H, n), dtype), T.Tensor((angles,), table_type), 2 // sides

    @T.prim_func
    def rotary_neighbours(Y: data, X: data, Cos: table, Sin: table) -> None:
        with T.Kernel(T.ceildiv(n, BLOCK), T.ceildiv(H, HEADS), threads=128) as (bx, by):
            cos, sin = T.alloc_fragment((BLOCK,), "float32"), T.alloc_fragment((BLOCK,), "float32")
            even = T.alloc_fragment((BLOCK,), "float32")
            given = T.alloc_fragment((BLOCK // share,), "float32")
            for whole, spread in [(Cos, cos), (Sin, sin)]:
                T.copy(whole[bx * (BLOCK // share)], given)
                for i in T.Parallel(BLOCK):
                    spread[i] = given[i // share]
            for i in T.Parallel(BLOCK):
                even[i] = T.if_then_else(T.bitwise_and(T.int32(i), 1) == 0, 1.0, -1.0)
                sin[i] *= -even[i]
            for head in T.serial(by * HEADS, T.min(by * HEADS + HEADS, H)):
                for i in T.Parallel(BLOCK):
                    at = bx * BLOCK + i
                    other = T.if_then_else(even[i] > 0, X[head, at + 1], X[head, at - 1])
                    Y[head, at] = T.float32(X[head, at]) * cos[i] + T.float32(other) * sin[i]

    return rotary_neighbours
