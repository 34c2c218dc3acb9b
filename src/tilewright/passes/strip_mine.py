"""Work through the compiler's own large UB tiles a strip of rows at a time.

    copy(handoff, acc_ub)                   for strip in range(4):          acc_ub now has a quarter of the rows
    acc_ub = gelu(acc_ub)           ->          copy(handoff[strip], acc_ub); ...
    copy(acc_ub, C)

They then fit whatever the accumulator's size, and one strip's load and store overlap the work on the next.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator

from tilewright.ir.algebra import ZERO, const
from tilewright.ir.buffer import Buffer, Core, Space, round_up
from tilewright.ir.effects import effects_in, written_in
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Block, Copy, For, Kernel, Map, Reduce, Stmt, loop_var
from tilewright.ir.visit import map_bodies, own_buffers, walk
from tilewright.passes.context import Context
from tilewright.passes.cores import has_manual_sync
from tilewright.passes.liveness import Liveness
from tilewright.passes.rows import Rows

_ROW_MULTIPLE = 16  # so that a strip of a one-value-a-row tile starts on a block


def strip_mine(kernel: Kernel, context: Context) -> Kernel:
    if has_manual_sync(kernel.body) and context.thrift == 0:
        return kernel
    uses = Counter(buffer for stmt in walk(kernel.body) for buffer in own_buffers(stmt))
    liveness = Liveness(kernel)
    if liveness.aliased():
        return kernel
    shrunk: dict[Buffer, Buffer] = {}

    def in_strips(block: Block) -> Block:
        result: list[Stmt] = []
        for run in _runs(block):
            if not _is_vector_work(run[0]):
                result += [map_bodies(stmt, in_strips) for stmt in run]
                continue
            here = Counter(buffer for stmt in run for buffer in own_buffers(stmt))
            exposed = liveness.flow(run).exposed
            local = [b for b, count in here.items() if b.space is Space.UB and count == uses[b] and b not in exposed]
            result += _stripped(run, local, context, shrunk)
        return tuple(result)

    body = in_strips(kernel.body)
    return dataclasses.replace(kernel, body=body, buffers=tuple(shrunk.get(b, b) for b in kernel.buffers))


def _runs(block: Block) -> Iterator[Block]:
    """Stretches of Vector work, and of other statements. One ends at a hand-off, since what follows can lag behind."""
    for _, group in itertools.groupby(block, _is_vector_work):
        run: Block = ()
        for stmt in group:
            run += (stmt,)
            if isinstance(stmt, Copy) and stmt.dst.buffer.is_workspace:
                yield run
                run = ()
        if run:
            yield run


def _is_vector_work(stmt: Stmt) -> bool:
    return stmt.core is Core.VECTOR and isinstance(stmt, (Map, Copy, Reduce))


def _stripped(run: Block, local: list[Buffer], context: Context, shrunk: dict[Buffer, Buffer]) -> Block:
    budget = context.scratch_bytes // 2  # they are double-buffered
    handed = any(isinstance(stmt, Copy) and stmt.src.buffer.is_workspace for stmt in run)
    if sum(buffer.size_bytes for buffer in local if not buffer.declared) <= budget * (1 if handed else 2):
        return run
    rows = Rows.find(run)
    tiles = [buffer for buffer in local if buffer in rows.axes]
    if all(tile.declared for tile in tiles):
        return run
    height = rows.height(max(tiles, key=lambda tile: tile.size_bytes))
    tiles = [tile for tile in tiles if rows.height(tile) == height]
    cut = tuple(stmt for stmt in run if rows.rows_of(stmt) == height)
    around = _moved_out(run, cut)
    count = max(
        height * budget // max(max(tile.size_bytes for tile in tiles), sum(t.size_bytes for t in tiles) // 2), 1
    )
    count = count // _ROW_MULTIPLE * _ROW_MULTIPLE or 1 << count.bit_length() - 1
    count = min(count, round_up(-(-height // -(-height // count)), _ROW_MULTIPLE))  # strips of even height
    if around is None or count >= height or _strips_meet(cut):
        return run
    strips = -(-height // count)
    strip = loop_var("strip", strips)

    def band(_: int) -> tuple[Expr, int]:
        return strip * count, count

    smaller = {tile: rows.shrunk(tile, band) for tile in tiles}
    shrunk.update(smaller)
    body = rows.localise(rows.restrict(cut, band, lambda stmt: (stmt,)), band, smaller)
    context.explain(f"`{tiles[0].name}` is worked through in {strips} strips of {count} rows", cut[0].span)
    return (*around[0], For(strip, ZERO, const(strips), body, span=cut[0].span), *around[1])


def _conflict(a: Block, b: Block) -> bool:
    return any(
        not written_in(one).isdisjoint(effect.buffer for effect in effects_in(other)) for one, other in ((a, b), (b, a))
    )


def _moved_out(run: Block, cut: Block) -> tuple[Block, Block] | None:
    """The run's other statements, as those that can go before the strips and those that can go after."""
    before: Block = ()
    after: Block = ()
    passed: Block = ()
    for stmt in run:
        if any(stmt is other for other in cut):
            if _conflict((stmt,), after):
                return None
            passed += (stmt,)
        elif _conflict((stmt,), passed + after):
            after += (stmt,)
        else:
            before += (stmt,)
    return before, after


def _strips_meet(cut: Block) -> bool:
    """Whether a strip may touch GM that another strip writes."""
    written = {buffer for buffer in written_in(cut) if buffer.space is Space.GM}
    return len({effect.region for effect in effects_in(cut) if effect.buffer in written}) > len(written)
