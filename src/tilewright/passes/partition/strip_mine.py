"""Work through the compiler's own large UB tiles a strip of rows at a time.

    copy(workspace, acc_ub)                   for strip in range(4):          acc_ub now has a quarter of the rows
    acc_ub = gelu(acc_ub)           ->          copy(workspace[strip], acc_ub); ...
    copy(acc_ub, C)

They then fit whatever the accumulator's size, and one strip's load and store overlap the work on the next.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator

from tilewright.analysis.cores import cores_in
from tilewright.analysis.dependence import conflict
from tilewright.analysis.lifetimes import Occupancy, live_ranges
from tilewright.analysis.liveness import Liveness
from tilewright.analysis.manual_sync import has_manual_sync
from tilewright.analysis.vector_cost import Room
from tilewright.ir.algebra import ZERO, const, product
from tilewright.ir.buffer import Buffer, Core, Space, divide_up, is_on_chip, round_up
from tilewright.ir.effects import effects_in, written_in
from tilewright.ir.expr import Expr
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Block, For, Freedom, Kernel, Stmt, loop_var
from tilewright.ir.tile_ops import Copy, TileCall
from tilewright.ir.visit import map_bodies, own_buffers, walk, with_tiles
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context
from tilewright.target.cube import cube_unit
from tilewright.target.routes import may_land
from tilewright.transforms.split import RowSplit

_ROW_MULTIPLE = 16  # so that a strip of a one-value-a-row tile starts on a block


def strip_mine(kernel: Kernel, context: Context) -> Kernel:
    if has_manual_sync(kernel.body) and context.may_spend(Allowance.UNCUT_TILES, Space.UB):
        return kernel
    if _fits_whole(kernel, context) or _lands_whole(kernel, context):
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

    return with_tiles(kernel, in_strips(kernel.body), shrunk)


def _fits_whole(kernel: Kernel, context: Context) -> bool:
    """Whether each Vector core has many blocks of its own, with room to load one while it works on another."""
    is_own = Freedom.SIZES in kernel.freedom and kernel.vector_cores == 1 and Core.CUBE not in cores_in(kernel.body)
    has_many = product(kernel.grid).hi > 2 * context.chip.vector_cores
    fits = (
        is_own
        and has_many
        and Room(kernel.body).size_bytes(2) <= context.room_to_grow(Space.UB, 1) + context.scratch_bytes // 4
    )
    return fits and context.may_spend(Allowance.UNCUT_TILES, Space.UB)


def _lands_whole(kernel: Kernel, context: Context) -> bool:
    """Whether accumulators can go straight to UB and be worked on where they land, which strips would only prevent."""
    if not (cube_unit(context.chip).fixpipe_reaches_ub and Freedom.FLAGS in kernel.freedom):
        return False
    stores = [stmt for stmt in walk(kernel.body) if isinstance(stmt, Copy) and stmt.dst.buffer.is_workspace]
    from_cube = [store for store in stores if store.src.buffer.space is Space.L0C]
    if not from_cube or not all(map(may_land, from_cube)):
        return False
    ranges = live_ranges(kernel.body, Liveness(kernel).carried)
    fits = Occupancy(ranges, Space.UB).peak({}) + context.scratch_bytes // 2 <= context.chip.ub_bytes
    return fits and context.may_spend(Allowance.UNCUT_TILES, Space.UB)


def _runs(block: Block) -> Iterator[Block]:
    """Stretches of Vector work, and of other statements. A store for the Cube ends one, as it may end a stage."""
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
    return stmt.core is Core.VECTOR and isinstance(stmt, TileOp) and not isinstance(stmt, TileCall)


def _stripped(run: Block, local: list[Buffer], context: Context, shrunk: dict[Buffer, Buffer]) -> Block:
    own_bytes = sum(buffer.size_bytes for buffer in local if not buffer.declared)
    budget = context.scratch_bytes // 2  # they are double-buffered
    from_cube = any(isinstance(stmt, Copy) and stmt.src.buffer.is_workspace for stmt in run)
    if own_bytes <= budget * (1 if from_cube else 2):
        return run
    rows = RowSplit.find(run)
    tiles = [buffer for buffer in local if buffer in rows.axes]
    if all(tile.declared for tile in tiles):
        return run
    height = rows.height(max(tiles, key=lambda tile: tile.size_bytes))
    tiles = [tile for tile in tiles if rows.height(tile) == height]
    cut = tuple(stmt for stmt in run if rows.rows_of(stmt) == height)
    count, around = _strip_height(height, [tile.size_bytes for tile in tiles], budget), _moved_out(run, cut)
    strips = divide_up(height, count)
    strip = loop_var("strip", strips)

    def band(_: int) -> tuple[Expr, int]:
        return strip * count, count

    body = rows.restrict(cut, band, lambda stmt: (stmt,))
    if around is None or strips == 1 or conflict(strip, body, is_private=is_on_chip):
        return run
    smaller = {tile: rows.shrunk(tile, band) for tile in tiles}
    shrunk.update(smaller)
    context.explain(f"`{tiles[0].name}` is worked through in {strips} strips of {count} rows", cut[0].span)
    loop = For(strip, ZERO, const(strips), rows.localise(body, band, smaller), span=cut[0].span)
    return (*around[0], loop, *around[1])


def _strip_height(height: int, sizes: list[int], budget: int) -> int:
    """Rows of an even strip, in which the largest tile and half of all the tiles each keep to the budget."""
    most = max(height * budget // max(max(sizes), sum(sizes) // 2), 1)
    most = most // _ROW_MULTIPLE * _ROW_MULTIPLE or 1 << most.bit_length() - 1
    return min(most, round_up(divide_up(height, divide_up(height, most)), _ROW_MULTIPLE))


def _interfere(a: Block, b: Block) -> bool:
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
            if _interfere((stmt,), after):
                return None
            passed += (stmt,)
        elif _interfere((stmt,), passed + after):
            after += (stmt,)
        else:
            before += (stmt,)
    return before, after
