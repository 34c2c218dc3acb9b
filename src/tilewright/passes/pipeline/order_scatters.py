"""Wait between the stores of a scatter only where one may hit the row of an earlier one.

    for i in range(128):                      for i in range(128):
        copy(Y[rows[i]], y[i])       ->           bit = 1 << rows[i] % 61
                                                  if seen & bit: barrier; seen = 0
                                                  seen |= bit; copy(Y[rows[i]], y[i])

The last store to a row still wins. A barrier before every store would cost each of them the whole latency of memory.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import cast, const, flatten, op
from tilewright.ir.buffer import Space
from tilewright.ir.domains import step_of
from tilewright.ir.dtypes import UINT64
from tilewright.ir.effects import own_effects, written_in
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Assign, Barrier, Block, For, Freedom, If, Kernel, Let, Pipe, Stmt
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import bound_in, rewrite, walk
from tilewright.passes.context import Context

_BITS = 61  # a prime, so that rows a fixed step apart take different bits
_LEAST_ITERATIONS = 4


def order_scatters(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.PIPES not in kernel.freedom:
        return kernel
    written = written_in(kernel.body)

    def ordered(loop: Stmt) -> Block | None:
        if not (isinstance(loop, For) and loop.kind == "serial" and loop.iterations.hi >= _LEAST_ITERATIONS):
            return None
        inside = list(walk(loop.body))
        if any(isinstance(stmt, For) for stmt in inside):
            return None
        effects = [(stmt, effect.buffer) for stmt in inside for effect in own_effects(stmt)]
        touching = [(stmt, buffer) for stmt, buffer in effects if buffer.space is Space.GM and buffer in written]
        if not touching or len({buffer for _, buffer in touching}) < len(touching):
            return None
        rows = {id(stmt): _row_of(stmt, loop) for stmt, _ in touching}
        return _with_masks(loop, [stmt for stmt, _ in touching], rows) if all(rows.values()) else None

    return dataclasses.replace(kernel, body=rewrite(kernel.body, ordered))


def _row_of(stmt: Stmt, loop: For) -> Expr | None:
    """For a store to a row that data chooses, a number that is the same wherever two such stores may meet."""
    if (
        not (isinstance(stmt, Copy) and stmt.src.buffer.space is Space.UB)
        or stmt.combine
        or stmt.dst.buffer.is_workspace
    ):
        return None
    inner = bound_in(loop.body)
    single = [
        (axis.start, size)
        for axis, size in zip(stmt.dst.axes, stmt.dst.buffer.shape, strict=True)
        if axis.extent is None
    ]
    if any(step_of(at, loop.var) and at.is_pure and at.variables.isdisjoint(inner) for at, _ in single):
        return None  # they never meet
    chosen = [(at, size) for at, size in single if not at.is_pure or not at.variables.isdisjoint(inner)]
    return flatten(*zip(*chosen, strict=True)) if chosen else None


def _with_masks(loop: For, stores: list[Stmt], rows: dict[int, Expr | None]) -> Block:
    masks = {id(store): Var("seen", UINT64, mutable=True) for store in stores}

    def guarded(stmt: Stmt) -> Block | None:
        if (row := rows.get(id(stmt))) is None:
            return None
        seen, bit = masks[id(stmt)], Var("bit", UINT64)
        wait = (
            Barrier(Pipe.MTE3, "an earlier store may have the same row", core=stmt.core),
            Assign(seen, const(0, UINT64)),
        )
        steps = (
            Let(bit, op("shl", const(1, UINT64), cast(row % _BITS, UINT64))),
            If(op("ne", op("bitand", seen, bit), 0), wait),
            Assign(seen, op("bitor", seen, bit)),
        )
        return *rewrite(steps, lambda step: dataclasses.replace(step, span=stmt.span)), stmt

    lets = (Let(mask, const(0, UINT64), span=loop.span) for mask in masks.values())
    return *lets, dataclasses.replace(loop, body=rewrite(loop.body, guarded), kind="members")
