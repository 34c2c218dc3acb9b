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

from tilewright.ir.algebra import FALSE, ZERO, as_int, ceildiv, const, equal, index, is_zero, load, maximum, minimum
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Var
from tilewright.ir.stmt import (
    Assign,
    Block,
    Break,
    Continue,
    Copy,
    Dump,
    For,
    Gemm,
    Kernel,
    Let,
    Map,
    Print,
    Stmt,
    loop_var,
)
from tilewright.ir.visit import bound_in, buffers_in, fresh_copy, own_buffers, rewrite, substitute, variables_in, walk
from tilewright.passes import cores, place
from tilewright.passes.context import Context
from tilewright.passes.freedom import is_scheduled_by_hand
from tilewright.passes.lanes import Unmergeable, find_slides, inline_lets
from tilewright.passes.liveness import Liveness
from tilewright.passes.vectorise import vectorise


class _Declined(Exception):
    pass


def split_sums(kernel: Kernel, context: Context) -> tuple[Kernel, Kernel] | None:
    """The two phases, which have the partial sums as a last parameter; or None if the kernel stays whole."""
    parts = context.config.split_k
    if parts == 1:
        return None
    try:
        at, acc = _summing_loop(kernel)
        _require_independent_trips(kernel, at, context)
    except _Declined as reason:
        context.warn(f"The sum was not split, although split_k is {parts}: {reason}.", kernel.span)
        return None
    before, loop, after = kernel.body[:at], kernel.body[at], kernel.body[at + 1 :]
    assert isinstance(loop, For)
    context.explain(f"The sum in {acc.name} is split into {parts} parts, which the Vector cores add up.", loop.span)
    part = loop_var("part", parts)
    partial = _partial_tile(kernel, acc, part, parts)
    common = dataclasses.replace(kernel, params=(*kernel.params, partial.buffer), vid=None)

    products = (_clear(acc, loop), _part_of(loop, part, parts), Copy(partial, acc.whole(), span=loop.span))
    first = dataclasses.replace(
        common,
        grid=(*kernel.grid, const(parts)),
        block_vars=(*kernel.block_vars, part),
        body=_with_what_it_needs(before, products, acc),
    )
    total = Buffer(acc.name, acc.shape, acc.dtype, Space.FRAGMENT, acc.span, transient=True)
    term = Buffer.scratch(f"{acc.name}_part", acc.dims, acc.dtype, Space.UB, acc.span)
    point = _point_in(acc)
    add = Map(point, acc.shape, total, point, load(total, point) + load(term, point), span=loop.span)
    summing = For(part, ZERO, const(parts), (Copy(term.whole(), partial, span=loop.span), add), span=loop.span)
    finish = substitute(_with_what_it_needs(before, (_clear(total, loop), summing, *after), acc), {acc: total})
    return _with_own_tiles(first), _with_own_tiles(dataclasses.replace(common, body=fresh_copy(finish)))


def _summing_loop(kernel: Kernel) -> tuple[int, Buffer]:
    """Where the one loop with products stands in the body, and the accumulator that it adds to from zero."""
    places = [at for at, stmt in enumerate(kernel.body) if _products_in((stmt,))]
    if len(places) != 1 or not isinstance(loop := kernel.body[places[0]], For):
        raise _Declined("the products must all be in one loop, which is in no other")
    products = _products_in(loop.body)
    acc = products[0].c.buffer
    if len(acc.shape) != 2 or acc.base or any(gemm.c != acc.whole() or gemm.bias for gemm in products):
        raise _Declined("the products must add to all of one accumulator, with no bias")
    if any(not isinstance(stmt, Gemm) and acc in _roots(own_buffers(stmt)) for stmt in walk(loop.body)):
        raise _Declined(f"{acc.name} is used before its sum is complete")
    earlier = [stmt for stmt in kernel.body[: places[0]] if acc in _roots(buffers_in((stmt,)))]
    restarts = [gemm for gemm in products if gemm.init is not FALSE]
    starts_itself = restarts == products[:1] and restarts[0] in loop.body and loop.trips.lo > 0
    if not (
        all(_is_clear(stmt, acc) for stmt in earlier)
        and (starts_itself and restarts[0].init is equal(loop.var, loop.start) if restarts else earlier)
    ):
        raise _Declined(f"{acc.name} must start from zero, once")
    return places[0], acc


