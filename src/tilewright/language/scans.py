"""Scans along an axis, and sorts of rows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import emit
from tilewright.frontend.constants import to_flag, to_int
from tilewright.frontend.tiles import shape_text
from tilewright.ir.algebra import cast, const, index, load, minimum, op, select
from tilewright.ir.buffer import Region
from tilewright.ir.dtypes import FLOAT32, INT32, DType
from tilewright.ir.expr import Expr
from tilewright.ir.tile_ops import Scan, Sort
from tilewright.language.elementwise import converted, map_region, on_chip
from tilewright.language.regions import differ, keeping, long_axes, resized
from tilewright.target.vector import LONGEST_SORT

_DIGIT = 24  # bits, which float32 holds exactly


def to_axis(dim: Any, region: Region) -> int:
    axis, rank = to_int(dim, "`dim`"), len(region.shape)
    if not -rank <= axis < rank:
        raise CompileError(f"`dim` is {axis}, but `{region.buffer}` has shape {shape_text(region.shape)} here.")
    return axis % rank


def check_positions(region: Region) -> None:
    if not (region.buffer.dtype.is_integer and region.buffer.dtype.bits >= 32):
        hint = 'Allocate it as "int32".'
        raise CompileError(f"Positions are int32 or int64, but `{region.buffer}` is {region.buffer.dtype}.", hint=hint)


def _check_shape(region: Region, shape: Sequence[Expr]) -> None:
    if len(region.shape) != len(shape) or any(map(differ, region.shape, shape)):
        raise CompileError(
            f"`{region.buffer}` must have shape {shape_text(shape)} here, but has {shape_text(region.shape)}.",
            hint="Allocate it so, or take a slice of it.",
        )


def _readable(source: Region, *targets: Region) -> Region:
    """The source, or a copy of it if it is a narrow float, or if a target covers other parts of its buffer."""
    if source.buffer.dtype.is_narrow_float:
        return converted(source, FLOAT32)
    is_crossed = any(target.buffer.root is source.buffer.root and target != source for target in targets)
    return converted(source, source.buffer.dtype) if is_crossed else source


@contextlib.contextmanager
def _in_a_wide_type(target: Region) -> Iterator[Region]:
    """Where to put results. Those for a narrow float are converted afterwards."""
    results = converted(target, FLOAT32, is_wanted=False) if target.buffer.dtype.is_narrow_float else target
    yield results
    if results is not target:
        map_region(target, lambda at: cast(load(results.buffer, results.element(at)), target.buffer.dtype))


def _scan(kind: str, meaning: str) -> Callable[..., None]:
    def function(src: Any, dst: Any = None, dim: Any = 0, reverse: Any = False, annotations: Any = None) -> None:
        source = on_chip(src, "The source")
        target = source if dst is None else on_chip(dst, "The destination")
        axis = to_axis(dim, source)
        _check_shape(target, source.shape)
        shape = list(map(minimum, source.shape, target.shape))
        source, target = resized(source, shape), resized(target, shape)
        with _in_a_wide_type(target) as results:
            emit(Scan(kind, results, _readable(source, target), axis, to_flag(reverse, "`reverse`")))

    function.__name__ = function.__qualname__ = f"cum{kind}"
    function.__doc__ = f"The running {meaning} along `dim`, from its end if `reverse`. With no `dst` it is in place."
    return function


cumsum = _scan("sum", "sum")
cummax = _scan("max", "maximum")
cummin = _scan("min", "minimum")


def sort(src: Any, values: Any, indices: Any, descending: Any = False, *, payload: Any = None) -> None:
    """Sorts each row, stably. `indices` gets each value's position, or the int32 that stands there in `payload`."""
    _sort(src, values, indices, to_flag(descending, "`descending`"), payload)


def topk(src: Any, values: Any, indices: Any, largest: Any = True, *, payload: Any = None) -> None:
    """The greatest of each row in order, as many as a row of `values` holds, with `indices` as for `T.sort`."""
    _sort(src, values, indices, to_flag(largest, "`largest`"), payload)


