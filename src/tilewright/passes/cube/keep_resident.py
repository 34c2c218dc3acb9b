"""Load an operand into L1 once, if every iteration of a loop would load the same.

    for block:                                for k: copy(a[k], A[:, k])
        for k:                          ->    for block:
            copy(a, A[:, k]); ...                 for k: ...; gemm(c, a[k], b)
            gemm(c, a, b)

An operand that an inner loop takes piece by piece gets a tile with room for all the pieces, if L1 has that to spare.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from tilewright.analysis.footprint import Footprint
from tilewright.ir.algebra import FALSE, as_int, const, index, less
from tilewright.ir.buffer import Axis, Region, Space
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, For, Freedom, Kernel, Stmt, loop_var
from tilewright.ir.tile_ops import Copy, Gemm
from tilewright.ir.tiles import branch
from tilewright.ir.visit import (
    bound_in,
    own_buffers,
    own_loads,
    own_variables,
    rewrite,
    substitute,
    transform,
    walk,
    with_tiles,
)
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context


def keep_resident(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.SIZES not in kernel.freedom:
        return kernel
    while found := next(_candidates(kernel, context), None):
        kernel = _hoist(kernel, *found)
        context.explain(f"{found[2].dst.buffer.name} is loaded once and stays in L1.", found[2].span)
    return kernel


def _candidates(kernel: Kernel, context: Context) -> Iterator[tuple[For, For | None, Copy]]:
    """Each loop that repeats a load, with the loop within it that the load stands in, if any."""
    written = written_in(kernel.body)
    loops = (stmt for stmt in walk(kernel.body) if isinstance(stmt, For))
    for loop in (loop for loop in loops if loop.iterations.hi >= 2 and loop.iterations.is_pure):
        for inner, load, after in _repeated_loads(loop):
            if load.src.buffer.root in written or not _only_read(load, after, kernel):
                continue
            pieces = (as_int(inner.iterations) or 1) if inner else 1
            fits = Footprint(kernel.body).with_resident(load.dst.buffer, pieces) <= context.chip.l1_bytes
            if fits and context.may_spend(Allowance.STAGING, Space.L1):
                yield loop, inner, load


def _repeated_loads(loop: For) -> Iterator[tuple[For | None, Copy, Block]]:
    """Each load into L1 that is the same in every iteration, the inner loop that it moves with, and what follows it."""
    changing = {var for var in bound_in((loop,)) if var.lo < var.hi}
    nested = [stmt for stmt in loop.body if isinstance(stmt, For) and _has_constant_bounds(stmt)]
    for inner in (None, *nested):
        body = inner.body if inner else loop.body
        for at, load in enumerate(body):
            if not (isinstance(load, Copy) and (load.src.buffer.space, load.dst.buffer.space) == (Space.GM, Space.L1)):
                continue
            others = own_variables(load) - {inner and inner.var}
            invariant = not (others & changing or own_loads(load) or any(var.mutable for var in others))
            if invariant and (inner is None or inner.var in own_variables(load)):
                yield inner, load, body[at + 1 :]


def _has_constant_bounds(loop: For) -> bool:
    return loop.done is FALSE and as_int(loop.start) is not None and bool(as_int(loop.iterations))


def _only_read(load: Copy, after: Block, kernel: Kernel) -> bool:
    """Whether the tile's only other uses are as an operand of matmuls that follow the load."""
    tile = load.dst.buffer

    def uses(block: Block) -> list[Stmt]:
        return [stmt for stmt in walk(block) if any(buffer.root is tile for buffer in own_buffers(stmt))]

    later = uses(after)
    operands = all(isinstance(stmt, Gemm) and tile in (stmt.a.buffer, stmt.b.buffer) for stmt in later)
    return tile.base is None and operands and len(uses(kernel.body)) == len(later) + 1


def _hoist(kernel: Kernel, loop: For, inner: For | None, load: Copy) -> Kernel:
    old = new = load.dst.buffer
    fixed: dict[Var, Expr] = {var: const(var.lo, var.dtype) for var in own_variables(load) if var.lo == var.hi}
    rest: Stmt = dataclasses.replace(loop, body=rewrite(loop.body, lambda stmt: () if stmt is load else None))
    first: Stmt = load
    if inner is not None:
        new = dataclasses.replace(old, shape=(index(inner.iterations), *old.shape))
        piece = Axis(inner.var - inner.start)

        def in_piece(part: object) -> Region | None:
            return Region(new, (piece, *part.axes)) if isinstance(part, Region) and part.buffer is old else None

        var = loop_var(inner.var.name, inner.stop, inner.start)
        fixed[inner.var] = var
        rest = transform(rest, in_piece)
        first = For(var, inner.start, inner.stop, (transform(load, in_piece),), stages=1, span=load.span)
    result = (*branch(less(loop.start, loop.stop), (substitute(first, fixed),), (), load.span), rest)
    body = rewrite(kernel.body, lambda stmt: result if isinstance(stmt, For) and stmt.var is loop.var else None)
    return with_tiles(kernel, body, {old: new})
