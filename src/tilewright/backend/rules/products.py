"""Products of matrices."""

from __future__ import annotations

from typing import Any

from tilewright.backend.expressions import FLOATS, Node, Product, View, index
from tilewright.backend.indices import Affine, is_dynamic
from tilewright.backend.rules.pointwise import converted
from tilewright.backend.rules.table import rule
from tilewright.backend.tasks import Tasks, Unsupported
from tilewright.backend.values import Value
from tilewright.ops.kernels import experts


def _operand(tasks: Tasks, x: Value) -> View:
    """A stack of matrices in memory, by rows or by columns."""
    by_columns = [dim for dim in x.order if x.shape[dim] != 1][-1:] == [x.rank - 2] and x.shape[-1] != 1
    if not by_columns:
        return tasks.rows(x)
    view = tasks.rows(x.last(-2))
    return view._replace(shape=x.shape, strides=(*view.strides[:-2], *view.strides[:-3:-1]))


def product(tasks: Tasks, operands: Product, shape: tuple[int, int, int], bias: Value | None, scale: Any = 1) -> Value:
    dtype = "float32" if operands.b.storage.dtype in FLOATS else "int32"
    places = tuple(index(Affine.along(None if size == 1 else dim, 3)) for dim, size in enumerate(shape))
    result = Value(shape, dtype, Node("product", dtype, places, data=operands))
    result = result if scale == 1 else result * scale
    target = tasks.allocate(shape, tasks.dtype)
    tasks.store(target, result + bias if bias else result)
    return Value.of(target)


def multiplied(tasks: Tasks, a: Value, b: Value, bias: Value | None = None, scale: Any = 1) -> Value:
    """`a @ b * scale + bias`, for stacks of matrices."""
    (stack, rows, depth), columns = a.shape, b.shape[2]
    if depth > 1 and (a.dtype in FLOATS or (a.dtype, tasks.dtype) == ("int8", "int32")):
        if not stack * rows * columns:
            return Value.full((stack, rows, columns), 0, tasks.dtype)
        return product(tasks, Product(_operand(tasks, a), _operand(tasks, b)), (stack, rows, columns), bias, scale)
    a, b = (converted(tasks.stored(x) if depth > 1 else x, tasks.dtype) for x in (a, b))
    terms = a.split((stack, rows, depth, 1)) * b.split((stack, 1, depth, columns))
    result = tasks.reduce("sum", terms, [2]).split((stack, rows, columns))
    result = result if scale == 1 else result * scale
    return result + bias if bias else result


@rule("addmm baddbmm")
def addmm(tasks: Tasks, x: Value | None, a: Value, b: Value, *, beta: Any = 1, alpha: Any = 1) -> Value:
    bias = (
        None if x is None or beta == 0 else converted(x, tasks.dtype) if beta == 1 else converted(x, tasks.dtype) * beta
    )
    left, right = (each.split((1, *each.shape)[-3:]) for each in (a, b))
    result = multiplied(tasks, left, right, bias, alpha)
    return result.split(result.shape[-a.rank :])


@rule("mm bmm _int_mm")
def mm(tasks: Tasks, a: Value, b: Value, out_dtype: Any = None) -> Value:
    return addmm(tasks, None, a, b)


@rule("_grouped_mm transformers::grouped_mm_fallback")
def grouped_mm(
    tasks: Tasks, a: Value, b: Value, offs: Value | None = None, bias: Any = None, out_dtype: Any = None
) -> Value:
    if offs is None:
        return mm(tasks, a, b)
    if a.rank != 2 or bias or not a.size:
        raise Unsupported("only rows can be grouped, with no bias")
    if b.rank == 2:
        target = tasks.allocate((offs.size, a.shape[0], b.shape[1]), a.dtype)
        operands = (tasks.rows(a.last(0)), tasks.rows(b), tasks.dense(offs))
        tasks.call(
            experts.grouped_weight_gradient,
            (a.dtype, offs.dtype),
            [target],
            target,
            *operands,
            operations=2 * a.size * b.shape[1],
            greatest_position=b.shape[0],
        )
        return Value.of(target)
    (rows, depth), (groups, _, columns), transposed = a.shape, b.shape, b.order[-1] == 2
    target = tasks.allocate((rows, columns), a.dtype)
    settings = experts.grouped_settings(a.dtype, 128 if is_dynamic(rows) else rows // groups, int(columns), int(depth))
    operands = (tasks.dense(a), tasks.dense(b if transposed else b.last(1)), tasks.dense(offs))
    tasks.call(
        experts.grouped_linear,
        (*settings, offs.dtype, transposed),
        [target],
        target,
        *operands,
        operations=2 * a.size * columns,
        greatest_position=rows,
    )
    return Value.of(target)


@rule("transformers::grouped_mm_fallback_backward")
def grouped_mm_backward(tasks: Tasks, a: Value, b: Value, offs: Value, gradient: Value) -> tuple[Value, Value]:
    return grouped_mm(tasks, gradient, b.last(1), offs), grouped_mm(tasks, a.last(0), gradient, offs)
