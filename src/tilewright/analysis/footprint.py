"""A rough count of the memory that a block's tiles will take, before they have been laid out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.effects import own_effects, written_in
from tilewright.ir.stmt import Block, For, Stmt
from tilewright.ir.tile_ops import Copy, Gather, is_vector_operation
from tilewright.ir.visit import buffers_in, walk


class Footprint:
    """What a block's tiles will take of each memory once they have been given their versions."""

    def __init__(self, block: Block) -> None:
        self._copies: dict[Buffer, int] = {tile.root: 1 for tile in buffers_in(block) if tile.space is not Space.GM}
        for stmt in walk(block):
            if isinstance(stmt, Copy):  # what comes from or goes to GM is worth a second version
                for tile, other in ((stmt.dst.buffer, stmt.src.buffer), (stmt.src.buffer, stmt.dst.buffer)):
                    if other.space is Space.GM and tile.space in (Space.UB, Space.L1):
                        self._copies[tile.root] = max(self._copies[tile.root], 2)
            elif isinstance(stmt, Gather):
                self._copies[stmt.buffer] = max(self._copies[stmt.buffer], 2)
            elif isinstance(stmt, For) and stmt.stages > 2:
                loads = (inner for inner in walk(stmt.body) if isinstance(inner, (Copy, Gather)))
                self._copies.update((tile, stmt.stages) for tile in written_in(loads) if tile in self._copies)
        # An accumulator that is worked on element by element is in UB as well.
        maps = (stmt for stmt in walk(block) if is_vector_operation(stmt))
        worked = (tile for stmt in maps for tile in _read_by(stmt))
        self._shadowed = {tile.root for tile in worked if tile.space in (Space.L0C, Space.L1)}
        self._shadowed |= {stmt.buffer for stmt in walk(block) if isinstance(stmt, Gather)}  # which may pass through it

    def with_resident(self, tile: Buffer, pieces: int) -> int:
        """The bytes of L1 that are taken if it holds that many of a tile in place of the tile's versions."""
        others = sum(other.size_bytes * copies for other, copies in self._copies.items() if other.space is Space.L1)
        return others + tile.size_bytes * (pieces - self._copies[tile])

    def overflow(self, scales: Mapping[Buffer, int], room: Callable[[Space], int]) -> Space | None:
        """A memory that would need more than its `room` if some tiles were so many times as large."""
        used = dict.fromkeys(Space, 0)
        for tile, copies in self._copies.items():
            size = tile.size_bytes * scales.get(tile, 1)
            used[tile.space] += size * copies
            used[Space.UB] += size * (tile in self._shadowed)
        growing = {tile.space for tile in scales} | ({Space.UB} if self._shadowed & scales.keys() else set())
        return next((space for space in Space if space in growing and used[space] > room(space)), None)


def _read_by(stmt: Stmt) -> Iterator[Buffer]:
    return (effect.buffer for effect in own_effects(stmt) if not effect.writes)
