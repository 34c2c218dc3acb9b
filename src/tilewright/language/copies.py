"""`T.copy`: turning corners, slices and whole buffers into two regions of one rank."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, less_than
from tilewright.frontend.constants import to_flag
from tilewright.frontend.scalars import Scalar, convert, is_number, to_stored
from tilewright.frontend.tiles import Tile, is_natural, shape_text, to_region
from tilewright.ir.algebra import ONE, ZERO, all_of, as_int, cast, ceildiv, equal, maximum, minimum, select
from tilewright.ir.buffer import Axis, Region, Space
from tilewright.ir.dtypes import FLOAT16, FLOAT32, INT32, UINT64, DType
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Assign, Block, Let
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import branch
from tilewright.language import regions
from tilewright.language.elementwise import map_tiles
from tilewright.language.memory import set_layout
from tilewright.language.regions import count, differ, extents, keeping, long_axes, resized, squeezed
from tilewright.target.vector import copies_atomically

STORE_MODES = (None, "add", "max", "min")


def copy(
    src: Any,
    dst: Any,
    enable_relu: bool = False,
    transpose: bool = False,
    pad_value: Any = None,
    *,
    scale: Any = None,
    layout: Any = None,
    data_select: bool = False,
) -> None:
    """Copies a tile between any two memories, converting its type. An element stands for the corner of a tile.

    A copy stops at the edge of a tensor, and a load fills the rest of its destination with `pad_value` (default 0).
    Values are multiplied by `scale`, a number or a float32 for each column, then clipped at zero if `enable_relu`.
    `layout` is that of `T.annotate_layout`, for the destination. `data_select` belongs to the 950's dialect.
    """
    builder = current()
    source, target = to_region(src, "The source of a copy"), to_region(dst, "The destination of a copy")
    enable_relu, transpose = to_flag(enable_relu, "`enable_relu`"), to_flag(transpose, "`transpose`")
    if all(isinstance(side, Tile) and side.is_whole for side in (src, dst)):
        _check_whole(source, target, transpose)
    if layout is not None:
        set_layout(target.buffer, layout)
    factor = _scale(scale, source, target)
    if not (transpose or enable_relu or factor) and _is_flat(source, target):
        map_tiles(dst, [src], functools.partial(_rounded_to, target.buffer.dtype))
        return
    pad, pad_value = None, _selected_pad(target) if to_flag(data_select, "`data_select`") else pad_value
    if _in_gm(source):
        pad = to_stored(builder.paddings.get(target.buffer, 0) if pad_value is None else pad_value, target.buffer.dtype)
    moved, filled = fit(source, target, transpose)
    if isinstance(factor, Region) and differ(count(factor), filled.shape[-1]):
        raise CompileError(
            f"`scale` has {count(factor)} values, for {filled.shape[-1]} columns.", hint="Give it one each."
        )
    if pad is not None and pad_value is not None and builder.dialect.pads_to_blocks:
        filled = _in_whole_blocks(filled)
    stmt = Copy(filled, moved, pad, transpose, enable_relu, scale=factor, span=builder.span)
    if builder.dialect.pads_l1_loads and _in_gm(source) and (whole := _whole_matrix(target)):
        moved, filled = fit(source if source.kept else _from_corner(source, target, transpose), whole, transpose)
        builder.padded_loads[stmt] = dataclasses.replace(stmt, dst=filled, src=moved)
    for each in _in_store_mode(stmt) if _in_gm(target) else (stmt,):
        builder.emit(each)


def _selected_pad(target: Region) -> Scalar:
    if (value := current().pad_values.get(dtype := target.buffer.dtype)) is None:
        hint = f'Call T.ascend_set_copy_pad_value(value, "{dtype}") first, or give `pad_value`.'
        raise CompileError(f"No value has been set for `data_select` to pad {dtype} with.", hint=hint)
    return Scalar(current().snapshot(value, "pad"))


def _in_whole_blocks(target: Region) -> Region:
    tile, last = target.buffer, target.axes[-1]
    if tile.space not in (Space.UB, Space.SHARED) or last.extent is None:
        return target
    rounded = ceildiv(last.extent, tile.dtype.per_block) * tile.dtype.per_block
    return resized(target, [*target.shape[:-1], minimum(rounded, tile.shape[-1] - last.start)])


def _in_store_mode(store: Copy) -> Block:
    """The store as `T.set_atomic` has left it."""
    builder = current()
    first, *others = (mode for mode in STORE_MODES if mode in builder.store_modes)
    for combiner in filter(None, builder.store_modes):
        if _in_gm(store.src) or not copies_atomically(combiner, store.dst.buffer.dtype):
            hint = "Call T.set_atomic_none first, or use T.atomic_add."
            raise CompileError(f"T.set_atomic cannot apply to this copy into `{store.dst.buffer}`.", hint=hint)
    block: Block = (dataclasses.replace(store, combine=first),)
    for mode in others:
        assert builder.store_mode
        builder.optional.discard(builder.store_mode)
        holds = equal(builder.store_mode, STORE_MODES.index(mode))
        block = branch(holds, (dataclasses.replace(store, combine=mode),), block, store.span)
    return block


def transpose(src: Any, dst: Any) -> None:
    """`T.copy` with `transpose=True`: the last two axes change places."""
    copy(src, dst, transpose=True)


def set_deq_scale(scale: Any) -> None:
    """Sets the factor by which later conversions from int32 to float16 multiply."""
    builder = current()
    if builder.deq_scale is None:
        builder.deq_scale = Var("deq_scale", FLOAT32, mutable=True)
        builder.prologue.append(Let(builder.deq_scale, convert(1, FLOAT32), span=builder.span))
    builder.emit(Assign(builder.deq_scale, convert(scale, FLOAT32)))


def _rounded_to(dtype: DType, value: Expr) -> Expr:
    return value if value.dtype is dtype else cast(value, dtype, "cast_rint")


def _in_gm(region: Region) -> bool:
    return region.buffer.space is Space.GM


def _feeds_l0(source: Region, target: Region) -> bool:
    return source.buffer.space is Space.L1 and target.buffer.space in (Space.L0A, Space.L0B)


def _scale(scale: Any, source: Region, target: Region) -> Expr | Region | None:
    if scale is None:
        return current().deq_scale if (source.buffer.dtype, target.buffer.dtype) == (INT32, FLOAT16) else None
    if is_number(scale):
        return convert(scale, FLOAT32)
    region = to_region(scale, "`scale`")
    if region.buffer.dtype not in (FLOAT32, UINT64) or len(long_axes(region)) > 1:
        shape = shape_text(region.shape)
        raise CompileError(
            f"`scale` must be one row of float32 or packed uint64, not {region.buffer.dtype} of shape {shape}."
        )
    return keeping(region, long_axes(region) or [len(region.axes) - 1])


def _check_whole(source: Region, target: Region, transpose: bool) -> None:
    a, b = squeezed(source).shape, squeezed(target).shape
    same = len(a) == len(b) and not any(map(differ, _swapped(a) if transpose else a, b))
    if (
        not same
        and not (transpose and current().dialect.loose_shapes)
        and not (len(a) != len(b) and count(source) is count(target))
    ):
        raise CompileError(
            f"`{source.buffer}` has shape {shape_text(source.shape)}, but `{target.buffer}` has "
            f"{shape_text(target.shape)}.",
            hint="To copy a part, name its corner, as in `A[0, 0]`, or slice it.",
        )


def _swapped(shape: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return (*shape[:-2], *shape[:-3:-1])


def _is_flat(source: Region, target: Region) -> bool:
    """Whether this is a copy on chip between tiles of unlike shape, which goes by row-major position."""
    if _in_gm(source) or _in_gm(target) or _feeds_l0(source, target):
        return False
    if not source.kept or not target.kept:
        corner, other = (source, target) if target.kept else (target, source)
        shape = _matrix_shape(other)
        return len(shape) > len(corner.axes) or (shape[-1] - corner.buffer.shape[-1]).lo > 0
    a, b = squeezed(source).shape, squeezed(target).shape
    return count(source) is count(target) and (len(a) != len(b) or any(map(differ, a, b)))


def _matrix_shape(region: Region) -> tuple[Expr, ...]:
    """The extents without unit axes, except that the last axis always counts as the columns."""
    *leading, columns = extents(region) or (ONE,)
    return (*(extent for extent in leading if extent is not ONE), columns)


def _from_corner(corner: Region, other: Region, transpose: bool) -> Region:
    """The tile at a corner: the other side's extents, laid on the buffer's last axes."""
    rank = len(corner.axes)
    shape = extents(other) if _in_gm(corner) or transpose else _matrix_shape(other)
    shape = _swapped(shape) if transpose else shape
    if any(extent is not ONE for extent in shape[:-rank]):
        shape = tuple(extent for extent in shape if extent is not ONE)
    else:
        shape = shape[-rank:]
    if len(shape) > rank and not _in_gm(corner):
        return regions.reshaped(corner, shape)
    if len(shape) > rank and not current().dialect.loose_shapes:
        message = f"`{corner.buffer}` has shape {shape_text(corner.buffer.shape)}, of too few axes for a tile of "
        raise CompileError(f"{message}{shape_text(shape)}.", hint="Slice it, or see it through T.reshape.")
    shape = ((ONE,) * rank + shape)[len(shape) :]
    region = Region(corner.buffer, tuple(map(Axis, corner.starts, shape)))
    return keeping(region, [*long_axes(region), rank - 1])


def _with_rank(region: Region, rank: int) -> Region:
    """The region with as many unit axes in its shape, from the last on, as bring it to that rank."""
    missing = rank - len(region.axes)
    if missing > 0:
        view = regions.alias(region.buffer, (ONE,) * missing + region.buffer.shape)
        region = Region(view, (Axis(ZERO),) * missing + region.axes)
    long = long_axes(region)
    units = [at for at in reversed(range(len(region.axes))) if at not in long]
    return keeping(region, long + units[: rank - len(long)])


def _clamped(region: Region) -> Region:
    """A tensor's region, made empty where an axis that is not in its shape is indexed outside the tensor."""
    if not _in_gm(region):
        return region
    dropped = [
        (axis.start, size) for axis, size in zip(region.axes, region.buffer.shape, strict=True) if not axis.extent
    ]
    inside = all_of(*(all_of(is_natural(at), less_than(at, size)) for at, size in dropped))
    return region.part(0, 0, select(inside, region.shape[0], 0))


