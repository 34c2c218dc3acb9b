"""Load an operand into L1 once, if every trip of a loop would load the same.

    for block:                                for k: copy(a[k], A[:, k])
        for k:                          ->    for block:
            copy(a, A[:, k]); ...                 for k: ...; gemm(c, a[k], b)
            gemm(c, a, b)

An operand that an inner loop takes piece by piece gets a tile with room for all the pieces, if L1 has that to spare.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from tilewright.ir.algebra import FALSE, as_int, const, index, less
from tilewright.ir.buffer import Axis, Region, Space
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, Copy, For, Gemm, Kernel, Stmt, loop_var
from tilewright.ir.tiles import branch
from tilewright.ir.visit import bound_in, own_buffers, own_loads, own_variables, rewrite, substitute, transform, walk
from tilewright.passes.context import Context
from tilewright.passes.freedom import may_reschedule
from tilewright.passes.workload import Footprint


def keep_resident(kernel: Kernel, context: Context) -> Kernel:
    if context.thrift > 0 or not may_reschedule(kernel, context):
        return kernel
    while found := next(_candidates(kernel, context), None):
        kernel = _hoist(kernel, *found)
        context.explain(f"{found[2].dst.buffer.name} is loaded once and stays in L1.", found[2].span)
    return kernel


def _candidates(kernel: Kernel, context: Context) -> Iterator[tuple[For, For | None, Copy]]:
    """Each loop that repeats a load, with the loop within it that the load stands in, if any."""
    written = written_in(kernel.body)
    for loop in (stmt for stmt in walk(kernel.body) if isinstance(stmt, For)):
        if loop.trips.hi < 2 or not loop.trips.is_pure:
            continue
        changing = {var for var in bound_in((loop,)) if var.lo < var.hi}
        nested = [stmt for stmt in loop.body if isinstance(stmt, For) and stmt.done is FALSE and as_int(stmt.trips)]
        for inner in (None, *nested):
            body = inner.body if inner else loop.body
            for at, load in enumerate(body):
                if not (
                    isinstance(load, Copy) and (load.src.buffer.space, load.dst.buffer.space) == (Space.GM, Space.L1)
                ):
                    continue
                variables = own_variables(load) - {inner and inner.var}
                steady = not (variables & changing or own_loads(load) or any(var.mutable for var in variables))
                if inner and (as_int(inner.start) is None or inner.var not in own_variables(load)):
                    continue
                if steady and load.src.buffer.root not in written and _only_read(load, body[at + 1 :], kernel):
                    pieces = (as_int(inner.trips) or 1) if inner else 1
                    if Footprint(kernel.body, context).can_keep(load.dst.buffer, pieces):
                        yield loop, inner, load


def _only_read(load: Copy, after: Block, kernel: Kernel) -> bool:
    """Whether the tile's only other uses are as an operand of products that follow the load."""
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
        new = dataclasses.replace(old, shape=(index(inner.trips), *old.shape))
        piece = Axis(inner.var - inner.start)

        def in_piece(part: object) -> Region | None:
            return Region(new, (piece, *part.axes)) if isinstance(part, Region) and part.buffer is old else None

        var = loop_var(inner.var.name, inner.stop, inner.start)
        fixed[inner.var] = var
        rest = transform(rest, in_piece)
        first = For(var, inner.start, inner.stop, (transform(load, in_piece),), stages=1, span=load.span)
    result = (*branch(less(loop.start, loop.stop), (substitute(first, fixed),), (), load.span), rest)
    body = rewrite(kernel.body, lambda stmt: result if isinstance(stmt, For) and stmt.var is loop.var else None)
    return dataclasses.replace(
        kernel, body=body, buffers=tuple(new if tile is old else tile for tile in kernel.buffers)
    )
