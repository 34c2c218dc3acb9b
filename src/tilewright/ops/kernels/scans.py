"""Running sums and extremes, and the position of a row's extreme."""

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import jit, rows_of

_COMBINE = {"sum": lambda a, b: a + b, "max": T.max, "min": T.min}


@jit()
def scan(dtype: str, result: str, kind: str, is_last: bool, is_long: bool = False, reverse: bool = False) -> PrimFunc:
    """Along the middle axis, or if `is_last` along rows. A tile goes on from the last results of the one before."""
    A, N, C = T.symbolic("A, N, C")
    working = "float32" if "float" in result else "int64" if result == "int64" else "int32"
    lanes, length = (2, 2048) if is_last and is_long else (16, 256) if is_last else (128, 32)
    shape, tile = ((C, N), (lanes, length)) if is_last else ((A, N, C), (length, lanes))
    running, combine, steps = getattr(T, f"cum{kind}"), _COMBINE[kind], T.ceildiv(N, length)
    end = 0 if reverse else length - 1

    @T.prim_func
    def scan(Y: T.Tensor(shape, result), X: T.Tensor(shape, dtype)) -> None:
        with T.Kernel(T.ceildiv(C, lanes) * (1 if is_last else A), threads=1, is_npu=True) as block:
            x, carry = T.alloc_fragment(tile, working), T.alloc_fragment((lanes,), working)
            first = block % T.ceildiv(C, lanes) * lanes
            for step in T.serial(steps):
                at = (steps - 1 - step if reverse else step) * length
                corner = (first, at) if is_last else (block // T.ceildiv(C, lanes), at, first)
                T.copy(X[corner], x)
                running(x, dim=int(is_last), reverse=reverse)
                if step > 0:
                    for i, j in T.Parallel(*tile):
                        x[i, j] = combine(x[i, j], carry[i if is_last else j])
                for lane in T.Parallel(lanes):
                    carry[lane] = x[lane, end] if is_last else x[end, lane]
                T.copy(x, Y[corner])

    return scan


@jit(out_idx=0)
def argmax(dtype: str, width: int) -> PrimFunc:
    """One pass finds the first tile that holds a row's maximum, and only that tile is searched."""
    M, N = T.symbolic("M, N")
    rows, data = max(4096 // width, 1), rows_of("x", (M, N), dtype)

    @T.prim_func
    def argmax(Index: T.Tensor((M,), "int64"), X: data) -> None:
        with T.Kernel(T.ceildiv(M, rows), threads=1, is_npu=True) as block:
            x, index = T.alloc_fragment((rows, width), "float32"), T.alloc_fragment((rows,), "int32")
            start = T.alloc_var("int32", init=0)
            if rows == 1:
                peak, best = T.alloc_fragment((1,), "float32"), T.alloc_fragment((1,), "float32")
                T.fill(best, -T.infinity("float32"))
                T.clear(index)
                for step in T.Pipelined(T.ceildiv(N, width), num_stages=2):
                    T.copy(X[block, step * width], x, pad_value=-T.infinity("float32"))
                    T.reduce_max(x, peak, dim=1)
                    for i in T.Parallel(1):
                        index[i] = T.if_then_else(peak[i] <= best[i] or best[i] != best[i], index[i], T.int32(step))
                        best[i] = T.max(best[i], peak[i])
                start = index[0] * width
            T.copy(X[block * rows, start], x, pad_value=-T.infinity("float32"))
            T.reduce_argmax(x, index, dim=1)
            for i in T.Parallel(rows):
                Index[block * rows + i] = index[i] + start

    return argmax
