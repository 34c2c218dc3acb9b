"""Build a loop in which each stage works on its own iteration."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping

from tilewright.ir.algebra import ZERO, all_of, at_most, const, less
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Assign, Block, For, If, Let, Stmt, WithVersions, loop_var
from tilewright.ir.tiles import branch
from tilewright.ir.visit import buffers_in, fresh_copy, substitute
from tilewright.passes.pipeline.loops.lookahead import Approach
from tilewright.passes.pipeline.loops.sparse import Selection
from tilewright.passes.pipeline.loops.stages import Body
from tilewright.passes.pipeline.loops.versions import LoopSchedule


def skewed(
    loop: For, plan: LoopSchedule, versions: Mapping[Buffer, int], build: Callable[[Stmt], Block], loaded: Var | None
) -> Block:
    """`build` pipelines what is inside a unit. Prefetching across entries counts what it has `loaded`."""

    def stage(offset: int) -> Block:
        body = _only(loop.body, plan.body, (own == offset for own in plan.offsets), build)
        used = {buffer.root for buffer in buffers_in(body)}
        chosen = tuple((tile, (loop.counter - offset) % versions[tile]) for tile in plan.rotating if tile in used)
        return (WithVersions(chosen, body, span=loop.span),) if chosen else body

    last = max(plan.offsets, default=0)
    if last == 0:
        return (dataclasses.replace(loop, body=stage(0)),)
    selection = Selection.of(loop, plan.body)
    before, iterations = selection.counted() if selection else ((), loop.iterations)
    step = loop_var(f"{loop.var.name}_iteration", iterations + last)
    body: Block = ()
    for offset in sorted(set(plan.offsets)):
        iteration = step - offset
        work, otherwise = stage(offset), tuple[Stmt, ...]()
        if loaded and plan.prefetches_across and offset == 0:
            otherwise = _for_next_entry(
                loop, plan.prefetches_across, step - iterations - last + plan.lead, work, loaded
            )
        inside = all_of(at_most(offset, step), less(step, iterations + offset))
        binding: Block = (Let(loop.var, loop.start + iteration),)
        if selection:
            cursor, binding = selection.cursor()
            before += (cursor,)
        body += branch(inside, fresh_copy((*binding, *work)), otherwise, loop.span)
    carries = (*loop.carries, *plan.crossing)
    whole = dataclasses.replace(loop, var=step, start=ZERO, stop=iterations + last, body=body, carries=carries)
    if loaded is None:
        return *before, whole
    start = Var.like(loaded, f"first_{step.name}")
    return (
        Let(start, loaded, span=loop.span),
        Assign(loaded, ZERO, span=loop.span),
        dataclasses.replace(whole, start=start),
    )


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


def _for_next_entry(loop: For, approach: Approach, iteration: Expr, loads: Block, loaded: Var) -> Block:
    """The loads of an early iteration of the next entry, if there is one and it is long enough to skip its prologue."""
    outer, lead = approach.outer, const(loaded.hi)
    ahead, later = Var("ahead", lo=0, hi=loaded.hi - 1), Var.like(outer.var, f"next_{outer.var.name}")
    first = (Let(loop.var, loop.start + ahead), *loads, Assign(loaded, lead))
    body = substitute(approach.leading_to(branch(at_most(lead, loop.iterations), first)), {outer.var: later})
    named = (Let(later, outer.var + 1), Let(ahead, iteration), *fresh_copy(body))
    return branch(all_of(at_most(0, iteration), less(outer.var + 1, outer.stop)), named, span=loop.span)
