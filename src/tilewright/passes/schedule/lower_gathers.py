"""Make copies of each `Gather`, as few and as long as its rows allow.

    k[i, j] = K[Table[(n + i) // 16], (n + i) % 16, j]      ->      for run in range(9):
                                                                        copy(k[first : stop], K[Table[...], ...])

Between two steps of a quotient, such as a page's number or an image's line, the rows are evenly spaced. The Cube loads
each such run with one copy. Single rows are fetched by the two Vector cores, which issue twice as many copies and leave
the Cube's own pipe free, and reach the Cube as one tile.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tilewright.ir.algebra import ZERO, as_int, ceildiv, less, load, maximum, minimum
from tilewright.ir.buffer import Region, Space
from tilewright.ir.conditions import conjuncts, in_range, joined
from tilewright.ir.domains import domain_of, region_of, scratch_for, step_of, target_of
from tilewright.ir.dtypes import INDEX
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.stmt import Block, For, Kernel, Let, Stmt, loop_var
from tilewright.ir.tile_ops import Copy, Gather
from tilewright.ir.tiles import branch, filled, provided
from tilewright.ir.visit import rewrite, subexpressions, substitute, walk
from tilewright.passes.context import Context
from tilewright.transforms.tensor_copies import GuardedElement, Limits, TensorCopy, irregular

_LEAST_RUN = 4  # rows

Lowering = Callable[[GuardedElement, Load], list[Stmt]]  # of an element, and the place in the tile that it goes to


class _Scattered(Exception):
    """Even within a run, the rows are not evenly spaced."""


def lower_gathers(kernel: Kernel, context: Context) -> Kernel:
    if not any(isinstance(stmt, Gather) for stmt in walk(kernel.body)):
        return kernel

    def lowered(stmt: Stmt) -> Block | None:
        if not isinstance(stmt, Gather):
            return None
        condition, element, _ = stmt.parts
        source = GuardedElement(domain_of(stmt), element, conjuncts(condition))
        try:
            copies, how = _by_the_cube(stmt, source), "in runs of rows"
        except _Scattered:
            copies, how = _by_the_vector_cores(stmt, source), "row by row, through UB"
        if isinstance(copies[0], For):
            copies[0] = dataclasses.replace(copies[0], kind="pieces")
        context.explain(f"{stmt.buffer.name} is gathered {how}.", stmt.span)
        return rewrite(copies, lambda inner: dataclasses.replace(inner, span=stmt.span))

    return dataclasses.replace(kernel, body=rewrite(kernel.body, lowered))


def _by_the_cube(stmt: Gather, source: GuardedElement) -> list[Stmt]:
    if stmt.buffer.space is not Space.L1 or any(each.buffer.space is not Space.GM for each in stmt.value.loads):
        raise _Scattered
    return _in_runs(source, target_of(stmt), (1, 0), lambda part, place: _run(part, place, stmt))


def _by_the_vector_cores(stmt: Gather, source: GuardedElement) -> list[Stmt]:
    rows = scratch_for(source.domain, stmt.buffer.dtype, f"{stmt.buffer.name}_rows")
    copies = _in_runs(source, rows, (1,), lambda part, place: TensorCopy(place, True, stmt.parts[2]).statements(part))
    return [*copies, Copy(region_of(target_of(stmt), source.domain), region_of(rows, source.domain))]


def _in_runs(source: GuardedElement, place: Load, axes: tuple[int, ...], lower: Lowering) -> list[Stmt]:
    """Loops over the runs in which no quotient of those axes' variables changes, with each run as `lower` gives it."""
    values = (source.tensor, *source.conditions)
    for var in (list(source.domain)[axis] for axis in axes):
        if divisions := [part for value in values for part in subexpressions(value) if _divides(part, var)]:
            return _over_runs(source, place, var, divisions, lambda part, at: _in_runs(part, at, axes, lower))
    return lower(source, place)


def _divides(part: Expr, var: Var) -> bool:
    is_division = isinstance(part, Op) and part.name in ("floordiv", "floormod") and part.dtype is INDEX
    return is_division and step_of(part.operands[0], var) == 1 and (as_int(part.operands[1]) or 0) >= _LEAST_RUN


def _over_runs(source: GuardedElement, place: Load, var: Var, divisions: list[Expr], lower: Lowering) -> list[Stmt]:
    """The runs of the smallest divisor, in which the divisions by its multiples are constant too."""
    numerator, divisor = min((part.operands for part in divisions), key=lambda pair: pair[1].lo)
    extent, size, phase = source.domain[var], int(divisor.lo), (numerator - var) % divisor
    count = ceildiv(phase + extent, size)
    run = loop_var("run", count)
    lets: list[Stmt] = []
    first = _named(maximum(run * size - phase, 0), "first", lets)
    is_even = phase is ZERO and extent.divisor % size == 0
    length = divisor if is_even else minimum(minimum(run * size + size - phase, extent) - first, divisor)
    length = _named(maximum(length, 0), "length", lets)
    within = loop_var(var.name, length)
    mapping: dict[Expr, Expr] = {var: first + within}
    for part in divisions:
        start, by = substitute(part.operands[0], {var: first}), part.operands[1]
        if by.divisor % size == 0 and (part.operands[0] - numerator).divisor % size == 0:
            mapping[part] = start // by if getattr(part, "name", "") == "floordiv" else start % by + within
    tensor, conditions, place = substitute((source.tensor, source.conditions, place), mapping)
    domain = {within if old is var else old: length if old is var else n for old, n in source.domain.items()}
    body = (*lets, *lower(GuardedElement(domain, tensor, conditions), place))
    return [For(run, ZERO, count, body, stages=1)]


def _run(source: GuardedElement, place: Load, stmt: Gather) -> list[Stmt]:
    """One copy, and fills of the rows before and after it. No two of them write the same row."""
    (row, rows), (column, _) = source.domain.items()
    limits = Limits.of(source.domain, joined(source.conditions, in_range(source.tensor)))
    if limits.others or irregular(source.tensor, source.domain) or row not in source.tensor.variables:
        raise _Scattered
    whole, pad, lets = region_of(place, source.domain), stmt.parts[2], list[Stmt]()
    first = _named(minimum(limits.first[row], rows), "first", lets)
    stop = _named(maximum(minimum(limits.stop[row], rows), first), "stop", lets)

    def fill(region: Region) -> Block:
        return branch(less(0, region.shape[0]), [filled(region, pad, stmt)])

    counts = {row: maximum(stop - first, 0), column: maximum(limits.stop[column], 0)}
    inside = region_of(load(source.tensor.buffer, substitute(source.tensor.indices, {row: row + first})), counts)
    copy = Copy(whole.part(0, first, counts[row]), inside, None if counts[column] is source.domain[column] else pad)
    edges = (*fill(whole.part(0, 0, first)), *fill(whole.part(0, stop, maximum(rows - stop, 0))))
    return provided(limits.fixed, [*lets, copy, *edges], list(fill(whole)))


def _named(value: Expr, name: str, lets: list[Stmt]) -> Expr:
    if value.size <= 2:
        return value
    lets.append(Let(var := Var.like(value, name), value))
    return var
