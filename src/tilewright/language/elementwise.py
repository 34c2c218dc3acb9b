"""Turning an element-wise operation on tiles into a `Map`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, emit, less_than
from tilewright.frontend.promotion import MODULAR, Operand, common_type, wider
from tilewright.frontend.scalars import convert, to_index, to_operand
from tilewright.frontend.tiles import Tile, shape_text, to_region
from tilewright.ir.algebra import ONE, TRUE, ZERO, cast, const, flatten, load, minimum, op, product, unflatten
from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.dtypes import BOOL, DType
from tilewright.ir.expr import Const, Expr, Var
from tilewright.ir.stmt import loop_var
from tilewright.ir.tile_ops import Map
from tilewright.language import regions
from tilewright.language.regions import differ, squeezed

_VAR_NAMES = "ijklmn"


def on_chip(value: Any, what: str) -> Region:
    """An operand of a vector operation."""
    region = to_region(value, what)
    if region.buffer.space is Space.GM:
        hint = "Copy it to a tile with T.copy first, or use a T.Parallel loop."
        raise CompileError(f"{what} must be on chip, but `{region.buffer}` is in global memory.", hint=hint)
    return region


def points(shape: Sequence[Expr]) -> tuple[Var, ...]:
    return tuple(loop_var(_VAR_NAMES[at % len(_VAR_NAMES)], extent) for at, extent in enumerate(shape))


def map_region(region: Region, value: Callable[[tuple[Var, ...]], Expr]) -> None:
    """Set each element of a region to `value` of its position."""
    shape = region.shape or (ONE,)
    at = points(shape)
    position = at[: len(region.shape)]
    emit(Map(at, shape, region.buffer, region.element(position), value(position)))


def converted(source: Region, dtype: DType, magnitude: bool = False, *, is_wanted: bool = True) -> Region:
    """A new tile of that type in the shape of `source`, holding its values if they are wanted."""
    dims = [
        int(min(extent.hi, source.buffer.shape[at].hi)) for at, extent in zip(source.kept, source.shape, strict=True)
    ]
    staged = Buffer.scratch(f"{source.buffer.name}_copy", dims or [1], dtype, Space.UB, current().span).whole()
    staged = regions.resized(staged, source.shape) if dims else regions.keeping(staged, [])

    def term(at: tuple[Expr, ...]) -> Expr:
        value = cast(load(source.buffer, source.element(at)), dtype)
        return op("abs", value) if magnitude else value

    if is_wanted:
        map_region(staged, term)
    return staged


def map_tiles(
    dst: Any, sources: Sequence[Any], compute: Callable[..., Expr], count: Any = None, *, numbered: bool = False
) -> None:
    """`dst = compute(*sources)`, matching elements by position or, where shapes differ, in row-major order.

    An element among the tiles is where a run starts, and an expression is passed on as it is. Without `count`, all
    of `dst` is written. With `numbered`, `compute` is given the row-major position first.
    """
    target = on_chip(dst, "The destination")
    operands = [source if isinstance(source, Expr) else on_chip(source, "An operand") for source in sources]
    sized = [operand for operand in (target, *operands) if isinstance(operand, Region) and operand.kept]
    shape = squeezed(sized[0]).shape if sized else ()
    if count is not None:
        shape = _first(shape, _bounded(to_index(count, "The count"), target, sized))
    shape = shape or (ONE,)
    at = points(shape)

    def indices(region: Region) -> tuple[Expr, ...]:
        return _element(region, at, shape, by_count=count is not None)

    values = [load(each.buffer, indices(each)) if isinstance(each, Region) else each for each in operands]
    emit(Map(at, shape, target.buffer, indices(target), compute(*[flatten(at, shape)] * numbered, *values)))


def _bounded(count: Expr, target: Region, tiles: list[Region]) -> Expr:
    """A count that stays within the destination. In tilelang-ascend it may run on past a slice."""
    if not current().dialect.unchecked_extents:
        size = regions.count(target) if target.kept else regions.room(target)
        if (count - size).lo > 0:
            hint = "Cover fewer, or give the first element in place of a slice."
            raise CompileError(f"The count is {count}, but `{target.buffer}` has only {size} elements here.", hint=hint)
        return count if less_than(count - 1, size) is TRUE else minimum(count, size)
    if len(tiles) < 2 or len({regions.count(tile) for tile in tiles}) > 1:
        return count
    room = functools.reduce(minimum, map(regions.room, tiles))
    return minimum(count, room) if 0 < room.lo < count.lo else count


def _first(shape: tuple[Expr, ...], count: Expr) -> tuple[Expr, ...]:
    """The shape of the first `count` elements: whole rows if it ends at a row's end, or else one run."""
    if count.hi < 0:
        raise CompileError(f"The count cannot be negative, but is {count}.")
    for cut in range(1, len(shape)):
        if count % (row := product(shape[cut:])) is ZERO:
            return shape[cut:] if count // row is ONE else (count // row, *shape[cut:])
    return (count,)


