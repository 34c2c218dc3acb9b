"""What a block without matmuls takes of one Vector core: its time and its UB, roughly.

Small tiles are slow because every instruction and every copy has a fixed price, so that is what this counts with care.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from tilewright.analysis.cost import likely
from tilewright.analysis.lifetimes import busiest, live_ranges
from tilewright.ir.algebra import product
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.dtypes import FLOAT32
from tilewright.ir.effects import operands_of
from tilewright.ir.expr import Expr, Op
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Block, For, Stmt, Store
from tilewright.ir.tile_ops import Copy, Map, Reduce
from tilewright.ir.visit import bodies, own_loads, subexpressions, walk

# In cycles.
_INSTRUCTION = 25  # from one vector instruction to the next that depends on it
_COPY, _ROW = 100, 6  # for a copy to or from GM, and for each of its rows
_ELEMENT = {Space.UB: 40, Space.GM: 60}  # for the scalar unit to read or write one
_LANES, _SORTED = 48, 0.5  # elements a cycle, with the usual bank conflicts
_BYTES = 16  # a cycle that HBM has for each core
_LONE_SPEEDUP = 5  # of a core's loads and stores together, when HBM is not the limit
_MARGIN = 2  # by which arithmetic may take longer than is reckoned here
_FUNCTION = 4  # instructions in an operation such as `sigmoid`
_FULL_ROW = 64  # elements that fill an instruction's lanes
_NATIVE = {"div", "exp", "log", "sqrt", "rsqrt"}
_PLAIN = {"add", "sub", "mul", "min", "max", "abs", "neg", "cast", "cast_rint", "lt", "le", "eq", "ne", "select"}


def busy_cycles(block: Block) -> tuple[float, float]:
    """The time of the unit that is busier, of those that compute and those that copy, and the time of the other."""
    busy = Counter[bool]()
    for copies, cycles in _prices(block, 1):
        busy[copies] += cycles  # type: ignore[assignment]
    return max(busy[True], busy[False]), min(busy[True], busy[False])


def steady_cycles(block: Block) -> float:
    """The time of one among many such blocks, whose copies mostly overlap the work of the others."""
    most, least = busy_cycles(block)
    return most + least / 3


def lone_cycles(block: Block) -> float:
    """A generous time for a block that does not have to share HBM. Infinite where these prices may be far too low."""
    if not all(_is_priced_well(stmt) for stmt in walk(block) if isinstance(stmt, TileOp)):
        return math.inf
    prices = list(_prices(block, 1))
    copying, computing = (sum(cycles for copies, cycles in prices if copies is kind) for kind in (True, False))
    return max(copying / _LONE_SPEEDUP, computing * _MARGIN, 1)


def _is_priced_well(op: TileOp) -> bool:
    """Whether it takes about one instruction a step, with all its lanes in use."""
    match op:
        case Map(variables, extents, _, indices, value):
            parts = (part for part in subexpressions(value) if not part.variables.isdisjoint(variables))
            steps = (part for part in parts if isinstance(part, Op) and part.loads)
            places = (indices, *(element.indices for element in value.loads))
            moving = ([index for index in place if not index.variables.isdisjoint(variables)] for place in places)
            return _count(extents) <= _FULL_ROW * 4 or (
                likely(extents[-1]) >= _FULL_ROW
                and all(step.name in _PLAIN | _NATIVE and step.dtype.bits <= 32 for step in steps)
                and all(place == [var for var in variables if var in set(place)] for place in moving)
            )
        case Reduce(src=src):
            return src.buffer.dtype is FLOAT32 and likely(src.shape[-1]) >= _FULL_ROW * 4
    return isinstance(op, Copy) and not op.transpose


def streamed_bytes(block: Block) -> float:
    """At least this much of what a block's own loads bring in bypasses L2."""
    loads = [stmt for stmt in block if isinstance(stmt, Copy) and stmt.src.buffer.bypasses_l2]
    return sum(max(product(copy.src.shape).lo, 0) * copy.src.buffer.dtype.bits / 8 for copy in loads)


def _count(extents: Iterable[Expr]) -> int:
    return math.prod(map(likely, extents))


def _prices(block: Block, times: float) -> Iterator[tuple[bool, float]]:
    """Cycles, each with whether they are spent on copying."""
    for stmt in block:
        yield from ((copies, cycles * times) for copies, cycles in _own_prices(stmt))
        for body in bodies(stmt):
            yield from _prices(body, times * (likely(stmt.iterations) if isinstance(stmt, For) else 1))


def _own_prices(stmt: Stmt) -> Iterator[tuple[bool, float]]:
    moving = stmt.vars if isinstance(stmt, Map) else ()
    singles = [element.buffer for element in own_loads(stmt) if element.variables.isdisjoint(moving)]
    singles += [stmt.buffer] if isinstance(stmt, Store) else []
    yield False, sum(_ELEMENT.get(buffer.space, 0) for buffer in singles)
    match stmt:
        case Store(buffer) if buffer.space is Space.GM:
            yield True, _COPY
        case Map(_, extents, _, _, value):
            steps = (part for part in subexpressions(value) if isinstance(part, Op) and part.loads)
            count = sum(1 if step.name in _PLAIN else _FUNCTION for step in steps)
            yield False, max(count, 1) * (_INSTRUCTION + _count(extents) / _LANES)
        case Copy(dst, src):
            tile, tensor = (dst, src) if src.buffer.space is Space.GM else (src, dst)
            count = min(_count(tile.shape), _count(tile.buffer.shape))
            if tensor.buffer.space is Space.GM:
                yield True, _COPY + _ROW * _count(tile.shape[:-1]) + tensor.buffer.dtype.size_bytes(count) / _BYTES
            if tensor.buffer.space is not Space.GM or tensor.buffer.dtype is not tile.buffer.dtype:
                yield False, _INSTRUCTION + count / _LANES
        case TileOp():
            count = _count(operands_of(stmt)[0].region.shape)
            yield False, 4 * _INSTRUCTION + count / (_LANES if isinstance(stmt, Reduce) else _SORTED)


class Room:
    """The UB that a block's tiles take, if some are made larger."""

    def __init__(self, block: Block) -> None:
        ranges = live_ranges(block, lambda loop: ())
        self._ranges = {tile: live for tile, live in ranges.items() if tile.space is Space.UB}
        self._moved: set[Buffer] = set()  # filled from GM, or emptied to it
        self._converted: list[tuple[Buffer, float]] = []  # through a tile of so many bytes, which is moved instead
        for copy in (stmt for stmt in walk(block) if isinstance(stmt, Copy)):
            for tile, other in ((copy.dst.buffer, copy.src.buffer), (copy.src.buffer, copy.dst.buffer)):
                if other.space is Space.GM and tile.space is Space.UB and other.dtype is tile.dtype:
                    self._moved.add(tile.root)
                elif other.space is Space.GM and tile.space is Space.UB:
                    self._converted.append((tile.root, tile.root.size_bytes * other.dtype.bits / tile.dtype.bits))

    def size_bytes(self, versions: int, scales: Mapping[Buffer, float] | None = None) -> float:
        """With so many versions of what comes from or goes to GM."""
        scale, rotating = (scales or {}).get, self._moved if versions > 1 else set()
        others = (
            (live.first, live.last, int(tile.size_bytes * scale(tile, 1)))
            for tile, live in self._ranges.items()
            if tile not in rotating
        )
        moved = (*self._converted, *((tile, tile.size_bytes) for tile in rotating))
        return busiest(others)[0] + versions * sum(size * scale(tile, 1) for tile, size in moved)