def _rows(value: Any, what: str) -> Region:
    region = on_chip(value, what)
    if not region.kept:
        raise CompileError(f"{what} must be a tile or a slice, not one element.")
    return keeping(region, [*long_axes(region), region.kept[-1]])


def _sort(src: Any, values: Any, indices: Any, descending: bool, payload: Any) -> None:
    source, target, positions = _rows(src, "The source"), _rows(values, "`values`"), _rows(indices, "`indices`")
    _check_sort(source, target)
    check_positions(positions)
    _check_shape(positions, target.shape)
    words = None if payload is None else _rows(payload, "`payload`")
    if words:
        _check_shape(words, source.shape)
        if words.buffer.dtype is not INT32:
            raise CompileError(f"A payload is int32, but `{words.buffer}` is {words.buffer.dtype}.", hint="Convert it.")
    if _is_too_wide(source.buffer.dtype):
        _sort_by_digits(converted(source, source.buffer.dtype), target, positions, descending, words)
        return
    keys, words = _readable(source, target, positions), words and _readable(words, target, positions)
    with _in_a_wide_type(target) as results:
        emit(Sort(results, positions, keys, descending, words))


def _is_too_wide(dtype: DType) -> bool:
    """Whether float32, which is what the chips sort, would round some keys."""
    return not (dtype.is_float or FLOAT32.holds(*dtype.limits))


def _sort_by_digits(keys: Region, target: Region, positions: Region, descending: bool, payload: Region | None) -> None:
    """A radix sort: one stable sort for each digit, the least significant first."""
    dtype, order = keys.buffer.dtype, None

    def picked(source: Region, places: Region | None, at: tuple[Expr, ...]) -> Expr:
        column = at[-1] if places is None else index(op("max", load(places.buffer, places.element(at)), 0))
        return load(source.buffer, source.element((*at[:-1], column)))

    def digit(shift: int, places: Region | None, at: tuple[Expr, ...]) -> Expr:
        upper = op("shr", picked(keys, places, at), shift)
        return cast(cast(upper if shift + _DIGIT >= dtype.bits else op("bitand", upper, 2**_DIGIT - 1), INT32), FLOAT32)

    for shift in range(0, dtype.bits, _DIGIT):
        digits, shape = converted(keys, FLOAT32, is_wanted=False), target if shift + _DIGIT >= dtype.bits else keys
        map_region(digits, functools.partial(digit, shift, order))
        earlier, order = order, converted(shape, INT32, is_wanted=False)
        emit(Sort(converted(shape, FLOAT32, is_wanted=False), order, digits, descending, earlier))

    def result(source: Region | None, into: Region, absent: float, at: tuple[Expr, ...]) -> Expr:
        assert order
        place = load(order.buffer, order.element(at))
        value = cast(place if source is None else picked(source, order, at), into.buffer.dtype)
        is_filled = source is None or (keys.shape[-1] - into.shape[-1]).lo >= 0
        return (
            value
            if is_filled
            else select(op("lt", place, 0), cast(const(absent, dtype if into is target else INT32), value.dtype), value)
        )

    map_region(positions, functools.partial(result, payload, positions, -1))
    map_region(target, functools.partial(result, keys, target, dtype.limits[not descending]))


def _check_sort(source: Region, target: Region) -> None:
    dtype, length, kept = source.buffer.dtype, source.shape[-1], target.shape[-1]
    is_long = min(length.hi, source.buffer.shape[source.kept[-1]].hi) > LONGEST_SORT
    if is_long and _is_too_wide(dtype):
        hint = "Convert them to float32 if they lie within 2**24, or sort the row in pieces."
        raise CompileError(f"A row of {dtype} keys may be at most {LONGEST_SORT} long.", hint=hint)
    _check_shape(target, (*source.shape[:-1], kept))
    if (kept - length).lo > 0:
        raise CompileError(f"A row of `{source.buffer}` has {length} elements, too few to give {kept}.")
    if kept.hi >= LONGEST_SORT // 4 and is_long:
        raise CompileError(
            f"Of a row longer than {LONGEST_SORT}, a sort keeps fewer than {LONGEST_SORT // 4} elements, not {kept}.",
            hint="Sort it in pieces.",
        )