def _element(region: Region, at: tuple[Var, ...], shape: tuple[Expr, ...], by_count: bool) -> tuple[Expr, ...]:
    own, needed = squeezed(region), product(shape)
    is_run = not region.kept or (by_count and regions.is_contiguous(region))
    available = regions.room(region) if is_run else regions.count(region)
    if (needed - available).lo > 0:
        raise CompileError(
            f"The operation covers {needed} elements, of shape {shape_text(shape)}, but `{region.buffer}` has "
            f"only {available} here.",
            hint="Give the operands the same number of elements, or cover fewer with a slice or a count.",
        )
    if is_run and (needed - regions.count(region)).hi > 0:
        return unflatten(regions.offset(region) + flatten(at, shape), region.buffer.shape)
    if not own.kept:
        return own.starts
    if len(own.shape) == len(shape) and not any(map(differ, own.shape[1:], shape[1:])):
        return own.element(at)
    return own.element(unflatten(flatten(at, shape), own.shape))


def dtype_of(value: Any, what: str = "The destination") -> DType:
    return to_region(value, what).buffer.dtype


def check_types(name: str, dst: Any, *sources: Any) -> DType:
    """The one type of all the tiles."""
    dtype = dtype_of(dst)
    for source in sources:
        if not isinstance(source, Expr) and dtype_of(source, "An operand") is not dtype:
            raise CompileError(
                f"T.tile.{name} needs tiles of one type, but `{to_region(dst, '').buffer}` is {dtype} and "
                f"`{to_region(source, '').buffer}` is {dtype_of(source)}.",
                hint="Convert one with T.tile.cast or T.copy.",
            )
    return dtype


def check_counts(dst: Any, src: Any) -> None:
    if isinstance(dst, Tile) and isinstance(src, Tile) and differ(regions.count(dst.region), regions.count(src.region)):
        raise CompileError(
            f"`{dst}` has {regions.count(dst.region)} elements, of shape {shape_text(dst.region.shape)}, but `{src}` "
            f"has {regions.count(src.region)}, of shape {shape_text(src.region.shape)}.",
            hint="Nothing broadcasts by itself; use T.tile.broadcast, a slice or a T.Parallel loop.",
        )


def tile_or_scalar(value: Any, dtype: DType, name: str) -> Any:
    """An operand of operation `name` beside tiles of `dtype`: a tile as it is, and anything else as a number.

    The number has the tiles' type where that gives the same result, and otherwise one that holds them both.
    """
    if isinstance(value, Tile):
        return value
    number = to_operand(value)
    number = number.value if isinstance(number, Const) else number
    if dtype.is_integer and isinstance(number, float) and number.is_integer():
        value = number = int(number)
    is_integer = not number.dtype.is_float if isinstance(number, Expr) else not isinstance(number, float)
    if dtype is BOOL or (dtype.is_integer and is_integer and name in (*MODULAR, "shl", "shr")):
        return convert(value, dtype)
    if name in ("min", "max") and dtype.is_float:  # rounding keeps the order of numbers
        return convert(value, dtype)
    if name in ("min", "max") and (is_integer or number in (-math.inf, math.inf)):
        return _saturated(number, dtype, name)
    if isinstance(number, Expr) and is_integer and dtype.holds(number.lo, number.hi):
        return convert(value, dtype)
    return convert(value, common_type(name, [Var("element", dtype), number], on_tiles=True))


def _saturated(bound: Operand, dtype: DType, name: str) -> Expr:
    """The bound of a minimum or maximum, brought within an integer type."""
    least, greatest = dtype.limits
    lo, hi = (bound.lo, bound.hi) if isinstance(bound, Expr) else (bound, bound)
    if hi < least if name == "min" else lo > greatest:
        raise CompileError(f"The result would be {bound}, which {dtype} cannot hold.", hint="Convert the tile first.")
    if not isinstance(bound, Expr):
        return const(min(max(bound, least), greatest), dtype)
    bound = op("max", bound, least) if lo < least else bound
    return cast(op("min", bound, greatest) if hi > greatest else bound, dtype)


def in_common_type(compute: Callable[..., Expr], dtype: DType) -> Callable[..., Expr]:
    """`compute` on its operands in the widest of their types, with the result converted to `dtype`."""

    def widened(*operands: Expr) -> Expr:
        common = functools.reduce(wider, (each.dtype for each in operands))
        return cast(compute(*(cast(each, common) for each in operands)), dtype)

    return widened
