"""Decide which kind of core runs each statement."""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cores import cores_in, owner_of
from tilewright.analysis.manual_sync import has_manual_cross_core_sync, orders_cores_by_hand
from tilewright.errors import CompileError
from tilewright.ir.buffer import Core
from tilewright.ir.stmt import (
    Barrier,
    Block,
    Dump,
    Kernel,
    Let,
    Parallel,
    Scope,
    SetCrossFlag,
    SetFlag,
    Stmt,
    Store,
    SyncAll,
    WaitCrossFlag,
    WaitFlag,
)
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import bodies, buffers_in, map_bodies, rewrite, walk
from tilewright.transforms.interleave import interleave


def assign_cores(kernel: Kernel) -> Kernel:
    """Replace scopes by a core on each statement, and put the two cores' work in an order that can run one by one.

    A copy between the cores belongs to the one that it reads from. Scalar work, whole-core barriers and `T.sync_all`
    outside any scope keep no core: they run wherever they are needed.
    """
    scoped = any(isinstance(stmt, Scope) for stmt in walk(kernel.body))
    body = _join_barriers(_place_flags(_flatten_scopes(kernel.body, None)))
    kernel = dataclasses.replace(kernel, body=body)
    return kernel if orders_cores_by_hand(body) else interleave(kernel, scoped)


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
    owner = owner_of(stmt)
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
