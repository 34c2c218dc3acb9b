"""Hand the Cube core the scalars that it needs from UB, which only a Vector core can read.

    n = counts[0]                       n = counts[0] on the Vector cores; workspace[0] = n
    for k in range(n): gemm     ->      n = workspace[0] on the Cube
                                        for k in range(n): gemm

Where the two Vector cores would read different values, the Cube gets the first one's.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from tilewright.analysis.cores import cores_in, needed_scalars
from tilewright.analysis.manual_sync import orders_cores_by_hand
from tilewright.ir.algebra import ZERO, cast, const, equal, load
from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.dtypes import BOOL, INDEX, INT32, INT64
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Assign, Block, Kernel, Let, Stmt, Store
from tilewright.ir.tiles import branch
from tilewright.ir.visit import bodies, head_of, own_loads, parts, rewrite, substitute, walk, with_bodies
from tilewright.passes.context import Context


def share_scalars(kernel: Kernel, context: Context) -> Kernel:
    automatic = context.config.auto_cross_core_sync and not orders_cores_by_hand(kernel.body)
    if not automatic or len(cores_in(kernel.body)) < 2:
        return kernel
    body = rewrite(kernel.body, _named)
    needed = needed_scalars(body, Core.CUBE)

    def handed_over(stmt: Stmt) -> Block | None:
        if not (isinstance(stmt, (Let, Assign)) and stmt.var in needed and _reads_ub(stmt.value)):
            return None
        if isinstance(stmt, Assign) and stmt.core is Core.VECTOR:
            return None
        dtype, span = stmt.var.dtype, stmt.span
        stored = {INDEX: INT64, BOOL: INT32}.get(dtype, dtype)
        version = Buffer.scratch(f"{stmt.var.name}_transfer", (1,), stored, Space.GM, span)
        value = Var(stmt.var.name, dtype, mutable=True)
        send = Store(version, (ZERO,), cast(value, stored), span=span, core=Core.VECTOR)
        return (
            Let(value, const(0, dtype), span=span),
            Assign(value, stmt.value, span=span, core=Core.VECTOR),
            *(branch(equal(kernel.vid, 0), (send,), span=span) if kernel.vid else (send,)),
            Assign(value, cast(load(version, (0,)), dtype), span=span, core=Core.CUBE),
            dataclasses.replace(stmt, value=value),
        )

    return dataclasses.replace(kernel, body=rewrite(body, handed_over))


def _reads_ub(value: Expr) -> bool:
    return any(element.buffer.space is Space.UB for element in value.loads)


def _named(stmt: Stmt) -> Block | None:
    """A statement, loop or branch that may matter to the Cube, after a binding for each element of UB that it reads."""
    if isinstance(stmt, (Let, Assign)) or not own_loads(stmt):
        return None
    if not any(inner.core is Core.CUBE or isinstance(inner, Assign) for inner in walk((stmt,))):
        return None
    names: dict[Any, Var] = {p: Var.like(p, "value") for p in parts(stmt) if isinstance(p, Expr) and _reads_ub(p)}
    bindings = (Let(var, value, span=stmt.span) for value, var in names.items())
    return *bindings, with_bodies(substitute(head_of(stmt), names), bodies(stmt))
