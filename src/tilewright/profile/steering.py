"""Whether data decides what a kernel does, or only the values that it computes.

In the second case its instructions are the same for any data, so it can be timed with none.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from tilewright.ir.algebra import ZERO
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.stmt import Assign, Dump, Kernel, Let, Print, Stmt, Store
from tilewright.ir.tile_ops import Copy, Map, TileCall
from tilewright.ir.visit import parts, subexpressions, walk


def steered_by_data(kernel: Kernel) -> Stmt | None:
    """A statement in which data gives an address, an extent, a condition or a divisor, if there is one."""
    statements = list(walk(kernel.body))
    from_data: set[Var] = set()

    def is_data(value: Expr) -> bool:
        return bool(value.loads or value.variables & from_data)

    bindings = [stmt for stmt in statements if isinstance(stmt, Let | Assign)]
    while found := {stmt.var for stmt in bindings if is_data(stmt.value)} - from_data:
        from_data |= found
    return next((stmt for stmt in statements if any(map(is_data, _steering(stmt)))), None)


def _steering(stmt: Stmt) -> Iterator[Expr]:
    yield from (part for part in parts(_without_values(stmt)) if isinstance(part, Expr))
    for whole in parts(stmt):
        for part in subexpressions(whole) if isinstance(whole, Expr) else ():
            if isinstance(part, Load):
                yield from part.indices
            elif isinstance(part, Op) and not part.dtype.is_float and ("div" in part.name or "mod" in part.name):
                yield part.args[-1]


def _without_values(stmt: Stmt) -> Stmt | tuple[()]:
    """The statement less the expressions that are only stored, computed with or printed."""
    match stmt:
        case Let() | Assign() | Print() | Dump():
            return ()
        case Store() | Map():
            return dataclasses.replace(stmt, value=ZERO)
        case Copy():
            return dataclasses.replace(stmt, pad=None, scale=None if isinstance(stmt.scale, Expr) else stmt.scale)
        case TileCall():
            counts = tuple(param for param in stmt.params if isinstance(param, Expr) and not param.dtype.is_float)
            return dataclasses.replace(stmt, params=counts)
    return stmt
