"""Cut a kernel into phases at each `T.sync_grid`, which is then right for a grid of any size.

    x = ...; T.sync_grid(); ... = x      ->      x = ...; x_kept[block] = x   |   x = x_kept[block]; ... = x

A core runs many blocks in turn, so the tiles and variables that outlive a barrier wait in global memory. A branch
around a barrier becomes one branch in each phase. A short loop is unrolled, and any other becomes a loop of phases,
which goes on while the first block says so.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from tilewright.errors import CompileError, Span
from tilewright.ir.algebra import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    all_of,
    as_int,
    cast,
    const,
    equal,
    flatten,
    less,
    load,
    maximum,
    negate,
    op,
    product,
    select,
)
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.dtypes import BOOL, INDEX, INT32, INT64
from tilewright.ir.effects import own_effects, written_in
from tilewright.ir.expr import Expr, Var
from tilewright.ir.phases import Rounds
from tilewright.ir.stmt import Assign, Block, Break, Continue, For, If, Kernel, Let, Stmt, Stop, Store, SyncGrid, While
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import branch
from tilewright.ir.visit import bodies, buffers_in, fresh_copy, substitute, variables_in, walk
from tilewright.transforms.exits import has_exit, with_exit_flags

_MOST_UNROLLED = 8  # barriers
_DISAGREEMENT = "the blocks do not all meet T.sync_grid equally often in this loop"


def cut_at_barriers(kernel: Kernel) -> list[Kernel | Rounds[Kernel]]:
    if not _barriers(kernel.body):
        return [kernel]
    kept = _Kept(kernel)
    phases, last = _cut(kernel, kept, tuple(_flattened(kernel.body, TRUE, kept)), (), (), [()])
    return [*phases, dataclasses.replace(kernel, body=last, shared=(*kernel.shared, *kept.tensors.values()))]


def _barriers(block: Block) -> int:
    return sum(isinstance(stmt, SyncGrid) for stmt in walk(block))


def _cut(
    kernel: Kernel, kept: _Kept, block: Block, begun: Block, past: Block, futures: Sequence[Block]
) -> tuple[list[Kernel | Rounds[Kernel]], Block]:
    """The phases that end in a flattened block, and the start of the next. Its first phase has `begun` so.

    `past` is what may have run before the block, and `futures` are the ways in which the kernel may go on after it.
    """
    phases: list[Kernel | Rounds[Kernel]] = []
    for at, stmt in enumerate(block):
        if not _barriers((stmt,)):
            begun += (stmt,)
            continue
        before, ways = (*past, *block[:at]), [(*block[at + 1 :], *future) for future in futures]
        if isinstance(stmt, While):
            before, ways = (*before, stmt), [*ways, *((*stmt.body, *way) for way in ways)]
        saving, restoring = kept.across(begun, before, ways, stmt.span)
        phases.append(dataclasses.replace(kernel, body=(*begun, *saving)))
        begun = tuple(restoring)
        if isinstance(stmt, While):
            inner, last = _cut(kernel, kept, stmt.body, begun, before, ways)
            phases.append(Rounds(stmt.condition, [*inner, dataclasses.replace(kernel, body=(*last, *saving))]))
    return phases, begun


def _flattened(block: Block, guard: Expr, kept: _Kept) -> Iterator[Stmt]:
    """What does the block if the guard holds, with each barrier at the top or at the top of a `While` of phases.

    Such a loop is a barrier itself, on entry and after each round.
    """
    for is_plain, group in itertools.groupby(block, lambda stmt: not (isinstance(stmt, Let) or _barriers((stmt,)))):
        if is_plain:
            stmts = tuple(group)
            yield from branch(guard, stmts, span=stmts[0].span)
            continue
        for stmt in group:
            yield from _opened(stmt, guard, kept)


def _opened(stmt: Stmt, guard: Expr, kept: _Kept) -> Iterator[Stmt]:
    match stmt:
        case SyncGrid():
            yield stmt
        case Let(_, value):
            yield dataclasses.replace(stmt, value=value if value.is_pure else select(guard, value, 0))
        case If(condition, then, otherwise):
            yield Let(taken := Var("taken", BOOL), all_of(guard, condition), span=stmt.span)
            yield from _flattened(then, taken, kept)
            yield from _flattened(otherwise, all_of(guard, negate(taken)), kept)
        case For(var, start, stop, body):
            count = as_int(stmt.iterations)
            is_regular = start.is_pure and not has_exit(body, (Break, Continue))
            if is_regular and count is not None and count * _barriers(body) <= _MOST_UNROLLED:
                for iteration in range(count):
                    yield from _flattened(fresh_copy(substitute(body, {var: start + iteration})), guard, kept)
                return
            step, end = Var(var.name, mutable=True), Var.like(stop, "stop")
            yield from _flattened((Let(step, start, span=stmt.span), Let(end, stop, span=stmt.span)), guard, kept)
            counting = Let(var, step, span=stmt.span), Assign(step, step + 1, span=stmt.span)
            yield from _in_rounds(all_of(guard, less(step, end)), (*counting, *body), stmt.span, kept)
        case While(condition, body):
            yield from _in_rounds(all_of(guard, condition), body, stmt.span, kept)
        case _:
            barrier = next(inner for inner in walk((stmt,)) if isinstance(inner, SyncGrid))
            raise CompileError("T.sync_grid cannot stand in T.Parallel or T.Scope.", barrier.span, "Move it out.")


def _in_rounds(condition: Expr, body: Block, span: Span | None, kept: _Kept) -> Iterator[Stmt]:
    """The flag is read between two phases, and since the body has a barrier, not the next but a later one writes it."""
    if has_exit(body, (Break, Continue)):
        done, left = Var("done", BOOL, mutable=True), Var("left", BOOL, mutable=True)
        yield Let(done, FALSE, span=span)
        condition, body = (
            all_of(negate(done), condition),
            (Let(left, FALSE, span=span), *with_exit_flags(body, done, left)),
        )
    goes_on = Var("goes_on", BOOL, mutable=True)
    flag = kept.tensors[Var("flag")] = Buffer("goes_on", (ONE,), INT32, Space.GM)
    telling = branch(equal(kept.block, 0), (Store(flag, (ZERO,), cast(goes_on, INT32), span=span),), span=span)
    stop = (Stop(_DISAGREEMENT, span=span),)
    yield from (Let(goes_on, condition, span=span), *telling)
    one_round = (
        If(negate(goes_on), stop, span=span),
        *_flattened(body, TRUE, kept),
        Assign(goes_on, condition, span=span),
    )
    yield While(all_of(less(0, kept.blocks), op("ne", load(flag, (ZERO,)), 0)), (*one_round, *telling), span=span)
    yield If(goes_on, stop, span=span)


class _Kept:
    """The tensors in which each block keeps its tiles and variables across a barrier."""

    def __init__(self, kernel: Kernel) -> None:
        ids, sizes = kernel.block_vars, tuple(maximum(size, 0) for size in kernel.grid)
        if kernel.vid:
            ids, sizes = (*ids, kernel.vid), (*sizes, const(2))
        self.block, self.blocks = flatten(ids, sizes), product(sizes)
        self.tensors: dict[Buffer | Var, Buffer] = {}

    def across(
        self, phase: Block, past: Block, futures: Sequence[Block], span: Span | None
    ) -> tuple[list[Stmt], list[Stmt]]:
        """What ends a phase, and what begins the next."""
        saving: list[Stmt] = []
        restoring: list[Stmt] = []
        later = [stmt for future in futures for stmt in future]
        needed = variables_in(later)
        for let in reversed([stmt for stmt in phase if isinstance(stmt, Let)]):
            if let.var not in needed:
                continue
            if let.var.mutable or not let.value.is_pure:
                place = load(self._tensor(let.var, ()), (self.block,))
                saving.append(Store(place.buffer, place.indices, cast(let.var, place.dtype), span=span))
                let = dataclasses.replace(
                    let, value=op("ne", place, 0) if let.var.dtype is BOOL else cast(place, let.var.dtype)
                )
            needed |= let.value.variables
            restoring.insert(0, let)
        written = written_in(past)
        for tile in dict.fromkeys(buffer.root for buffer in buffers_in(later)):
            if tile.space is not Space.GM and tile in written and not all(_is_overwritten(tile, it) for it in futures):
                own = Region(self._tensor(tile, tile.shape), (Axis(self.block), *tile.whole().axes))
                saving.append(Copy(own, tile.whole(), span=span))
                restoring.append(Copy(tile.whole(), own, span=span))
        return saving, restoring

    def _tensor(self, held: Buffer | Var, shape: tuple[Expr, ...]) -> Buffer:
        dtype = INT64 if held.dtype is INDEX else INT32 if held.dtype is BOOL and not shape else held.dtype
        return self.tensors.setdefault(held, Buffer(f"{held.name}_kept", (self.blocks, *shape), dtype, Space.GM))


def _is_overwritten(tile: Buffer, block: Block) -> bool:
    """Whether nothing in the block can read what the tile holds at its start."""
    for stmt in block:
        effects = [effect for effect in own_effects(stmt) if effect.buffer is tile]
        if effects:
            return all(effect.writes and effect.exact and effect.region == tile.whole() for effect in effects)
        if not all(_is_overwritten(tile, body) for body in bodies(stmt)):
            return False
    return True
