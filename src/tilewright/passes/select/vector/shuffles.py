"""Rearrangements that repeat along a row, such as interleaving, as two transpositions.

    out[j] = x[j ^ 1]        out[j] = planes[j % 2, j // 2]        out[j] = x[3 * j + 1]

The row is cut into groups in which the pattern is the same. Transposing 16 groups gives each place in a group a row of
its own, and the instruction that transposes them back takes a list of rows, in any order. That is about five times
as fast as `Gather`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tilewright.ir.algebra import ZERO, as_int, ceildiv, flatten, index, load, product
from tilewright.ir.buffer import Buffer, Space, round_up
from tilewright.ir.domains import (
    Domain,
    domain_of,
    even_share,
    fresh_map,
    in_chunks,
    in_parts,
    is_aligned,
    map_over,
    step_of,
    target_of,
)
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.stmt import Stmt, loop_var
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import substitute
from tilewright.passes.context import Context
from tilewright.passes.select.vector.rearrange import LIST, transposition
from tilewright.passes.select.vector.repeats import TileRows
from tilewright.target.vector import LARGE, LEAST_SHUFFLED, vector_unit
from tilewright.transforms.arithmetic.casts import UNSIGNED

PERIODS = (1, 2, 3, 4, 6, 8, 16)
_POINTS_PER_CALL = 100  # that a gather moves in the time that a transposition takes to start


class _Pattern(NamedTuple):
    """Column `q * len(offsets) + p` reads the element `start + q * step + offsets[p]`. `start` is whole blocks."""

    start: Expr
    step: int
    offsets: tuple[int, ...]

    def group(self, block: int) -> tuple[list[int], int]:
        """The offsets in the shortest group that is whole lists long, and how far the next group's lie."""
        period = len(self.offsets)
        count = math.lcm(LIST // math.gcd(LIST, period), block // math.gcd(block, self.step))
        return [q * self.step + offset for q in range(count) for offset in self.offsets], count * self.step


def phases_of(value: Expr, column: Var, period: int, quotient: Var) -> list[Expr]:
    """The value at each place in a period, in terms of the period's number."""
    return [substitute(value, {column: quotient * period + phase}) for phase in range(period)]


def _pattern(element: Load, column: Var, columns: int) -> _Pattern | None:
    (position,), block = element.indices, element.dtype.per_block
    for period in (each for each in PERIODS if columns % each == 0 and each < columns):
        quotient = loop_var("period", columns // period)
        places = phases_of(position, column, period, quotient)
        step, gaps = step_of(places[0], quotient), [as_int(place - places[0]) for place in places]
        if step and step > 0 and None not in gaps:
            first = places[0] - quotient * step + min(gap or 0 for gap in gaps)
            shift = as_int(first % block)
            if shift is None or (period, step, shift) == (1, 1, 0):
                return None
            start = first - shift
            return _Pattern(start, step, tuple(as_int(place - quotient * step - start) or 0 for place in places))
    return None


def shuffled(stmt: Map, context: Context) -> list[Stmt] | None:
    """Does a Map that reads a tile in such a pattern."""
    if not stmt.vars or step_of(stmt.indices[0], stmt.vars[-1]) != 1 or not (columns := as_int(stmt.extents[-1])):
        return None
    for element in sorted(stmt.value.loads, key=lambda element: element.order):
        own = {var: extent for var, extent in domain_of(stmt).items() if var in element.variables}
        if stmt.vars[-1] not in own or element.indices[0].loads or element.dtype.bits not in UNSIGNED:
            continue
        pattern = _pattern(element, stmt.vars[-1], columns)
        if pattern and (body := _Shuffle(stmt, element, own, pattern, context).statements()):
            return body
    return None


class _Shuffle:
    """The rearrangement of one element of a Map, over the variables `own` that it names."""

    def __init__(self, stmt: Map, element: Load, own: Domain, pattern: _Pattern, context: Context) -> None:
        self.stmt, self.element, self.own, self.pattern, self.context = stmt, element, own, pattern, context
        self.block = element.dtype.per_block
        self._read(pattern)
        self.points = math.prod(int(extent.hi) for extent in own.values())
        self.rounds = math.ceil(self.points / LIST / len(self.offsets))  # of 16 groups each
        *self.rows, self.column = own
        self.row_length = int(own[self.column].hi) // len(pattern.offsets) * pattern.step

    def statements(self) -> list[Stmt] | None:
        stmt, element, length = self.stmt, self.element, len(self.offsets)
        calls, read = len(self.blocks) + length // self.block, len(self.blocks) * self.block
        if self.points < max(LEAST_SHUFFLED, calls * _POINTS_PER_CALL) or read > 8 * length:
            return None
        if len(self.rows) > 1 or int(self.own[self.column].hi) % self.block * len(self.rows):
            return None
        needed, outer = element.dtype.size_bytes(self.rounds * LIST * (read + length)), next(iter(self.own))
        if needed > self.context.scratch_bytes:
            most = int(self.own[outer].hi) * self.context.scratch_bytes // needed
            size = even_share(self.own[outer].hi, most, 1 if self.rows else LIST * length)
            if size < self.own[outer].hi:
                return in_parts(stmt, outer, size)
        columns = int(self.own[self.column].hi)
        if self.rows and not self._rows_follow() and columns >= LARGE and columns % (LIST * length) == 0:
            return in_parts(stmt, outer, 1) if self.own[outer].hi > 1 else None
        if (found := self._source()) is None:
            return None
        body, source = found
        position = flatten(list(self.own), list(self.own.values()))
        start = stmt.indices[0] - position
        is_whole = stmt.value is element and product(self.own.values()).divisor % (LIST * length) == 0
        if is_whole and start.variables.isdisjoint(stmt.vars) and is_aligned(start, element.dtype):
            return [*body, *self._calls(TileRows(stmt.buffer, source.dtype, start), source)]
        result = self._scratch("shuffled", self.rounds * LIST * length)
        rest = substitute(stmt.value, {element: load(result, [position])})
        calls_made = self._calls(TileRows(result, source.dtype), source)
        return [*body, *calls_made, map_over(domain_of(stmt), target_of(stmt), rest)]

    def _rows_follow(self) -> bool:
        return all(step_of(self.pattern.start, row) == self.row_length for row in self.rows)

    def _scratch(self, name: str, count: int) -> Buffer:
        return Buffer.scratch(name, (round_up(count, self.block),), self.element.dtype, Space.UB)

    def _source(self) -> tuple[list[Stmt], TileRows] | None:
        """A tile whose rows follow each other, with room for whole rounds, and what fills it if it is a new one."""
        tile, start, words = self.element.buffer, self.pattern.start, UNSIGNED[self.element.dtype.bits]
        reach = (self.rounds * LIST - 1) * self.advance + (self.blocks[-1] + 1) * self.block
        first = substitute(start, dict.fromkeys(self.rows, ZERO))
        if self._rows_follow() and first.lo >= 0 and first.hi + reach <= round_up(tile.dims[0], self.block):
            return [], TileRows(tile, words, first)
        return self._gathered_rows() if start.lo >= 0 else None

    def _gathered_rows(self) -> tuple[list[Stmt], TileRows] | None:
        """The stretches that the rows read, copied so that they follow each other. Each stretch gets a plane."""
        tile, (start, step, offsets), block = self.element.buffer, self.pattern, self.block
        origins = [offset // block * block if step < block else 0 for offset in offsets]
        stretches = sorted(set(origins))
        overhang = max(offset - origin for offset, origin in zip(offsets, origins, strict=True)) + 1 - step
        if self.rows and (overhang > 0 or self.row_length % block):
            return None
        size = round_up(self.rounds * LIST * self.advance + max(overhang, 0), block)
        moved = (
            offset - origin + stretches.index(origin) * size for offset, origin in zip(offsets, origins, strict=True)
        )
        self._read(_Pattern(ZERO, step, tuple(moved)))
        dense, body = self._scratch("dense", len(stretches) * size), list[Stmt]()
        for at, origin in enumerate(stretches):
            last = max(offset for offset, own in zip(offsets, origins, strict=True) if own == origin)
            lane = loop_var("lane", used := self.row_length - step + last - origin + 1)
            target = load(dense, [sum((row * self.row_length for row in self.rows), lane + at * size)])
            domain = {**{row: self.own[row] for row in self.rows}, lane: index(used)}
            body.append(fresh_map(domain, target, load(tile, [start + origin + lane])))
        return body, TileRows(dense, UNSIGNED[tile.dtype.bits])

    def _read(self, pattern: _Pattern) -> None:
        self.offsets, self.advance = pattern.group(self.block)
        self.blocks = sorted({offset // self.block for offset in self.offsets})

    def _calls(self, result: TileRows, source: TileRows) -> list[Stmt]:
        block, length, across = self.block, len(self.offsets), LIST // self.block
        size = len(self.blocks) * LIST * block  # of one round, transposed
        turned = TileRows(self._scratch("turned", self.rounds * size), source.dtype)

        def at(tile: TileRows, offset: Expr | int) -> TileRows:
            return tile.at(ZERO, index(offset))

        def place(offset: int) -> int:
            return (self.blocks.index(offset // block) * block + offset % block) * LIST

        def some(first: Expr, count: Expr) -> list[Stmt]:
            src, between, dst = (
                at(source, first * LIST * self.advance),
                at(turned, first * size),
                at(result, first * LIST * length),
            )
            calls: list[Stmt] = []
            for number in self.blocks:
                written = [at(between, place(number * block) + line * block) for line in range(LIST)]
                read = [at(src, group * self.advance + number * block) for group in range(LIST)]
                calls.append(transposition(written, read, (size, LIST * self.advance), count))
            for column in range(0, length, LIST):
                for group in range(0, LIST, block):
                    lines = (divmod(line, across) for line in range(LIST))
                    written = [at(dst, (group + row) * length + column + half * block) for row, half in lines]
                    read = [at(between, place(offset) + group) for offset in self.offsets[column : column + LIST]]
                    calls.append(transposition(written, read, (LIST * length, size), count))
            return calls

        rounds = ceildiv(product(self.own.values()), LIST * length)
        return in_chunks(rounds, vector_unit(self.context.chip).max_repeats, some)
