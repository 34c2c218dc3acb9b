"""Keep a second copy of a tile up to date, moving the data as late and as seldom as possible."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass

from tilewright.analysis.liveness import Liveness
from tilewright.ir.buffer import Buffer
from tilewright.ir.effects import own_effects
from tilewright.ir.stmt import Block, Kernel, Stmt
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import bodies, buffers_in, head_of, map_bodies, walk, with_bodies


def for_each_tile(kernel: Kernel, tiles: Collection[Buffer], change: Callable[[Kernel, Buffer], Block]) -> Kernel:
    """Apply `change` for each tile, to a stretch of the body that holds all its uses and not to the whole each time."""
    order = {tile: place for place, tile in enumerate(tiles)}
    used = [{buffer.root for buffer in buffers_in((stmt,))} & order.keys() for stmt in kernel.body]
    last = {tile: at for at, named in enumerate(used) for tile in named}
    body: list[Stmt] = []
    start = end = 0
    for at, named in enumerate(used):
        end = max([end, *(last[tile] for tile in named)])
        if end <= at:
            stretch = kernel.body[start : at + 1]
            for tile in sorted(set().union(*used[start : at + 1]), key=order.__getitem__):
                stretch = change(dataclasses.replace(kernel, body=stretch), tile)
            body += stretch
            start = at + 1
    return dataclasses.replace(kernel, body=tuple(body))


@dataclass(frozen=True)
class Shadow:
    """A tile whose producers write one copy while its consumers use the other; `transfer` brings that one up to date.

    `rename` points a statement at the copy that it is to use. `may_defer` says whether a transfer can stand after a
    loop or branch of producers: it cannot if a skipped path would leave the consumers' copy the newer one.
    """

    buffer: Buffer
    liveness: Liveness
    is_consumer: Callable[[Stmt], bool]
    rename: Callable[[Stmt], Block]
    transfer: Copy
    may_defer: Callable[[Stmt], bool] = lambda stmt: True

    def apply(self, block: Block, live_out: bool = False) -> Block:
        result: list[Stmt] = []
        stale = False
        for stmt in block:
            users = [inner for inner in walk((stmt,)) if any(e.buffer is self.buffer for e in own_effects(inner))]
            consumed = any(map(self.is_consumer, users))
            produced = any(self._writes(user) and not self.is_consumer(user) for user in users)
            inside = bool(bodies(stmt)) and produced and (consumed or not self.may_defer(stmt))
            if stale and (consumed or inside):
                if self._needs_old_contents(stmt):
                    result.append(dataclasses.replace(self.transfer, span=users[0].span))
                stale = False
            if inside:
                result += self._applied_inside(stmt)
            else:
                result += self._renamed(stmt) if users else (stmt,)
                stale |= produced
        return (*result, *([self.transfer] if stale and live_out else []))

    def _writes(self, stmt: Stmt) -> bool:
        return any(effect.writes and effect.buffer is self.buffer for effect in own_effects(stmt))

    def _needs_old_contents(self, stmt: Stmt) -> bool:
        flow = self.liveness.of(stmt)
        kept = self.buffer in self.liveness.live_after(stmt) and not flow.covers(self.buffer.whole())
        return kept or self.buffer in flow.exposed

    def _applied_inside(self, stmt: Stmt) -> Block:
        live = self.buffer in self.liveness.live_at_end_of(stmt)
        return self._headed(map_bodies(stmt, lambda body: self.apply(body, live)))

    def _renamed(self, stmt: Stmt) -> Block:
        if not bodies(stmt):
            return self.rename(stmt)
        return self._headed(map_bodies(stmt, lambda body: [new for inner in body for new in self._renamed(inner)]))

    def _headed(self, stmt: Stmt) -> Block:
        """A loop or branch with the elements read in its bounds or condition renamed too."""
        (head,) = self.rename(head_of(stmt))
        return (with_bodies(head, bodies(stmt)),)
