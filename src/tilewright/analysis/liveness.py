"""Which buffers hold a value that is still to be read: the analysis behind reuse, rotation and cross-core transfers."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from tilewright.ir.algebra import FALSE, ONE, TRUE, ZERO, all_of, negate, stride_of
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.effects import own_effects, written_in
from tilewright.ir.expr import Expr, Var
from tilewright.ir.overlap import contains, reach, share_memory, widen_region
from tilewright.ir.stmt import Block, For, If, Kernel, Parallel, Stmt
from tilewright.ir.tile_ops import TileCall
from tilewright.ir.visit import bodies, bound_in, buffers_in, substitute, walk

MAX_REGIONS = 16  # of one buffer; beyond it, reads count as the whole buffer and older writes are forgotten

Facts = dict[Buffer, list[tuple[Region, Expr]]]


@dataclass(slots=True)
class Flow:
    """What some code reads before it has written it, and what it writes; each with the condition under which."""

    exposed: Facts = field(default_factory=dict)
    defined: Facts = field(default_factory=dict)

    def covers(self, region: Region, when: Expr = TRUE) -> bool:
        writes = self.defined.get(region.buffer.root, ())
        return any(condition in (TRUE, when) and contains(written, region) for written, condition in writes)

    def read(self, region: Region, when: Expr) -> None:
        if when is not FALSE and not self.covers(region, when):
            reads = self.exposed.setdefault(region.buffer.root, [])
            if len(reads) >= MAX_REGIONS:
                reads[:] = [(region.buffer.root.whole(), TRUE)]
            elif (region, when) not in reads:
                reads.append((region, when))

    def write(self, region: Region, when: Expr) -> None:
        if when is FALSE or not when.is_pure or self.covers(region, when):
            return
        writes = self.defined.setdefault(region.buffer.root, [])
        for earlier, condition in writes:
            if condition is when and (joined := _joined(earlier, region)):
                region = joined
        writes[:] = [*writes[-MAX_REGIONS:], (region, when)]

    def then(self, later: Flow, when: Expr = TRUE) -> None:
        """Append code that runs where `when` holds."""
        for region, condition in _all(later.exposed):
            self.read(region, all_of(when, condition))
        for region, condition in _all(later.defined):
            self.write(region, all_of(when, condition))


@dataclass(frozen=True, slots=True)
class _Buffers:
    """A set as the bits of a number, since each statement has one and they may be large."""

    bits: int
    places: dict[Buffer, int]

    def __contains__(self, buffer: object) -> bool:
        return isinstance(buffer, Buffer) and buffer in self.places and bool(self.bits >> self.places[buffer] & 1)


class Liveness:
    """The flows of one kernel's statements, each worked out once."""

    def __init__(self, kernel: Kernel) -> None:
        self._vid, self._body = kernel.vid, kernel.body
        self._places: dict[Buffer, int] = {}
        self._live_after: dict[int, int] = {}
        self._carried: dict[int, frozenset[Buffer]] = {}
        self._flows: dict[int, tuple[Stmt, Flow]] = {}
        writers: dict[Buffer, list[Stmt]] = {}
        for stmt in walk(kernel.body):
            for effect in own_effects(stmt):
                if effect.writes:
                    writers.setdefault(effect.buffer, []).append(stmt)
        # A TileCall may leave part of its output unwritten. If every write to a tile is the same call, that part is
        # always the same and never holds anything, so the call counts as writing all of its output.
        self._whole_outputs = {
            buffer
            for buffer, (first, *others) in writers.items()
            if isinstance(first, TileCall)
            and not any(isinstance(param, Expr) and (param.variables or param.loads) for param in first.params)
            and all(isinstance(o, TileCall) and (o.name, o.params) == (first.name, first.params) for o in others)
        }

    def flow(self, block: Iterable[Stmt]) -> Flow:
        total = Flow()
        for stmt in block:
            total.then(self.of(stmt))
        return total

    def of(self, stmt: Stmt) -> Flow:
        if id(stmt) not in self._flows:
            self._flows[id(stmt)] = (stmt, self._work_out(stmt))
        return self._flows[id(stmt)][1]

    def live_after(self, stmt: Stmt) -> Container[Buffer]:
        """The buffers whose contents may be read once the statement is done."""
        return _Buffers(self._bits_after(stmt), self._places)

    def live_at_end_of(self, stmt: Stmt) -> Container[Buffer]:
        """The buffers that are live at the end of a block directly inside `stmt`."""
        return _Buffers(self._bits_at_end_of(stmt), self._places)

    def is_private(self, buffer: Buffer, loop: For) -> bool:
        """Whether what each iteration puts in a buffer matters to that iteration alone."""
        return buffer not in self.live_after(loop) and buffer not in self.carried(loop)

    def aliased(self) -> set[Buffer]:
        """The tiles that are pinned over each other so that what is written to one may be read through the other."""
        pinned = dict.fromkeys(tile.root for tile in buffers_in(self._body) if tile.root.address is not None)
        over = {a: others for a in pinned if (others := [b for b in pinned if b is not a and share_memory(a, b)])}
        if not over:
            return set()
        pairs = [(a, b) for a in over.keys() & self.flow(self._body).exposed.keys() for b in over[a]]
        for stmt in walk(self._body):
            written = (effect.buffer for effect in own_effects(stmt) if effect.writes)
            pairs += [(a, b) for a in written for b in over.get(a, ()) if b in self.live_after(stmt)]
        return {tile for pair in pairs for tile in pair}

    def _bits(self, buffers: Iterable[Buffer]) -> int:
        return sum(1 << self._places.setdefault(buffer, len(self._places)) for buffer in buffers)

    def _bits_after(self, stmt: Stmt) -> int:
        if not self._live_after:
            self._note_live(self._body, 0)
        return self._live_after[id(stmt)]

    def _bits_at_end_of(self, stmt: Stmt) -> int:
        return self._bits_after(stmt) | self._bits(self.carried(stmt) if isinstance(stmt, For) else ())

    def _note_live(self, block: Block, live: int) -> None:
        for stmt in reversed(block):
            self._live_after[id(stmt)] = self._live_after.get(id(stmt), 0) | live
            for body in bodies(stmt):
                self._note_live(body, self._bits_at_end_of(stmt))
            flow = self.of(stmt)
            dead = self._bits(buffer for buffer in flow.defined if flow.covers(buffer.whole()))
            live = live & ~dead | self._bits(flow.exposed)

    def carried(self, loop: For) -> frozenset[Buffer]:
        """The buffers in which an iteration may read what was there before it."""
        if id(loop) not in self._carried:
            self._carried[id(loop)] = frozenset(() if loop.kind == "blocks" else self.flow(loop.body).exposed)
        return self._carried[id(loop)]

    def _work_out(self, stmt: Stmt) -> Flow:
        flow = Flow()
        for effect in own_effects(stmt):
            if not effect.writes:
                flow.read(effect.region, effect.when)
            elif effect.exact or effect.buffer in self._whole_outputs:
                flow.write(self._by_both_cores(effect.region), TRUE)
        if isinstance(stmt, For):
            self._add_loop(flow, stmt)
        elif isinstance(stmt, If):
            self._add_branches(flow, stmt)
        elif isinstance(stmt, Parallel):
            nest: Block = stmt.body
            for var, extent in reversed(list(zip(stmt.vars, stmt.extents, strict=True))):
                nest = (For(var, ZERO, extent, nest),)
            flow.then(self.flow(nest))
        else:
            for body in bodies(stmt):
                flow.then(self.flow(body))
        return flow

    def _by_both_cores(self, region: Region) -> Region:
        """What the two Vector cores write between them, in a memory that they share."""
        shared = region.buffer.space in (Space.GM, Space.L1)
        return (self._vid and shared and _tiled(region, self._vid, ZERO, ONE + 1)) or region

    def _add_branches(self, flow: Flow, branch: If) -> None:
        then, otherwise = self.flow(branch.then), self.flow(branch.otherwise)
        flow.then(then, branch.condition)
        flow.then(otherwise, negate(branch.condition))
        for region, when in _all(then.defined):
            if when is TRUE and otherwise.covers(region):
                flow.write(region, TRUE)

    def _add_loop(self, flow: Flow, loop: For) -> None:
        body, inner = self.flow(loop.body), {loop.var, *bound_in(loop.body)}
        at_first = {loop.var: loop.start}

        def outside(value: Expr, otherwise: Expr) -> Expr:
            return value if inner.isdisjoint(value.variables) else otherwise

        first = Flow()
        for region, when in _all(body.defined):
            if widen_region(region, inner) == region:
                first.write(region, outside(substitute(when, at_first), FALSE))
        for region, when in _all(body.exposed):
            swept = _tiled(region, loop.var, loop.start, loop.stop - loop.start) if loop.stop.is_pure else None
            wide = widen_region(swept or region, inner)
            flow.read(wide, outside(substitute(when, at_first) if first.covers(wide) else when, TRUE))
        for tile in written_in(loop.body) if loop.kind == "pieces" else ():
            flow.write(tile.whole(), TRUE)
        if loop.iterations.lo >= 1:
            flow.then(first)
        if loop.done is FALSE:
            for region, when in _all(body.defined):
                swept = _tiled(region, loop.var, loop.start, loop.stop - loop.start)
                if swept and widen_region(swept, inner) == swept:
                    flow.write(self._by_both_cores(swept), outside(when, FALSE))


