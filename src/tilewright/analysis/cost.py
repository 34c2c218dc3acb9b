"""A rough price for a block's work, good enough to choose how far to coarsen blocks and loops."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from tilewright.chips import Chip
from tilewright.chips.timing import timing_constants
from tilewright.ir.algebra import as_int
from tilewright.ir.buffer import FRACTAL_ROWS, Region, Space, divide_up
from tilewright.ir.effects import operands_of
from tilewright.ir.expr import Expr
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Block, For, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Gather, Gemm, Map
from tilewright.ir.visit import bodies, walk

BLOCK_CYCLES = 300  # what starting a block costs, whatever its size
_UNKNOWN_COUNT = 1000  # stands for a number of blocks or iterations that only the call will tell
_ISSUE_CYCLES = {"cube": 20, "load": 60, "store": 60, "vector": 30}
_LONE_HBM_RATE = 60  # bytes a cycle that one core's requests in flight can bring from HBM
_L2_EFFICIENCY = 0.85  # the share of a core's L2 rate that is left when all cores read

Engine = Literal["cube", "load", "store", "vector"]


@dataclass(frozen=True, slots=True)
class Task:
    """One statement: the unit that it keeps busy, for how many cycles each time, and how often in a block."""

    stmt: Stmt
    engine: Engine
    cycles: float
    times: float


def likely(count: Expr) -> int:
    return _UNKNOWN_COUNT if count.hi > 2**24 else max(int(count.hi), 0)


def tasks_of(block: Block, chip: Chip, times: float = 1) -> Iterator[Task]:
    for stmt in block:
        match stmt:
            case Gemm(c, a):
                depth = likely(stmt.depth) / a.buffer.dtype.per_block
                slow = 2 if a.buffer.dtype.bits == 32 else 1
                yield Task(stmt, "cube", _elements(c) / FRACTAL_ROWS**2 * depth * slow, times)
            case Copy(dst, src):
                loads = src.buffer.space is Space.GM
                size = src.buffer.dtype.size_bytes(min(_elements(dst), _elements(src)))
                rate = chip.l2_read_rate if loads else chip.l2_write_rate
                yield Task(stmt, "load" if loads else "store", size / rate / _L2_EFFICIENCY, times)
            case Gather(_, _, buffer):
                yield Task(stmt, "load", buffer.size_bytes / chip.l2_read_rate / _L2_EFFICIENCY, times)
            case Map(_, extents, buffer) if buffer.space is Space.UB:
                yield Task(stmt, "vector", math.prod(map(likely, extents)) / 64, times)
            case TileOp() if stmt.axis_kinds() and not isinstance(stmt, Map):
                yield Task(stmt, "vector", _elements(operands_of(stmt)[0].region) / 64, times)
        for body in bodies(stmt):
            yield from tasks_of(body, chip, times * (likely(stmt.iterations) if isinstance(stmt, For) else 1))


def _elements(region: Region) -> int:
    sizes = (region.buffer.shape[at] for at in region.kept)
    return math.prod(
        likely(extent if extent.hi < size.hi else size) for extent, size in zip(region.shape, sizes, strict=True)
    )


def cycles(tasks: Iterable[tuple[Task, int]]) -> float:
    """The busiest unit's time, with each task made so many times as large."""
    busy = dict.fromkeys(_ISSUE_CYCLES, 0.0)
    for task, scale in tasks:
        busy[task.engine] += (task.cycles * scale + _ISSUE_CYCLES[task.engine]) * task.times
    return max(busy.values())


def uses_cube(block: Block) -> bool:
    return any(isinstance(stmt, Gemm) for stmt in walk(block))


def waves(kernel: Kernel, chip: Chip, factors: list[int]) -> float:
    """How many blocks the busiest core gets."""
    cores = chip.cube_cores if uses_cube(kernel.body) else chip.vector_cores
    if any(as_int(size) is None for size in kernel.grid):
        return math.prod(map(likely, kernel.grid)) / math.prod(factors) / cores
    return divide_up(math.prod(map(divide_up, map(likely, kernel.grid), factors)), cores)


def cold_cycles(kernel: Kernel, chip: Chip, factors: list[int], tasks: list[tuple[Task, int]]) -> float:
    """The time of a matmul whose blocks share little, so that HBM serves their loads, with the launch of its cores."""
    blocks = math.prod(map(divide_up, map(likely, kernel.grid), factors))
    cores = max(min(blocks, chip.cube_cores), 1)
    rate = min(_LONE_HBM_RATE, chip.hbm_rate * chip.cube_cores / cores)
    launch = timing_constants(chip)["launch_us_per_core"] * chip.clock_mhz * cores
    loading = sum(task.cycles * scale * task.times for task, scale in tasks if task.engine == "load")
    others = cycles(each for each in tasks if each[0].engine != "load")
    return launch + max(loading * chip.l2_read_rate * _L2_EFFICIENCY / rate, others) * divide_up(blocks, cores)


def is_large(kernel: Kernel, chip: Chip, least_cycles: tuple[int, int]) -> bool:
    """`least_cycles` has the threshold for a kernel without matmuls, and for one with them."""
    if any(as_int(size) is None for size in kernel.grid):
        return True
    block = cycles((task, 1) for task in tasks_of(kernel.body, chip)) + BLOCK_CYCLES
    return block * waves(kernel, chip, [1] * len(kernel.grid)) >= least_cycles[uses_cube(kernel.body)]
