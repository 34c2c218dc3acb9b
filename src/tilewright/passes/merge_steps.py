"""Merge consecutive trips of a loop, so that each load brings several steps' worth.

    for k < 64:                           for k < 16:
        copy(a, A[:, k * 64]); ...    ->      copy(a, A[:, k * 256]); ...
        gemm(c, a, b)                         gemm(c, a, b)

Trips may run side by side if they pass nothing to each other but the sum in an accumulator, which the Cube still adds
up in the same order.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter

from tilewright.ir.algebra import FALSE, ZERO, as_int, ceildiv
from tilewright.ir.buffer import Space
from tilewright.ir.effects import effects_in
from tilewright.ir.stmt import Block, For, Gemm, Kernel, loop_var
from tilewright.ir.visit import own_buffers, rewrite, variables_in, walk
from tilewright.passes.context import MAX_TRIALS, Context
from tilewright.passes.freedom import may_reschedule
from tilewright.passes.lanes import Lanes, Slides, Unmergeable, find_slides, inline_lets, widen
from tilewright.passes.liveness import Liveness
from tilewright.passes.workload import Footprint, likely, uses_cube

_FACTORS = (64, 32, 16, 8, 4, 3, 2)
# Bytes of tiles in one trip beyond which no more latency is hidden, with a Cube core and without.
_ENOUGH_BYTES = {True: {Space.L1: 192 * 1024, Space.UB: 96 * 1024}, False: {Space.UB: 32 * 1024}}
_LEAST_TRIPS = 2  # so that loading still overlaps the work


def merge_steps(kernel: Kernel, context: Context) -> Kernel:
    if not (context.config.merge_tiles and may_reschedule(kernel, context)):
        return kernel
    trials, liveness = 0, Liveness(kernel)  # a merge renames only tiles that no other loop hears from
    for loop in [stmt for stmt in walk(kernel.body) if isinstance(stmt, For) and _is_innermost(stmt)]:
        try:
            body = inline_lets(loop.body)
            slides = find_slides(body, loop.var)
            if slides and likely(loop.trips) >= 2 * _LEAST_TRIPS:
                if (trials := trials + 1) > MAX_TRIALS:
                    raise Unmergeable(f"only a kernel's first {MAX_TRIALS} such loops are tried", loop)
                _check_independent(liveness, loop, body, slides)
                kernel = _merge(kernel, loop, body, slides, context)
        except Unmergeable as refusal:
            context.explain(f"The steps of {loop.var.name} were not merged: {refusal}.", refusal.span or loop.span)
    return kernel


def _is_innermost(loop: For) -> bool:
    return not any(isinstance(stmt, For) for stmt in walk(loop.body))


def _merge(kernel: Kernel, loop: For, body: Block, slides: Slides, context: Context) -> Kernel:
    factor, stages = _choose(kernel, loop, slides, context)
    if factor == 1:
        return kernel
    trips = ceildiv(loop.stop - loop.start, factor)
    var = loop_var(loop.var.name, trips)
    lanes = Lanes(loop.var, loop.start + var * factor, factor, loop.start, loop.stop, in_order=True)
    body, tiles = widen(body, lanes, slides)
    merged = dataclasses.replace(loop, var=var, start=ZERO, stop=trips, body=body, stages=stages)
    shapes = ", ".join(f"{tile.name} is now {'x'.join(map(str, tile.dims))}" for tile in tiles.values())
    fewer = f", in {stages} stages" if stages != loop.stages else ""
    context.explain(f"Merged the steps of {var.name}, {factor} at a time{fewer}: {shapes}.", loop.span)
    return dataclasses.replace(
        kernel,
        body=_replace_loop(kernel, loop, merged),
        buffers=tuple(tiles.get(tile, tile) for tile in kernel.buffers),
    )


def _check_independent(liveness: Liveness, loop: For, body: Block, slides: Slides) -> None:
    if loop.done is not FALSE or loop.turn in variables_in(loop.body) or not (loop.start.is_pure and loop.stop.is_pure):
        raise Unmergeable("its number of trips can change", loop)
    for tile in slides:
        if not liveness.is_private(tile, loop):
            raise Unmergeable(f"{tile.name} outlives a step", loop)
    mentions = Counter(tile.root for stmt in walk(body) for tile in own_buffers(stmt))
    for tile in (stmt.c.buffer for stmt in walk(body) if isinstance(stmt, Gemm)):
        if tile not in slides and mentions[tile.root] > 1:
            raise Unmergeable(f"{tile.name} would be added up in another order, or is read on the way", loop)
    effects = [effect for effect in effects_in(body) if effect.buffer.space is Space.GM]
    regions = Counter(region.buffer.root for region in {effect.region for effect in effects})
    for write in effects:
        if write.writes and regions[write.buffer] > 1:
            raise Unmergeable(f"a step may use what another wrote to {write.buffer.name}", loop)


def _choose(kernel: Kernel, loop: For, slides: Slides, context: Context) -> tuple[int, int]:
    """The largest factor that is useful and fits, and the stages to go with it: two long ones beat more short ones."""

    @functools.cache
    def footprint(stages: int) -> Footprint:
        return Footprint(_replace_loop(kernel, loop, dataclasses.replace(loop, stages=stages)), context)

    if footprint(loop.stages).overflow(dict.fromkeys(slides, 1)):
        return 1, loop.stages  # what does not fit as it was declared is the user's to hear about
    trips = as_int(loop.trips)
    limits = _ENOUGH_BYTES[uses_cube(kernel.body)]
    loaded = {space: sum(tile.size_bytes for tile in slides if tile.space is space) for space in limits}
    for factor in _FACTORS:
        if any(loaded[space] * factor > enough >> context.thrift for space, enough in limits.items()):
            continue
        if likely(loop.trips) < factor * _LEAST_TRIPS or (factor == 3 and (trips is None or trips % 3)):
            continue
        for stages in dict.fromkeys((loop.stages, min(loop.stages, 2))):
            if footprint(stages).overflow(dict.fromkeys(slides, factor)) is None:
                return factor, stages
    return 1, loop.stages


def _replace_loop(kernel: Kernel, old: For, new: For) -> Block:
    return rewrite(kernel.body, lambda stmt: new if isinstance(stmt, For) and stmt.var is old.var else None)
