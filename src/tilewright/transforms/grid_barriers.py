"""Cut a kernel into phases at each `T.sync_grid`, which is then right for a grid of any size.

    x = ...; T.sync_grid(); ... = x      ->      x = ...; x_kept[block] = x   |   x = x_kept[block]; ... = x

A core runs many blocks in turn, so the tiles and variables that outlive a barrier wait in global memory.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from tilewright.errors import CompileError, Span
from tilewright.ir.algebra import as_int, cast, const, flatten, load, maximum, product
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.dtypes import INDEX, INT64
from tilewright.ir.effects import own_effects, written_in
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, Break, Continue, For, Kernel, Let, Stmt, Store, SyncGrid
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import bodies, buffers_in, fresh_copy, substitute, variables_in, walk
from tilewright.transforms.exits import has_exit

_MAX_PHASES = 64


def cut_at_barriers(kernel: Kernel) -> list[Kernel]:
    if not _has_barrier(kernel.body):
        return [kernel]
    rest, kept, phases = _flattened(kernel.body), _Kept(kernel), []
    while barrier := next((stmt for stmt in rest if isinstance(stmt, SyncGrid)), None):
        at = rest.index(barrier)
        saving, restoring = kept.across(rest[:at], rest[at + 1 :], barrier.span)
        phases.append((*rest[:at], *saving))
        rest = (*restoring, *rest[at + 1 :])
    shared = (*kernel.shared, *kept.tensors.values())
    return [dataclasses.replace(kernel, body=body, shared=shared) for body in (*phases, rest)]


def _has_barrier(block: Block) -> bool:
    return any(isinstance(stmt, SyncGrid) for stmt in walk(block))


def _flattened(block: Block) -> Block:
    """The block with all its barriers at the top, for which a loop around one is unrolled."""
    result: list[Stmt] = []
    for stmt in block:
        result += _opened(stmt) if bodies(stmt) and _has_barrier((stmt,)) else [stmt]
    return tuple(result)


def _opened(stmt: Stmt) -> Iterator[Stmt]:
    barrier = next(inner for inner in walk((stmt,)) if isinstance(inner, SyncGrid))
    count = as_int(stmt.iterations) if isinstance(stmt, For) else None
    if not isinstance(stmt, For) or count is None or not stmt.start.is_pure or has_exit(stmt.body, (Break, Continue)):
        message = "T.sync_grid cannot stand in a run-time branch, or in a loop whose length is not constant."
        raise CompileError(message, barrier.span, "Move it out, or launch the kernel once for each step.")
    body = _flattened(stmt.body)
    if (phases := count * sum(isinstance(inner, SyncGrid) for inner in body)) > _MAX_PHASES:
        message = f"T.sync_grid is met {phases} times in this loop, and the limit is {_MAX_PHASES}."
        raise CompileError(message, barrier.span, "Launch the kernel once for each step.")
    for iteration in range(count):
        yield from fresh_copy(substitute(body, {stmt.var: stmt.start + iteration}))


class _Kept:
    """The tensors in which each block keeps its tiles and variables across a barrier."""

    def __init__(self, kernel: Kernel) -> None:
        ids, sizes = kernel.block_vars, tuple(maximum(size, 0) for size in kernel.grid)
        if kernel.vid:
            ids, sizes = (*ids, kernel.vid), (*sizes, const(2))
        self._block, self._blocks = flatten(ids, sizes), product(sizes)
        self.tensors: dict[Buffer | Var, Buffer] = {}

    def across(self, before: Block, after: Block, span: Span | None) -> tuple[list[Stmt], list[Stmt]]:
        """What ends the phase `before`, and what begins the one `after`."""
        saving: list[Stmt] = []
        restoring: list[Stmt] = []
        needed = variables_in(after)
        for let in reversed([stmt for stmt in before if isinstance(stmt, Let)]):
            if let.var not in needed:
                continue
            if let.var.mutable or not let.value.is_pure:
                place = load(self._tensor(let.var, ()), (self._block,))
                saving.append(Store(place.buffer, place.indices, cast(let.var, place.dtype), span=span))
                let = dataclasses.replace(let, value=cast(place, let.var.dtype))
            needed |= let.value.variables
            restoring.insert(0, let)
        written = written_in(before)
        for tile in dict.fromkeys(buffer.root for buffer in buffers_in(after)):
            if tile.space is not Space.GM and tile in written and not _is_overwritten(tile, after):
                own = Region(self._tensor(tile, tile.shape), (Axis(self._block), *tile.whole().axes))
                saving.append(Copy(own, tile.whole(), span=span))
                restoring.append(Copy(tile.whole(), own, span=span))
        return saving, restoring

    def _tensor(self, held: Buffer | Var, shape: tuple[Expr, ...]) -> Buffer:
        dtype = INT64 if held.dtype is INDEX else held.dtype
        return self.tensors.setdefault(held, Buffer(f"{held.name}_kept", (self._blocks, *shape), dtype, Space.GM))


def _is_overwritten(tile: Buffer, block: Block) -> bool:
    """Whether nothing in the block can read what the tile holds at its start."""
    for stmt in block:
        effects = [effect for effect in own_effects(stmt) if effect.buffer is tile]
        if effects:
            return all(effect.writes and effect.exact and effect.region == tile.whole() for effect in effects)
        if not all(_is_overwritten(tile, body) for body in bodies(stmt)):
            return False
    return True