def fit(source: Region, target: Region, transpose: bool) -> tuple[Region, Region]:
    """The two sides of a copy as regions of one rank."""
    if source.kept and not target.kept:
        target = _within_rows(_from_corner(target, source, transpose))
    elif target.kept and not source.kept:
        source = _from_corner(source, target, transpose)
    source, target = _with_one_rank(source, target, transpose)
    if _in_gm(source) and _in_gm(target):  # only what the source stands for is padded
        moved = _swapped(source.shape) if transpose else source.shape
        return _clamped(source), _clamped(resized(target, list(map(minimum, target.shape, moved))))
    source, target = _clamped(source), _clamped(target)
    if _in_gm(source):
        return source, _holding(target, source, transpose)
    if _in_gm(target):
        return _holding(source, target, transpose), target
    return _on_chip(source, target, transpose)


def _within_rows(region: Region) -> Region:
    """The region at a tile's corner, cut short where a corner that is chosen at run time would take it past a row."""
    if _in_gm(region) or current().dialect.unchecked_extents:
        return region
    tile = Tile.of(region.buffer)
    lengths = zip(region.kept, region.shape, strict=True)
    return resized(region, [maximum(tile.clipped(at, region.starts[at], extent), 0) for at, extent in lengths])


def _with_one_rank(source: Region, target: Region, transpose: bool) -> tuple[Region, Region]:
    if _in_gm(source) and not _in_gm(target):
        target = _tile_for(target, source, transpose)
    elif _in_gm(target) and not _in_gm(source):
        source = _tile_for(source, target, transpose)
    elif _feeds_l0(source, target) and count(source) is count(target):
        source = _tile_for(source, target, transpose)
    rank = max(len(long_axes(source)), len(long_axes(target)), 2 if transpose else 1)
    return _with_rank(source, rank), _with_rank(target, rank)


