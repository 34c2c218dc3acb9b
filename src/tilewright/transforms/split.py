"""Splitting: find the tiles whose rows are worked on independently, and cut that work down to a band of rows.

Sharing work between two Vector cores or two blocks, and working through a tall tile in strips, are all this. Whether
the bands may run apart as far as GM is concerned is for `dependence.conflict` to say.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tilewright.analysis.liveness import Liveness
from tilewright.ir.algebra import FALSE, ONE, ZERO, as_int, const, load, maximum, minimum
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space, is_on_chip
from tilewright.ir.effects import effects_in, operands_of, own_effects
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.interface import AxisKind, TileOp, TileOperand, Use
from tilewright.ir.stmt import Assign, Block, For, If, Let, Stmt, Store, loop_var
from tilewright.ir.tile_ops import Gemm, Map
from tilewright.ir.visit import (
    bodies,
    bound_in,
    buffers_in,
    map_bodies,
    own_loads,
    substitute,
    transform,
    walk,
)

# The first row and the number of rows of the band, for a tile of so many rows.
Band = Callable[[int], tuple[Expr, int]]


@dataclass
class RowSplit:
    """`axes` gives the row axis of each UB tile that can be cut; `loops` has the variables of the loops over rows."""

    axes: dict[Buffer, int]
    loops: set[Var] = field(default_factory=set)

    @classmethod
    def find(
        cls,
        block: Block,
        liveness: Liveness | None = None,
        *,
        with_matmuls: bool = False,
        whole: Iterable[Buffer] = (),
    ) -> RowSplit:
        """Start from every tile and drop those that some statement needs whole. With `liveness`, try loops too."""
        rows = cls(_candidates(block))
        for operand in (
            each for stmt in walk(block) if with_matmuls and isinstance(stmt, Gemm) for each in operands_of(stmt)
        ):
            if 0 in operand.axes:
                rows.axes[operand.region.buffer] = operand.region.kept[operand.axes.index(0)]
        rows._drop(part for buffer in buffers_in(block) if buffer.base for part in (buffer, buffer.root))
        rows._drop([*whole, *(buffer for buffer in rows.axes if buffer.space is Space.GM)])
        while True:
            count, rows.loops = len(rows.axes), set()
            rows._check(block, liveness)
            if len(rows.axes) == count:
                return rows

    def height(self, buffer: Buffer) -> int:
        return buffer.dims[self.axes[buffer]]

    def rows_of(self, stmt: Stmt) -> int | None:
        """The height that a statement is cut along, or None if it is not cut."""
        if isinstance(stmt, For):
            return as_int(stmt.stop) if stmt.var in self.loops else None
        leader = self._leader(stmt)
        return self.height(leader.region.buffer) if leader else None

    def restrict(self, block: Block, band: Band, uncut: Callable[[Stmt], Iterable[Stmt]]) -> Block:
        """Each statement that can be cut, over its band alone; each other one as `uncut` gives it."""
        result: list[Stmt] = []
        for stmt in block:
            if height := self.rows_of(stmt):
                result.append(self._restricted(stmt, *band(height)))
            elif bodies(stmt):
                result.append(map_bodies(stmt, lambda body: self.restrict(body, band, uncut)))
            else:
                result += uncut(stmt)
        return tuple(result)

    def shrunk(self, buffer: Buffer, band: Band) -> Buffer:
        axis = self.axes[buffer]
        shape = (*buffer.shape[:axis], const(band(self.height(buffer))[1]), *buffer.shape[axis + 1 :])
        return dataclasses.replace(buffer, shape=shape)

    def localise(self, block: Block, band: Band, shrunk: Mapping[Buffer, Buffer]) -> Block:
        """Move restricted statements onto tiles that hold only the band."""

        def moved(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
            axis = self.axes[buffer]
            return (*indices[:axis], indices[axis] - band(self.height(buffer))[0], *indices[axis + 1 :])

        def rule(node: Any) -> Any:
            if getattr(node, "buffer", None) not in shrunk:
                return None
            buffer = node.buffer
            if isinstance(node, Region):
                starts = moved(buffer, node.starts)
                axes = (Axis(start, axis.extent, axis.step) for start, axis in zip(starts, node.axes, strict=True))
                return Region(shrunk[buffer], tuple(axes))
            if isinstance(node, Load):
                return load(shrunk[buffer], moved(buffer, node.indices))
            return dataclasses.replace(node, buffer=shrunk[buffer], indices=moved(buffer, node.indices))

        return transform(block, rule)

    def _restricted(self, stmt: Stmt, first: Expr, count: int) -> Stmt:
        if isinstance(stmt, For):
            row = loop_var(stmt.var.name, count)
            body = substitute(stmt.body, {stmt.var: row + first})
            return dataclasses.replace(stmt, var=row, stop=_share(stmt.stop, first, count), body=body)
        leader = self._leader(stmt)
        axis = self._row_axis(leader) if leader else None
        assert isinstance(stmt, TileOp) and axis is not None
        return band_of(stmt, axis, first, count)

    def _row_axis(self, operand: TileOperand) -> int | None:
        """The iteration axis that runs down the rows of an operand's tile, from the first."""
        region, at = operand.region, self.axes.get(operand.region.buffer)
        if at is None or at not in region.kept or region.axes[at].start is not ZERO or region.axes[at].step != 1:
            return None
        return operand.axes[region.kept.index(at)]

    def _leader(self, stmt: Stmt) -> TileOperand | None:
        """The operand whose rows an operation is cut along: its result, or its source if the result goes to GM."""
        if not isinstance(stmt, TileOp):
            return None
        operands = operands_of(stmt)
        leader = operands[0] if operands[-1].region.buffer.space is Space.GM else operands[-1]
        axis = self._row_axis(leader)
        return leader if axis is not None and stmt.axis_kinds()[axis] is AxisKind.PARALLEL else None

    def _drop(self, buffers: Iterable[Buffer]) -> None:
        for buffer in list(buffers):
            self.axes.pop(buffer, None)

    def _check(self, block: Block, liveness: Liveness | None) -> None:
        """Drop the tiles that some statement of the block needs whole."""
        for stmt in block:
            if not isinstance(stmt, Map):
                self._drop(element.buffer for element in own_loads(stmt))
            if isinstance(stmt, TileOp):
                leader, operands = self._leader(stmt), operands_of(stmt)
                results = (it for it in operands if it.use is not Use.READ and is_on_chip(it.region.buffer))
                if not all(self._follows(each, leader) for each in results):  # one that stays whole needs every row
                    leader = None
                self._drop(each.region.buffer for each in operands if not self._follows(each, leader))
            elif liveness and isinstance(stmt, For) and self._is_row_loop(stmt, liveness):
                self.loops.add(stmt.var)
                self._drop(e.buffer for e in effects_in(stmt.body) if not self._at_row(e.region, stmt))
            elif bodies(stmt):
                for body in bodies(stmt):
                    self._check(body, liveness)
            else:
                self._drop(effect.buffer for effect in own_effects(stmt))

    def _follows(self, operand: TileOperand, leader: TileOperand | None) -> bool:
        """Whether an operand's rows line up with the leader's."""
        if leader is None or self._row_axis(operand) != self._row_axis(leader):
            return False
        return self.height(operand.region.buffer) == self.height(leader.region.buffer)

    def _at_row(self, region: Region, loop: For) -> bool:
        if region.buffer not in self.axes or self.height(region.buffer) != as_int(loop.stop):
            return False
        axis = region.axes[self.axes[region.buffer]]
        return axis.start is loop.var and axis.extent in (None, ONE)

    def _is_row_loop(self, loop: For, liveness: Liveness) -> bool:
        """Whether each iteration works on its own row of the tiles, with its own temporaries. GM is checked later."""
        if loop.start is not ZERO or loop.done is not FALSE or as_int(loop.stop) is None:
            return False
        local = set(bound_in(loop.body))
        for stmt in walk(loop.body):
            known = isinstance(stmt, (For, If, Let, Store, TileOp))
            if (stmt.core is Core.CUBE and not bodies(stmt)) or not (
                known or (isinstance(stmt, Assign) and stmt.var in local)
            ):
                return False
        effects = [effect for effect in effects_in(loop.body) if effect.buffer.space is Space.UB]
        shared = {e.buffer for e in effects if e.writes and not liveness.is_private(e.buffer, loop)}
        by_row = [self._at_row(effect.region, loop) for effect in effects]
        return any(by_row) and all(fits for fits, e in zip(by_row, effects, strict=True) if e.buffer in shared)


def band_of(stmt: TileOp, axis: int, first: Expr, count: int) -> TileOp:
    """An operation over at most `count` positions of an axis, from `first` on."""
    return stmt.part(axis, first, lambda extent: _share(extent, first, count))


def _share(extent: Expr, first: Expr, count: int) -> Expr:
    return maximum(minimum(extent - first, count), 0)


def _candidates(block: Block) -> dict[Buffer, int]:
    """Each UB tile's first axis of more than one row, passing over leading axes that are only ever indexed."""
    buffers = [buffer for buffer in buffers_in(block) if buffer.space is Space.UB]
    swept = {
        (e.buffer, at) for e in effects_in(block) for at, a in enumerate(e.region.axes) if a.extent not in (None, ONE)
    }
    found = {}
    for buffer in buffers:
        rank = len(buffer.shape)
        axes = [at for at, size in enumerate(buffer.dims) if size > 1 and (at >= rank - 2 or (buffer, at) in swept)]
        if axes:
            found[buffer] = axes[0]
    return found
