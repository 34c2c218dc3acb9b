"""Where the elements of a matrix lie in the Cube's memories.

A fractal is 16 lines of one 32-byte block each (of 16 accumulators in L0C). In L1 and L0C a line is part of a row, and
fractals run down the matrix, then across. So it is in L0A with the layout "zN"; otherwise they run across first there.
In L0B a line is part of a column, and fractals run across first.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.ir.algebra import ONE, ZERO, ceildiv, flatten, index, minimum
from tilewright.ir.buffer import FRACTAL_ROWS, Buffer, Core, Region, Space, round_up
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Expr
from tilewright.ir.instr import Operand
from tilewright.ir.interface import Use


def square_side(dtype: DType) -> int:
    """The side of the smallest square that whole fractals make, which is the unit of transposition."""
    return max(FRACTAL_ROWS, dtype.per_block)


def aligned(value: Expr, multiple: int) -> Expr:
    return ceildiv(value, multiple) * multiple


def divides(multiple: int, value: Expr) -> bool:
    return value.divisor % multiple == 0


def is_staged(buffer: Buffer) -> bool:
    """Whether it is an operand that the compiler staged. It is read as it was written, so it is packed to fit that."""
    return buffer.space in (Space.L0A, Space.L0B) and not buffer.declared and buffer.base is not None


@dataclass(frozen=True, slots=True)
class Window:
    """`rows` by `columns` elements of one matrix of an on-chip buffer, from the element `origin` on.

    The matrix is laid out for its `frame` of rows and columns where that is given, and not for the buffer's shape.
    """

    buffer: Buffer
    origin: tuple[Expr, ...]
    rows: Expr
    columns: Expr
    frame: tuple[Expr, Expr] | None = None

    @classmethod
    def of(cls, region: Region) -> Window | None:
        """The region as a window, if it is part of one matrix and skips nothing."""
        *batch, rows, columns = (ONE, *(axis.extent or ONE for axis in region.axes))
        if any(size is not ONE for size in batch) or any(axis.step != 1 for axis in region.axes):
            return None
        height, width = (1, *region.buffer.dims)[-2:]
        sizes = minimum(rows, height), minimum(columns, width)
        return cls(region.buffer, region.starts, *sizes, sizes if is_staged(region.buffer) else None)

    @property
    def row(self) -> Expr:
        return self.origin[-2] if len(self.origin) > 1 else ZERO

    @property
    def column(self) -> Expr:
        return self.origin[-1]

    @property
    def line(self) -> int:
        """Elements in one line of a fractal."""
        return FRACTAL_ROWS if self.buffer.space is Space.L0C else self.buffer.dtype.per_block

    @property
    def grain(self) -> tuple[int, int]:
        """The rows and the columns of one fractal."""
        return (self.line, FRACTAL_ROWS) if self.buffer.space is Space.L0B else (FRACTAL_ROWS, self.line)

    @property
    def is_plain(self) -> bool:
        """Whether the buffer holds plain rows instead of fractals."""
        return self.buffer.layout == "ND" or self.buffer.space is Space.BT

    @property
    def runs_down(self) -> bool:
        """Whether fractals follow each other down the matrix first."""
        return self.buffer.space in (Space.L1, Space.L0C) or (self.buffer.space, self.buffer.layout) == (
            Space.L0A,
            "zN",
        )

    @property
    def pitch(self) -> Expr:
        """Elements from one run of fractals to the next."""
        buffer = self.buffer
        if self.is_plain:
            return index(self.line)
        if buffer.space is Space.L1:
            return index(buffer.stored_dims[-2] * self.line)
        height, width = self.frame or (ONE, *buffer.shape)[-2:]
        if buffer.space is Space.L0A and not self.runs_down:
            return aligned(width, square_side(buffer.dtype)) * FRACTAL_ROWS
        return aligned(height if self.runs_down else width, FRACTAL_ROWS) * self.line

    @property
    def row_pitch(self) -> int:
        """Elements from one row to the next, where fractals run down."""
        return self.buffer.stored_dims[-1] if self.is_plain else self.line

    @property
    def offset(self) -> Expr:
        """The position of the origin in the buffer, in elements."""
        *batch, height, width = self.buffer.stored_dims
        start = flatten(self.origin[:-2], batch) * (height * width)
        if not (self.runs_down or self.is_plain):
            tall = self.grain[0]
            return start + self.row // tall * self.pitch + self.column * tall
        return start + self.column // self.line * self.pitch + self.row * self.row_pitch

    def part(self, row: Expr | int, column: Expr | int, rows: Expr | int, columns: Expr | int) -> Window:
        """A window within this one."""
        origin = (*self.origin[:-2], self.row + row, self.column + column)[-len(self.origin) :]
        return Window(self.buffer, origin, index(rows), index(columns), self.frame)

    def ends_cleanly(self, dimension: int, multiple: int) -> bool:
        """Whether rounding the rows (0) or the columns (1) up to a multiple reaches nothing but padding."""
        start, extent = ((self.row, self.rows), (self.column, self.columns))[dimension]
        size = (1, *self.buffer.dims)[dimension - 2] - dimension * self.buffer.padding
        return divides(multiple, extent) or (start + extent).lo >= size

    def operand(self, use: Use, dtype: DType | None = None) -> Operand:
        """The lines that the window touches, or in L0A and L0B its fractals, seen as `dtype`."""
        tall, wide = self.grain
        if not (self.runs_down or self.is_plain):
            runs, length, pitch = ceildiv(self.rows, tall), aligned(self.columns, wide) * tall, self.pitch
        elif self.frame:
            runs, length, pitch = ONE, ceildiv(self.columns, wide) * self.pitch, ZERO
        elif self.is_plain:
            runs, length, pitch = self.rows, aligned(self.columns, wide), index(self.row_pitch)
        else:
            runs, length, pitch = ceildiv(self.columns, wide), self.rows * wide, self.pitch
        return strided(self.buffer, use, self.offset, length, runs, pitch, dtype)


def strided(
    buffer: Buffer, use: Use, offset: Expr, length: Expr, runs: Expr, pitch: Expr, dtype: DType | None = None
) -> Operand:
    """An operand from counts of the buffer's own elements, with runs that touch joined into one."""
    if runs is ONE or length is pitch:
        length, runs, pitch = length * runs, ONE, ZERO
    dtype = dtype or buffer.dtype
    offset, length, pitch = (recount(count, buffer.dtype, dtype) for count in (offset, length, pitch))
    return Operand(buffer, dtype, use, offset, length, runs, pitch)


def recount(count: Expr, old: DType, new: DType) -> Expr:
    """A count of `old` elements as a count of `new` ones."""
    common = math.gcd(old.bits, new.bits)
    return count * (old.bits // common) // (new.bits // common)


def padded_bytes(rows: int, columns: int, dtype: DType) -> int:
    """The size of a matrix in L1, L0A or L0B."""
    side = square_side(dtype)
    return dtype.size_bytes(round_up(rows, side) * round_up(columns, side))


def fractal_order(tile: Buffer) -> tuple[int, ...]:
    """What two views of a tile in the Cube's memories must share for both to find each byte in the same place."""
    (rows, columns), (height, width), bits = (1, *tile.dims)[-2:], (1, *tile.stored_dims)[-2:], tile.dtype.bits
    return rows, height, columns * bits, width * bits, 0 if tile.space is Space.L1 else bits


def is_foreign(view: Buffer) -> bool:
    """Whether a view of one of the Cube's tiles expects its fractals in another order than the tile has them."""
    return view.base is not None and view.space.core is Core.CUBE and fractal_order(view) != fractal_order(view.root)
