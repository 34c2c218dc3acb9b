"""Build a loop in which each stage works on its own trip."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping

from tilewright.ir.algebra import ZERO, all_of, at_most, equal, less, maximum, select
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, For, If, InSlots, Let, Stmt, loop_var
from tilewright.ir.tiles import branch
from tilewright.ir.visit import buffers_in, fresh_copy, substitute
from tilewright.passes.pipeline.slots import Plan


def skewed(
    loop: For, plan: Plan, slots: Mapping[Buffer, int], build: Callable[[Stmt], Block], outer: For | None
) -> Block:
    """`build` pipelines what is inside a unit. With `outer`, the first stage runs on into that loop's next trip."""

    def stage(lag: int) -> Block:
        body = _only(loop.body, plan.lags, lag, build)
        used = {buffer.root for buffer in buffers_in(body)}
        chosen = tuple((tile, (loop.turn - lag) % slots[tile]) for tile in plan.rotating if tile in used)
        return (InSlots(chosen, body, span=loop.span),) if chosen else body

    last = max(plan.lags.values(), default=0)
    if last == 0:
        return (dataclasses.replace(loop, body=stage(0)),)
    trips = loop.trips
    step = loop_var(f"{loop.var.name}_trip", trips + last)
    body: Block = ()
    for lag in sorted(set(plan.lags.values())):
        trip = step - lag
        if outer and lag == 0:
            body += _running_on(loop, outer, step, stage(0))
        else:
            inside = all_of(at_most(lag, step), less(step, trips + lag))
            body += branch(inside, fresh_copy((Let(loop.var, loop.start + trip), *stage(lag))), span=loop.span)
    start = select(equal(outer.var, outer.start), 0, last) if outer else ZERO
    carries = (*loop.carries, *plan.crossing)
    return (dataclasses.replace(loop, var=step, start=start, stop=trips + last, body=body, carries=carries),)


def _only(block: Block, lags: Mapping[int, int], lag: int, build: Callable[[Stmt], Block]) -> Block:
    """One stage's units, with the scalars and the branches that they stand among."""
    result: list[Stmt] = []
    for stmt in block:
        if id(stmt) in lags:
            result += build(stmt) if lags[id(stmt)] == lag else ()
        elif isinstance(stmt, If):
            result += branch(stmt.condition, _only(stmt.then, lags, lag, build), span=stmt.span)
        else:
            result.append(stmt)
    return tuple(result)


def _running_on(loop: For, outer: For, step: Expr, loads: Block) -> Block:
    """The loads of trip `step`, counted on through the outer loop's later trips."""
    trips = maximum(loop.trips, 1)
    ahead, later = outer.var + step // trips, Var.like(outer.var, f"next_{outer.var.name}")
    scalars = tuple(stmt for stmt in outer.body if isinstance(stmt, Let))
    body = substitute((*scalars, Let(loop.var, loop.start + step % trips), *loads), {outer.var: later})
    exists = all_of(less(0, loop.trips), less(ahead, outer.stop))
    return branch(exists, fresh_copy((Let(later, ahead), *body)), span=loop.span)
