"""Simplify the guards that keep accesses inside their tensors, so that later passes see plain copies.

for t in grid(n):                                   for t in grid(n):
    if t < n: copy(a, A[t, :])                          copy(a, A[t, :])
    if 0 <= e < m: copy(w, W[e, :])        ->           copy(w, W[e, 0 : +(size if 0 <= e < m else 0)], pad=0)
    else: w[j] = 0
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from tilewright.ir.algebra import all_of, at_most, less, select
from tilewright.ir.buffer import Space
from tilewright.ir.conditions import Conditions, conjuncts, implies
from tilewright.ir.effects import operands_of
from tilewright.ir.expr import Const
from tilewright.ir.stmt import Block, For, Freedom, If, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Map
from tilewright.ir.visit import map_bodies
from tilewright.passes.context import Context


def simplify_guards(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.PIPES not in kernel.freedom:
        return kernel
    inside = tuple(less(var, size) for var, size in zip(kernel.block_vars, kernel.grid, strict=True))
    return dataclasses.replace(kernel, body=tuple(_simplified(kernel.body, inside)))


def _simplified(block: Block, known: Conditions) -> Iterator[Stmt]:
    for stmt in block:
        inner = known
        if isinstance(stmt, For) and stmt.start.is_pure and stmt.stop.is_pure:
            inner = (*known, at_most(stmt.start, stmt.var), less(stmt.var, stmt.stop))
        stmt = map_bodies(stmt, lambda body, inner=inner: _simplified(body, inner))  # type: ignore[misc]
        if not isinstance(stmt, If):
            yield stmt
            continue
        parts = conjuncts(stmt.condition)
        if len(open_parts := [part for part in parts if not implies(known, (part,))]) < len(parts):
            if not open_parts:
                yield from stmt.then
                continue
            stmt = dataclasses.replace(stmt, condition=all_of(*open_parts))
        yield _as_padded_load(stmt) or stmt


def _as_padded_load(choice: If) -> Copy | None:
    """A choice between a load into UB and a fill with its padding, as a load that may be empty."""
    match choice.then, choice.otherwise:
        case (Copy(dst, src, Const() as pad) as copy,), (Map() as fill,) if fill.value is pad and src.kept:
            filled = operands_of(fill)[-1]
            if (src.buffer.space, dst.buffer.space) == (Space.GM, Space.UB) and filled.exact and filled.region == dst:
                return dataclasses.replace(copy, src=src.part(0, 0, select(choice.condition, src.shape[0], 0)))
    return None
