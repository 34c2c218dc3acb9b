"""What is known of the magnitudes in whole tiles, statement by statement."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from tilewright.ir.buffer import Buffer
from tilewright.ir.effects import own_effects
from tilewright.ir.expr import Const, Expr, Load, Op
from tilewright.ir.floats import is_never_subnormal
from tilewright.ir.stmt import Stmt
from tilewright.ir.tile_ops import Map, Reduce


@dataclass
class Magnitudes:
    """What is known of the values in whole tiles, at one place in the program.

    It follows a softmax far enough to see that its denominator is at least 1: the row's maximum is taken off, which
    leaves a 0 in each row, whose exponential is 1.
    """

    normal: set[Buffer] = field(default_factory=set)  # no element is subnormal
    lowest: set[Buffer] = field(default_factory=set)  # every element is minus infinity
    maxima: dict[Buffer, Buffer] = field(default_factory=dict)  # holds the maximum of each row of that tile
    peaks: dict[Buffer, int] = field(default_factory=dict)  # the greatest element of each row

    def copy(self) -> Magnitudes:
        return Magnitudes(set(self.normal), set(self.lowest), dict(self.maxima), dict(self.peaks))

    def is_normal(self, value: Expr) -> bool:
        return is_never_subnormal(value, lambda element: element.buffer in self.normal)

    def forget(self, tiles: set[Buffer]) -> None:
        self.normal -= tiles
        self.lowest -= tiles
        self.maxima = {tile: rows for tile, rows in self.maxima.items() if tiles.isdisjoint((tile, rows))}
        self.peaks = {tile: peak for tile, peak in self.peaks.items() if tile not in tiles}

    def note(self, stmt: Stmt, hidden: set[Buffer]) -> None:
        """Take in what a statement writes."""
        effects = own_effects(stmt)
        before = self.copy() if isinstance(stmt, (Map, Reduce)) else self
        self.forget({effect.buffer for effect in effects if effect.writes})
        if any(effect.buffer in hidden for effect in effects):
            return
        if isinstance(stmt, Map) and effects[-1].exact and effects[-1].region == stmt.buffer.whole():
            self._note_map(stmt, before)
        elif isinstance(stmt, Reduce) and _reduces_whole_rows(stmt):
            rows, result = stmt.src.buffer, stmt.dst.buffer
            if stmt.op == "max" and (not stmt.merge or result in before.lowest):
                self.maxima[result] = rows
            if stmt.op == "sum" and not stmt.merge and before.peaks.get(rows) == 1:
                self.normal.add(result)

    def _note_map(self, stmt: Map, before: Magnitudes) -> None:
        if before.is_normal(stmt.value):
            self.normal.add(stmt.buffer)
        if isinstance(stmt.value, Const) and stmt.value.value == -math.inf:
            self.lowest.add(stmt.buffer)
        if (peak := before._peak(stmt.value, stmt)) is not None:
            self.peaks[stmt.buffer] = peak

    def _peak(self, value: Expr, stmt: Map) -> int | None:
        """The greatest that a Map's value is along each row, if that is known. A row with a NaN has none."""
        match value:
            case Load(tile, indices) if indices == stmt.indices and tile.shape == stmt.buffer.shape:
                return self.peaks.get(tile)
            case Op("sub", (Load(rows, indices), Load(maxima, at))) if self.maxima.get(maxima) is rows:
                in_step = indices == stmt.indices and rows.shape == stmt.buffer.shape
                return 0 if in_step and at[: len(indices) - 1] == indices[:-1] else None
            case Op("mul", (shifted, Const(factor))) | Op("mul", (Const(factor), shifted)) if factor > 0:
                return 0 if self._peak(shifted, stmt) == 0 else None
            case Op("exp" | "exp2", (shifted,)):
                return 1 if self._peak(shifted, stmt) == 0 else None
        return None


def _reduces_whole_rows(stmt: Reduce) -> bool:
    src, dst = stmt.src, stmt.dst
    is_whole = src == src.buffer.whole() and math.prod(dst.buffer.dims) == math.prod(src.buffer.dims[:-1])
    return is_whole and stmt.axis == len(src.shape) - 1 and dst.buffer.dtype is src.buffer.dtype
