"""Fitting the regions that users write to the exact shapes that the IR asks for."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.errors import CompileError
from tilewright.frontend.tiles import shape_text
from tilewright.ir.algebra import ONE, ZERO, as_int, const, flatten, product
from tilewright.ir.buffer import Axis, Buffer, Region
from tilewright.ir.expr import Expr


def extents(region: Region) -> tuple[Expr, ...]:
    """One extent for each axis of the buffer; a single position counts as 1."""
    return tuple(axis.extent or ONE for axis in region.axes)


def long_axes(region: Region) -> list[int]:
    return [at for at, extent in enumerate(extents(region)) if extent is not ONE]


def keeping(region: Region, kept: Sequence[int]) -> Region:
    """The same elements, with exactly these axes in the shape."""
    axes = [Axis(a.start, a.extent or ONE, a.step) if at in kept else Axis(a.start) for at, a in enumerate(region.axes)]
    return Region(region.buffer, tuple(axes))


def squeezed(region: Region) -> Region:
    return keeping(region, long_axes(region))


def matrix(region: Region) -> Region:
    """The region with unit axes dropped from the front, down to two."""
    first = min([*long_axes(region), max(len(region.axes) - 2, 0)])
    return keeping(region, range(first, len(region.axes)))


def resized(region: Region, shape: Sequence[Expr]) -> Region:
    """The region with other extents from the same corner."""
    for dimension, extent in enumerate(shape):
        region = region.part(dimension, 0, extent)
    return region


def count(region: Region) -> Expr:
    return product(region.shape)


def offset(region: Region) -> Expr:
    return flatten(region.starts, region.buffer.shape)


def room(region: Region) -> Expr:
    """The number of elements from the region's corner to the end of its buffer."""
    return product(region.buffer.shape) - offset(region)


def differ(a: Expr, b: Expr) -> bool:
    """Whether two sizes are unequal on every run."""
    return (a - b).lo > 0 or (a - b).hi < 0


def is_contiguous(region: Region) -> bool:
    long = long_axes(region)
    if region.buffer.strides and long:
        return len(long) == 1 and region.buffer.steps[long[0]] * region.axes[long[0]].step is ONE
    inner = range(long[0] + 1, len(region.axes)) if long else ()
    whole_rows = all(extents(region)[at] is region.buffer.shape[at] for at in inner)
    return whole_rows and all(region.axes[at].step == 1 for at in long)


def alias(buffer: Buffer, shape: Sequence[Expr]) -> Buffer:
    """The buffer's elements under another shape."""
    if tuple(shape) == buffer.shape:
        return buffer
    added = len(shape) - len(buffer.shape)
    if buffer.is_pointed_to or (buffer.strides and tuple(shape) != (ONE,) * added + buffer.shape):
        message = f"`{buffer.name}` has strides, so it cannot be seen with the shape {shape_text(shape)}."
        raise CompileError(message, hint="Give both operands the same shape.")
    strides = buffer.strides and (ZERO,) * added + buffer.strides
    return Buffer(buffer.name, tuple(shape), buffer.dtype, buffer.space, buffer.span, base=buffer.root, strides=strides)


def reshaped(region: Region, shape: Sequence[Expr]) -> Region:
    """A region of that shape over the consecutive elements from this one's corner on."""
    buffer, row = region.buffer, [as_int(size) or 0 for size in shape[1:]]
    pitch = math.prod(row)
    if not is_contiguous(region) or not pitch or offset(region) % pitch is not ZERO:
        raise CompileError(
            f"This part of `{buffer.name}` has shape {shape_text(region.shape)}, and cannot stand for "
            f"{shape_text(shape)}.",
            hint="Give both operands the same shape.",
        )
    view = alias(buffer, (product(buffer.shape) // pitch, *map(const, row)))
    return Region(view, (Axis(offset(region) // pitch, shape[0]), *(Axis(ZERO, size) for size in shape[1:])))
