"""Load the columns that a matmul's loop takes one by one, such as its scales for each step of K, all at once.

    for k in range(56):                     copy(columns, Scales[r : r + 128, 0 : 56])
        copy(s, Scales[r : r + 128, k])  -> for k in range(56):
                                                s[i] = columns[i, k]

A copy pays for each row as if it were a long one.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cost import uses_cube
from tilewright.ir.algebra import ONE, ZERO, const, is_zero, load
from tilewright.ir.buffer import BLOCK_BYTES, Axis, Buffer, Region, Space, round_up
from tilewright.ir.domains import split_index
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Expr
from tilewright.ir.overlap import reach
from tilewright.ir.stmt import Block, For, Freedom, Kernel, Stmt
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import elementwise
from tilewright.ir.visit import bound_in, parts, rewrite
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context

_MOST_BYTES = 64 * 1024  # for both Vector cores
_LEAST_ROWS = 16


def load_columns(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.SIZES not in kernel.freedom or not uses_cube(kernel.body):
        return kernel
    written = written_in(kernel.body)

    def hoisted(loop: Stmt) -> Block | None:
        if not isinstance(loop, For):
            return None
        before, body = list[Stmt](), list(loop.body)
        for at, stmt in enumerate(body):
            is_input = isinstance(stmt, Copy) and _takes_columns(stmt) and stmt.src.buffer.root not in written
            if isinstance(stmt, Copy) and is_input and (found := _all_at_once(stmt, loop)):
                if context.may_spend(Allowance.STAGING, Space.UB):
                    context.explain(f"All the loop's columns of {stmt.src.buffer.name} are loaded at once.", stmt.span)
                    before.append(found[0])
                    body[at] = found[1]
        return (*before, dataclasses.replace(loop, body=tuple(body))) if before else None

    return dataclasses.replace(kernel, body=rewrite(kernel.body, hoisted))


def _takes_columns(copy: Copy) -> bool:
    """Whether it loads less than a block from each of many rows, as it is."""
    tensor, tile, last = copy.src.buffer, copy.dst.buffer, copy.src.axes[-1]
    if (tensor.space, tile.space) != (Space.GM, Space.UB) or tensor.layout or tensor.windows or not copy.src.kept:
        return False
    is_plain = copy == Copy(copy.dst, copy.src, copy.pad, core=copy.core) and (copy.pad is None or is_zero(copy.pad))
    is_same = tile.dtype is tensor.dtype and tile.dtype.bits in (16, 32) and copy.dst.shape == copy.src.shape
    is_matrix = len(copy.src.kept) == 1 + (last.extent is not None) and copy.src.kept[0] < len(tensor.shape) - 1
    is_narrow = last.step == 1 and tile.dtype.size_bytes(int(min(reach(last).hi, BLOCK_BYTES))) < BLOCK_BYTES
    is_tall = not copy.src.shape[0].variables and copy.src.shape[0].hi >= _LEAST_ROWS
    return is_plain and is_same and is_matrix and is_narrow and is_tall and tensor.steps[-1] is ONE


def _all_at_once(copy: Copy, loop: For) -> tuple[Copy, Stmt] | None:
    """The load for the whole loop, and what takes the copy's place."""
    *outer, last = copy.src.axes
    moving, first = split_index(last.start, [loop.var])
    fixed = [first, reach(last), *(part for part in parts(tuple(outer)) if isinstance(part, Expr))]
    inner, dtype, rows = bound_in((loop,)), copy.dst.buffer.dtype, int(copy.src.shape[0].hi)
    if moving.variables != {loop.var} or moving.loads or moving.lo < 0 or first.lo < 0:
        return None
    if not all(part.is_pure and part.variables.isdisjoint(inner) for part in fixed):
        return None
    if (moving.hi + reach(last).hi) * rows * dtype.bits > _MOST_BYTES * 8:
        return None
    width = int(moving.hi + reach(last).hi)
    name = f"{copy.src.buffer.name}_columns"
    columns = Buffer.scratch(name, (rows, round_up(width, dtype.per_block)), dtype, Space.UB, copy.span)
    source = Region(copy.src.buffer, (*outer, Axis(first, const(width))))
    fetch = Copy(columns.whole().part(1, 0, width), source, const(0, dtype), span=copy.span, core=copy.core)
    return fetch, elementwise(copy.dst, lambda at: load(columns, (at[0], moving + sum(at[1:], ZERO))), copy.span)
