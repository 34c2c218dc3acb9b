"""Find the work whose rows are independent, and cut it down to a band of rows.

Sharing work between two Vector cores or two blocks, and working through a tall tile in strips, are all this.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tilewright.ir.algebra import FALSE, ONE, ZERO, as_int, const, load, maximum, minimum
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space
from tilewright.ir.effects import effects_in, own_effects
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.overlap import any_may_overlap
from tilewright.ir.stmt import Assign, Block, Copy, For, Gemm, If, Let, Map, Reduce, Stmt, Store, TileCall, loop_var
from tilewright.ir.visit import (
    bodies,
    bound_in,
    buffers_in,
    map_bodies,
    own_loads,
    parts,
    substitute,
    transform,
    walk,
)
from tilewright.passes.liveness import Liveness

# The first row and the number of rows of the band, for a tile of so many rows.
Band = Callable[[int], tuple[Expr, int]]


@dataclass
class Rows:
    """`axes` gives the row axis of each UB tile that can be cut; `loops` holds the ids of the loops over rows."""

    axes: dict[Buffer, int]
    loops: set[int] = field(default_factory=set)

    @classmethod
    def find(
        cls,
        block: Block,
        liveness: Liveness | None = None,
        *,
        with_products: bool = False,
        whole: Iterable[Buffer] = (),
    ) -> Rows:
        """Start from every tile and drop those that some statement needs whole. With `liveness`, try loops too."""
        rows = cls(_candidates(block))
        for gemm in (stmt for stmt in walk(block) if with_products and isinstance(stmt, Gemm)):
            rows.axes.update({gemm.c.buffer: gemm.c.kept[0], gemm.a.buffer: gemm.a.kept[gemm.transpose_a]})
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
        match stmt:
            case For():
                return as_int(stmt.stop) if id(stmt) in self.loops else None
            case Map(buffer=buffer):
                tiles = [buffer]
            case Copy(dst, src) | Reduce(_, dst, src):
                tiles = [dst.buffer, src.buffer]
            case Gemm(c):
                tiles = [c.buffer]
            case _:
                return None
        return next((self.height(tile) for tile in tiles if tile in self.axes), None)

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
        def share(extent: Expr) -> Expr:
            return maximum(minimum(extent - first, count), 0)

        def cut(region: Region, dimension: int) -> Region:
            return region.part(dimension, first, share(region.shape[dimension]))

        if isinstance(stmt, For):
            row = loop_var(stmt.var.name, count)
            body = substitute(stmt.body, {stmt.var: row + first})
            return dataclasses.replace(stmt, var=row, stop=share(stmt.stop), body=body)
        if isinstance(stmt, Map):
            old = stmt.indices[self.axes[stmt.buffer]]
            assert isinstance(old, Var)
            row, at = loop_var(old.name, count), stmt.vars.index(old)
            indices, value = substitute((stmt.indices, stmt.value), {old: row + first})
            variables = (*stmt.vars[:at], row, *stmt.vars[at + 1 :])
            extents = (*stmt.extents[:at], share(stmt.extents[at]), *stmt.extents[at + 1 :])
            return dataclasses.replace(stmt, vars=variables, extents=extents, indices=indices, value=value)
        if isinstance(stmt, Gemm):
            return dataclasses.replace(stmt, c=cut(stmt.c, 0), a=cut(stmt.a, stmt.transpose_a))
        assert isinstance(stmt, (Copy, Reduce))
        dimensions = self._dimensions(stmt)
        assert dimensions is not None
        return dataclasses.replace(stmt, dst=cut(stmt.dst, dimensions[0]), src=cut(stmt.src, dimensions[1]))

    def _dimension(self, region: Region) -> int | None:
        """The dimension of a region that runs down its tile's rows from the first."""
        at = self.axes.get(region.buffer)
        if at is None or at not in region.kept or region.axes[at].start is not ZERO or region.axes[at].step != 1:
            return None
        return region.kept.index(at)

    def _dimensions(self, stmt: Copy | Reduce) -> tuple[int, int] | None:
        """The row dimension of the destination and the one of the source that lines up with it."""
        sources = list(range(len(stmt.src.shape)))
        if isinstance(stmt, Reduce):
            del sources[stmt.axis]
        elif stmt.transpose:
            sources[-2:] = sources[:-3:-1]
        if len(sources) != len(stmt.dst.shape):
            return None
        if (dimension := self._dimension(stmt.dst)) is not None:
            return dimension, sources[dimension]
        dimension = self._dimension(stmt.src)
        if stmt.dst.buffer.space is Space.GM and dimension is not None and dimension in sources:
            return sources.index(dimension), dimension
        return None

    def _drop(self, buffers: Iterable[Buffer]) -> None:
        for buffer in list(buffers):
            self.axes.pop(buffer, None)

    def _check(self, block: Block, liveness: Liveness | None) -> None:
        for stmt in block:
            if isinstance(stmt, Map):
                self._check_map(stmt)
                continue
            self._drop(element.buffer for element in own_loads(stmt))
            if isinstance(stmt, (Copy, Reduce)):
                self._check_regions(stmt)
            elif isinstance(stmt, Gemm):
                self._drop(e.buffer for e in own_effects(stmt) if e.region is not stmt.c and e.region is not stmt.a)
                lined_up = (self._dimension(stmt.c), self._dimension(stmt.a)) == (0, stmt.transpose_a)
                if not lined_up or stmt.a is stmt.b or self.height(stmt.c.buffer) != self.height(stmt.a.buffer):
                    self._drop([stmt.c.buffer, stmt.a.buffer])
            elif liveness and isinstance(stmt, For) and self._is_row_loop(stmt, liveness):
                self.loops.add(id(stmt))
                self._drop(e.buffer for e in effects_in(stmt.body) if not self._at_row(e.region, stmt))
            elif bodies(stmt):
                for body in bodies(stmt):
                    self._check(body, liveness)
            else:
                self._drop(effect.buffer for effect in own_effects(stmt))

    def _check_map(self, stmt: Map) -> None:
        row = stmt.indices[self.axes[stmt.buffer]] if stmt.buffer in self.axes else None
        if row not in stmt.vars:
            self._drop([stmt.buffer])
        height = self.rows_of(stmt)
        self._drop(
            element.buffer
            for element in own_loads(stmt)
            if element.buffer in self.axes
            and (element.indices[self.axes[element.buffer]] is not row or self.height(element.buffer) != height)
        )

    def _check_regions(self, stmt: Copy | Reduce) -> None:
        if self._dimension(stmt.dst) is None:
            self._drop([stmt.dst.buffer])
        dimensions = self._dimensions(stmt)
        if dimensions is None:
            self._drop([stmt.dst.buffer, stmt.src.buffer])
        elif self._dimension(stmt.src) != dimensions[1] or self.height(stmt.src.buffer) != self.rows_of(stmt):
            self._drop([stmt.src.buffer])

    def _at_row(self, region: Region, loop: For) -> bool:
        if region.buffer not in self.axes or self.height(region.buffer) != as_int(loop.stop):
            return False
        axis = region.axes[self.axes[region.buffer]]
        return axis.start is loop.var and axis.extent in (None, ONE)

    def _is_row_loop(self, loop: For, liveness: Liveness) -> bool:
        """Whether each trip works on its own row of the tiles, with temporaries of its own. GM is checked later."""
        if loop.start is not ZERO or loop.done is not FALSE or as_int(loop.stop) is None:
            return False
        local = set(bound_in(loop.body))
        for stmt in walk(loop.body):
            known = isinstance(stmt, (For, If, Let, Map, Copy, Reduce, Store, TileCall))
            if stmt.core is Core.CUBE or not (known or (isinstance(stmt, Assign) and stmt.var in local)):
                return False
        effects = [effect for effect in effects_in(loop.body) if effect.buffer.space is Space.UB]
        shared = {e.buffer for e in effects if e.writes and not liveness.is_private(e.buffer, loop)}
        by_row = [self._at_row(effect.region, loop) for effect in effects]
        return any(by_row) and all(fits for fits, e in zip(by_row, effects, strict=True) if e.buffer in shared)


