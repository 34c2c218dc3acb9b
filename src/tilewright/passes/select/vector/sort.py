"""Selects a sort of rows as `Sort32` and `MrgSort`, on records of a float32 key and an int32.

The runs of 32 of many rows are sorted at once, and each row's are then merged four at a time. No run needs more
records than are kept, so a long row of which few are kept goes in pieces, each merged into the best so far.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tilewright.ir.algebra import ONE, ZERO, as_int, cast, const, index, load, minimum
from tilewright.ir.buffer import Buffer, Region, Space, round_up
from tilewright.ir.domains import even_share, flat_view, in_chunks, map_over, new_domain
from tilewright.ir.dtypes import FLOAT32, INT32
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.stmt import Let, Stmt
from tilewright.ir.tile_ops import Sort, TileCall
from tilewright.ir.tiles import repeat
from tilewright.passes.context import Context
from tilewright.passes.select.vector.extents import with_named_extents, with_part
from tilewright.target.vector import LONGEST_SORT, MERGE_WAYS, SORTED_RUN

_BYTES_PER_KEY = 16  # a record in each of two tiles


def select_sort(stmt: Sort, context: Context) -> list[Stmt]:
    """Simpler statements for a sort of UB tiles."""
    *outer, length = stmt.src.shape
    if (named := with_named_extents(stmt, stmt.src, range(len(outer)))) is not None:
        return named
    longest = min(length.hi, stmt.src.buffer.dims[stmt.src.kept[-1]])
    if as_int(length) is None and not (isinstance(length, Var) and length.is_pure and length.hi <= longest):
        count = Var("count", lo=0, hi=longest)
        return [Let(count, length), with_part(stmt, len(outer), ZERO, count)]
    kept, room = int(stmt.values.shape[-1].hi), min(context.scratch_bytes // _BYTES_PER_KEY, LONGEST_SORT)
    size = round_up(int(max(longest, kept)), SORTED_RUN)
    if size > room and size > 4 * kept:
        size = max(even_share(size, room, SORTED_RUN), 2 * round_up(kept, SORTED_RUN))  # two lists of the best fit
    for axis, extent in enumerate(outer):
        height = max(room // size, 1) if axis == len(outer) - 1 and longest <= size else 1
        if extent.hi > height:
            return _in_bands(stmt, axis, even_share(extent.hi, height, 1))
    return _Sorter(stmt, size, kept).statements()


def _in_bands(stmt: Sort, axis: int, height: int) -> list[Stmt]:
    return in_chunks(stmt.src.shape[axis], height, lambda start, count: [with_part(stmt, axis, start, count)])


def _records(tile: Buffer, start: Expr | int, count: Expr | int) -> Region:
    return tile.whole().part(0, start * 2, count * 2)


class _Sorter:
    """Sorts the rows of one matrix, `size` keys of each at a time, and keeps the first `kept`."""

    def __init__(self, stmt: Sort, size: int, kept: int) -> None:
        self.stmt, self.size, self.kept = stmt, size, kept
        self.rows = stmt.src.shape[-2] if len(stmt.src.shape) > 1 else ONE
        self.total = int(self.rows.hi) * size
        self.tiles = [Buffer.scratch("records", (2 * self.total,), FLOAT32, Space.UB) for _ in range(2)]

    def statements(self) -> list[Stmt]:
        length, size, kept = self.stmt.src.shape[-1], self.size, self.kept
        body, result, _ = self._sorted(ZERO, minimum(length, size))
        if length.hi <= size:
            return body + self._results(result)
        best = Buffer.scratch("best", (2 * kept,), FLOAT32, Space.UB)

        def keep(tile: Buffer) -> Stmt:
            return self._map(2 * kept, lambda _, at: (load(best, [at]), load(tile, [at])))

        def take_in(start: Expr, count: Expr) -> list[Stmt]:
            more, piece, spare = self._sorted(start + size, count)
            lists = _records(best, 0, kept), _records(piece, 0, kept)
            return [*more, TileCall("merge_sort", (_records(spare, 0, 2 * kept),), lists), keep(spare)]

        return [*body, keep(result), *in_chunks(length - size, size, take_in), *self._results(best)]

    def _sorted(self, start: Expr, count: Expr) -> tuple[list[Stmt], Buffer, Buffer]:
        """Statements that sort `count` keys of each row, the tile that then holds them, and the other one."""
        (records, spare), size, total = self.tiles, self.size, self.total
        words = flat_view(spare, INT32)

        def key(row: Expr, at: Expr) -> Load:
            return load(spare, [row * size + at])

        def word(row: Expr, at: Expr) -> Load:
            return load(words, [total + row * size + at])

        def source(row: Expr, at: Expr) -> Expr:
            return self._signed(cast(_element(self.stmt.src, row, start + at), FLOAT32))

        def position(row: Expr, at: Expr) -> Expr:
            return _element(self.stmt.payload, row, start + at) if self.stmt.payload else cast(start + at, INT32)

        body: list[Stmt] = []
        if count is not index(size):
            body.append(self._map(size, lambda *at: (key(*at), const(-math.inf, FLOAT32))))
            body.append(self._map(size, lambda *at: (word(*at), const(-1, INT32))))
        body.append(self._map(count, lambda *at: (key(*at), source(*at))))
        body.append(self._map(count, lambda *at: (word(*at), position(*at))))
        keys = self.rows * size
        inputs = spare.whole().part(0, 0, keys), words.whole().part(0, total, keys)
        body.append(TileCall("sort32", (_records(records, 0, keys),), inputs))
        run = SORTED_RUN
        while run < size:
            body += self._merged(spare, records, run)
            records, spare, run = spare, records, run * MERGE_WAYS
        return body, records, spare

    def _merged(self, dst: Buffer, src: Buffer, run: int) -> list[Stmt]:
        def group(start: Expr, length: Expr) -> list[Stmt]:
            counts = {at: min(int(length.hi) - at, run, self.kept) for at in range(0, int(length.hi), run)}
            lists = tuple(_records(src, start + at, count) for at, count in counts.items())
            return [TileCall("merge_sort", (_records(dst, start, sum(counts.values())),), lists)]

        def one_row(row: Expr) -> list[Stmt]:
            return in_chunks(self.size, run * MERGE_WAYS, lambda start, length: group(row * self.size + start, length))

        return repeat("row", self.rows, one_row)

    def _results(self, records: Buffer) -> list[Stmt]:
        values, indices, words = self.stmt.values, self.stmt.indices, flat_view(records, INT32)

        def value(row: Expr, at: Expr) -> tuple[Load, Expr]:
            key = load(records, [2 * (row * self.size + at)])
            return _element(values, row, at), cast(self._signed(key), values.buffer.dtype)

        def position(row: Expr, at: Expr) -> tuple[Load, Expr]:
            word = load(words, [2 * (row * self.size + at) + 1])
            return _element(indices, row, at), cast(word, indices.buffer.dtype)

        return [self._map(values.shape[-1], value), self._map(values.shape[-1], position)]

    def _signed(self, key: Expr) -> Expr:
        """The instructions put the greatest first."""
        return key if self.stmt.descending else -key

    def _map(self, columns: Expr | int, assignment: Callable[[Expr, Expr], tuple[Load, Expr]]) -> Stmt:
        row, at = domain = new_domain(self.rows, columns)
        return map_over(domain, *assignment(row, at))


def _element(region: Region, row: Expr, column: Expr) -> Load:
    rank = len(region.shape)
    return load(region.buffer, region.element((*[ZERO] * rank, row, column)[-rank:]))
