"""A tile of the matrix of an image's windows, loaded with ordinary copies.

One copy brings the same channels of the same filter position, for the windows in one line of the output.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from tilewright.errors import Span
from tilewright.ir.algebra import ONE, ZERO, all_of, at_most, ceildiv, const, less, maximum, minimum
from tilewright.ir.buffer import Axis, Region, Space, Windows
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, For, Let, Stmt, loop_var
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import branch, elementwise, repeat, scratch_like
from tilewright.ir.visit import bodies, rewrite


def with_windows_copied(block: Block) -> Block:
    """The block with no copy from a tensor's windows left."""
    return rewrite(block, lambda stmt: _copied(stmt) if isinstance(stmt, Copy) and stmt.src.buffer.windows else None)


def _copied(copy: Copy) -> Block:
    matrix = copy.src.buffer
    assert matrix.windows and matrix.base
    source = Region(matrix, tuple(Axis(axis.start, axis.extent or ONE) for axis in copy.src.axes))
    tile, rest = copy.dst, list[Stmt]()
    if copy != Copy(tile, source, copy.pad, core=copy.core) or tile.buffer.space is Space.GM:
        tile = scratch_like(source, Space.UB, span=copy.span)
        axes = (new if old.extent else Axis(ZERO) for old, new in zip(copy.src.axes, tile.axes, strict=True))
        rest = [dataclasses.replace(copy, src=Region(tile.buffer, tuple(axes)))]
    loads = WindowLoad(matrix.base.whole(), matrix.windows, copy.span).statements(tile, source.starts, source.shape)
    core = tile.buffer.space.core
    placed = rewrite(
        loads, lambda stmt: None if bodies(stmt) or isinstance(stmt, Let) else dataclasses.replace(stmt, core=core)
    )
    return (*placed, *rest)


@dataclass(frozen=True, slots=True)
class WindowLoad:
    image: Region
    windows: Windows
    span: Span | None

    def statements(self, tile: Region, corner: tuple[Expr, ...], shape: tuple[Expr, ...]) -> list[Stmt]:
        """Loads the part of the matrix with that corner and shape, and sets the rest of the tile to zero."""
        (first_row, first_column), (rows, columns) = corner, map(minimum, tile.shape, shape)
        pixels = maximum(self.windows.count(self.image.shape[2]), 1)
        channels = math.gcd(self.image.shape[3].divisor, columns.divisor, first_column.divisor)
        lines = (first_row % pixels + rows - 1) // pixels + 1
        line = loop_var("line", minimum(lines, rows))

        def piece(at: Expr) -> list[Stmt]:
            part = tile.part(0, 0, rows).part(1, at * channels, channels)
            body = self._line(part, first_row, first_row // pixels + line, first_column + at * channels)
            return [For(line, ZERO, minimum(lines, rows), tuple(body), span=self.span)]

        zeros = elementwise(tile, lambda _: const(0, tile.buffer.dtype), self.span)
        return [zeros, *repeat("piece", columns // channels, piece)]

    def _line(self, part: Region, first_row: Expr, line: Expr, column: Expr) -> list[Stmt]:
        batch, height, width, depth = self.image.shape
        kernel, stride, dilation, pad, _ = dataclasses.astuple(self.windows)
        lines, pixels = (maximum(self.windows.count(self.image.shape[axis]), 1) for axis in (1, 2))
        position, channel = column // maximum(depth, 1), column % maximum(depth, 1)
        down, across = (at * dilation - pad for at in (position // kernel, position % kernel))
        n, y, skipped = line // lines, line % lines * stride + down, first_row - line * pixels
        start = maximum(maximum(skipped, 0), ceildiv(-across, stride))
        stop = minimum(minimum(skipped + part.shape[0], self.windows.count(width)), ceildiv(width - across, stride))
        limits = ((n, batch), (y, height), (column, depth * kernel**2))
        inside = (all_of(at_most(0, at), less(at, size)) for at, size in limits)
        exists = all_of(less(start, stop), less(0, self.windows.count(height)), *inside)

        lets: list[Stmt] = []

        def named(name: str, value: Expr, least: int, most: float) -> Var:
            lets.append(Let(var := Var(name, lo=least, hi=most), value, span=self.span))
            return var

        count = named("pixels", stop - start, 1, part.shape[0].hi)
        row = named("row", start - skipped, 0, part.shape[0].hi - 1)
        x = named("x", start * stride + across, 0, width.hi - 1)
        source = self.image.part(3, channel, part.shape[1]).part(2, x, count, stride)
        source = source.part(1, named("y", y, 0, height.hi - 1), None).part(0, named("n", n, 0, batch.hi - 1), None)
        return list(branch(exists, [*lets, Copy(part.part(0, row, count), source, span=self.span)], span=self.span))
