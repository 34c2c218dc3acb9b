"""Embedding backward: rows of the gradient are added atomically to the table's rows."""

import torch
from roofline import BYTES_PER_US

import tilewright
import tilewright.language as T


@tilewright.jit
def embedding_backward(vocab, hidden, rows=4, dtype="bfloat16"):
    n = T.symbolic("n")

    @T.prim_func
    def main(Ids: T.Tensor((n,), "int64"), dY: T.Tensor((n, hidden), dtype), dW: T.Tensor((vocab, hidden), "float32")):
        with T.Kernel(T.ceildiv(n, rows), threads=128) as bx:
            for i, j in T.Parallel(rows, hidden):
                if bx * rows + i < n:
                    T.atomic_add(dW[Ids[bx * rows + i], j], T.cast(dY[bx * rows + i, j], "float32"))

    return main


def check():
    ids, dy, dw = torch.randint(10, (37,)), torch.randn(37, 2048).bfloat16(), torch.zeros(10, 2048)
    embedding_backward(10, 2048)(ids, dy, dw)
    torch.testing.assert_close(dw, torch.zeros(10, 2048).index_add(0, ids, dy.float()))


def bench():
    args = torch.randperm(4096)[:2048], torch.zeros(2048, 2048, dtype=torch.bfloat16), torch.zeros(4096, 2048)
    return embedding_backward(4096, 2048).profile(*args).time_us, 2048 * 2048 * 10 / BYTES_PER_US
