"""The two ends of a language model: looking tokens up, and the loss."""

from typing import Any

import tilewright.language as T
from tilewright.frontend.function import PrimFunc
from tilewright.ops.kernels import add_exponentials, jit, rows_of

_TILE = 16384


def width_for(columns: int) -> int:
    """A few widths serve all lengths of row."""
    return next((width for width in (128, 512, 1024, 2048) if columns <= width), 4096)


@jit(out_idx=0)
def embedding(dtype: str, width: int, id_type: str) -> PrimFunc:
    """A token outside the table gives zeros."""
    M, V, N = T.symbolic("M, V, N")
    rows, across, table = min(_TILE // width, 16), T.ceildiv(N, width), rows_of("w", (V, N), dtype)

    @T.prim_func
    def embedding(Y: T.Tensor((M, N), dtype), Ids: T.Tensor((M,), id_type), W: table) -> None:
        with T.Kernel(T.ceildiv(M, rows) * across, threads=1, is_npu=True) as block:
            top, first = block // across * rows, block % across * width
            for i, j in T.Parallel(rows, width):
                Y[top + i, first + j] = W[Ids[top + i], first + j]

    return embedding


@jit()
def embedding_backward(dtype: str, width: int, id_type: str) -> PrimFunc:
    """Adds each row of the gradient to its token's row of `Sums`."""
    M, V, N = T.symbolic("M, V, N")
    across = T.ceildiv(N, width)

    @T.prim_func
    def embedding_backward(
        Sums: T.Tensor((V, N), "float32"), Ids: T.Tensor((M,), id_type), dY: T.Tensor((M, N), dtype)
    ) -> None:
        with T.Kernel(M * across, threads=1, is_npu=True) as block:
            row, first = T.alloc_fragment((width,), "float32"), block % across * width
            T.copy(dY[block // across, first], row)
            T.atomic_add(Sums[Ids[block // across], first], row)

    return embedding_backward


@jit()
def cross_entropy(dtype: str, width: int, label_type: str, reduction: str, is_backward: bool) -> PrimFunc:
    """The loss, or the gradient of the logits given that of the loss. A label out of range gives NaN."""
    M, N = T.symbolic("M, N")
    losses, logits = T.Tensor((M if reduction == "none" else 1,), dtype), rows_of("x", (M, N), dtype)
    results = {"dLoss": losses, "dX": T.Tensor((M, N), dtype)} if is_backward else {"Loss": losses}
    steps, sums_up = T.ceildiv(N, width), reduction != "none" and not is_backward

    @T.macro
    def total_of(term: Any) -> Any:
        """The sum of a function of the row's number."""
        terms, total = T.alloc_fragment((1024,), "float32"), T.alloc_fragment((1,), "float32")
        T.clear(total)
        for first in T.serial(0, M, 1024):
            for i in T.Parallel(1024):
                terms[i] = T.if_then_else(first + i < M, term(first + i), 0.0)
            T.reduce_sum(terms, total, dim=0, clear=False)
        return total[0]

    @T.macro
    def divisor(Labels: Any, ignored: Any) -> Any:
        count = (
            total_of(lambda at: T.if_then_else(T.int32(Labels[at]) == ignored, 0.0, 1.0))
            if reduction == "mean"
            else 1.0
        )
        return count

    @T.prim_func
    def cross_entropy(X: logits, Labels: T.Tensor((M,), label_type), ignored: T.int32, *rest: results) -> None:
        Each = T.alloc_global((M,), "float32") if sums_up else rest[0]
        Count = T.alloc_global((1,), "float32")
        if is_backward and reduction == "mean":
            with T.Kernel(1, threads=1, is_npu=True):
                Count[0] = divisor(Labels, ignored)
        with T.Kernel(M, threads=1, is_npu=True) as row:
            x, peak = T.alloc_fragment((1, width), "float32"), T.alloc_fragment((1,), "float32")
            before, total = T.alloc_fragment((1,), "float32"), T.alloc_fragment((1,), "float32")
            T.fill(peak, T.min_value("float32"))
            T.clear(total)
            for step in T.Pipelined(steps, num_stages=2):
                T.copy(X[row, step * width], x, pad_value=-T.infinity("float32"))
                add_exponentials(x, peak, before, total)
            label, top, logarithm = Labels[row], peak[0], T.log(total[0])
            is_ignored, poison = label == ignored, T.if_then_else(label >= 0 and label < N, 0.0, float("nan"))
            loss = top - T.float32(X[row, label]) + logarithm + poison
            if is_backward:
                given = T.float32(rest[0][row if reduction == "none" else 0])
                scale = T.if_then_else(is_ignored, 0.0, (given / Count[0] if reduction == "mean" else given) + poison)
                share = scale / total[0]
                for step in T.Pipelined(steps, num_stages=2):
                    for j in T.Parallel(width):
                        rest[1][row, step * width + j] = T.exp(T.float32(X[row, step * width + j]) - top) * share
                rest[1][row, label] = (T.exp(-loss) - 1) * scale if not is_ignored else 0.0
            else:
                Each[row] = T.if_then_else(is_ignored, 0.0, loss)
        if sums_up:
            with T.Kernel(1, threads=1, is_npu=True):
                rest[0][0] = total_of(lambda at: Each[at]) / divisor(Labels, ignored)

    return cross_entropy
