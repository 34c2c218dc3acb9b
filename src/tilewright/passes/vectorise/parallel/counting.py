"""Counting into a table in UB, as a histogram or a fetch-and-add of 1 does, with sorts in place of a scalar loop.

Once the points' entries are sorted, a binary search finds where each entry's run starts. The difference of two starts
is a count, and a point's distance from its run's start is how many earlier points share its entry. A second sort, by
the points' numbers, brings those back into order. The sorts are stable, so the results are those of a serial loop.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from tilewright.ir.algebra import ZERO, cast, const, less, load, op, select
from tilewright.ir.buffer import Buffer, Region, Space, round_up
from tilewright.ir.domains import map_over, new_domain
from tilewright.ir.dtypes import FLOAT32, INT32, DType
from tilewright.ir.expr import Expr, Load
from tilewright.ir.stmt import Stmt
from tilewright.ir.tile_ops import Map, Sort
from tilewright.target.vector import per_repeat

LEAST_POINTS, MOST_POINTS = 128, 2048
MOST_ENTRIES_PER_POINT = 4


def _tile(name: str, count: int, dtype: DType) -> Buffer:
    return Buffer.scratch(name, (round_up(count, dtype.per_block),), dtype, Space.UB)


def _each(tile: Buffer, count: int, value: Callable[[Expr], Expr]) -> Map:
    (at,) = domain = new_domain(count)
    return map_over(domain, load(tile, [at]), value(at))


def counted(table: Buffer, keys: Buffer, points: int, step: Expr, previous: Buffer | None) -> list[Stmt]:
    """Adds `step` to the entry of the int32 `table` that each of the float32 `keys` names, if it names one.

    A point with no entry has the table's size as its key. `previous` gets what each point found in its entry.
    """
    (entries,), size = table.dims, 1 << points.bit_length()
    ranked, order = _tile("ranked", size, FLOAT32), _tile("order", points, FLOAT32)
    searches = round_up(entries + 1, per_repeat(INT32))  # Compare takes whole repeats
    starts = _tile("starts", searches, INT32)

    def used(tile: Buffer) -> Region:
        return tile.whole().part(0, ZERO, points)

    def start(entry: Expr) -> Load:
        return load(starts, [entry])

    def narrowed(stride: int, entry: Expr) -> Expr:
        """The place to look at next, or after the last step the start itself."""
        is_before = less(load(ranked, [op("bitand", start(entry), size - 1)]), cast(entry, FLOAT32))
        move = select(is_before, const(max(stride, 1), INT32), -stride)
        return start(entry) + move

    def found_by(at: Expr) -> Expr:
        return load(bases, [cast(load(ranked, [at]), INT32)]) + cast(at, INT32) * step

    body: list[Stmt] = [
        _each(ranked, size, lambda _: const(entries, FLOAT32)),
        Sort(used(ranked), used(order), used(keys), descending=False),
        _each(starts, searches, lambda _: const(size // 2 - 1, INT32)),
        *(_each(starts, searches, functools.partial(narrowed, size >> n)) for n in range(2, size.bit_length() + 1)),
    ]
    if previous:
        bases, found = _tile("bases", entries + 1, INT32), _tile("found", points, INT32)
        body += [
            _each(bases, entries + 1, lambda _: const(0, INT32)),
            _each(bases, entries, lambda entry: load(table, [entry]) - start(entry) * step),
            _each(found, points, found_by),
            Sort(used(ranked), used(previous), used(order), descending=False, payload=used(found)),
        ]
    return [*body, _each(table, entries, lambda at: load(table, [at]) + (start(at + 1) - start(at)) * step)]
