"""Give each read of an element a statement of its own on each core that needs it, so that it can be waited for."""

from __future__ import annotations

import dataclasses
from typing import Any

from tilewright.analysis.cores import active_cores, needed_scalars
from tilewright.errors import CompileError
from tilewright.ir.buffer import Core, Space
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.stmt import Assign, Block, Kernel, Let, Print, Stmt, Store
from tilewright.ir.visit import bodies, head_of, own_loads, parts, rewrite, substitute, with_bodies
from tilewright.passes.context import Context


def isolate_loads(kernel: Kernel, context: Context) -> Kernel:
    def isolate(stmt: Stmt) -> Block | None:
        if isinstance(stmt, (Let, Assign, Store)) or not own_loads(stmt):
            return None
        values: dict[Any, Var] = {}
        reads = []
        for read in _reads(stmt):
            value, values[read] = substitute(read, values), Var.like(read, "value")
            reads.append(Let(values[read], value, span=stmt.span, core=stmt.core))
        return *reads, with_bodies(substitute(head_of(stmt), values), bodies(stmt))

    cores = active_cores(kernel)
    body = rewrite(kernel.body, isolate)
    body = rewrite(
        body, lambda s: dataclasses.replace(s, core=cores[-1]) if isinstance(s, Print) and not s.core else None
    )
    needed = {core: needed_scalars(body, core) for core in cores}

    def tag(stmt: Stmt) -> Stmt | Block | None:
        if not isinstance(stmt, (Let, Assign)):
            is_empty = bodies(stmt) and not any(bodies(stmt))  # so no core works out its condition or bounds
            return () if is_empty else None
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


def _reads(stmt: Stmt) -> list[Expr]:
    """The elements that a statement reads, each once. One that it may not need comes with the choice around it."""
    found: dict[Expr, bool] = {}

    def visit(value: Expr) -> None:
        if value in found or not value.loads:
            return
        chooses = isinstance(value, Op) and value.name in ("select", "and", "or")
        is_guarded = chooses and any(operand.loads for operand in value.operands[1:])
        for operand in value.operands[:1] if is_guarded else value.operands:
            visit(operand)
        found[value] = is_guarded or isinstance(value, Load)

    for part in parts(stmt):
        if isinstance(part, Expr):
            visit(part)
    return [value for value, is_read in found.items() if is_read]
