"""Turning an element-wise operation on tiles into a `Map`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.errors import CompileError, warn
from tilewright.frontend.builder import current, emit
from tilewright.frontend.scalars import convert, to_index
from tilewright.frontend.tiles import Tile, shape_text, to_region
from tilewright.ir.algebra import ONE, ZERO, flatten, load, minimum, product, unflatten
from tilewright.ir.buffer import Region, Space
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Map, loop_var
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
    at = points(region.shape)
    emit(Map(at, region.shape, region.buffer, region.element(at), value(at)))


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
        shape = _first(shape, _bounded(to_index(count, "The count"), sized))
    shape = shape or (ONE,)
    at = points(shape)

    def indices(region: Region) -> tuple[Expr, ...]:
        return _element(region, at, shape, by_count=count is not None)

    values = [load(each.buffer, indices(each)) if isinstance(each, Region) else each for each in operands]
    emit(Map(at, shape, target.buffer, indices(target), compute(*[flatten(at, shape)] * numbered, *values)))


def _bounded(count: Expr, tiles: list[Region]) -> Expr:
    """A count that overruns tiles which are all of one size can only mean as many as there are."""
    if len(tiles) < 2 or len({regions.count(tile) for tile in tiles}) > 1:
        return count
    room = functools.reduce(minimum, map(regions.room, tiles))
    if not 0 < room.lo < count.lo:
        return count
    warn(f"The count is {count}, but as few as {room.lo} elements follow; it stops at the end.", current().span)
    return minimum(count, room)


def _first(shape: tuple[Expr, ...], count: Expr) -> tuple[Expr, ...]:
    """The box of the first `count` elements: whole rows if it ends at a row's end, or else one run."""
    if count.hi < 0:
        raise CompileError(f"The count cannot be negative, but is {count}.")
    for cut in range(1, len(shape)):
        if count % (row := product(shape[cut:])) is ZERO:
            return shape[cut:] if count // row is ONE else (count // row, *shape[cut:])
    return (count,)


def _element(region: Region, at: tuple[Var, ...], shape: tuple[Expr, ...], by_count: bool) -> tuple[Expr, ...]:
    own, needed = squeezed(region), product(shape)
    runs_on = not region.kept or (by_count and regions.is_contiguous(region))
    available = regions.room(region) if runs_on else regions.count(region)
    if (needed - available).lo > 0:
        raise CompileError(
            f"The operation covers {needed} elements, of shape {shape_text(shape)}, but `{region.buffer}` has "
            f"only {available} here.",
            hint="Give the operands the same number of elements, or cover fewer with a slice or a count.",
        )
    if runs_on and (needed - regions.count(region)).hi > 0:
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


def tile_or_scalar(value: Any, dtype: DType) -> Any:
    """A tile as it is; anything else, an element included, as a number of the tile's type."""
    if isinstance(value, Tile):
        return value
    number = convert(value, dtype)
    if isinstance(value, float) and dtype.is_integer and number.lo != value:
        warn(f"The tile is {dtype}, so {value} counts as {int(number.lo)}. Convert the tile first.", current().span)
    return number
