"""Give a loop that streams through a tile a tile of its own, so that it can load ahead while other loops use the first.

for round in rounds:                        for round in rounds:
    for k: copy(x, X[k]); ...       ->          for k: copy(x.1, X[k]); ...
for k: copy(x, X[k]); ...                   for k: copy(x, X[k]); ...
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter

from tilewright.analysis.cores import cores_in
from tilewright.analysis.liveness import Liveness
from tilewright.ir.buffer import Core, Space
from tilewright.ir.effects import effects_in
from tilewright.ir.stmt import Block, For, Freedom, Kernel, Stmt
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import map_bodies, substitute, viewed_in
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context


def separate_tiles(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.SIZES not in kernel.freedom or Core.CUBE in cores_in(kernel.body):
        return kernel
    liveness, viewed = Liveness(kernel), viewed_in(kernel.body)
    uses = Counter(effect.buffer for effect in effects_in(kernel.body))

    def separated(loop: For) -> Stmt:
        own = Counter(effect.buffer for effect in effects_in(loop.body))
        loaded = [stmt.dst.buffer for stmt in loop.body if isinstance(stmt, Copy) and stmt.src.buffer.space is Space.GM]
        shared = [
            tile for tile in loaded if tile.space is Space.UB and own[tile] < uses[tile] and tile.root not in viewed
        ]
        fresh = {tile: dataclasses.replace(tile, declared=False) for tile in shared if liveness.is_private(tile, loop)}
        return substitute(loop, fresh) if fresh and context.may_spend(Allowance.EXTRA_VERSIONS, Space.UB) else loop

    def visit(block: Block, is_repeated: bool) -> list[Stmt]:
        result: list[Stmt] = []
        for stmt in block:
            is_loop = isinstance(stmt, For) and stmt.kind == "serial"
            new = separated(stmt) if is_repeated and is_loop and isinstance(stmt, For) else stmt
            result.append(
                new
                if new is not stmt
                else map_bodies(stmt, functools.partial(visit, is_repeated=is_repeated or is_loop))
            )
        return result

    return dataclasses.replace(kernel, body=tuple(visit(kernel.body, False)))
