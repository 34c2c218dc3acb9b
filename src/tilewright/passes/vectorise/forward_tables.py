"""Let the Cube's work read a table from its tensor, and not from the copy that the kernel made in UB.

    copy(pages, Table[b, :])
    for n: copy(k, K[pages[n]])      ->      for n: copy(k, K[Table[b, n]])

The Cube core cannot read UB. It would wait for a Vector core to hand it each number, and could load nothing ahead.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import Any

from tilewright.ir.algebra import all_of, is_zero, less, load, select
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.effects import effects_in
from tilewright.ir.expr import Expr, Load
from tilewright.ir.stmt import Assign, Block, Freedom, Kernel, Let, Stmt
from tilewright.ir.tile_ops import Copy, Gather, Gemm
from tilewright.ir.visit import (
    bodies,
    head_of,
    own_loads,
    parts,
    rewrite,
    transform,
    viewed_in,
    walk,
    with_bodies,
)
from tilewright.passes.context import Context


def forward_tables(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.PIPES | Freedom.TILES not in kernel.freedom or not any(map(_is_for_cube, walk(kernel.body))):
        return kernel
    writers = Counter(effect.buffer for effect in effects_in(kernel.body) if effect.writes)
    viewed, forwarded = viewed_in(kernel.body), dict[Buffer, Copy]()

    def visit(block: Block, outer: dict[Buffer, Copy]) -> Block:
        tables, result = dict(outer), []

        def from_tensor(part: Any) -> Expr | None:
            if not (isinstance(part, Load) and (copy := tables.get(part.buffer))):
                return None
            forwarded[part.buffer] = copy
            inside = (less(at, size) for at, size in zip(part.indices, copy.src.shape, strict=True))
            return select(all_of(*inside), load(copy.src.buffer, copy.src.element(part.indices)), 0)

        for stmt in block:
            if (
                tables
                and own_loads(stmt)
                and any(_is_for_cube(s) or isinstance(s, (Let, Assign)) for s in walk((stmt,)))
            ):
                stmt = with_bodies(transform(head_of(stmt), from_tensor), bodies(stmt))
            if isinstance(stmt, Copy) and _loads_a_table(stmt, writers) and stmt.dst.buffer not in viewed:
                tables[stmt.dst.buffer] = stmt
            result.append(with_bodies(stmt, (visit(body, tables) for body in bodies(stmt))))
        return tuple(result)

    body = visit(kernel.body, {})
    read = {effect.buffer for effect in effects_in(body) if not effect.writes}
    unused = forwarded.keys() - read
    body = rewrite(body, lambda stmt: () if isinstance(stmt, Copy) and stmt.dst.buffer in unused else None)
    return dataclasses.replace(kernel, body=body)


def _is_for_cube(stmt: Stmt) -> bool:
    return isinstance(stmt, (Gemm, Gather)) or (isinstance(stmt, Copy) and stmt.dst.buffer.space is Space.L1)


def _loads_a_table(copy: Copy, writers: Counter[Buffer]) -> bool:
    """Whether the tile holds integers of an input as they are, and nothing else ever."""
    tile, tensor = copy.dst.buffer, copy.src.buffer
    is_input = tensor.space is Space.GM and not writers[tensor.root] and not (tensor.layout or tensor.windows)
    is_whole = tile.space is Space.UB and writers[tile] == 1 and copy.dst == tile.whole()
    is_plain = tile.dtype is tensor.dtype and not (copy.transpose or copy.relu or copy.scale)
    is_fixed = all(part.is_pure for part in parts(copy) if isinstance(part, Expr))
    is_integers = not tile.dtype.is_float and tile.dtype.bits >= 8
    return is_input and is_whole and is_plain and is_fixed and is_integers and (copy.pad is None or is_zero(copy.pad))
