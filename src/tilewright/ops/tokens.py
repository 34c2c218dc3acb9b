"""Looking tokens up, and the loss of predicting them."""

from __future__ import annotations

import math
from typing import Any

from tilewright.ops.arguments import choice, in_rows, indices, matrix, require_below
from tilewright.ops.dispatch import operator
from tilewright.ops.kernels import tokens as kernels
from tilewright.runtime.array_ops import Operand, copied, dense, empty, flat, full, is_empty, is_on_card, type_name
from tilewright.runtime.operands import integer, like, require_shape, view


@operator
def embedding(ids: Any, weight: Any) -> Any:
    """The rows `weight[ids]`."""
    table = view(weight, "weight", ranks=[2])
    tokens = indices(ids, "ids", table)
    require_below(tokens, "ids", len(table))
    if is_empty(tokens) or is_empty(table):
        return like(weight, full((*tokens.shape, table.shape[1]), 0, table))
    kernel = kernels.embedding(type_name(table), kernels.width_for(table.shape[1]), type_name(tokens))
    return like(weight, kernel(flat(tokens), in_rows(table)).reshape(*tokens.shape, table.shape[1]))


def embedding_gradient(gradient: Any, ids: Any, count: int) -> Any:
    rows, tokens = matrix(view(gradient, "gradient")), indices(ids, "ids", None)
    sums = full((count, rows.shape[1]), 0, rows, "float32")
    if not is_empty(rows):
        kernels.embedding_backward(type_name(rows), kernels.width_for(rows.shape[1]), type_name(tokens))(
            sums, flat(tokens), rows
        )
    return like(gradient, sums if type_name(rows) == "float32" else copied(sums, type_name(rows)))


@operator
def cross_entropy(logits: Any, target: Any, ignore_index: int = -100, reduction: str = "mean") -> Any:
    """`-log(softmax(logits))` at the `target` classes, for logits `[rows, classes]`."""
    rows, labels, ignored = _checked(logits, target, ignore_index)
    choice(reduction, "reduction", ("none", "mean", "sum"))
    shape = labels.shape if reduction == "none" else ()
    if is_empty(rows):
        return like(logits, full(shape, math.nan if reduction == "mean" else 0, rows))
    loss = empty((math.prod(shape),), rows)
    _kernel(rows, labels, reduction, is_backward=False)(rows, labels, ignored, loss)
    return like(logits, loss.reshape(shape))


def cross_entropy_gradient(gradient: Any, logits: Any, target: Any, ignore_index: int, reduction: str) -> Any:
    rows, labels, ignored = _checked(logits, target, ignore_index)
    result = empty(rows.shape, rows)
    if not is_empty(rows):
        _kernel(rows, labels, reduction, is_backward=True)(
            rows, labels, ignored, flat(view(gradient, "gradient")), result
        )
    return like(logits, result)


def _checked(logits: Any, target: Any, ignore_index: Any) -> tuple[Operand, Operand, int]:
    rows, ignored = view(logits, "logits", ranks=[2]), integer(ignore_index, "ignore_index", -(2**31), 2**31 - 1)
    labels = indices(target, "target", rows)
    require_shape(labels, "target", rows.shape[:1])
    require_below(labels, "target", rows.shape[1], unless=is_on_card(labels) or labels == ignored)
    return in_rows(rows), dense(labels), ignored


def _kernel(rows: Operand, labels: Operand, reduction: str, *, is_backward: bool) -> Any:
    width = 1024 if rows.shape[1] <= 4096 else 8192
    return kernels.cross_entropy(type_name(rows), width, type_name(labels), reduction, is_backward)
