"""The element-wise `T.tile` operations. The destination comes first."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, emit
from tilewright.frontend.constants import to_choice, to_int
from tilewright.frontend.promotion import wider
from tilewright.frontend.scalars import ON_BOOLS, Variable, VariableValue, is_number, to_expr, to_stored
from tilewright.frontend.tiles import Element, Tile, shape_text, to_region
from tilewright.ir import algebra
from tilewright.ir.algebra import ONE, ZERO, load, op
from tilewright.ir.buffer import Space
from tilewright.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, DType
from tilewright.ir.expr import Expr, Var
from tilewright.ir.operations import OPERATIONS
from tilewright.ir.stmt import Parallel, Store
from tilewright.language import regions
from tilewright.language.elementwise import (
    check_counts,
    check_types,
    dtype_of,
    in_common_type,
    map_region,
    map_tiles,
    on_chip,
    points,
    tile_or_scalar,
)
from tilewright.language.reducers import Reducer
from tilewright.language.regions import differ, squeezed


def _apply(name: str, operation: str, dst: Any, sources: list[Any], count: Any = None) -> None:
    dtype = check_types(name, dst, *sources)
    accepts = OPERATIONS[operation].operands
    if (accepts == "float" and not dtype.is_float) or (accepts == "integer" and dtype.is_float):
        raise CompileError(f"T.tile.{name} needs {accepts} tiles, not {dtype}.", hint="Convert with T.tile.cast.")
    if count is None:
        check_counts(dst, sources[0])
    operation = ON_BOOLS.get(operation, operation) if dtype is BOOL else operation
    if accepts == "integer" and any(isinstance(each, Expr) and each.dtype.is_float for each in sources):
        raise CompileError(f"T.tile.{name} needs an integer, not a float.", hint="Convert it with T.cast.")
    map_tiles(dst, sources, in_common_type(functools.partial(op, operation), dtype), count)


def _named(function: Callable[..., None], name: str, doc: str) -> Callable[..., None]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def unary(name: str, operation: str) -> Callable[..., None]:
    def function(dst: Any, src0: Any = None, count: Any = None, *, src: Any = None) -> None:
        _apply(name, operation, dst, [src if src0 is None else src0], count)

    return _named(function, name, OPERATIONS[operation].meaning)


def binary(name: str, operation: str) -> Callable[..., None]:
    def function(dst: Any, src0: Any, src1: Any, count: Any = None) -> None:
        dtype = dtype_of(dst)
        is_scalar = is_number(src0) and (
            not isinstance(src0, Element) or (isinstance(dst, Tile) and isinstance(src1, Tile))
        )
        first = tile_or_scalar(src0, dtype, operation) if is_scalar else src0
        _apply(name, operation, dst, [first, tile_or_scalar(src1, dtype, operation)], count)

    return _named(function, name, OPERATIONS[operation].meaning)


def _with_scalars(
    name: str, dst: Any, src: Any, compute: Callable[..., Expr], count: Any = None, **scalars: Any
) -> None:
    """`scalars` are the further operands, each under the name of the operation that takes it."""
    dtype = check_types(name, dst, src, *(scalar for scalar in scalars.values() if isinstance(scalar, Tile)))
    if count is None:
        check_counts(dst, src)
    operands = [tile_or_scalar(scalar, dtype, operation) for operation, scalar in scalars.items()]
    map_tiles(dst, [src, *operands], in_common_type(compute, dtype), count)


def relu(dst: Any, src0: Any) -> None:
    """max(x, 0)."""
    _with_scalars("relu", dst, src0, lambda x: op("max", x, 0))


def leaky_relu(dst: Any, src0: Any, scalar_value: Any) -> None:
    """x, times `scalar_value` where it is negative."""
    _with_scalars(
        "leaky_relu", dst, src0, lambda x, slope: op("select", op("lt", x, 0), x * slope, x), mul=scalar_value
    )


def silu(dst: Any, src: Any) -> None:
    """x * sigmoid(x)."""
    if not dtype_of(dst).is_float:
        raise CompileError(f"T.tile.silu needs float tiles, not {dtype_of(dst)}.")
    _with_scalars("silu", dst, src, lambda x: x * op("sigmoid", x))


def clamp(out: Any, buffer: Any, min_scalar: Any, max_scalar: Any, count: Any = None) -> None:
    """min(max(x, min_scalar), max_scalar)."""
    _with_scalars(
        "clamp", out, buffer, lambda x, lo, hi: op("min", op("max", x, lo), hi), count, max=min_scalar, min=max_scalar
    )


def _accumulate(name: str, dst: Any, a: Any, b: Any) -> None:
    dtype = dtype_of(dst)
    widens = dtype is FLOAT32 and dtype_of(a, "An operand") is FLOAT16
    b = tile_or_scalar(b, dtype_of(a, "An operand"), "mul")
    check_types(name, *([] if widens else [dst]), a, b)
    check_counts(dst, a)
    map_tiles(dst, [dst, a, b], in_common_type(lambda total, x, y: total + x * y, dtype))


def axpy(dst: Any, src0: Any, scalar_value: Any) -> None:
    """dst += src0 * scalar_value."""
    _accumulate("axpy", dst, src0, scalar_value)


def mul_add_dst(dst: Any, src0: Any, src1: Any) -> None:
    """dst += src0 * src1."""
    _accumulate("mul_add_dst", dst, src0, src1)


def fill(buffer: Any, value: Any) -> None:
    """Sets every element of a tile, or a `T.alloc_var`, to `value`."""
    if isinstance(value, Tile) and regions.count(value.region) is ONE:
        value = value[(0,) * len(value.shape)]
    if isinstance(buffer, (Variable, VariableValue)):
        buffer[0] = value
        return
    if isinstance(buffer, Reducer):
        buffer.is_open = True
    region = to_region(buffer, "What is filled")
    number = to_stored(value, region.buffer.dtype)
    if region.buffer.space is Space.GM:
        region = regions.keeping(region, regions.long_axes(region) or [0])
        at = points(region.shape)
        emit(Parallel(at, region.shape, (Store(region.buffer, region.element(at), number, span=current().span),)))
    else:
        map_tiles(buffer, [], lambda: number)


def clear(buffer: Any) -> None:
    """Sets every element to zero."""
    fill(buffer, 0)


def arith_progression(buffer: Any, first_value: Any, diff_value: Any, count: Any = None) -> None:
    """Element k, in row-major order, becomes `first_value + k * diff_value`."""
    dtype = dtype_of(buffer)
    size = regions.count(on_chip(buffer, "The destination")) if count is None else to_expr(count)
    _check_progression(dtype, to_expr(first_value), to_expr(diff_value), size)
    first, step = tile_or_scalar(first_value, dtype, "add"), tile_or_scalar(diff_value, dtype, "mul")
    common = wider(first.dtype, step.dtype)
    if dtype.is_float and not dtype.holds(0, min(size.hi, regions.room(on_chip(buffer, "")).hi) - 1):
        common = FLOAT32

    def term(position: Expr) -> Expr:
        value = algebra.cast(position, common)
        value = value if step is algebra.const(1, step.dtype) else value * algebra.cast(step, common)
        value = value if first is algebra.const(0, first.dtype) else value + algebra.cast(first, common)
        return algebra.cast(value, dtype)

    map_tiles(buffer, [], term, count, numbered=True)


def _check_progression(dtype: DType, first: Expr, step: Expr, size: Expr) -> None:
    """Whole numbers are positions, which must come out exactly."""
    start, stride, count = map(algebra.as_int, (first, step, size))
    if start is None or stride is None or not count or dtype.is_narrow_float:
        return
    ends = sorted((start, start + stride * (count - 1)))
    unit = math.gcd(start, stride) if dtype.is_float else 1
    unit = unit & -unit or 1  # a float holds as many multiples of a power of two as it does integers
    if not dtype.holds(ends[0] // unit, ends[1] // unit) or max(map(abs, ends)) > dtype.largest + 1:
        message = f"{dtype} cannot hold every number from {ends[0]} to {ends[1]} in steps of {abs(stride)}."
        raise CompileError(message, hint="Use a tile of int32 or float32.")


def createvecindex(dst: Any, firstValue: Any) -> None:
    """Element k, in row-major order, becomes `firstValue + k`."""
    arith_progression(dst, firstValue, 1)


_CAST_MODES = {
    "CAST_NONE": ("cast_rint", None),
    "CAST_RINT": ("cast_rint", "round"),
    "CAST_ROUND": ("cast_round", "cast_round"),
    "CAST_FLOOR": ("cast_floor", "floor"),
    "CAST_CEIL": ("cast_ceil", "ceil"),
    "CAST_TRUNC": ("cast_trunc", "trunc"),
    "CAST_ODD": ("cast_odd", None),
}


def cast(dst: Any, src: Any, mode: str = "CAST_NONE", count: Any = None) -> None:
    """Converts between any two types; integers saturate. Between equal float types it rounds to a whole number.

    `mode` is CAST_NONE or CAST_RINT (nearest, ties to even), CAST_ROUND (ties away from zero), CAST_FLOOR, CAST_CEIL,
    CAST_TRUNC or CAST_ODD.
    """
    to_choice(mode, _CAST_MODES, "mode")
    if count is None:
        check_counts(dst, src)
    map_tiles(dst, [src], lambda x: _converted(x, dtype_of(dst), *_CAST_MODES[mode]), count)


def _converted(x: Expr, dtype: DType, conversion: str, rounding: str | None) -> Expr:
    scale = current().deq_scale
    if scale is not None and (x.dtype, dtype) == (INT32, FLOAT16):
        x = algebra.cast(x, FLOAT32) * scale
    if x.dtype is dtype and rounding != conversion:
        return op(rounding, x) if rounding and dtype.is_float else x
    is_exact = x.dtype.is_float and dtype.is_float and dtype.bits > x.dtype.bits
    return algebra.cast(x, dtype, "cast" if is_exact or dtype is BOOL else conversion)


def broadcast(dst: Any, src: Any, axis: Any = None) -> None:
    """Repeats a row (`axis=0`) or a column (`axis=1`) to fill `dst`. With no axis, a vector is a row if it can be."""
    check_types("broadcast", dst, src)
    if isinstance(axis, Tile):
        raise CompileError("T.tile.broadcast needs no scratch tile.", hint=f"Leave `{axis}` out of the call.")
    target, source = regions.matrix(on_chip(dst, "The destination")), on_chip(src, "The source")
    is_vector = len(source.kept) == 1
    source = regions.keeping(source, source.kept) if is_vector else regions.matrix(source)
    shape = target.shape
    padded = _broadcast_shape(source.shape, shape, _is_column(source.shape, shape, axis) and is_vector)
    moving = [at for at, size in enumerate(padded) if size is not ONE]
    long = [at for at, size in enumerate(shape) if size is not ONE] or [len(shape) - 1]

    def element(position: tuple[Var, ...]) -> Expr:
        where = dict(zip(long, position, strict=True))
        return load(source.buffer, squeezed(source).element([where.get(at, ZERO) for at in moving]))

    map_region(regions.keeping(target, [target.kept[at] for at in long]), element)


def _is_column(given: tuple[Expr, ...], shape: tuple[Expr, ...], axis: Any) -> bool:
    """Whether a vector of shape `given` would be repeated along the rows of `shape`."""
    along = None if axis is None else to_int(axis, "The axis")
    if along is not None and not -2 <= along < max(len(shape), 2):
        raise CompileError(f"The axis must be 0 or 1, not {along}.")
    return len(shape) > 1 and (differ(given[0], shape[-1]) if along is None else along in (1, -1))


def _broadcast_shape(given: tuple[Expr, ...], shape: tuple[Expr, ...], is_column: bool) -> tuple[Expr, ...]:
    """The source's shape at the destination's rank."""
    sizes = (*given, ONE) if is_column else given
    pairs = itertools.zip_longest(sizes[::-1], shape[::-1], fillvalue=ONE)
    if any(a is not ONE and differ(a, b) for a, b in pairs):
        raise CompileError(f"Shape {shape_text(given)} cannot be broadcast to {shape_text(shape)}.")
    return ((ONE,) * len(shape) + sizes)[len(sizes) :]


def transpose(dst: Any, src: Any) -> None:
    """dst[j, i] = src[i, j]."""
    check_types("transpose", dst, src)
    target, source = regions.matrix(on_chip(dst, "The destination")), regions.matrix(on_chip(src, "The source"))
    if len(source.shape) != 2 or len(target.shape) != 2 or any(map(differ, source.shape[::-1], target.shape)):
        raise CompileError(f"Shape {shape_text(target.shape)} is not the transpose of {shape_text(source.shape)}.")
    map_region(target, lambda at: load(source.buffer, source.element(at[::-1])))


def row_expand(name: str, operation: str) -> Callable[..., None]:
    def function(dst: Any, src0: Any, src1: Any, tmp: Any = None) -> None:
        check_types(name, dst, src0, src1)
        target, source = regions.matrix(on_chip(dst, "The destination")), regions.matrix(on_chip(src0, "An operand"))
        column = on_chip(src1, "An operand")
        if len(target.shape) != 2 or len(source.shape) != 2 or any(map(differ, source.shape, target.shape)):
            shapes = f"{shape_text(target.shape)} and {shape_text(source.shape)}"
            raise CompileError(f"T.tile.{name} needs two matrices of one shape, not {shapes}.")
        column = regions.keeping(column, regions.long_axes(column) or [0])
        if len(column.shape) > 2 or differ(column.shape[0], target.shape[0]):
            raise CompileError(f"There are {target.shape[0]} rows, but `{src1}` has shape {shape_text(column.shape)}.")
        column = column.part(1, 0, None) if len(column.shape) == 2 else column  # each row's value fills a block

        def element(at: tuple[Var, ...]) -> Expr:
            return op(operation, load(source.buffer, source.element(at)), load(column.buffer, column.element(at[:1])))

        map_region(target, element)

    return _named(function, name, f"dst[i, j] = src0[i, j] {OPERATIONS[operation].symbol} src1[i].")
