"""Shorthands for the statements that passes build most often."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence

from tilewright.errors import CompileError, Span
from tilewright.ir.algebra import FALSE, ONE, TRUE, ZERO, all_of, const, less, minimum
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space
from tilewright.ir.conditions import Conditions
from tilewright.ir.dtypes import FLOAT16, INT8, DType
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Block, For, If, Stmt, loop_var
from tilewright.ir.tile_ops import Gemm, Map, UnitFlag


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
    moves = space not in (region.buffer.space, Space.SHARED)
    suffix = space.value.lower() if moves else dtype.name if dtype else "part"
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


def repeat(name: str, count: Expr, body: Callable[[Expr], Sequence[Stmt]]) -> list[Stmt]:
    """`body` for each number below `count`: a loop, unless it is known to be made once."""
    if count is ONE:
        return list(body(ZERO))
    var = loop_var(name, count)
    return [For(var, ZERO, count, tuple(body(var)))]


def positive(*counts: Expr) -> Expr:
    return all_of(*(less(0, count) for count in counts))


def provided(conditions: Conditions, body: list[Stmt], otherwise: list[Stmt] | None = None) -> list[Stmt]:
    return list(branch(all_of(*conditions), body, otherwise or ()))


def zero_matmul(c: Region, bias: Region | None, user: Stmt, unit_flag: UnitFlag | None = None) -> list[Stmt]:
    """Statements that set an accumulator to zero, or each of its rows to `bias`."""
    dtype = FLOAT16 if c.buffer.dtype.is_float else INT8
    zeros = Buffer.scratch("zeros", [max(c.buffer.dims[-2:]), dtype.per_block], dtype, Space.L1, user.span)
    a, b = (zeros.whole().part(0, ZERO, size) for size in c.shape)
    return [
        dataclasses.replace(filled(zeros.whole(), const(0, dtype), user), core=Core.CUBE),
        Gemm(c, a, b, transpose_b=True, init=TRUE, bias=bias, unit_flag=unit_flag, span=user.span, core=Core.CUBE),
    ]


def filled(dst: Region, value: Expr, like: Stmt) -> Map:
    """Set a region to one value, at the place and on the core of another statement."""
    return dataclasses.replace(elementwise(dst, lambda _: value, like.span), core=like.core)
