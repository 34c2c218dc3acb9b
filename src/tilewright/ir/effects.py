"""What a statement reads and writes, as regions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilewright.ir.algebra import TRUE, load
from tilewright.ir.atomics import Atomic
from tilewright.ir.buffer import Axis, Buffer, Region
from tilewright.ir.expr import Expr, Load
from tilewright.ir.instr import Instr
from tilewright.ir.interface import TileOp, TileOperand, Use
from tilewright.ir.stmt import (
    Assign,
    Barrier,
    Break,
    Continue,
    Dump,
    For,
    If,
    Let,
    Parallel,
    Phase,
    Print,
    Scope,
    SetCrossFlag,
    SetFlag,
    Stmt,
    Stop,
    Store,
    SyncAll,
    SyncGrid,
    ThreadBlock,
    WaitCrossFlag,
    WaitFlag,
    While,
    WithVersions,
)
from tilewright.ir.threads import SyncThreads
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import once_per_statement, own_loads, walk


@dataclass(frozen=True, slots=True)
class Effect:
    """A region that holds all that is touched. An `exact` write leaves nothing of the region's old contents."""

    region: Region
    writes: bool = False
    exact: bool = False
    when: Expr = TRUE  # for a read

    @property
    def buffer(self) -> Buffer:
        return self.region.buffer.root


def own_effects(stmt: Stmt) -> list[Effect]:
    """The reads, then the writes, of a statement itself. A write that takes in the old contents is a read as well."""
    return list(_effects(stmt))


# These touch memory only through the elements that their expressions read.
_SCALAR_ONLY = (
    For,
    While,
    Break,
    Continue,
    If,
    Scope,
    WithVersions,
    Parallel,
    Phase,
    ThreadBlock,
    Let,
    Assign,
    Print,
    Stop,
)
_SYNCHRONISING = (SetFlag, WaitFlag, Barrier, SetCrossFlag, WaitCrossFlag, SyncAll, SyncGrid, SyncThreads)


@once_per_statement
def operands_of(stmt: Stmt) -> tuple[TileOperand, ...]:
    """An operation's operands, worked out once. Other statements have none."""
    return stmt.operands() if isinstance(stmt, TileOp) else ()


@once_per_statement
def _effects(stmt: Stmt) -> list[Effect]:
    reads = [] if isinstance(stmt, Map) else [Effect(point(element)) for element in own_loads(stmt)]
    if isinstance(stmt, TileOp):
        operands = operands_of(stmt)
        reads += [Effect(each.region, when=each.when) for each in operands if Use.READ in each.use]
        return reads + [Effect(each.region, True, each.exact) for each in operands if Use.WRITE in each.use]
    if isinstance(stmt, Atomic):
        written = [] if stmt.combine == "load" else [stmt.target]
        written += [stmt.previous] if isinstance(stmt.previous, Load) else []
        return [*reads, Effect(point(stmt.target)), *(Effect(point(each), True) for each in written)]
    if isinstance(stmt, Store):
        return [*reads, Effect(point(load(stmt.buffer, stmt.indices)), True, exact=True)]
    if isinstance(stmt, Dump):
        return [*reads, Effect(stmt.src.buffer.whole())]
    if isinstance(stmt, Instr):
        touched = [(each.region or each.buffer.whole(), each.use) for each in stmt.operands]
        reads += [Effect(region) for region, use in touched if Use.READ in use]
        return reads + [Effect(region, True) for region, use in touched if Use.WRITE in use or stmt.opcode.flushes]
    if not isinstance(stmt, _SCALAR_ONLY + _SYNCHRONISING):
        raise TypeError(f"the effects of {type(stmt).__name__} are not known")
    return reads


def point(element: Load) -> Region:
    return Region(element.buffer, tuple(map(Axis, element.indices)))


def effects_in(block: Iterable[Stmt]) -> Iterator[Effect]:
    """The effects of all statements in a block, in terms of the variables in scope where each stands."""
    for stmt in walk(block):
        yield from _effects(stmt)


def written_in(block: Iterable[Stmt]) -> set[Buffer]:
    return {effect.buffer for effect in effects_in(block) if effect.writes}


def accesses(block: Iterable[Stmt]) -> tuple[list[Load], list[Load]]:
    """The elements that a block's expressions read, and those that its Maps and stores write."""
    stmts = list(walk(block))
    writes = [load(stmt.buffer, stmt.indices) for stmt in stmts if isinstance(stmt, (Store, Map))]
    return [element for stmt in stmts for element in own_loads(stmt)], writes
