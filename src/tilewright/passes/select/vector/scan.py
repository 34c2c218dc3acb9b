"""Selects a scan as Maps, since the vector unit has no instruction for one.

    a[j] = src[j];   b[j] = a[j] + a[j - 1];   a[j] = b[j] + b[j - 2];   b[j] = a[j] + a[j - 4];   ...

Each step doubles how far an element has looked back. A long axis goes in pieces, each of which takes in the last
result of the one before.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from tilewright.ir.algebra import ZERO, cast, index, load, minimum, op
from tilewright.ir.atomics import combiner_of, identity
from tilewright.ir.buffer import Buffer, Region, round_up
from tilewright.ir.domains import even_share, in_chunks, map_over, new_domain, scratch_for
from tilewright.ir.dtypes import FLOAT32, INT32, DType
from tilewright.ir.expr import Expr, Load
from tilewright.ir.stmt import Stmt
from tilewright.ir.tile_ops import Scan
from tilewright.passes.context import Context
from tilewright.passes.select.vector.extents import with_named_extents, with_part

_Position = tuple[Expr, ...]
_WIDE = 512  # elements across the axis from which one instruction for each position beats doubling


def select_scan(stmt: Scan, context: Context) -> list[Stmt]:
    """Simpler statements for a scan of UB tiles."""
    shape, axis = stmt.src.shape, stmt.axis
    if (named := with_named_extents(stmt, stmt.src, range(len(shape)))) is not None:
        return named
    dtype = _working_type(stmt)
    margin = dtype.per_block if axis == len(shape) - 1 else 0
    sizes = [int(extent.hi) for extent in shape]
    stored = [*sizes[:-1], round_up(sizes[-1], dtype.per_block) + margin]
    room, across = context.scratch_bytes * 8 // 3 // dtype.bits, math.prod(stored) // stored[axis]
    divisible = [at for at, size in enumerate(sizes) if size > 1 and (at < axis or (at > axis and across > room))]
    if divisible and math.prod(stored) > room:
        cut = divisible[0]
        wanted = math.prod(stored) if cut < axis else across
        height = even_share(sizes[cut], stored[cut] * room // wanted, dtype.per_block if cut == len(shape) - 1 else 1)
        if height < sizes[cut]:
            return in_chunks(shape[cut], height, lambda start, count: [with_part(stmt, cut, start, count)])
    is_serial = dtype.bits > 32 or (not margin and across >= _WIDE)
    piece = 1 if is_serial else min(even_share(sizes[axis], room // across - margin, margin or 1), sizes[axis])
    return _Doubling(stmt, dtype, margin if piece > 1 else 0).statements(piece)


def _working_type(stmt: Scan) -> DType:
    """Narrow types are combined in 32 bits, and each result is converted once."""
    src, dst = stmt.src.buffer.dtype, stmt.dst.buffer.dtype
    if src.is_float or dst.is_float:
        return FLOAT32
    widest = max(src, dst, key=lambda dtype: dtype.bits)
    return widest if widest.bits >= 32 else INT32


@dataclass(frozen=True, slots=True)
class _Doubling:
    """The scan on two scratch tiles in turn. Along rows, each row starts with a `margin` that changes no result."""

    stmt: Scan
    dtype: DType
    margin: int

    def statements(self, piece: int) -> list[Stmt]:
        length, neutral = self.stmt.src.shape[self.stmt.axis], identity(combiner_of(self.stmt.op), self.dtype)
        tiles = self._tile(self.margin + piece), self._tile(self.margin + piece)
        body = [self._fill(tile, self.margin, neutral) for tile in tiles if self.margin]
        carry = self._tile(1) if length.hi > piece else None
        if carry:
            body.append(self._fill(carry, 1, neutral))
        return body + in_chunks(length, piece, lambda start, count: self._piece(start, count, *tiles, carry))

    def _piece(self, start: Expr, count: Expr, old: Buffer, new: Buffer, carry: Buffer | None) -> list[Stmt]:
        stmt, axis = self.stmt, self.stmt.axis

        def outside(region: Region, at: _Position) -> Load:
            along = stmt.src.shape[axis] - 1 - (start + at[axis]) if stmt.reverse else start + at[axis]
            return load(region.buffer, region.element(self._moved(at, along)))

        body = [self._map(count, lambda at: (self._element(old, at), cast(outside(stmt.src, at), self.dtype)))]
        for power in range((int(count.hi) - 1).bit_length()):
            body += self._step(new, old, 1 << power, count)
            old, new = new, old

        def result(at: _Position) -> Expr:
            own = self._element(old, at)
            return self._combined(own, load(carry, self._moved(at, ZERO))) if carry else own

        body.append(self._map(count, lambda at: (outside(stmt.dst, at), cast(result(at), stmt.dst.buffer.dtype))))
        if carry:
            body.append(self._map(1, lambda at: (load(carry, at), result(self._moved(at, count - 1)))))
        return body

    def _step(self, new: Buffer, old: Buffer, distance: int, count: Expr) -> list[Stmt]:
        """Instructions write from the start of a block, so a distance of less than one reads into the margin."""
        kept = 0 if distance < self.margin else distance

        def pair(at: _Position) -> tuple[Load, Expr]:
            both = self._combined(self._element(old, at, kept), self._element(old, at, kept - distance))
            return self._element(new, at, kept), both

        unchanged = self._map(minimum(count, kept), lambda at: (self._element(new, at), self._element(old, at)))
        return [unchanged, self._map(count - kept, pair)]

    def _combined(self, a: Expr, b: Expr) -> Expr:
        return op(combiner_of(self.stmt.op), a, b)

    def _moved(self, at: _Position, along: Expr) -> _Position:
        return *at[: self.stmt.axis], along, *at[self.stmt.axis + 1 :]

    def _element(self, tile: Buffer, at: _Position, shift: int = 0) -> Load:
        return load(tile, self._moved(at, at[self.stmt.axis] + self.margin + shift))

    def _tile(self, length: int) -> Buffer:
        domain = new_domain(*self._moved(self.stmt.src.shape, index(length)))
        return scratch_for(domain, self.dtype, "scan").buffer

    def _fill(self, tile: Buffer, length: int, value: Expr) -> Stmt:
        return self._map(length, lambda at: (load(tile, at), value))

    def _map(self, length: Expr | int, assignment: Callable[[_Position], tuple[Load, Expr]]) -> Stmt:
        """A Map over so many positions of the axis, given its target and its value at each point."""
        domain = new_domain(*self._moved(self.stmt.src.shape, index(length)))
        return map_over(domain, *assignment(tuple(domain)))
