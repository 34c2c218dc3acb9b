"""A rough price for a block's work and memory, good enough to choose how many blocks or steps to merge."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from tilewright.chips import Chip
from tilewright.ir.algebra import as_int
from tilewright.ir.buffer import FRACTAL_ROWS, Buffer, Region, Space
from tilewright.ir.effects import own_effects, written_in
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Block, Copy, For, Gemm, Kernel, Map, Reduce, Stmt
from tilewright.ir.visit import bodies, buffers_in, walk
from tilewright.passes.context import Context

BLOCK_CYCLES = 300  # what starting a block costs, whatever its size
_UNKNOWN_COUNT = 1000  # stands for a number of blocks or trips that only the call will tell
_ISSUE_CYCLES = {"cube": 20, "load": 60, "store": 60, "vector": 30}
_L2_EFFICIENCY = 0.85  # the share of a core's L2 rate that is left when all cores read
_RESERVED_UB_BYTES = 8 * 1024

Unit = Literal["cube", "load", "store", "vector"]


@dataclass(frozen=True, slots=True)
class Task:
    """One statement: the unit that it keeps busy, for how many cycles each time, and how often in a block."""

    stmt: Stmt
    unit: Unit
    cycles: float
    times: float


def likely(count: Expr) -> int:
    return _UNKNOWN_COUNT if count.hi > 2**24 else max(int(count.hi), 0)


def tasks_of(block: Block, chip: Chip, times: float = 1) -> Iterator[Task]:
    for stmt in block:
        match stmt:
            case Gemm(c, a):
                depth = likely(a.shape[0 if stmt.transpose_a else 1]) / a.buffer.dtype.per_block
                slow = 2 if a.buffer.dtype.bits == 32 else 1
                yield Task(stmt, "cube", _elements(c) / FRACTAL_ROWS**2 * depth * slow, times)
            case Copy(dst, src):
                loads = src.buffer.space is Space.GM
                size = src.buffer.dtype.size_bytes(min(_elements(dst), _elements(src)))
                rate = chip.l2_read_rate if loads else chip.l2_write_rate
                yield Task(stmt, "load" if loads else "store", size / rate / _L2_EFFICIENCY, times)
            case Map(_, extents, buffer) if buffer.space is Space.UB:
                yield Task(stmt, "vector", math.prod(map(likely, extents)) / 64, times)
            case Reduce(_, _, src):
                yield Task(stmt, "vector", _elements(src) / 64, times)
        for body in bodies(stmt):
            yield from tasks_of(body, chip, times * (likely(stmt.trips) if isinstance(stmt, For) else 1))


def _elements(region: Region) -> int:
    sizes = (region.buffer.shape[at] for at in region.kept)
    return math.prod(
        likely(extent if extent.hi < size.hi else size) for extent, size in zip(region.shape, sizes, strict=True)
    )


def cycles(tasks: Iterable[tuple[Task, int]]) -> float:
    """The busiest unit's time, with each task made so many times as large."""
    busy = dict.fromkeys(_ISSUE_CYCLES, 0.0)
    for task, scale in tasks:
        busy[task.unit] += (task.cycles * scale + _ISSUE_CYCLES[task.unit]) * task.times
    return max(busy.values())


def uses_cube(block: Block) -> bool:
    return any(isinstance(stmt, Gemm) for stmt in walk(block))


class Footprint:
    """What a block's tiles will take of each memory once they have been given their slots."""

    def __init__(self, block: Block, context: Context) -> None:
        self._context = context
        self._cube = uses_cube(block)
        self._copies: dict[Buffer, int] = {tile.root: 1 for tile in buffers_in(block) if tile.space is not Space.GM}
        for stmt in walk(block):
            if isinstance(stmt, Copy):  # what comes from or goes to GM is worth a second slot
                for tile, other in ((stmt.dst.buffer, stmt.src.buffer), (stmt.src.buffer, stmt.dst.buffer)):
                    if other.space is Space.GM and tile.space in (Space.UB, Space.L1):
                        self._copies[tile.root] = max(self._copies[tile.root], 2)
            elif isinstance(stmt, For) and stmt.stages > 2:
                loads = (inner for inner in walk(stmt.body) if isinstance(inner, Copy))
                self._copies.update((tile, stmt.stages) for tile in written_in(loads) if tile in self._copies)
        # An accumulator that is worked on element by element is in UB as well.
        maps = (stmt for stmt in walk(block) if isinstance(stmt, (Map, Reduce)))
        worked = (tile for stmt in maps for tile in _read_by(stmt))
        self._mirrored = {tile.root for tile in worked if tile.space in (Space.L0C, Space.L1)}

    def can_keep(self, tile: Buffer, pieces: int) -> bool:
        """Whether L1 has room for that many of a tile in place of its slots."""
        others = sum(other.size_bytes * copies for other, copies in self._copies.items() if other.space is Space.L1)
        return others + tile.size_bytes * (pieces - self._copies[tile]) <= self._context.chip.l1_bytes

    def overflow(self, scales: Mapping[Buffer, int]) -> Space | None:
        """A memory that would be too full if some tiles were so many times as large."""
        chip, used = self._context.chip, dict.fromkeys(Space, 0)
        for tile, copies in self._copies.items():
            size = tile.size_bytes * scales.get(tile, 1)
            used[tile.space] += size * copies
            used[Space.UB] += size * (tile in self._mirrored)
        # Beside a Cube core two Vector cores share the work. Either way the compiler's own temporaries need room.
        ub_bytes = (chip.ub_bytes - _RESERVED_UB_BYTES - self._context.scratch_bytes // 2) * (1 + self._cube)
        room = {
            Space.UB: ub_bytes >> self._context.thrift,
            Space.L1: chip.l1_bytes,
            Space.L0A: chip.l0a_bytes,
            Space.L0B: chip.l0b_bytes,
            Space.L0C: chip.l0c_bytes >> self._context.thrift,
        }
        growing = {tile.space for tile in scales} | ({Space.UB} if self._mirrored & scales.keys() else set())
        return next((space for space in room if space in growing and used[space] > room[space]), None)


def _read_by(stmt: Stmt) -> Iterator[Buffer]:
    return (effect.buffer for effect in own_effects(stmt) if not effect.writes)


def waves(kernel: Kernel, chip: Chip, factors: list[int]) -> float:
    """How many blocks the busiest core gets."""
    cores = chip.cube_cores if uses_cube(kernel.body) else chip.vector_cores
    if any(as_int(size) is None for size in kernel.grid):
        return math.prod(map(likely, kernel.grid)) / math.prod(factors) / cores
    return -(-math.prod(-(-likely(size) // factor) for size, factor in zip(kernel.grid, factors, strict=True)) // cores)