def _all(facts: Facts) -> list[tuple[Region, Expr]]:
    return [fact for listed in facts.values() for fact in listed]


def _with_axis(region: Region, at: int, axis: Axis) -> Region:
    return dataclasses.replace(region, axes=(*region.axes[:at], axis, *region.axes[at + 1 :]))


def _tiled(region: Region, var: Var, first: Expr, count: Expr) -> Region | None:
    """The region that `count` values of `var` fill, if each one's region starts where the last one's ends."""
    moving = [at for at, axis in enumerate(region.axes) if var in axis.start.variables | reach(axis).variables]
    if len(moving) != 1:
        return None
    axis = region.axes[moving[0]]
    if axis.step != 1 or stride_of(axis.start, var) is not reach(axis):
        return None
    return _with_axis(region, moving[0], Axis(substitute(axis.start, {var: first}), reach(axis) * count))


def _joined(a: Region, b: Region) -> Region | None:
    """The union of two regions that lie end to end."""
    differing = [at for at, (x, y) in enumerate(zip(a.axes, b.axes, strict=False)) if x != y]
    if a.buffer is not b.buffer or len(differing) != 1:
        return None
    (at,) = differing
    for x, y in ((a.axes[at], b.axes[at]), (b.axes[at], a.axes[at])):
        if x.step == y.step == 1 and x.start + reach(x) is y.start:
            return _with_axis(a, at, Axis(x.start, reach(x) + reach(y)))
    return None
