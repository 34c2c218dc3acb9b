"""Atomic adds. The hardware has them only as copies, so those of a `T.Parallel` loop are gathered into a tile."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilewright.errors import CompileError, warn
from tilewright.frontend.builder import current
from tilewright.frontend.scalars import to_stored
from tilewright.frontend.tiles import Element, Tile, to_region
from tilewright.ir.algebra import ONE, ZERO, const
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, For, Stmt, Store, While
from tilewright.ir.tile_ops import Copy, Map
from tilewright.ir.visit import bound_in, rewrite, walk
from tilewright.language.copies import fit
from tilewright.language.elementwise import points
from tilewright.language.regions import resized

_MAX_GATHERED_BYTES = 128 * 1024


@dataclass(frozen=True, slots=True)
class _Add(Store):
    """An atomic add of one element, which stands only until its `T.Parallel` loop is complete."""


def atomic_add(dst: Any, src: Any) -> None:
    """Adds a tile or a number into global memory, safely against other blocks. Corners and edges are as in `T.copy`."""
    builder, target = current(), to_region(dst, "The destination")
    if target.buffer.space is not Space.GM:
        raise CompileError(f"An atomic add goes to global memory, but `{target.buffer}` is on chip.", hint="Use `+=`.")
    if isinstance(dst, Element) and not isinstance(src, Tile):
        add = _Add(target.buffer, target.starts, to_stored(src, target.buffer.dtype), span=builder.span)
        for stmt in [add] if "T.Parallel" in builder.loops else _singly(add):
            builder.emit(stmt)
        return
    source = to_region(src, "The source")
    if source.buffer.space is Space.GM:
        raise CompileError(
            f"An atomic add takes a tile, but `{source.buffer}` is in global memory.", hint="T.copy it first."
        )
    source, target = fit(source, target, False)
    builder.emit(Copy(target, source, combine="add"))


def _singly(add: Store) -> list[Stmt]:
    addend = Buffer.scratch("addend", (1,), add.buffer.dtype, Space.UB, add.span)
    source, target = fit(addend.whole(), Region(add.buffer, tuple(map(Axis, add.indices))), False)
    return [Store(addend, (ZERO,), add.value, span=add.span), Copy(target, source, combine="add", span=add.span)]


def gather_adds(domain: dict[Var, Expr], body: Block) -> tuple[list[Stmt], Block, list[Stmt]]:
    """What goes before a parallel loop, its body without atomic adds, and what goes after it."""
    before: list[Stmt] = []
    after: list[Stmt] = []
    inside = {*domain, *bound_in(body)}
    repeated = {id(stmt) for loop in walk(body) if isinstance(loop, (For, While)) for stmt in walk(loop.body)}

    def gathered(stmt: Stmt) -> list[Stmt] | None:
        if not isinstance(stmt, _Add):
            return None
        found = None if id(stmt) in repeated else _swept(stmt, domain, inside)
        if found is None:
            warn("These atomic adds go one by one, since their elements do not form a tile.", stmt.span)
            return _singly(stmt)
        order, target = found
        tile = Buffer.scratch("addends", (int(n.hi) for n in target.shape), stmt.buffer.dtype, Space.UB, stmt.span)
        if not any(stmt is each for each in body):  # it is under a condition; elsewhere zero is added
            at = points(tile.shape)
            before.append(Map(at, tile.shape, tile, at, const(0, tile.dtype), span=stmt.span))
        source, target = fit(resized(tile.whole(), target.shape), target, False)
        after.append(Copy(target, source, combine="add", span=stmt.span))
        return [Store(tile, order, stmt.value, span=stmt.span)]

    return before, rewrite(body, gathered), after


def _swept(add: Store, domain: dict[Var, Expr], inside: set[Var]) -> tuple[tuple[Var, ...], Region] | None:
    """The loop's variables in the order of the tensor's axes, and the region that they sweep, if it is rectangular."""
    order, axes, size_bytes = [], [], add.buffer.dtype.bits / 8
    for position in add.indices:
        var = next((var for var in domain if var in position.variables), None)
        start = position if var is None else position - var
        if not start.is_pure or not inside.isdisjoint(start.variables):
            return None
        axes.append(Axis(start, None if var is None else domain[var]))
        order += [] if var is None else [var]
        size_bytes *= (ONE if var is None else domain[var]).hi
    is_rectangular = len(order) == len(set(order)) == len(domain) and 0 < size_bytes <= _MAX_GATHERED_BYTES
    return (tuple(order), Region(add.buffer, tuple(axes))) if is_rectangular else None
