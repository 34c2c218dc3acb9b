"""Decide which kind of core runs each statement."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable

from tilewright.errors import CompileError
from tilewright.ir.algebra import equal, maximum, minimum
from tilewright.ir.buffer import Core, Space
from tilewright.ir.expr import Const, Var
from tilewright.ir.stmt import (
    Barrier,
    Block,
    Copy,
    Dump,
    Gemm,
    Kernel,
    Let,
    Map,
    Parallel,
    Pipe,
    Reduce,
    Scope,
    SetCrossFlag,
    SetFlag,
    Stmt,
    Store,
    SyncAll,
    TileCall,
    WaitCrossFlag,
    WaitFlag,
)
from tilewright.ir.tiles import branch
from tilewright.ir.visit import bodies, buffers_in, map_bodies, rewrite, walk
from tilewright.passes.interleave import interleave

_PIPE_OWNERS = {
    Pipe.V: Core.VECTOR,
    Pipe.MTE3: Core.VECTOR,
    Pipe.M: Core.CUBE,
    Pipe.MTE1: Core.CUBE,
    Pipe.FIX: Core.CUBE,
}
_CROSS_CORE = (SetCrossFlag, WaitCrossFlag, SyncAll)


def has_manual_cross_core_sync(block: Iterable[Stmt]) -> bool:
    return any(isinstance(stmt, _CROSS_CORE) for stmt in walk(block))


def has_manual_hand_offs(block: Iterable[Stmt]) -> bool:
    """Whether the author orders one kind of core against the other, so that program order between them means nothing.

    A grid-wide barrier that both kinds of core reach at one place in the program does not count.
    """
    return any(isinstance(stmt, _CROSS_CORE) and stmt.core for stmt in walk(block))


def has_manual_sync(block: Iterable[Stmt]) -> bool:
    return any(isinstance(stmt, (SetFlag, WaitFlag, Barrier, *_CROSS_CORE)) for stmt in walk(block))


def cores_in(block: Iterable[Stmt]) -> set[Core]:
    return {stmt.core for stmt in walk(block) if stmt.core}


def assign_cores(kernel: Kernel) -> Kernel:
    """Replace scopes by a core on each statement, and put the two cores' work in an order that can run one by one.

    A copy between the cores belongs to the one that it reads from. Scalar work, whole-core barriers and `T.sync_all`
    outside any scope keep no core: they run wherever they are needed.
    """
    scoped = any(isinstance(stmt, Scope) for stmt in walk(kernel.body))
    body = _join_barriers(_place_flags(_flatten_scopes(kernel.body, None)))
    kernel = dataclasses.replace(kernel, body=body)
    return kernel if has_manual_hand_offs(body) else interleave(kernel, scoped)


def _join_barriers(block: Block) -> Block:
    """Where each core's scope has its own `T.sync_all`, make one barrier of each pair, with both cores' work around it.

    That needs every statement among them to belong to one core, or to be a binding that can go first.
    """
    block = tuple(map_bodies(stmt, _join_barriers) for stmt in block)
    halves = [at for at, stmt in enumerate(block) if isinstance(stmt, SyncAll) and stmt.core]
    if not halves or any(isinstance(stmt, (SetCrossFlag, WaitCrossFlag)) for stmt in walk(block)):
        return block
    passed = dict.fromkeys(Core, 0)  # barriers that each core has behind it
    phases: list[list[Stmt]] = [[] for _ in range(len(halves) + 1)]
    barriers: dict[int, Stmt] = {}
    for stmt in block[halves[0] : halves[-1] + 1]:
        cores = cores_in((stmt,))
        if isinstance(stmt, SyncAll) and stmt.core:
            barriers[passed[stmt.core]] = dataclasses.replace(stmt, core=None)
            passed[stmt.core] += 1
        elif len(cores) == 1 and not has_manual_cross_core_sync((stmt,)):
            phases[passed[cores.pop()]].append(stmt)
        elif isinstance(stmt, Let) and stmt.value.is_pure and not cores:
            phases[0].append(stmt)
        else:
            return block
    if passed[Core.CUBE] != passed[Core.VECTOR]:
        return block
    joined = [stmt for at, phase in enumerate(phases) for stmt in (*phase, *filter(None, [barriers.get(at)]))]
    return (*block[: halves[0]], *joined, *block[halves[-1] + 1 :])


def retag_cores(kernel: Kernel) -> Kernel:
    """Bring the cores up to date on a kernel whose operations have been moved between memories."""

    def tag(stmt: Stmt) -> Stmt | Block | None:
        core = _owner(stmt)
        if core is None and isinstance(stmt, (Store, Copy, Dump)):
            core = stmt.core or Core.VECTOR
        if kernel.vid and (stmt.core, core) == (Core.CUBE, Core.VECTOR) and isinstance(stmt, Copy):
            if stmt.dst.buffer.space is Space.GM and not stmt.dst.buffer.is_workspace:
                return _stored_once(dataclasses.replace(stmt, core=core), kernel.vid)
        return dataclasses.replace(stmt, core=core) if core and core is not stmt.core else None

    return dataclasses.replace(kernel, body=rewrite(kernel.body, tag))


def _stored_once(store: Copy, vid: Var) -> Block:
    """A store of the Cube's that has passed to the Vector cores. Each takes half the rows, as authors divide them."""
    rows = store.src.shape[0].hi
    if store.transpose or math.isinf(rows):
        return branch(equal(vid, 0), (store,), span=store.span)
    half = -(-int(rows) // 2)
    dst, src = (
        side.part(0, vid * half, maximum(minimum(side.shape[0] - vid * half, half), 0))
        for side in (store.dst, store.src)
    )
    return (dataclasses.replace(store, dst=dst, src=src),)


def _owner(stmt: Stmt) -> Core | None:
    """The core that a statement's operands tie it to."""
    match stmt:
        case Copy(dst, src):
            return src.buffer.space.core or dst.buffer.space.core
        case Gemm():
            return Core.CUBE
        case Map(_, _, buffer, _, Const()):
            return buffer.space.core
        case Map() | Reduce() | TileCall():
            return Core.VECTOR
        case Store(buffer):
            on_chip = buffer.space is not Space.GM or any(b.space is not Space.GM for b in buffers_in((stmt,)))
            return Core.VECTOR if on_chip else None
        case Parallel():
            owners = {buffer.space.core for buffer in buffers_in((stmt,))} - {None}
            return Core.CUBE if owners == {Core.CUBE} else Core.VECTOR if owners else None
        case Dump(src):
            return src.buffer.space.core
        case SetFlag(src_pipe, dst_pipe) | WaitFlag(src_pipe, dst_pipe):
            return _PIPE_OWNERS.get(src_pipe) or _PIPE_OWNERS.get(dst_pipe)
        case Barrier(pipe) | SetCrossFlag(pipe):
            return _PIPE_OWNERS.get(pipe)
    return None


def _flatten_scopes(block: Block, scope: Core | None) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Scope):
            if scope in (None, stmt.core):  # a scope inside the other core's scope runs nowhere
                result += _flatten_scopes(stmt.body, stmt.core)
        elif bodies(stmt) and not isinstance(stmt, Parallel):
            result.append(map_bodies(stmt, lambda body: _flatten_scopes(body, scope)))
        else:
            result += _tagged(stmt, scope)
    return tuple(result)


