"""Coarsen a loop, so that each load brings several iterations' worth.

    for k < 64:                           for k < 16:
        copy(a, A[:, k * 64]); ...    ->      copy(a, A[:, k * 256]); ...
        gemm(c, a, b)                         gemm(c, a, b)

Iterations may run at once if they pass nothing to each other but the sum in an accumulator, which the Cube still adds
up in the same order.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator

from tilewright.analysis.cost import likely, uses_cube
from tilewright.analysis.dependence import conflict
from tilewright.analysis.footprint import Footprint
from tilewright.analysis.liveness import Liveness
from tilewright.ir.algebra import FALSE, ZERO, as_int, ceildiv
from tilewright.ir.buffer import Space, is_on_chip
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Var
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Block, For, Freedom, Kernel, loop_var
from tilewright.ir.visit import bodies, own_buffers, rewrite, variables_in, walk, with_tiles
from tilewright.passes.context import MAX_TRIALS, Context
from tilewright.transforms.coarsen.axes import CannotCoarsen, VaryingAxes, is_gather, varying_axes, with_plain_addresses
from tilewright.transforms.coarsen.rewrite import Group, coarsened

_FACTORS = (64, 32, 16, 8, 4, 3, 2)
# Bytes of tiles in one iteration beyond which no more latency is hidden, with a Cube core and without.
_ENOUGH_BYTES = {True: {Space.L1: 192 * 1024, Space.UB: 96 * 1024}, False: {Space.UB: 32 * 1024}}
_LEAST_ITERATIONS = 2  # so that loading still overlaps the work


def coarsen_loops(kernel: Kernel, context: Context) -> Kernel:
    if not (context.config.merge_tiles and Freedom.SIZES in kernel.freedom):
        return kernel
    trials, liveness = 0, Liveness(kernel)  # it stays true, since only a loop's private tiles are replaced
    for loop in _innermost(kernel.body):
        try:
            body = with_plain_addresses(loop.body, [loop.var])
            axes = varying_axes(body, loop.var)
            if axes and likely(loop.iterations) >= 2 * _LEAST_ITERATIONS:
                if (trials := trials + 1) > MAX_TRIALS:
                    raise CannotCoarsen(f"only a kernel's first {MAX_TRIALS} such loops are tried", loop)
                _check_independent(liveness, loop, body, axes)
                kernel = _coarsen(kernel, loop, body, axes, context)
        except CannotCoarsen as refusal:
            context.explain(f"The loop over {loop.var.name} was not coarsened: {refusal}.", refusal.span or loop.span)
    return kernel


def _innermost(block: Block) -> Iterator[For]:
    """The loops with no other inside them, but for loops that only gather pieces of a tile."""
    for stmt in block:
        inner = [each for body in bodies(stmt) for each in walk(body) if isinstance(each, For)]
        if isinstance(stmt, For) and stmt.kind != "members" and all(_gathers_pieces(each, stmt.var) for each in inner):
            yield stmt
        else:
            yield from (loop for body in bodies(stmt) for loop in _innermost(body))


def _gathers_pieces(inner: For, var: Var) -> bool:
    return all(is_gather(stmt, var) and all(map(is_on_chip, written_in((stmt,)))) for stmt in inner.body)


def _coarsen(kernel: Kernel, loop: For, body: Block, axes: VaryingAxes, context: Context) -> Kernel:
    factor, stages = _choose(kernel, loop, axes, context)
    is_rows = all(tile.space is Space.L1 and 0 <= at < len(tile.shape) - 1 for tile, at in axes.items())
    if is_rows and as_int(loop.iterations) is None and factor % 4 == 0 and stages == 2:
        factor, stages = factor // 2, 3  # copies are no slower, and a short last step no longer starves the pipe
    if factor == 1:
        return kernel
    count = ceildiv(loop.stop - loop.start, factor)
    var = loop_var(loop.var.name, count)
    group = Group(loop.var, loop.start + var * factor, factor, loop.start, loop.stop, in_order=True)
    body, tiles = coarsened(body, group, axes)
    shapes = ", ".join(f"{tile.name} is now {'x'.join(map(str, tile.dims))}" for tile in tiles.values())
    fewer = f", in {stages} stages" if stages != loop.stages else ""
    context.explain(f"Coarsened the loop over {var.name} by {factor}{fewer}: {shapes}.", loop.span)
    coarse = dataclasses.replace(loop, var=var, start=ZERO, stop=count, body=body, stages=stages)
    return with_tiles(kernel, _replace_loop(kernel, loop, coarse), tiles)


def _check_independent(liveness: Liveness, loop: For, body: Block, axes: VaryingAxes) -> None:
    bounds, written = loop.stop - loop.start, written_in(body)
    reads = (element.buffer for element in loop.start.loads | loop.stop.loads)
    is_fixed = all(tensor.space is Space.GM and tensor.root not in written for tensor in reads)
    is_fixed &= not any(var.mutable for var in bounds.variables | loop.start.variables)
    if loop.done is not FALSE or loop.counter in variables_in(body) or not is_fixed:
        raise CannotCoarsen("its number of iterations can change", loop)
    mentions = Counter(tile.root for stmt in walk(body) for tile in own_buffers(stmt))
    summing = (stmt for stmt in walk(body) if isinstance(stmt, TileOp) and stmt.reduces_in_order)
    sums = {tile for tile in written_in(summing) if mentions[tile] == 1 and tile not in axes}
    outliving = next((tile for tile in axes if not liveness.is_private(tile, loop)), None)
    if shared := outliving or conflict(loop.var, body, is_private=lambda b: b in axes or b in sums, in_order=True):
        raise CannotCoarsen(f"an iteration may use what another wrote to {shared.name}", loop)


def _choose(kernel: Kernel, loop: For, axes: VaryingAxes, context: Context) -> tuple[int, int]:
    """The largest factor that is useful and fits, and the stages to go with it: two long ones beat more short ones."""
    has_cube = uses_cube(kernel.body)
    room = functools.partial(context.room_to_grow, vector_cores=1 + has_cube)

    @functools.cache
    def footprint(stages: int) -> Footprint:
        return Footprint(_replace_loop(kernel, loop, dataclasses.replace(loop, stages=stages)))

    if footprint(loop.stages).overflow(dict.fromkeys(axes, 1), room):
        return 1, loop.stages  # what does not fit as it was declared is the user's to hear about
    count, limits = as_int(loop.iterations), _ENOUGH_BYTES[has_cube]
    loaded = {space: sum(tile.size_bytes for tile in axes if tile.space is space) for space in limits}
    for factor in _FACTORS:
        if any(loaded[space] * factor > enough for space, enough in limits.items()):
            continue
        if likely(loop.iterations) < factor * _LEAST_ITERATIONS or (factor == 3 and (count is None or count % 3)):
            continue
        for stages in dict.fromkeys((loop.stages, min(loop.stages, 2))):
            if footprint(stages).overflow(dict.fromkeys(axes, factor), room) is None:
                return factor, stages
    return 1, loop.stages


def _replace_loop(kernel: Kernel, old: For, new: For) -> Block:
    return rewrite(kernel.body, lambda stmt: new if isinstance(stmt, For) and stmt.var is old.var else None)
