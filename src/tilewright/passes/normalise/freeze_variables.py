"""Give the tile operations fixed values in place of integer variables, which the index algebra cannot reason about.

    first = ...; first := ...                    first = ...; first := ...; first.1 = first
    for k in range(n):                  ->       for k in range(n):
        copy(a, A[first]); first += 64               copy(a, A[first.1 + k * 64])
                                                 first := first.1 + n * 64

A variable is read once before each statement that does not change it. One that a loop only steps by a fixed amount
becomes a function of the loop's own variable.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter

from tilewright.ir.algebra import FALSE, cast, index, terms_of
from tilewright.ir.dtypes import INDEX, INT32, INT64
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Assign, Block, For, If, Kernel, Let, Parallel, Stmt
from tilewright.ir.visit import bound_in, map_bodies, own_variables, substitute, walk
from tilewright.passes.context import Context

_LONGEST_STEP = 2**20  # a larger one may be meant to wrap, as in a hash


def freeze_variables(kernel: Kernel, context: Context) -> Kernel:
    setters = [stmt for stmt in walk(kernel.body) if isinstance(stmt, (Let, Assign)) and stmt.var.mutable]
    integers = {stmt.var for stmt in setters if stmt.var.dtype in (INDEX, INT32, INT64)}
    integers -= {stmt.var for stmt in setters if stmt.core}  # each kind of core has its own value of these
    return dataclasses.replace(kernel, body=_frozen(kernel.body, integers, {})) if integers else kernel


def _frozen(block: Block, integers: set[Var], at_entry: dict[Var, Expr]) -> Block:
    """`at_entry` has the fixed values that some variables are known to hold."""
    result, snapshots = list[Stmt](), dict(at_entry)
    for stmt in block:
        assigned = Counter(inner.var for inner in walk((stmt,)) if isinstance(inner, Assign))
        users = [inner for inner in walk((stmt,)) if isinstance(inner, (TileOp, Parallel))]
        named = {var for inner in walk((stmt,)) for var in own_variables(inner)} & integers if users else set()
        named -= set(bound_in((stmt,)))
        steps = _steps(stmt, named, assigned) if isinstance(stmt, For) else {}
        for var in sorted((named - assigned.keys() | steps.keys()) - snapshots.keys(), key=lambda var: var.order):
            snapshots[var] = snapshot = Var.like(var, var.name)
            result.append(Let(snapshot, var, span=stmt.span))
        fixed = {var: snapshots[var] for var in named - assigned.keys()}
        stmt, after = substitute(stmt, fixed), list[Stmt]()
        if isinstance(stmt, For) and steps:
            stmt, after = _in_closed_form(stmt, steps, snapshots)
        is_leaf = not users or isinstance(stmt, Parallel)
        inside = functools.partial(_frozen, integers=integers, at_entry=snapshots if isinstance(stmt, If) else {})
        result += [stmt if is_leaf else map_bodies(stmt, inside), *after]
        for var in assigned:
            snapshots.pop(var, None)
        if isinstance(stmt, (Let, Assign)) and stmt.var in integers and stmt.value.is_pure:
            snapshots[stmt.var] = stmt.value
    return tuple(result)


def _steps(loop: For, named: set[Var], assigned: Counter[Var]) -> dict[Var, Expr]:
    """The variables to which each iteration adds the same amount, once."""
    changing = {*assigned, *bound_in((loop,))}
    if loop.done is not FALSE or not (loop.start.is_pure and loop.stop.is_pure):
        return {}
    steps = {}
    for stmt in loop.body:
        if isinstance(stmt, Assign) and stmt.var in named and assigned[stmt.var] == 1:
            step = index(stmt.value) - index(stmt.var)
            divides = any(isinstance(term, Op) and term.name != "cast" for term in terms_of(step)[0])
            wraps = max(step.lo, -step.hi) > _LONGEST_STEP
            if step.is_pure and step.variables.isdisjoint(changing) and not (divides or wraps):
                steps[stmt.var] = step
    return steps


def _in_closed_form(loop: For, steps: dict[Var, Expr], firsts: dict[Var, Expr]) -> tuple[For, list[Stmt]]:
    """The loop without the steps, and the assignments that leave the variables as it did."""

    def after(var: Var, count: Expr) -> Expr:
        return cast(index(firsts[var]) + steps[var] * count, var.dtype)

    values = {var: after(var, loop.var - loop.start) for var in steps}
    body = []
    for stmt in loop.body:
        if isinstance(stmt, Assign) and stmt.var in steps:
            values[stmt.var] = after(stmt.var, loop.var - loop.start + 1)
        else:
            body.append(substitute(stmt, values))
    last: list[Stmt] = [Assign(var, after(var, loop.iterations), span=loop.span) for var in steps]
    return dataclasses.replace(loop, body=tuple(body)), last
