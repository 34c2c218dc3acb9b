"""`T.im2col`: a tile of the matrix whose rows are the windows of a convolution."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current
from tilewright.frontend.constants import to_int
from tilewright.frontend.scalars import to_index
from tilewright.frontend.tiles import shape_text, to_region
from tilewright.ir.algebra import ZERO, all_of, as_int, at_most, ceildiv, const, less, maximum, minimum
from tilewright.ir.buffer import Region, Space
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import For, Let, Stmt, loop_var
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import branch, elementwise, repeat
from tilewright.language.regions import matrix

__all__ = ["c2d_im2col", "im2col"]


def im2col(
    img: Any,
    col: Any,
    nhw_step: Any,
    c_step: Any,
    kernel: Any,
    stride: Any,
    dilation: Any,
    pad: Any,
    eviction_policy: Any = None,
    annotations: Any = None,
) -> None:
    """Loads tile `(nhw_step, c_step)` of the matrix [N * OH * OW, kernel * kernel * C] of an NHWC image's windows.

    Whatever lies outside the image or the matrix is zero.
    """
    builder = current()
    image, tile = to_region(img, "The image"), matrix(to_region(col, "The destination"))
    if image.buffer.space is not Space.GM or len(image.shape) != 4:
        raise CompileError(f"The image must be a tensor [N, H, W, C], not `{img}` of shape {shape_text(image.shape)}.")
    if tile.buffer.space is Space.GM or len(tile.shape) != 2 or not all(map(as_int, tile.shape)):
        raise CompileError(f"The destination must be a matrix on chip, not `{col}` of shape {shape_text(tile.shape)}.")
    named = {"kernel": kernel, "stride": stride, "dilation": dilation, "pad": pad}
    numbers = {name: to_int(value, f"`{name}`") for name, value in named.items()}
    if wrong := [name for name, value in numbers.items() if value < (name != "pad")]:
        raise CompileError(f"`{wrong[0]}` cannot be {numbers[wrong[0]]}.")
    windows = _Windows(image, tile, **numbers)
    if min(windows.count(1).hi, windows.count(2).hi) <= 0:
        raise CompileError(f"No window of this size fits in the padded image, of shape {shape_text(image.shape)}.")
    row, column = (builder.snapshot(to_index(step, "A step"), "step") for step in (nhw_step, c_step))
    builder.emit(elementwise(tile, lambda _: const(0, tile.buffer.dtype), builder.span))
    for stmt in windows.copies(row * tile.shape[0], column * tile.shape[1]):
        builder.emit(stmt)


c2d_im2col = im2col


@dataclass(frozen=True, slots=True)
class _Windows:
    """One copy brings the same channels of the same filter position, for the windows in one line of the output."""

    image: Region
    tile: Region
    kernel: int
    stride: int
    dilation: int
    pad: int

    def count(self, axis: int) -> Expr:
        """The output's size along an axis of the image."""
        return (self.image.shape[axis] + 2 * self.pad - self.dilation * (self.kernel - 1) - 1) // self.stride + 1

    def copies(self, first_row: Expr, first_column: Expr) -> list[Stmt]:
        (rows, columns), width = self.tile.shape, maximum(self.count(2), 1)
        channels = math.gcd(self.image.shape[3].divisor, int(columns.lo))
        lines = (first_row % width + rows - 1) // width + 1
        line = loop_var("line", minimum(lines, rows))

        def piece(at: Expr) -> list[Stmt]:
            part = self.tile.part(1, at * channels, channels)
            body = self._line(part, first_row, first_row // width + line, first_column + at * channels)
            return [For(line, ZERO, lines, tuple(body), span=current().span)]

        return repeat("piece", columns // channels, piece)

    def _line(self, part: Region, first_row: Expr, line: Expr, column: Expr) -> list[Stmt]:
        batch, height, width, depth = self.image.shape
        lines, pixels = (maximum(self.count(axis), 1) for axis in (1, 2))
        position, channel = column // maximum(depth, 1), column % maximum(depth, 1)
        down, across = (at * self.dilation - self.pad for at in (position // self.kernel, position % self.kernel))
        n, y, skipped = line // lines, line % lines * self.stride + down, first_row - line * pixels
        start = maximum(maximum(skipped, 0), ceildiv(-across, self.stride))
        stop = minimum(minimum(skipped + part.shape[0], self.count(2)), ceildiv(width - across, self.stride))
        limits = ((n, batch), (y, height), (column, depth * self.kernel**2))
        inside = (all_of(at_most(0, at), less(at, size)) for at, size in limits)
        exists = all_of(less(start, stop), less(0, self.count(1)), *inside)

        lets: list[Stmt] = []

        def named(name: str, value: Expr, least: int, most: float) -> Var:
            lets.append(Let(var := Var(name, lo=least, hi=most), value, span=current().span))
            return var

        count = named("pixels", stop - start, 1, part.shape[0].hi)
        row = named("row", start - skipped, 0, part.shape[0].hi - 1)
        x = named("x", start * self.stride + across, 0, width.hi - 1)
        source = self.image.part(3, channel, part.shape[1]).part(2, x, count, self.stride)
        source = source.part(1, named("y", y, 0, height.hi - 1), None).part(0, named("n", n, 0, batch.hi - 1), None)
        return list(
            branch(exists, [*lets, Copy(part.part(0, row, count), source, span=current().span)], span=current().span)
        )
