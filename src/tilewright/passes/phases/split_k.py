"""Split-K: cut a block's sum into parts that different cores add up. It changes how the sum rounds, so it is opt-in.

    for block in grid:                 for block, part in grid, parts:       for block in grid:
        for k < 512:            ->         for k < 512 / parts:                  for part < parts:
            gemm(acc, a, b)                    gemm(acc, a, b)                       acc += partial[part, block]
        epilogue(acc)                      copy(acc, partial[part, block])       epilogue(acc)

The two kernels on the right are phases of one launch.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from tilewright.analysis.liveness import Liveness
from tilewright.analysis.tiles import is_clear
from tilewright.ir.algebra import (
    FALSE,
    TRUE,
    ZERO,
    as_int,
    ceildiv,
    const,
    equal,
    index,
    load,
    maximum,
    minimum,
)
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space, is_on_chip
from tilewright.ir.effects import effects_in, written_in
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Assign, Block, Dump, For, Freedom, Kernel, Let, Print, loop_var
from tilewright.ir.tile_ops import Copy, Gemm
from tilewright.ir.tiles import elementwise, filled
from tilewright.ir.visit import bound_in, buffers_in, fresh_copy, rewrite, substitute, variables_in, walk
from tilewright.passes.context import Context
from tilewright.transforms.coarsen.axes import CannotCoarsen, varying_axes, with_plain_addresses


class _Declined(Exception):
    pass


def split_k(kernel: Kernel, context: Context) -> tuple[Kernel, ...]:
    """The two phases, which have the partial sums as last parameters; or just the kernel, if it stays whole."""
    parts = context.config.split_k
    if parts == 1:
        return (kernel,)
    try:
        before, loop, after = _around_the_sum(kernel)
        sums = list(dict.fromkeys(gemm.c.buffer for gemm in _matmuls_in(loop.body)))
        for acc in sums:
            _require_a_plain_sum(acc, before, loop)
        _require_independent_iterations(kernel, before, loop, sums)
    except _Declined as reason:
        context.warn(f"The sum was not split, although split_k is {parts}: {reason}.", kernel.span)
        return (kernel,)
    names = " and ".join(acc.name for acc in sums)
    context.explain(f"The sum in {names} is split into {parts} parts, which the Vector cores add up.", loop.span)
    part = loop_var("part", parts)
    partials = {acc: _partial_tile(kernel, acc, part, parts) for acc in sums}
    common = dataclasses.replace(kernel, params=(*kernel.params, *(partial.buffer for partial in partials.values())))

    clears = [filled(acc.whole(), const(0, acc.dtype), loop) for acc in sums]
    stores = [Copy(partials[acc], acc.whole(), span=loop.span, core=Core.CUBE) for acc in sums]
    first = dataclasses.replace(
        common,
        grid=(*kernel.grid, const(parts)),
        block_vars=(*kernel.block_vars, part),
        body=_with_what_it_needs(before, (*clears, _part_of(loop, part, parts), *stores), sums),
    )
    adding = tuple(stmt for acc in sums for stmt in _added(acc, partials[acc], loop))
    finish = _with_what_it_needs(before, (*clears, For(part, ZERO, const(parts), adding, span=loop.span), *after), sums)
    totals = {acc: Buffer.scratch(acc.name, acc.dims, acc.dtype, Space.UB, acc.span) for acc in sums}
    second = dataclasses.replace(common, body=fresh_copy(substitute(finish, totals)))
    return _with_own_tiles(first), _with_own_tiles(second)


def _added(acc: Buffer, partial: Region, loop: For) -> Block:
    term = Buffer.scratch(f"{acc.name}_part", acc.dims, acc.dtype, Space.UB, acc.span)
    add = elementwise(acc.whole(), lambda at: load(acc, at) + load(term, at), loop.span)
    return Copy(term.whole(), partial, span=loop.span), add


def _around_the_sum(kernel: Kernel) -> tuple[Block, For, Block]:
    """The one loop with matmuls, and what comes before and after it."""
    places = [at for at, stmt in enumerate(kernel.body) if _matmuls_in((stmt,))]
    if len(places) != 1 or not isinstance(loop := kernel.body[places[0]], For):
        raise _Declined("the matmuls must all be in one loop, which is in no other")
    return kernel.body[: places[0]], loop, kernel.body[places[0] + 1 :]


def _require_a_plain_sum(acc: Buffer, before: Block, loop: For) -> None:
    """The loop must do nothing with an accumulator but add to it, from zero."""
    matmuls = [gemm for gemm in _matmuls_in(loop.body) if gemm.c.buffer is acc]
    if len(acc.shape) != 2 or acc.base or any(gemm.c != acc.whole() or gemm.bias for gemm in matmuls):
        raise _Declined("each matmul must add to all of an accumulator, with no bias")
    if sum(effect.buffer is acc for effect in effects_in(loop.body)) > sum(1 + (g.init is not TRUE) for g in matmuls):
        raise _Declined(f"{acc.name} is used before its sum is complete")
    earlier = [stmt for stmt in before if acc in _roots(buffers_in((stmt,)))]
    restarts = [gemm for gemm in matmuls if gemm.init is not FALSE]
    starts = _starts_the_sum(restarts, matmuls[0], loop) if restarts else bool(earlier)
    if not starts or not all(map(is_clear, earlier)):
        raise _Declined(f"{acc.name} must start from zero, once")


def _starts_the_sum(restarts: list[Gemm], first: Gemm, loop: For) -> bool:
    is_sure = first in loop.body and loop.iterations.lo > 0
    return restarts == [first] and is_sure and first.init is equal(loop.var, loop.start)


def _require_independent_iterations(kernel: Kernel, before: Block, loop: For, sums: list[Buffer]) -> None:
    if Freedom.TILES not in kernel.freedom:
        raise _Declined("the kernel places its own tiles or flags, or divides work by vid")
    leading, local = list(walk((*before, loop))), set(bound_in(loop.body))
    if any(isinstance(s, (Print, Dump)) or (isinstance(s, Assign) and s.var not in local) for s in leading):
        raise _Declined("the loop, or what comes before it, prints, leaves early or changes a variable")
    if not all(map(is_on_chip, written_in((*before, loop)))):
        raise _Declined("the kernel writes to global memory before the sum is complete")
    liveness = Liveness(kernel)
    for tile in written_in((loop,)).difference(sums):  # which the second phase would not have either
        if not liveness.is_private(tile, loop):
            raise _Declined(f"{tile.name} outlives an iteration")


def _partial_tile(kernel: Kernel, acc: Buffer, part: Var, parts: int) -> Region:
    """A block's place among the partial sums. Neighbours lie as their results do, so they can be coarsened."""
    leading, shape = [Axis(part)], [index(parts)]
    corner, extents = [ZERO, ZERO], list(acc.shape)
    for var, size in zip(kernel.block_vars, kernel.grid, strict=True):
        try:
            axis = varying_axes(with_plain_addresses(kernel.body, [var]), var).get(acc)
        except CannotCoarsen:
            axis = None
        if axis in (0, 1) and corner[axis] is ZERO:
            corner[axis], extents[axis] = var * acc.shape[axis], maximum(size, 0) * acc.shape[axis]
        else:
            leading.append(Axis(var))
            shape.append(maximum(size, 0))
    partials = Buffer("partial_sums", (*shape, *extents), acc.dtype, Space.GM, acc.span)
    return Region(partials, (*leading, *map(Axis, corner, acc.shape)))