def _tagged(stmt: Stmt, scope: Core | None) -> Block:
    owner = _owner(stmt)
    if scope and owner and owner is not scope:
        crosses = isinstance(stmt, (Copy, Parallel)) and any(b.space.core is scope for b in buffers_in((stmt,)))
        if isinstance(stmt, (Barrier, SetFlag, WaitFlag)):
            return ()  # it names a pipe that this core lacks, so it orders nothing
        if not crosses:
            raise CompileError(
                f"this runs on the {owner.value} core, but it stands in a scope for the {scope.value} core",
                stmt.span,
                f'Move it to `T.Scope("{owner.value[0]}")`, or leave the scopes out and let the compiler place it.',
            )
    core = owner or scope or (Core.VECTOR if isinstance(stmt, (Store, Copy, Parallel, Dump)) else None)
    return (dataclasses.replace(stmt, core=core),)


def _place_flags(block: Block) -> Block:
    """A flag whose pipes say nothing of its core goes with the operation before it, or else with the first one."""
    last = next((stmt.core for stmt in walk(block) if stmt.core), Core.VECTOR)

    def place(stmt: Stmt) -> Stmt | None:
        nonlocal last
        if stmt.core and not isinstance(stmt, (Barrier, SetFlag, WaitFlag)):
            last = stmt.core
        elif not stmt.core and isinstance(stmt, (SetFlag, WaitFlag, SetCrossFlag, WaitCrossFlag)):
            return dataclasses.replace(stmt, core=last)
        return None

    return rewrite(block, place)
