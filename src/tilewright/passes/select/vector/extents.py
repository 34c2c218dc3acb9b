"""Run-time extents of an operation, as variables whose bounds can size its scratch tiles."""

from __future__ import annotations

from tilewright.ir.algebra import ZERO, as_int
from tilewright.ir.buffer import Region
from tilewright.ir.expr import Expr, Var
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Let, Stmt
from tilewright.ir.tiles import branch, positive


def with_named_extents(stmt: TileOp, region: Region, axes: range) -> list[Stmt] | None:
    """The operation, skipped if `region` is empty along one of these axes. None if their extents are plain already."""
    lets: list[Let] = []
    for axis in axes:
        extent, size = region.shape[axis], region.buffer.dims[region.kept[axis]]
        if extent.hi <= 0:
            return []
        if as_int(extent) is None and (extent.lo <= 0 or extent.hi > size or not extent.is_pure):
            count = Var("count", lo=1, hi=min(extent.hi, size), divisor=extent.divisor)
            lets.append(Let(count, extent))
            stmt = with_part(stmt, axis, ZERO, count)
    return list(branch(positive(*(let.value for let in lets)), [*lets, stmt])) if lets else None


def with_part(stmt: TileOp, axis: int, start: Expr, count: Expr) -> TileOp:
    return stmt.part(axis, start, lambda _: count)