def _part_of(loop: For, part: Var, parts: int) -> For:
    longest = ceildiv(loop.iterations, parts)
    iterations = (
        longest
        if as_int(loop.iterations % parts) == 0
        else maximum(minimum(longest, loop.iterations - part * longest), 0)
    )
    step = loop_var(loop.var.name, iterations)
    body = rewrite(loop.body, lambda stmt: dataclasses.replace(stmt, init=FALSE) if isinstance(stmt, Gemm) else None)
    body = substitute(body, {loop.var: loop.start + part * longest + step})
    return dataclasses.replace(loop, var=step, start=ZERO, stop=iterations, body=body)


def _with_what_it_needs(before: Block, body: Block, sums: list[Buffer]) -> Block:
    for stmt in reversed(before):
        tiles = _roots(buffers_in(body)).difference(sums)
        if (isinstance(stmt, Let) and stmt.var in variables_in(body)) or written_in((stmt,)) & tiles:
            body = (stmt, *body)
    return body


def _with_own_tiles(kernel: Kernel) -> Kernel:
    used = _roots(buffers_in(kernel.body))
    return dataclasses.replace(kernel, buffers=tuple(tile for tile in kernel.buffers if tile in used))


def _matmuls_in(block: Block) -> list[Gemm]:
    return [stmt for stmt in walk(block) if isinstance(stmt, Gemm)]


def _roots(buffers: Iterable[Buffer]) -> set[Buffer]:
    return {buffer.root for buffer in buffers}