def _candidates(block: Block) -> dict[Buffer, int]:
    """Each UB tile's first axis of more than one row; an axis before the last two that is only indexed holds slots."""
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


def halves_meet(block: Block, which: Var, apart_from: Core | None) -> bool:
    """Whether one half may write GM that the other touches; nothing would order the two. One core may be left out."""
    local = set(bound_in(block))
    stand_ins: dict[object, Var] = {}

    def as_seen_by(half: Expr, region: Region) -> Region:
        """Each half has variables of its own. Like ones get one stand-in, so that like loops give one region."""
        named = {var for part in parts(region) if isinstance(part, Expr) for var in part.variables if var in local}
        mapping = {}
        for place, var in enumerate(sorted(named, key=lambda var: var.order)):
            stand_in = Var(var.name, var.dtype, var.lo, var.hi, var.divisor, mutable=var.mutable)
            key = (half, place, var.dtype, var.lo, var.hi, var.divisor, var.mutable)
            mapping[var] = stand_ins.setdefault(key, stand_in)
        return substitute(region, mapping)

    first: dict[tuple[Buffer, str], set[Region]] = {}
    second: dict[tuple[Buffer, str], set[Region]] = {}
    for half, found in ((ZERO, first), (ONE, second)):
        for region, kind in _gm_accesses(substitute(block, {which: half}), apart_from):
            found.setdefault((region.buffer.root, kind), set()).add(as_seen_by(half, region))
    moving = set(stand_ins.values())
    return any(
        any_may_overlap(regions, second.get((buffer, other), ()), moving)
        for (buffer, kind), regions in first.items()
        for other in ("read", "write", "add")
        if kind == "write" or kind != other
    )


def _gm_accesses(block: Block, apart_from: Core | None) -> Iterator[tuple[Region, str]]:
    pending = list(block)
    while pending:
        stmt = pending.pop()
        if not (isinstance(stmt, If) and stmt.condition is FALSE):
            pending += itertools.chain(*bodies(stmt))
        for effect in own_effects(stmt) if not (apart_from and stmt.core is apart_from) else ():
            if effect.buffer.space is Space.GM:
                adds = isinstance(stmt, Copy) and stmt.atomic
                yield effect.region, "add" if adds else "write" if effect.writes else "read"
