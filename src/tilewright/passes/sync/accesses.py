"""The physical bytes that statements touch, and on which pipe."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.errors import Span
from tilewright.ir.algebra import ONE, as_int, ceildiv, const, terms_of
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.instr import Instr, Operand
from tilewright.ir.interface import Use
from tilewright.ir.overlap import may_overlap, reach, regions_may_overlap, widen, widen_region
from tilewright.ir.stmt import Dump, For, Pipe, Stmt, Store
from tilewright.ir.visit import own_loads, substitute

_ANYWHERE = (const(-(1 << 60)), const(1 << 61))


class Queue(NamedTuple):
    """One pipe of one kind of core."""

    core: Core
    pipe: Pipe


@dataclass(frozen=True, slots=True)
class Access:
    """`size` bytes from `start` in a buffer; with a `pitch`, only the first `run` bytes of every `pitch`.

    If it is known which `version` of the buffer it is in, it stays inside that one, however far the range reaches.

    Seen from outside the loops and branches that hold it, it is already ordered before all later work of the queues in
    `after`, and after all earlier work of those in `before`. `streams` names, by their counters, the loops in which its
    address depends on the counter alone; such a loop orders it against its like across all the times it is entered.
    """

    queue: Queue
    buffer: Buffer
    writes: bool
    start: Expr
    size: Expr
    pitch: int = 0
    run: int = 0
    region: Region | None = None
    version: Expr | None = None
    chained: str = ""
    origin: int = dataclasses.field(default=0, compare=False)
    hidden: bool = False
    span: Span | None = dataclasses.field(default=None, compare=False)
    after: frozenset[Queue] = frozenset()
    before: frozenset[Queue] = frozenset()
    streams: frozenset[Var] = frozenset()

    @property
    def memory(self) -> Space | Buffer:
        """Accesses to different memories never meet; each tensor in GM counts as one."""
        return self.buffer if self.buffer.space is Space.GM else self.buffer.space

    @property
    def variables(self) -> frozenset[Var]:
        in_region = (
            v
            for axis in (self.region.axes if self.region else ())
            for v in axis.start.variables | reach(axis).variables
        )
        return self.start.variables.union(self.size.variables, in_region)

    def widened(self, variables: Collection[Var]) -> Access:
        """An access that holds this one for all values of the variables and of memory."""
        start, size = widen(self.start, self.size, variables) or _ANYWHERE
        region = self.region and widen_region(self.region, variables)
        version = self.version if self.version and self.version.variables.isdisjoint(variables) else None
        if version and start is _ANYWHERE[0]:
            start, size = version * self.buffer.version_bytes, const(self.buffer.version_bytes)
        if (start, size, region, version) == (self.start, self.size, self.region, self.version):
            return self
        rows_only = self.pitch and (self.start - start).divisor % self.pitch == 0
        pitch = self.pitch if rows_only else 0
        return dataclasses.replace(self, start=start, size=size, region=region, pitch=pitch, version=version)

    def in_turn(self, loop: For) -> Access:
        """A tile whose versions rotate with a loop is ordered by version alone, whatever part each iteration takes."""
        return self.widened((loop.var,)) if self.version and loop.counter in self.version.variables else self

    def substituted(self, mapping: Mapping[Any, Expr]) -> Access:
        used = {var: mapping[var] for var in self.variables if var in mapping}
        if not used:
            return self
        start, size, region, version = substitute((self.start, self.size, self.region, self.version), used)
        return dataclasses.replace(self, start=start, size=size, region=region, version=version)


def extent_of(access: Access) -> tuple[float, float]:
    """Its first byte in its memory and its end, for any values of the variables. Tiles stay within their own bytes."""
    first, end, address = access.start.lo, access.start.hi + access.size.hi, access.buffer.address
    if address is None:
        return first, end
    return address + max(first, 0), address + min(end, access.buffer.size_bytes)


def overlap(a: Access, b: Access) -> bool:
    if a.region and b.region and not regions_may_overlap(a.region, b.region):
        return False
    if a.buffer is b.buffer and a.start is b.start:
        return a.size.hi > 0 and b.size.hi > 0
    if a.buffer is b.buffer and a.version and b.version and not may_overlap(a.version, ONE, b.version, ONE):
        return False
    other = b.start + ((b.buffer.address or 0) - (a.buffer.address or 0))
    if a.pitch and a.pitch == b.pitch:
        column = (other - a.start) % a.pitch
        if column.lo >= a.run and column.hi + b.run <= a.pitch:
            return False
    return may_overlap(a.start, a.size, other, b.size)


def accesses_of(stmt: Stmt, cores: Collection[Core]) -> list[Access]:
    """What a statement itself touches."""
    found: list[Access] = []
    for core in [stmt.core] if stmt.core else cores:
        if isinstance(stmt, Instr):
            queue = Queue(core, stmt.pipe)
            found += [_access(queue, operand, stmt) for operand in sorted(stmt.operands, key=lambda o: o.use.value)]
            if stmt.opcode.starts_on_scalar:
                found.append(dataclasses.replace(found[-1], queue=Queue(core, Pipe.S), after=frozenset((queue,))))
            continue
        elements = [(element.buffer, element.indices, Use.READ) for element in own_loads(stmt)]
        elements += [(stmt.buffer, stmt.indices, Use.WRITE)] if isinstance(stmt, Store) else []
        for buffer, indices, use in elements:
            region = Region(buffer, tuple(map(Axis, indices))) if buffer.space is Space.GM and not buffer.base else None
            element = Operand(buffer, buffer.dtype, use, buffer.position(indices), ONE, region=region)
            found.append(_access(Queue(core, Pipe.S), element, stmt))
        if isinstance(stmt, Dump):
            shown = stmt.src.buffer
            found.append(Access(Queue(core, Pipe.S), shown.root, False, *_ANYWHERE, span=stmt.span))
    return [access.widened(()) for access in found]


def _access(queue: Queue, operand: Operand, stmt: Stmt) -> Access:
    bits, root = operand.dtype.bits, operand.buffer.root
    start, size = operand.offset * bits // 8, ceildiv(operand.offset * bits % 8 + operand.reach * bits, 8)
    if root.space is not Space.GM or root.is_workspace:  # a tail counts as a whole tile, the same in every iteration
        size = const(min(size.hi, root.version_bytes))
    pitch, version = as_int(operand.pitch) or 0, _version_at(start, root)
    strided = operand.rows is not ONE and operand.length.hi < pitch and bits >= 8
    if operand.pitch.lo < 0:
        start, size, strided = *_ANYWHERE, False
    access = Access(
        queue,
        root,
        Use.WRITE in operand.use,
        start,
        size,
        region=None if root.is_workspace else operand.region,
        version=version,
        span=stmt.span,
    )
    if strided:
        access = dataclasses.replace(access, pitch=pitch * bits // 8, run=int(operand.length.hi) * bits // 8)
    if isinstance(stmt, Instr):
        chained = stmt.chained if root.space is (Space.GM if stmt.pipe is Pipe.MTE3 else Space.L0C) else ""
        access = dataclasses.replace(access, chained=chained, origin=stmt.origin, hidden=stmt.hidden)
    return access


def _version_at(start: Expr, buffer: Buffer) -> Expr | None:
    """The term of an offset that chooses among a buffer's versions."""
    for term, scale in terms_of(start)[0].items() if buffer.versions > 1 else ():
        if scale == buffer.version_bytes and isinstance(term, Op) and term.name == "floormod" and term.is_pure:
            return term if as_int(term.args[1]) == buffer.versions else None
    return None
