"""Conversions to FP8 as a GPU makes them, which stop at the largest finite value."""

from __future__ import annotations

import dataclasses
from typing import Any

from tilewright.ir.algebra import cast, const, load, op
from tilewright.ir.buffer import Space
from tilewright.ir.dtypes import FLOAT32, FP8, DType
from tilewright.ir.expr import Const, Expr, Op
from tilewright.ir.stmt import Block, Stmt
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import elementwise, scratch_like
from tilewright.ir.visit import rewrite, transform


def with_saturation(body: Block) -> Block:
    return rewrite(transform(body, _cast), _copy)


def _cast(node: Any) -> Expr | None:
    if isinstance(node, Op) and node.name.startswith("cast") and node.dtype in FP8:
        return cast(_clamped(node.args[0], node.dtype), node.dtype, node.name)
    return None


def _copy(stmt: Stmt) -> Block | None:
    if not isinstance(stmt, Copy) or stmt.dst.buffer.dtype not in FP8 or stmt.src.buffer.dtype is stmt.dst.buffer.dtype:
        return None
    source, dtype, first = stmt.src, stmt.dst.buffer.dtype, tuple[Stmt, ...]()
    if source.buffer.space is Space.GM or stmt.scale is not None:
        source = scratch_like(stmt.src, Space.SHARED, FLOAT32, stmt.span)
        pad = None if stmt.pad is None else cast(stmt.pad, FLOAT32)
        first = (Copy(source, stmt.src, pad, scale=stmt.scale, span=stmt.span),)
    narrow = scratch_like(source, Space.SHARED, dtype, stmt.span)
    rounding = elementwise(
        narrow, lambda at: cast(_clamped(load(source.buffer, source.element(at)), dtype), dtype), stmt.span
    )
    return *first, rounding, dataclasses.replace(stmt, src=narrow, scale=None)


def _clamped(value: Expr, dtype: DType) -> Expr:
    """The value within the type's range. A bound that the kernel has just applied itself is not applied again."""
    limit, bounded = dtype.largest, set()
    inner = value
    while isinstance(inner, Op) and inner.name in ("min", "max") and isinstance(inner.args[1], Const):
        if not abs(inner.args[1].value) <= limit:
            break
        bounded.add(inner.name)
        inner = inner.args[0]
    if bounded == {"min", "max"}:
        return value
    return op("min", op("max", cast(value, FLOAT32), const(-limit, FLOAT32)), const(limit, FLOAT32))
