"""Batch the small blocks and loop iterations of a kernel that has no matmul, so that each instruction does many.

    for t in grid(n):                     for batch in grid(...):
        copy(x, X[t, :])          ->          copy(x[0:count, :], X[first : +count, :])
        ...                                   ...

The blocks are dealt out evenly, so a small problem still uses every core.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

from tilewright.analysis.bindings import is_steady
from tilewright.analysis.cores import cores_in
from tilewright.analysis.cost import likely
from tilewright.analysis.dependence import conflict
from tilewright.analysis.liveness import Liveness
from tilewright.analysis.vector_cost import Room, busy_cycles, steady_cycles
from tilewright.ir.algebra import FALSE, ZERO, as_int, ceildiv, index, minimum, product
from tilewright.ir.buffer import Buffer, Core, Space, divide_up
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Assign, Block, For, Freedom, Kernel, Let, loop_var
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import bound_in, buffers_in, rewrite, substitute, variables_in, walk, with_tiles
from tilewright.passes.context import MAX_TRIALS, Context
from tilewright.transforms.batch import Batch, CannotBatch, batched

_SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_LEAST_GAIN = 0.96
_LIKELY_BLOCKS = 8192  # in a grid whose size only the call will tell
_LONG_ITERATION_CYCLES = 600  # of both copying and computing, beside which fixed prices are small
_LOAD_CYCLES = 250  # the least that an iteration takes if it waits for a load, even with another under way
_SHORT_CYCLES = 20_000  # work that one core may be given even if the others then have none


def batch_blocks(kernel: Kernel, context: Context) -> Kernel:
    if not _is_free(kernel, context):
        return kernel
    left = [var for var in kernel.block_vars if var in variables_in(kernel.body)]
    while options := [(found, var) for var in left if (found := _best_along(kernel, var, context))]:
        (_, size, kernel), var = min(options, key=lambda option: option[0][0])
        context.explain(f"Up to {size} blocks along {var.name} are done at once.", kernel.span)
        left.remove(var)
    return kernel


def batch_loops(kernel: Kernel, context: Context) -> Kernel:
    if not _is_free(kernel, context):
        return kernel
    written = written_in(kernel.body)
    loops = [stmt.var for stmt in walk(kernel.body) if isinstance(stmt, For) and _is_plain(stmt, written)]
    for var in loops[::-1][:MAX_TRIALS]:
        loop = next((stmt for stmt in walk(kernel.body) if isinstance(stmt, For) and stmt.var is var), None)
        if loop and (found := _best_for(kernel, loop, context)):
            _, size, kernel = found
            context.explain(f"Up to {size} iterations of the loop over {var.name} are done at once.", loop.span)
    return kernel


def _is_free(kernel: Kernel, context: Context) -> bool:
    is_vector_work = cores_in(kernel.body) == {Core.VECTOR}
    return context.config.merge_tiles and Freedom.SIZES in kernel.freedom and is_vector_work


def _is_plain(loop: For, written: set[Buffer]) -> bool:
    is_fixed = is_steady(loop.start, written) and is_steady(loop.stop, written)
    is_counted = loop.done is FALSE and is_fixed and loop.iterations.hi > 1
    return is_counted and loop.kind != "members" and loop.counter not in variables_in(loop.body)


_Option = tuple[float, int, Kernel]  # a time, the size of a batch, and the kernel with such batches


def _best(
    kernel: Kernel,
    sizes: list[int],
    build: Callable[[int], Kernel],
    time: Callable[[Kernel, int], float],
    context: Context,
) -> _Option | None:
    """The batches that fit and promise the least time, if that is a gain. A larger batch must earn its place."""
    if not sizes:
        return None
    try:
        pair = build(2)
    except CannotBatch as refusal:
        context.explain(f"Nothing was batched: {refusal}.", kernel.span)
        return None
    least = time(kernel, 1)
    if time(pair, 2) > least * 1.1:
        return None
    old = set(buffers_in(kernel.body))
    room, grown = Room(pair.body), [tile for tile in buffers_in(pair.body) if tile not in old]
    limit = context.room_to_grow(Space.UB, 1)
    fitting = [size for size in sizes if room.size_bytes(2, dict.fromkeys(grown, size / 2)) <= limit]
    best = None
    for size in fitting[-4:]:
        option = pair if size == 2 else build(size)
        if (cycles := time(option, size)) < least * (0.985 if best else _LEAST_GAIN):
            best, least = (cycles, size, option), cycles
    return best


def _sizes(total: Expr, most: float) -> list[int]:
    """The sizes to try for `total` members. A constant number is cut into equal parts."""
    count = as_int(total)
    sizes = (size if count is None else divide_up(count, divide_up(count, size)) for size in _SIZES)
    return sorted({size for size in sizes if 1 < size <= min(most, total.hi)})


def _best_along(kernel: Kernel, var: Var, context: Context) -> _Option | None:
    at, cores = kernel.block_vars.index(var), context.chip.vector_cores
    total, others = kernel.grid[at], product((*kernel.grid[:at], *kernel.grid[at + 1 :]))
    blocks = as_int(total * others)
    lanes = max(cores // max(as_int(others) or (cores if as_int(total) else 1), 1), 1)
    most = max(_LIKELY_BLOCKS / (as_int(others) or 1), 2) if blocks is None else divide_up(blocks, cores)
    if blocks is None and as_int(total):  # a batch then has its full size, however few there are
        most = _SHORT_CYCLES / max(busy_cycles(kernel.body)[0] / 8, 1)

    def build(size: int) -> Kernel:
        count, number, lets, batch = _dealt_out(var, total, size, lanes)
        body, tiles = batched(kernel.body, batch, written_in(kernel.body))
        return dataclasses.replace(
            with_tiles(kernel, (*lets, *body), tiles),
            grid=(*kernel.grid[:at], count, *kernel.grid[at + 1 :]),
            block_vars=(*kernel.block_vars[:at], number, *kernel.block_vars[at + 1 :]),
        )

    def time(option: Kernel, size: int) -> float:
        waves = max((_LIKELY_BLOCKS if blocks is None else blocks) / size / cores, 1)
        if blocks is not None and lanes == 1:
            waves = divide_up(likely(product(option.grid)), cores)
        return steady_cycles(option.body) * waves + busy_cycles(option.body)[1] * (blocks is not None)

    return _best(kernel, _sizes(total, most) if lanes == 1 else [n for n in _SIZES if n <= most], build, time, context)


def _dealt_out(var: Var, total: Expr, size: int, lanes: int) -> tuple[Expr, Var, Block, Batch]:
    """The number of batches, the variable that counts them, and one batch with the bindings that it needs.

    The members are cut into `lanes` even runs, and batches take turns among those.
    """
    wave_size = lanes * size
    batches = ceildiv(total, size) if lanes == 1 else total // wave_size * lanes + minimum(total % wave_size, lanes)
    number = loop_var(f"{var.name}_batch", batches)
    if total.divisor % wave_size == 0:
        return batches, number, (), Batch(var, number * size, index(size))
    done, lane = number // lanes * size, number % lanes
    first, count = Var("first", lo=0, hi=max(total.hi - 1, 0)), Var("members", lo=1, hi=size)
    values = {
        first: lane * (total // lanes) + minimum(lane, total % lanes) + done,
        count: minimum((total + (lanes - 1 - lane)) // lanes - done, size),
    }
    return batches, number, tuple(Let(*pair) for pair in values.items()), Batch(var, first, count)


def _best_for(kernel: Kernel, loop: For, context: Context) -> _Option | None:
    if busy_cycles(loop.body)[1] > _LONG_ITERATION_CYCLES:
        return None
    liveness, written = Liveness(kernel), written_in(loop.body)
    shared = {tile for tile in written if tile.space is not Space.GM and not liveness.is_private(tile, loop)}
    ordered: set[Buffer | Var] = {
        buffer
        for buffer in written
        if (buffer.space is Space.GM or buffer in shared)
        and conflict(loop.var, loop.body, is_private=lambda other, buffer=buffer: other is not buffer)  # type: ignore[misc]
    }
    ordered |= {stmt.var for stmt in walk(loop.body) if isinstance(stmt, Assign)} - set(bound_in(loop.body))

    def build(size: int) -> Kernel:
        count, number, lets, batch = _dealt_out(loop.var, loop.iterations, size, 1)
        batch = Batch(loop.var, loop.start + batch.first, batch.count, shared, ordered)
        body, tiles = batched(loop.body, batch, written_in(kernel.body))
        new = dataclasses.replace(loop, var=number, start=ZERO, stop=count, body=(*lets, *body))
        if as_int(count) == 1:
            inner = substitute(new.body, {number: ZERO})
        else:
            inner = (new,)
        return with_tiles(
            kernel,
            rewrite(kernel.body, lambda stmt: inner if isinstance(stmt, For) and stmt.var is loop.var else None),
            tiles,
        )

    def time(option: Kernel, size: int) -> float:
        """Where the length is unknown, that of one iteration."""
        if likely(loop.iterations) == loop.iterations.hi:
            return steady_cycles(option.body)
        new = next(stmt for stmt in walk(option.body) if isinstance(stmt, For) and stmt.var not in other_loops)
        return max(steady_cycles(new.body), _LOAD_CYCLES * reads_tensors) / size

    reads_tensors = any(isinstance(stmt, Copy) and stmt.src.buffer.space is Space.GM for stmt in walk(loop.body))
    other_loops = {stmt.var for stmt in walk(kernel.body) if isinstance(stmt, For)} - {loop.var}
    return _best(kernel, _sizes(loop.iterations, math.inf), build, time, context)
