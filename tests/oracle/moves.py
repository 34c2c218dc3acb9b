"""Copies, atomic adds, matmuls and reductions. Each reads all its operands before it writes anything."""

import math

import numpy as np

from oracle import dtypes, scalars
from oracle.cores import perform
from oracle.memory import GLOBAL, Buffer, Region, atomically, region
from oracle.scalars import Number, apply, cast, select

_SCALE_GROUP = 32


def _paired(src, dst, transpose=False):
    """Both sides as regions. A corner takes its shape from the other side."""

    def shape_of(other):
        return region(other).shape[:: -1 if transpose else 1]

    source = region(src, shape_of(dst)) if isinstance(src, Number) else region(src)
    return source, region(dst, shape_of(src)) if isinstance(dst, Number) else region(dst)


def _fitted(values, shape):
    """Equally many elements are matched in row-major order. Otherwise one side stopped short, at its axis's end."""
    if values.value.size == math.prod(shape):
        return values.arranged(lambda array: array.reshape(shape))
    return values.arranged(lambda array: array[tuple(map(slice, shape))])


def copy(src, dst, enable_relu=False, transpose=False, pad_value=0, *, scale=None):
    source, target = _paired(src, dst, transpose)

    def operation():
        values = source.read()
        if scale is not None:
            factor = region(scale).read() if isinstance(scale, (Buffer, Region)) else scale
            values = cast(values, "float32") * factor
        values = cast(apply("max", values, 0) if enable_relu else values, target.dtype, dtypes.convert)
        if pad_value and source.buffer.home == GLOBAL:
            values = select(source.inside(), values, cast(pad_value, target.dtype))
        values = _fitted(values.arranged(np.transpose) if transpose else values, target.shape)
        target.limited(values.value.shape).write(values)

    perform(operation, source.buffer, target.buffer)


def atomic_add(dst, src):
    if not isinstance(src, (Buffer, Region)):
        dst.place.combine("add", src)
        return
    source, target = _paired(src, dst)

    def operation():
        values = _fitted(cast(source.read(), target.dtype, dtypes.convert), target.shape)
        if values.error is not None or np.any(values.value % 1):
            raise scalars.Undecided("the order of atomic adds is open, and these round")
        with atomically:
            part = target.limited(values.value.shape)
            part.write(part.read() + values)

    perform(operation, source.buffer, target.buffer)


def fill(buffer, value):
    target = region(buffer)
    perform(lambda: target.write(value), target.buffer)


def clear(buffer):
    fill(buffer, 0)


def _matrix(operand, transpose):
    values = region(operand).read()
    values = values.arranged(lambda array: array.reshape(array.shape[-2:]))
    return values.arranged(np.transpose) if transpose else values


def _accumulate(operands, C, clears, bias):
    """`operands()` gives the two matrices. Where run-time slices differ in size, the product has the least."""
    target = region(C)

    def operation():
        a, b = operands()
        depth = min(a.value.shape[1], b.value.shape[0])
        part = target.limited((a.value.shape[0], b.value.shape[1]))
        rows, columns = part.shape
        start = part.read()
        if clears and bias is not None:
            start = cast(region(bias, (columns,)).read(), target.dtype)
        elif clears:
            start = cast(0, target.dtype)
        a, b = a.arranged(lambda x: x[:rows, :depth]), b.arranged(lambda x: x[:depth, :columns])
        part.write(scalars.multiply_add(a, b, start))

    perform(operation, target.buffer)


def gemm(A, B, C, transpose_A=False, transpose_B=False, clear_accum=None, *, init=None, bias=None):
    condition = init if clear_accum is None else clear_accum
    clears = bias is not None if condition is None else bool(condition)
    _accumulate(lambda: (_matrix(A, transpose_A), _matrix(B, transpose_B)), C, clears, bias)


def gemm_blockscaled(A, B, C, SFA, SFB, transpose_A=False, transpose_B=False, clear_accum=None):
    def scaled(operand, transpose, factors):
        repeated = cast(region(factors).read(), "float32").arranged(lambda x: x.repeat(_SCALE_GROUP, 1))
        return cast(_matrix(operand, transpose), "float32") * repeated

    def operands():
        return scaled(A, transpose_A, SFA), scaled(B, not transpose_B, SFB).arranged(np.transpose)

    _accumulate(operands, C, bool(clear_accum), None)


def reduction(name):
    """`T.reduce_sum` and its like."""
    combiner = name.removeprefix("abs")

    def reduce(buffer, out, dim=-1, clear=True, real_shape=None):
        source, target = region(buffer), region(out)
        terms = (source.limited(real_shape) if real_shape else source).read()
        terms = abs(terms) if name.startswith("abs") else terms
        result = scalars.total(terms, dim) if combiner == "sum" else scalars.extreme(combiner, terms, dim)
        result = result.arranged(lambda array: np.reshape(array, target.shape))
        if not clear:
            result = apply("add" if combiner == "sum" else combiner, result, target.read())
        target.write(result)

    return reduce
