"""Replace each tile operation by the Ascend C calls that do it.

A selector may answer with simpler tile operations among its instructions; those are selected in turn. None of them
emits a flag or an address: memory is planned and synchronisation inserted afterwards, with every call in sight.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tilewright.errors import CompileError
from tilewright.ir.algebra import all_of, any_of, less, negate
from tilewright.ir.buffer import Core, Space
from tilewright.ir.conditions import Conditions, conjuncts
from tilewright.ir.edges import early_dimensions
from tilewright.ir.expr import Expr
from tilewright.ir.instr import Instr
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Block, For, Freedom, If, Kernel, Pipe, Stmt, Stop
from tilewright.ir.tile_ops import Copy, Fixpipe, Gemm, Handover, Map, OperandLoad, Reduce, Scan, Sort, TileCall
from tilewright.ir.tiles import branch
from tilewright.ir.visit import bodies, map_bodies, own_buffers, substitute, walk, with_bodies
from tilewright.passes.context import Context
from tilewright.passes.select.cube import select_cube_copy, select_cube_fill, select_gemm
from tilewright.passes.select.edges import from_the_edge, starts_early
from tilewright.passes.select.handovers import lay_out_handovers, select_handover
from tilewright.passes.select.registers import as_function, use_registers
from tilewright.passes.select.tile_calls import select_tile_call
from tilewright.passes.select.vector import select_map, select_reduce, select_scan, select_sort
from tilewright.passes.select.vector.tables import Table, Tables
from tilewright.passes.select.vector_copy import select_vector_copy

_Hoist = Callable[[Table, Stmt], bool]
_COPY_PIPES = {Space.GM: Pipe.MTE2, Space.L1: Pipe.MTE1, Space.L0C: Pipe.FIX}


def select_instructions(kernel: Kernel, context: Context) -> Kernel:
    origins, tables, prologue = itertools.count(1), Tables(), list[Stmt]()
    kernel = use_registers(lay_out_handovers(kernel, context), context, origins)
    in_loops = {id(inner) for loop in walk(kernel.body) if isinstance(loop, For) for inner in walk(loop.body)}

    def hoisted(table: Table, source: Stmt) -> bool:
        """Whether a table is made at the start of the kernel."""
        if Freedom.PIPES not in kernel.freedom or id(source) not in in_loops:
            return False
        if tables.has(table):
            return True
        if is_kept := tables.keeps(table):
            prologue.extend(_finished([table], source, next(origins), context, lambda *_: False))
        return is_kept

    def select(block: Block, known: Conditions) -> Iterator[Stmt]:
        """`known` holds all through the block."""
        for stmt in block:
            if isinstance(stmt, If):
                arms = ((stmt.then, stmt.condition), (stmt.otherwise, negate(stmt.condition)))
                yield with_bodies(stmt, (select(arm, _also(known, holds)) for arm, holds in arms))
            elif (chosen := _select(stmt, context)) is None:
                yield map_bodies(stmt, lambda body: select(body, known))
            else:
                yield from _clipped(chosen, stmt, known, next(origins), context, hoisted)

    body = tuple(select(kernel.body, ()))
    return dataclasses.replace(kernel, body=(*prologue, *substitute(body, tables.twins)))


def _also(known: Conditions, condition: Expr) -> Conditions:
    return (*known, *(part for part in conjuncts(condition) if part.is_pure))


def _clipped(
    chosen: list[Stmt], stmt: Stmt, known: Conditions, origin: int, context: Context, hoisted: _Hoist
) -> Block:
    """The instructions for a statement, with another way for a copy that starts before its tensor."""
    usual = tuple(_finished(chosen, stmt, origin, context, hoisted))
    if not (isinstance(stmt, Copy) and (dimensions := early_dimensions(stmt, known))):
        return usual
    quiet = dataclasses.replace(context, warnings=[])

    def early(dimensions: list[int]) -> Block:
        """The Cube may be able to leave out first rows, though not first columns."""
        try:
            return tuple(_finished(from_the_edge(stmt, dimensions), stmt, origin, quiet, lambda *_: False))
        except CompileError:
            reason = "it starts at a negative index, at which the Cube cannot cut it; copy through a tile in UB instead"
            moves = all_of(*(less(0, extent) for extent in (*stmt.dst.shape, *stmt.src.shape)))
            stop = branch(moves, [Stop(reason, span=stmt.span, core=stmt.core)], usual, stmt.span)
        *others, last = dimensions
        return branch(starts_early(stmt, [last])[0], stop, early(others), stmt.span) if others else stop

    return branch(any_of(*starts_early(stmt, dimensions)), early(dimensions), usual, stmt.span)


def _select_map(stmt: Map, context: Context) -> list[Stmt]:
    return (select_map if stmt.buffer.space is Space.UB else select_cube_fill)(stmt, context)


def _select_copy(stmt: Copy, context: Context) -> list[Stmt]:
    on_cube = Core.CUBE in (stmt.dst.buffer.space.core, stmt.src.buffer.space.core)
    return (select_cube_copy if on_cube else select_vector_copy)(stmt, context)


SELECTORS: dict[type, Callable[[Any, Context], list[Stmt]]] = {
    Map: _select_map,
    Table: select_map,
    Copy: _select_copy,
    Fixpipe: _select_copy,
    OperandLoad: _select_copy,
    Handover: select_handover,
    Gemm: select_gemm,
    Reduce: select_reduce,
    Scan: select_scan,
    Sort: select_sort,
    TileCall: select_tile_call,
}


def _select(stmt: Stmt, context: Context) -> list[Stmt] | None:
    return SELECTORS[type(stmt)](stmt, context) if isinstance(stmt, TileOp) else None


def _finished(chosen: Iterable[Stmt], source: Stmt, origin: int, context: Context, hoisted: _Hoist) -> Iterator[Stmt]:
    """The statements selected all the way down, each marked with where it came from."""
    expected = _expected_pipe(source)
    for stmt in chosen:
        stmt = dataclasses.replace(stmt, span=stmt.span or source.span, core=None if bodies(stmt) else source.core)
        if isinstance(stmt, Instr):
            yield dataclasses.replace(stmt, origin=origin, hidden=stmt.pipe is not expected)
        elif isinstance(stmt, Table) and hoisted(stmt, source):
            continue
        elif (further := as_function(stmt, context) or _select(stmt, context)) is not None:
            yield from _finished(further, source, origin, context, hoisted)
        else:
            yield map_bodies(stmt, lambda body: _finished(body, source, origin, context, hoisted))


def _expected_pipe(stmt: Stmt) -> Pipe | None:
    """The pipe that an author who places flags by hand knows this operation to run on, if the author wrote it."""
    if any(not buffer.root.declared and buffer.space.core is Core.CUBE for buffer in own_buffers(stmt)):
        return None
    if isinstance(stmt, Copy):
        return _COPY_PIPES.get(stmt.src.buffer.space) or (Pipe.MTE3 if stmt.dst.buffer.space is Space.GM else Pipe.V)
    return Pipe.M if isinstance(stmt, Gemm) else Pipe.V
