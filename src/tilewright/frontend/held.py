"""Numbers that are kept in a Python list, tuple or dict hold the value that they had when they were put there."""

from __future__ import annotations

from typing import Any

from tilewright.frontend.builder import Builder
from tilewright.frontend.scalars import Scalar, Variable
from tilewright.frontend.tiles import Element
from tilewright.ir.algebra import load
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, Let
from tilewright.ir.visit import own_variables, rewrite, walk


def held(value: Any, builder: Builder) -> Any:
    """The value with its reads done now. A variable stays itself, and an element still serves as a corner."""

    def now(expr: Expr) -> Expr:
        result = builder.snapshot(expr, "held")
        if isinstance(result, Var) and result is not expr:
            builder.held.add(result)
        return result

    if type(value) in (list, tuple, dict):
        old = list(value.values() if isinstance(value, dict) else value)
        new = [held(item, builder) for item in old]
        if all(a is b for a, b in zip(old, new, strict=True)):
            return value
        return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)
    if not isinstance(value, Scalar) or isinstance(value, Variable) or value.expr.is_pure:
        return value
    if isinstance(value, Element):
        return Element(load(value.place.buffer, [now(at) for at in value.place.indices]), now(value.expr))
    return Scalar(now(value.expr))


def without_unused(body: Block, variables: set[Var]) -> Block:
    """An element that served only as a corner is not read, which in the Cube's memories it could not be."""
    if not variables:
        return body
    used: set[Var] = set()
    for stmt in reversed(list(walk(body))):
        if not (isinstance(stmt, Let) and stmt.var in variables and stmt.var not in used):
            used |= own_variables(stmt)
    return rewrite(body, lambda stmt: () if isinstance(stmt, Let) and stmt.var not in used else None)
