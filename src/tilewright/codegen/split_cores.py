"""Take each core's own program out of the kernel: its statements, with the control flow and scalars that they need."""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cores import active_cores, needed_scalars, uses_cube_group
from tilewright.ir.algebra import FALSE, TRUE, ZERO
from tilewright.ir.buffer import Core
from tilewright.ir.stmt import Assign, Block, For, If, Kernel, Let, Scope, Stmt
from tilewright.ir.visit import (
    bodies,
    rewrite,
    substitute,
)


def split_cores(kernel: Kernel) -> Kernel:
    """The body becomes one `Scope` for each kind of core in the launch."""
    cores = list(Core) if uses_cube_group(kernel) and Core.CUBE not in active_cores(kernel) else active_cores(kernel)
    scopes = []
    for core in cores:
        one_core = kernel.vid and core is Core.CUBE
        body = substitute(kernel.body, {kernel.vid: ZERO}) if one_core else kernel.body
        body = _projected(body, core)  # and again, for the scalars that only a branch which is now gone needed
        scopes.append(Scope(_projected(body, core), core=core))
    return dataclasses.replace(kernel, body=tuple(scopes))


def _is_same_either_way(branch: If) -> bool:
    """So it is for a core that only passes flags there. It must not work out the condition: the scalars behind that
    are kept up to date, and their reads are waited for, only on the core that has the work.
    """
    return tuple(stmt for stmt in branch.then if not isinstance(stmt, Let)) == branch.otherwise


def _projected(block: Block, core: Core) -> Block:
    needed = needed_scalars(block, core)

    def keep(stmt: Stmt) -> Block | None:
        if isinstance(stmt, If) and stmt.condition in (TRUE, FALSE):
            return stmt.then if stmt.condition is TRUE else stmt.otherwise
        if isinstance(stmt, If) and _is_same_either_way(stmt):
            return stmt.otherwise
        if isinstance(stmt, (If, For)):
            works = any(not isinstance(inner, Let) for body in bodies(stmt) for inner in body)
            return None if works else ()
        if isinstance(stmt, Let):
            return None if stmt.var in needed else ()
        unused = isinstance(stmt, Assign) and stmt.var not in needed
        return () if unused or stmt.core not in (None, core) else None

    return rewrite(block, keep)
