"""A `Copy` taken apart into transfers of one matrix each, and the small statements that all Cube instructions need."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.ir.algebra import (
    ONE,
    ZERO,
    all_of,
    ceildiv,
    less,
    minimum,
    negate,
)
from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Const, Expr, Var
from tilewright.ir.instr import Operand
from tilewright.ir.interface import Use
from tilewright.ir.stmt import Let, Stmt
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import branch, positive, repeat
from tilewright.target.fractals import Window, strided


@dataclass(frozen=True, slots=True)
class Dimension:
    """One dimension of a copy: how many elements move along it, and along which axis of each buffer."""

    count: Expr
    dst_axis: int
    src_axis: int


@dataclass(frozen=True, slots=True)
class Side:
    """One end of a transfer: the axes of `region` that its rows and columns run along, where there are several."""

    region: Region
    origin: tuple[Expr, ...]
    row_axis: int | None
    column_axis: int | None

    @property
    def buffer(self) -> Buffer:
        return self.region.buffer

    def stride(self, axis: int | None) -> Expr:
        """Elements between neighbours along an axis of a tensor."""
        return ONE if axis is None else self.buffer.steps[axis] * self.region.axes[axis].step

    def is_matrix(self, *, transposed: bool = False) -> bool:
        """Whether rows and columns run along the buffer's last two axes without skipping."""
        last = len(self.origin) - 1
        wanted = (last, last - 1) if transposed else (last - 1, last)
        found = (self.row_axis, self.column_axis)
        return all(
            axis is None or (axis == place and self.region.axes[axis].step == 1)
            for axis, place in zip(found, wanted, strict=True)
        )

    def window(self, rows: Expr, columns: Expr) -> Window:
        whole = Window.of(self.region)
        return Window(self.buffer, self.origin, rows, columns, whole.frame if whole else None)

    def dense_operand(
        self, use: Use, rows: Expr, columns: Expr, dtype: DType | None = None, first_row: Expr = ZERO
    ) -> Operand:
        """Rows of a row-major tensor in GM, or of a tile in UB."""
        pitch = self.stride(self.row_axis)
        offset = self.buffer.position(self.origin) + first_row * pitch
        region = self.region if self.buffer.space is Space.GM else None
        return dataclasses.replace(strided(self.buffer, use, offset, columns, rows, pitch, dtype), region=region)


@dataclass(frozen=True, slots=True)
class MatrixCopy:
    """`rows` by `columns` elements that move, once for each position along the `outer` dimensions."""

    dst: Side
    src: Side
    rows: Expr
    columns: Expr
    outer: tuple[Dimension, ...]

    @classmethod
    def of(cls, copy: Copy) -> MatrixCopy:
        """Rows and columns are those of the accumulator if that is the source, else those of the destination."""
        outward = copy.src.buffer.space is Space.L0C
        last = len((copy.src if outward else copy.dst).axes) - 1
        moving = {
            last - (dimension.src_axis if outward else dimension.dst_axis): dimension
            for dimension in dimensions(copy)
            if dimension.count is not ONE
        }
        columns, rows = moving.pop(0, None), moving.pop(1, None)
        return cls(
            Side(copy.dst, copy.dst.starts, rows.dst_axis if rows else None, columns.dst_axis if columns else None),
            Side(copy.src, copy.src.starts, rows.src_axis if rows else None, columns.src_axis if columns else None),
            rows.count if rows else ONE,
            columns.count if columns else ONE,
            tuple(moving.values()),
        )

    def each(self, emit: Callable[[MatrixCopy], Sequence[Stmt]]) -> list[Stmt]:
        """What `emit` gives for each matrix that is not empty, with run-time sizes named once."""
        if self.outer:
            first = self.outer[0]

            def one(at: Expr) -> list[Stmt]:
                dst, src = _moved(self.dst, first.dst_axis, at), _moved(self.src, first.src_axis, at)
                return MatrixCopy(dst, src, self.rows, self.columns, self.outer[1:]).each(emit)

            return repeat("matrix", first.count, one)
        lets: list[Stmt] = []
        rows, columns = _named(self.rows, "rows", lets), _named(self.columns, "columns", lets)
        return [*lets, *branch(positive(rows, columns), emit(MatrixCopy(self.dst, self.src, rows, columns, ())))]


def dimensions(copy: Copy) -> list[Dimension]:
    sources = [copy.src.kept[at] for at in copy.source_axes]
    return [
        Dimension(minimum(_room(copy.dst, dst), _room(copy.src, src)), dst, src)
        for dst, src in zip(copy.dst.kept, sources, strict=True)
    ]


def fills_destination(copy: Copy) -> Expr:
    """Whether the copy leaves nothing of its destination to be padded."""
    short = (less(dimension.count, _room(copy.dst, dimension.dst_axis)) for dimension in dimensions(copy))
    return all_of(*map(negate, short))


def _room(region: Region, at: int) -> Expr:
    """The extent along an axis, cut where a GM tensor ends. On chip it only gains a bound, if it had none."""
    axis, size = region.axes[at], region.buffer.shape[at]
    assert axis.extent is not None
    return minimum(axis.extent, ceildiv(size - axis.start, axis.step) if region.buffer.space is Space.GM else size)


def _moved(side: Side, at: int, distance: Expr) -> Side:
    origin = list(side.origin)
    origin[at] += distance * side.region.axes[at].step
    return dataclasses.replace(side, origin=tuple(origin))


def _named(value: Expr, name: str, lets: list[Stmt]) -> Expr:
    if isinstance(value, (Const, Var)):
        return value
    var = Var.like(value, name)
    lets.append(Let(var, value))
    return var
