"""Build a loop in which each stage works on its own iteration."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping

from tilewright.ir.algebra import ZERO, all_of, at_most, equal, less, maximum, select
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, For, If, Let, Stmt, WithVersions, loop_var
from tilewright.ir.tiles import branch
from tilewright.ir.visit import buffers_in, fresh_copy, substitute
from tilewright.passes.pipeline.loops.stages import Body
from tilewright.passes.pipeline.loops.versions import LoopSchedule


def skewed(
    loop: For, plan: LoopSchedule, versions: Mapping[Buffer, int], build: Callable[[Stmt], Block], outer: For | None
) -> Block:
    """`build` pipelines what is inside a unit. With `outer`, the first stage prefetches across that loop."""

    def stage(offset: int) -> Block:
        body = _only(loop.body, plan.body, (own == offset for own in plan.offsets), build)
        used = {buffer.root for buffer in buffers_in(body)}
        chosen = tuple((tile, (loop.counter - offset) % versions[tile]) for tile in plan.rotating if tile in used)
        return (WithVersions(chosen, body, span=loop.span),) if chosen else body

    last = max(plan.offsets, default=0)
    if last == 0:
        return (dataclasses.replace(loop, body=stage(0)),)
    iterations = loop.iterations
    step = loop_var(f"{loop.var.name}_iteration", iterations + last)
    body: Block = ()
    for offset in sorted(set(plan.offsets)):
        iteration = step - offset
        if outer and offset == 0:
            body += _prefetched_across(loop, outer, step, stage(0))
        else:
            inside = all_of(at_most(offset, step), less(step, iterations + offset))
            body += branch(inside, fresh_copy((Let(loop.var, loop.start + iteration), *stage(offset))), span=loop.span)
    start = select(equal(outer.var, outer.start), 0, last) if outer else ZERO
    carries = (*loop.carries, *plan.crossing)
    return (dataclasses.replace(loop, var=step, start=start, stop=iterations + last, body=body, carries=carries),)


def _only(block: Block, body: Body, chosen: Iterator[bool], build: Callable[[Stmt], Block]) -> Block:
    """The units that are `chosen`, with the scalars and the branches that they stand among."""
    result: list[Stmt] = []
    for stmt in block:
        if not body.is_transparent(stmt):
            result += build(stmt) if next(chosen) else ()
        elif isinstance(stmt, If):
            result += branch(stmt.condition, _only(stmt.then, body, chosen, build), span=stmt.span)
        else:
            result.append(stmt)
    return tuple(result)


def _prefetched_across(loop: For, outer: For, step: Expr, loads: Block) -> Block:
    """The loads of iteration `step`, counted on through the outer loop's later iterations."""
    iterations = maximum(loop.iterations, 1)
    ahead, later = outer.var + step // iterations, Var.like(outer.var, f"next_{outer.var.name}")
    scalars = tuple(stmt for stmt in outer.body if isinstance(stmt, Let))
    body = substitute((*scalars, Let(loop.var, loop.start + step % iterations), *loads), {outer.var: later})
    exists = all_of(less(0, loop.iterations), less(ahead, outer.stop))
    return branch(exists, fresh_copy((Let(later, ahead), *body)), span=loop.span)