def _on_chip(source: Region, target: Region, transpose: bool) -> tuple[Region, Region]:
    """A load into L0 takes as much as its destination holds. Neither side may pass the end of its tile."""
    if _feeds_l0(source, target):
        wanted = _swapped(target.shape) if transpose else target.shape
        source = resized(source, list(map(minimum, wanted, _space_left(source))))
    for side in (source, target):
        if any((extent - left).lo > 0 for extent, left in zip(side.shape, _space_left(side), strict=True)):
            raise _too_large(side, side.shape)
    return source, target


def _whole_matrix(tile: Region) -> Region | None:
    """The whole of an L1 tile's matrix, if this is a slice at its origin."""
    at_origin = all(axis.start is ZERO and axis.step == 1 for axis in tile.axes)
    if tile.buffer.space is not Space.L1 or not at_origin:
        return None
    return Region(tile.buffer, (*tile.axes[:-2], *tile.buffer.whole().axes[-2:]))


def _tile_for(tile: Region, tensor: Region, transpose: bool) -> Region:
    """The tile, seen in the tensor's shape where the two hold the same elements in different numbers of rows."""
    have, moved = squeezed(tile).shape, squeezed(tensor).shape
    if transpose or not moved or not regions.is_contiguous(tile):
        return tile
    if _is_one_run(tensor) and (moved[0] - tile.buffer.shape[-1]).lo > 0:
        most = regions.room(tile) if current().dialect.unchecked_extents else count(tile)
        has_rows = len(have) > 1 or (_is_one_run(tile) and len(tile.axes) > 1)
        if has_rows and (current().dialect.unchecked_extents or (moved[0] - most).lo <= 0):
            return regions.reshaped(tile, (minimum(maximum(count(tile), moved[0]), most),))
    if len(moved) > 1 and len(have) != len(moved) and not differ(count(tile), count(tensor)):
        if len(have) == 1 or count(tile) is count(tensor):
            return regions.reshaped(tile, moved)
    return tile


