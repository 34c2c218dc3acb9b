"""Where in UB the tiles of vector instructions should lie, so that they keep out of each other's banks."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping

from tilewright.chips import Chip
from tilewright.ir.buffer import BLOCK_BYTES, Buffer
from tilewright.ir.instr import Instr
from tilewright.ir.interface import Use
from tilewright.ir.stmt import Block, For, Pipe
from tilewright.ir.visit import bodies

_ITERATIONS = 8  # that a loop is taken to make
_SAMPLES = 4  # places along a tile at which banks are compared


class Banks:
    """UB is a few layers of banks, and neighbouring blocks of a layer go round its groups of banks.

    Two sources in the same group halve an instruction's speed, so they go half a round apart. The result then always
    meets the group of one of them, which costs nearly as much unless one of the three lies in another layer.
    """

    def __init__(self, block: Block, chip: Chip) -> None:
        self.period = chip.ub_bank_groups * BLOCK_BYTES
        self.layer_bytes = chip.ub_bank_groups * chip.ub_bank_bytes
        pairs: Counter[tuple[Buffer, Buffer]] = Counter()
        self._triples: dict[Buffer, Counter[frozenset[Buffer]]] = {}
        for call, times in _vector_calls(block, 1):
            long = [operand for operand in call.operands if operand.reach.hi * operand.dtype.bits >= 16 * self.period]
            sources = [operand for operand in long if Use.READ in operand.use]
            for a, b in itertools.combinations(sources, 2):
                if a.buffer.root is not b.buffer.root:
                    weight = int(min(a.reach.hi, chip.ub_bytes)) * times
                    pairs[a.buffer.root, b.buffer.root] += weight
                    tiles = frozenset(operand.buffer.root for operand in (long[0], a, b))
                    for tile in tiles:
                        self._triples.setdefault(tile, Counter())[tiles] += weight
        halves: dict[Buffer, int] = {}
        for (first, second), _ in pairs.most_common():
            halves.setdefault(second, 1 - halves.setdefault(first, 1 - halves.get(second, 1)))
        self.phases = {tile: half * self.period // 2 for tile, half in halves.items()}

    def clashes(self, tile: Buffer, address: int, placed: Mapping[Buffer, int]) -> int:
        """How much work would have all its tiles in one layer, if this one lay there."""
        total = 0
        for tiles, weight in self._triples.get(tile, {}).items():
            if all(each is tile or each in placed for each in tiles):
                for sample in range(1, 2 * _SAMPLES, 2):
                    places = (placed.get(each, address) + each.size_bytes * sample // (2 * _SAMPLES) for each in tiles)
                    total += weight * (len({place // self.layer_bytes for place in places}) == 1)
        return total


def _vector_calls(block: Block, times: int) -> Iterator[tuple[Instr, int]]:
    for stmt in block:
        if isinstance(stmt, Instr) and stmt.pipe is Pipe.V:
            yield stmt, times
        for body in bodies(stmt):
            yield from _vector_calls(body, times * (_ITERATIONS if isinstance(stmt, For) else 1))
