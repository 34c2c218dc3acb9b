"""Shorthands for the statements that passes build most often."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilewright.errors import CompileError, Span
from tilewright.ir.algebra import FALSE, TRUE, ZERO, minimum
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Block, If, Map, Stmt, loop_var


def scratch_like(region: Region, space: Space, dtype: DType | None = None, span: Span | None = None) -> Region:
    """A region of the same shape, in a new temporary that is just large enough for it."""
    dims = [min(extent.hi, region.buffer.shape[at].hi) for at, extent in zip(region.kept, region.shape, strict=True)]
    extents = list(region.shape)
    if region.buffer.space is Space.GM:  # such a region may reach past its tensor's end
        dims = [extent.hi if extent.lo == extent.hi else size for extent, size in zip(extents, dims, strict=True)]
        extents = [
            minimum(extent, int(size)) if size < extent.hi else extent
            for extent, size in zip(extents, dims, strict=True)
        ]
    if math.inf in dims:
        raise CompileError(
            f"this part of `{region.buffer.name}` must pass through {space.value}, but its size has no constant bound",
            span,
            "Copy it tile by tile, in a loop.",
        )
    suffix = space.value.lower() if space is not region.buffer.space else dtype.name if dtype else "part"
    name = f"{region.buffer.name.removesuffix('_ub')}_{suffix}"
    buffer = Buffer.scratch(
        name, [max(int(size), 1) for size in dims] or [1], dtype or region.buffer.dtype, space, span
    )
    return Region(buffer, tuple(Axis(ZERO, extent) for extent in extents) or (Axis(ZERO),))


def elementwise(dst: Region, value_at: Callable[[tuple[Expr, ...]], Expr], span: Span | None) -> Map:
    """Set each element of `dst` from its position in the region's shape."""
    position = tuple(loop_var(f"i{at}", extent) for at, extent in enumerate(dst.shape))
    return Map(position, dst.shape, dst.buffer, dst.element(position), value_at(position), span=span)


def branch(condition: Expr, then: Sequence[Stmt], otherwise: Sequence[Stmt] = (), span: Span | None = None) -> Block:
    """An `If`, or just the side that is sure to be taken."""
    if condition is TRUE or condition is FALSE:
        return tuple(then if condition is TRUE else otherwise)
    return (If(condition, tuple(then), tuple(otherwise), span=span),) if then or otherwise else ()
