"""Replace each tile operation by the Ascend C calls that do it.

A selector may answer with simpler tile operations among its instructions; those are selected in turn. None of them
emits a flag or an address: memory is planned and synchronisation inserted afterwards, with every call in sight.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

from tilewright.ir.algebra import FALSE, all_of, any_of, less
from tilewright.ir.buffer import Core, Space
from tilewright.ir.instr import Instr
from tilewright.ir.stmt import Block, Copy, Gemm, Kernel, Map, Pipe, Reduce, Stmt, TileCall
from tilewright.ir.tiles import branch
from tilewright.ir.visit import bodies, map_bodies, own_buffers, rewrite
from tilewright.passes.context import Context
from tilewright.passes.select.cube import select_cube_copy, select_cube_fill, select_gemm
from tilewright.passes.select.tile_calls import select_tile_call
from tilewright.passes.select.vector import select_map, select_reduce
from tilewright.passes.select.vector_copy import select_vector_copy

_COPY_PIPES = {Space.GM: Pipe.MTE2, Space.L1: Pipe.MTE1, Space.L0C: Pipe.FIX}


def select_instructions(kernel: Kernel, context: Context) -> Kernel:
    origins = itertools.count(1)

    def select(stmt: Stmt) -> Iterable[Stmt] | None:
        chosen = _select(stmt, context)
        if chosen is None:
            return None
        return tuple(_finished([*_edge_check(stmt), *chosen], stmt, next(origins), context))

    return dataclasses.replace(kernel, body=rewrite(kernel.body, select))


def _select(stmt: Stmt, context: Context) -> list[Stmt] | None:
    match stmt:
        case Map(buffer=buffer) if buffer.space is not Space.UB:
            return select_cube_fill(stmt, context)
        case Copy(dst, src) if Core.CUBE in (dst.buffer.space.core, src.buffer.space.core):
            return select_cube_copy(stmt, context)
        case Map():
            return select_map(stmt, context)
        case Copy():
            return select_vector_copy(stmt, context)
        case Reduce():
            return select_reduce(stmt, context)
        case TileCall():
            return select_tile_call(stmt, context)
        case Gemm():
            return select_gemm(stmt, context)
    return None


def _edge_check(stmt: Stmt) -> Block:
    """A copy that starts before a row's first element would take the end of the row before, so the kernel stops."""
    sides = (stmt.src, stmt.dst) if isinstance(stmt, Copy) else ()
    tensors = [side for side in sides if side.buffer.space is Space.GM and not side.buffer.is_workspace]
    early = any_of(*(less(start, 0) for side in tensors for start in side.starts[1:]))
    moves = (less(0, extent) for side in sides for extent in side.shape)
    return () if early is FALSE else branch(all_of(early, *moves), [Instr("Trap", Pipe.S, ())])


def _finished(chosen: Iterable[Stmt], source: Stmt, origin: int, context: Context) -> Iterator[Stmt]:
    """The statements selected all the way down, each marked with where it came from."""
    expected = _expected_pipe(source)
    for stmt in chosen:
        stmt = dataclasses.replace(stmt, span=stmt.span or source.span, core=None if bodies(stmt) else source.core)
        if isinstance(stmt, Instr):
            yield dataclasses.replace(stmt, origin=origin, hidden=stmt.pipe is not expected)
        elif (further := _select(stmt, context)) is not None:
            yield from _finished(further, source, origin, context)
        else:
            yield map_bodies(stmt, lambda body: _finished(body, source, origin, context))


def _expected_pipe(stmt: Stmt) -> Pipe | None:
    """The pipe that an author who places flags by hand knows this operation to run on, if the author wrote it."""
    if any(not buffer.root.declared and buffer.space.core is Core.CUBE for buffer in own_buffers(stmt)):
        return None
    if isinstance(stmt, Copy):
        return _COPY_PIPES.get(stmt.src.buffer.space) or (Pipe.MTE3 if stmt.dst.buffer.space is Space.GM else Pipe.V)
    return Pipe.M if isinstance(stmt, Gemm) else Pipe.V