def _is_one_run(region: Region) -> bool:
    return long_axes(region) == [len(region.axes) - 1]


def _space_left(region: Region) -> list[Expr]:
    """How far each dimension could reach before the buffer ends."""
    axes = [(region.axes[at], region.buffer.shape[at]) for at in region.kept]
    return [(size - axis.start + axis.step - 1) // axis.step for axis, size in axes]


def _holding(tile: Region, tensor: Region, transpose: bool) -> Region:
    """The tensor's side says how much moves. The tile's side grows to match, as far as its buffer goes."""
    moved = tuple(map(minimum, tensor.shape, _space_left(tensor)))
    asked = tensor.shape
    if transpose:
        moved, asked = _swapped(moved), _swapped(asked)
    shape = []
    for extent, left, needed, most in zip(tile.shape, _space_left(tile), moved, asked, strict=True):
        outgrows_slice = (needed - extent).lo > 0 and not current().dialect.unchecked_extents
        if outgrows_slice or (needed - left).lo > 0 or (as_int(most) or 0) > left.hi < needed.hi:
            raise _too_large(tile, asked)
        extent = most if (most - extent).lo > 0 else extent
        shape.append(minimum(extent, left) if as_int(left) is not None and extent.lo > left.lo else extent)
    return resized(tile, shape)


def _too_large(tile: Region, shape: tuple[Expr, ...]) -> CompileError:
    return CompileError(
        f"A tile of shape {shape_text(shape)} does not fit in the {shape_text(tile.shape)} of `{tile.buffer}` from "
        f"{shape_text(tile.starts)} on. All of it has shape {shape_text(tile.buffer.shape)}.",
        hint="Slice the other side down to what fits, or use a larger slice or tile.",
    )
