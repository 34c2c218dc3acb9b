"""Take each core's own program out of the kernel: its statements, with the control flow and scalars that they need."""

from __future__ import annotations

import dataclasses
from typing import Any

from tilewright.errors import CompileError
from tilewright.ir.algebra import FALSE, TRUE, ZERO
from tilewright.ir.buffer import Core, Space
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Assign, Block, For, If, Kernel, Let, Print, Scope, Stmt, Store
from tilewright.ir.visit import (
    bodies,
    head_of,
    own_loads,
    own_variables,
    parts,
    rewrite,
    substitute,
    walk,
    with_bodies,
)
from tilewright.passes.context import Context
from tilewright.passes.cores import cores_in
from tilewright.passes.map_blocks import uses_cube_group


def needed_scalars(block: Block, core: Core) -> set[Var]:
    """The variables that one core's work depends on, through values and through control flow."""
    needed: set[Var] = set()
    sources: dict[Var, set[Var]] = {}

    def visit(statements: Block, control: set[Var]) -> None:
        for stmt in statements:
            if isinstance(stmt, (Let, Assign)):
                if stmt.core in (None, core) or isinstance(stmt, Let):
                    sources.setdefault(stmt.var, set()).update(stmt.value.variables, control)
            elif bodies(stmt):
                for body in bodies(stmt):
                    visit(body, control | own_variables(stmt))
            elif stmt.core in (None, core):
                needed.update(own_variables(stmt), control)

    visit(block, set())
    pending = list(needed)
    while pending:
        more = sources.get(pending.pop(), set()) - needed
        needed |= more
        pending += more
    return needed


def active_cores(kernel: Kernel) -> list[Core]:
    """The kinds of core that the launch has."""
    cores = cores_in(stmt for stmt in walk(kernel.body) if not isinstance(stmt, (Let, Assign)) and not bodies(stmt))
    return [core for core in Core if core in cores] or [Core.VECTOR]


def isolate_loads(kernel: Kernel, context: Context) -> Kernel:
    """Give each read of an element a statement of its own on each core that needs it, so that it can be waited for."""

    def isolate(stmt: Stmt) -> Block | None:
        if isinstance(stmt, (Let, Assign, Store)) or not own_loads(stmt):
            return None
        values: dict[Any, Var] = {p: Var.like(p, "value") for p in parts(stmt) if isinstance(p, Expr) and p.loads}
        reads = (Let(var, value, span=stmt.span, core=stmt.core) for value, var in values.items())
        return *reads, with_bodies(substitute(head_of(stmt), values), bodies(stmt))

    cores = active_cores(kernel)
    body = rewrite(kernel.body, isolate)
    body = rewrite(
        body, lambda s: dataclasses.replace(s, core=cores[-1]) if isinstance(s, Print) and not s.core else None
    )
    needed = {core: needed_scalars(body, core) for core in cores}

    def tag(stmt: Stmt) -> Stmt | Block | None:
        if not isinstance(stmt, (Let, Assign)):
            return None
        users = [c for c in cores if stmt.var in needed[c] and (isinstance(stmt, Let) or stmt.core in (None, c))]
        tile = next((element.buffer for element in own_loads(stmt) if element.buffer.space is not Space.GM), None)
        if tile and Core.CUBE in users:
            raise CompileError(
                f"the Cube core's work depends on this element of `{tile.name}`, which only a Vector core can read",
                stmt.span,
                "Read the value from a tensor in global memory instead.",
            )
        return dataclasses.replace(stmt, core=users[0] if len(users) == 1 else None) if users else ()

    return dataclasses.replace(kernel, body=rewrite(body, tag))


def split_cores(kernel: Kernel, context: Context) -> Kernel:
    """The body becomes one `Scope` for each kind of core in the launch."""
    cores = list(Core) if uses_cube_group(kernel) and Core.CUBE not in active_cores(kernel) else active_cores(kernel)
    scopes = []
    for core in cores:
        one_core = kernel.vid and core is Core.CUBE
        body = substitute(kernel.body, {kernel.vid: ZERO}) if one_core else kernel.body
        scopes.append(Scope(_projected(body, core, needed_scalars(body, core)), core=core))
    return dataclasses.replace(kernel, body=tuple(scopes))


def _projected(block: Block, core: Core, needed: set[Var]) -> Block:
    def keep(stmt: Stmt) -> Block | None:
        if isinstance(stmt, If) and stmt.condition in (TRUE, FALSE):
            return stmt.then if stmt.condition is TRUE else stmt.otherwise
        if isinstance(stmt, (If, For)):
            works = any(not isinstance(inner, Let) for body in bodies(stmt) for inner in body)
            return None if works else ()
        if isinstance(stmt, Let):
            return None if stmt.var in needed else ()
        unused = isinstance(stmt, Assign) and stmt.var not in needed
        return () if unused or stmt.core not in (None, core) else None

    return rewrite(block, keep)