def _require_independent_trips(kernel: Kernel, at: int, context: Context) -> None:
    loop, leading = kernel.body[at], kernel.body[: at + 1]
    assert isinstance(loop, For)
    placed = cores.assign_cores(place.infer_spaces(kernel))
    if is_scheduled_by_hand(placed, context):
        raise _Declined("the kernel places its own tiles or flags, or divides work by vid")
    if any(isinstance(stmt, (Break, Continue, Print, Dump)) for stmt in walk(leading)) or any(
        isinstance(stmt, Assign) and stmt.var not in bound_in(loop.body) for stmt in walk(leading)
    ):
        raise _Declined("the loop, or what comes before it, prints, leaves early or changes a variable")
    if any(buffer.space is Space.GM for buffer in written_in(leading)):
        raise _Declined("the kernel writes to global memory before the sum is complete")
    plain = vectorise(placed, Context(context.chip, context.config))
    same = next(stmt for stmt in plain.body if _products_in((stmt,)))
    liveness, sums = Liveness(plain), {gemm.c.buffer.root for gemm in _products_in((same,))}
    for tile in written_in((same,)) - sums:
        if not (isinstance(same, For) and liveness.is_private(tile, same)):
            raise _Declined(f"{tile.name} outlives a trip")


def _partial_tile(kernel: Kernel, acc: Buffer, part: Var, parts: int) -> Region:
    """A block's place among the partial sums. Neighbours lie as their results do, so that they can still be merged."""
    leading, shape = [Axis(part)], [index(parts)]
    corner, extents = [ZERO, ZERO], list(acc.shape)
    for var, size in zip(kernel.block_vars, kernel.grid, strict=True):
        try:
            axis = find_slides(inline_lets(kernel.body), var).get(acc)
        except Unmergeable:
            axis = None
        if axis in (0, 1) and corner[axis] is ZERO:
            corner[axis], extents[axis] = var * acc.shape[axis], maximum(size, 0) * acc.shape[axis]
        else:
            leading.append(Axis(var))
            shape.append(maximum(size, 0))
    partials = Buffer("partial_sums", (*shape, *extents), acc.dtype, Space.GM, acc.span)
    return Region(partials, (*leading, *map(Axis, corner, acc.shape)))


def _part_of(loop: For, part: Var, parts: int) -> For:
    longest = ceildiv(loop.trips, parts)
    trips = longest if as_int(loop.trips % parts) == 0 else maximum(minimum(longest, loop.trips - part * longest), 0)
    step = loop_var(loop.var.name, trips)
    body = rewrite(loop.body, lambda stmt: dataclasses.replace(stmt, init=FALSE) if isinstance(stmt, Gemm) else None)
    body = substitute(body, {loop.var: loop.start + part * longest + step})
    return dataclasses.replace(loop, var=step, start=ZERO, stop=trips, body=body)


def _with_what_it_needs(before: Block, body: Block, acc: Buffer) -> Block:
    for stmt in reversed(before):
        tiles = _roots(buffers_in(body)) - {acc}
        if (isinstance(stmt, Let) and stmt.var in variables_in(body)) or written_in((stmt,)) & tiles:
            body = (stmt, *body)
    return body


def _with_own_tiles(kernel: Kernel) -> Kernel:
    used = _roots(buffers_in(kernel.body))
    return dataclasses.replace(kernel, buffers=tuple(tile for tile in kernel.buffers if tile in used))


def _point_in(tile: Buffer) -> tuple[Var, ...]:
    return tuple(loop_var(name, size) for name, size in zip("ij", tile.shape, strict=True))


def _clear(tile: Buffer, where: Stmt) -> Map:
    point = _point_in(tile)
    return Map(point, tile.shape, tile, point, const(0, tile.dtype), span=where.span)


def _is_clear(stmt: Stmt, tile: Buffer) -> bool:
    fills = isinstance(stmt, Map) and (stmt.buffer, stmt.extents, stmt.indices) == (tile, tile.shape, stmt.vars)
    return fills and isinstance(stmt, Map) and is_zero(stmt.value)


def _products_in(block: Block) -> list[Gemm]:
    return [stmt for stmt in walk(block) if isinstance(stmt, Gemm)]


def _roots(buffers: Iterable[Buffer]) -> set[Buffer]:
    return {buffer.root for buffer in buffers}
