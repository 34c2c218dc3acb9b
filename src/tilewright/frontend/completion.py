"""Completing a kernel with what can be known only once all of it has been built."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import Builder
from tilewright.frontend.draws import with_numbered_draws
from tilewright.frontend.saturation import with_saturation
from tilewright.frontend.scalars import Scalar, convert
from tilewright.ir.algebra import ONE, ZERO, all_of, const, index, is_zero, less, product, select
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.conditions import in_range
from tilewright.ir.effects import effects_in, own_effects
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.stmt import Assign, Block, For, If, Kernel, Let, Stmt, Stop, While, loop_var
from tilewright.ir.tile_ops import Copy, Map, Reduce, TileCall
from tilewright.ir.visit import (
    bodies,
    bound_in,
    buffers_in,
    own_variables,
    rewrite,
    substitute,
    transform,
    walk,
    with_bodies,
)
from tilewright.transforms.turned_operands import with_turned_operands


def completed(kernel: Kernel, builder: Builder) -> Kernel:
    body = _without_unused(kernel.body, builder.optional, set()) if builder.optional else kernel.body
    if builder.padded_loads:
        finder = _loads_over_used_data if builder.dialect.unchecked_extents else _loads_that_erase_nothing
        padding = set(map(id, finder(body)))
        body = rewrite(body, lambda stmt: builder.padded_loads.get(stmt) if id(stmt) in padding else None)
    if safe_values := {tensor: value.expr for tensor, value in builder.paddings.items() if tensor.space is Space.GM}:
        body = _with_safe_values(body, safe_values)
    body = functools.reduce(with_numbered_draws, builder.random_streams, body)
    body = with_saturation(body) if builder.dialect.saturates_fp8 else body
    _check_pointed_tensors(body)
    kernel = _annotated(dataclasses.replace(kernel, body=(*_size_checks(kernel, builder), *body)), builder)
    return with_turned_operands(dataclasses.replace(kernel, body=_zero_unwritten_tails(kernel.body)))


def _size_checks(kernel: Kernel, builder: Builder) -> Iterator[Stmt]:
    for size in filter(builder.size_limits.__contains__, kernel.symbols):
        limit, span = builder.size_limits[size]
        reason = f"`{size}` is above {limit}, too large for the 32-bit elements beside it. Cast them to int64"
        yield If(less(index(limit), size), (Stop(reason, span=span),), span=span)


def _without_unused(block: Block, optional: set[Var], used: set[Var]) -> Block:
    """Drop the optional variables that no later statement uses. None of them is carried round a loop."""
    kept: list[Stmt] = []
    for stmt in reversed(block):
        if isinstance(stmt, (Let, Assign)) and stmt.var in optional and stmt.var not in used:
            continue
        stmt = with_bodies(stmt, [_without_unused(body, optional, used) for body in bodies(stmt)])
        if not isinstance(stmt, If) or stmt.then or stmt.otherwise:
            used |= own_variables(stmt)
            kept.append(stmt)
    return tuple(reversed(kept))


def _with_safe_values(body: Block, values: Mapping[Buffer, Expr]) -> Block:
    """The body with each tensor's own value in place of the zero that is read outside it."""

    def rule(node: Any) -> Any:
        if isinstance(node, Load) and node.buffer in values:
            return select(all_of(*in_range(node)), node, values[node.buffer])
        if isinstance(node, Copy) and node.src.buffer in values and node.pad is not None and is_zero(node.pad):
            return dataclasses.replace(node, pad=convert(Scalar(values[node.src.buffer]), node.dst.buffer.dtype))
        return None

    return transform(body, rule)


def _check_pointed_tensors(body: Block) -> None:
    """Their first axis is the address, along which no tile may be laid, and their shapes must be known at launch."""
    if not any(buffer.is_pointed_to for buffer in buffers_in(body)):
        return
    changing = set(bound_in(body))
    for stmt in walk(body):
        for region in (effect.region for effect in own_effects(stmt) if effect.buffer.is_pointed_to):
            tensor = region.buffer
            if region.axes[0].extent not in (None, ONE):
                raise CompileError(f"`{tensor}` has too few axes for this tile.", stmt.span, "Give it another shape.")
            if any(size.variables & changing for size in (*tensor.shape, *tensor.steps)):
                hint = "Give the largest shape that can occur, and slice the part that is in use."
                raise CompileError(f"The shape and strides of `{tensor}` must be known at launch.", tensor.span, hint)


def _annotated(kernel: Kernel, builder: Builder) -> Kernel:
    """The kernel with the addresses and layouts that its lines gave to its buffers. Views follow their bases."""
    annotated: dict[Buffer, Buffer] = {}
    for buffer in sorted(builder.annotations, key=lambda each: each.serial):
        annotated[buffer] = dataclasses.replace(substitute(buffer, annotated), **builder.annotations[buffer])
    return substitute(kernel, annotated)


def _loads_that_erase_nothing(body: Block) -> Iterator[Stmt]:
    """Those that may pad a whole tile, since no other statement can have put data in the rest of it."""
    writers: dict[Buffer, list[tuple[Stmt, object]]] = {}
    for stmt in walk(body):
        for effect in filter(lambda effect: effect.writes, own_effects(stmt)):
            writers.setdefault(effect.buffer, []).append((stmt, effect.region))
    repeated = {id(stmt) for loop in walk(body) if isinstance(loop, (For, While)) for stmt in walk(loop.body)}
    for writes in writers.values():
        first, region = writes[0]
        if all(other == region for _, other in writes):
            yield from (stmt for stmt, _ in writes)
        elif id(first) not in repeated:
            yield first


def _loads_over_used_data(block: Block, spliced: set[Buffer] | None = None) -> Iterator[Stmt]:
    """Those that pad a whole tile in tilelang-ascend, but for any that would erase data before its first use."""
    spliced = set() if spliced is None else spliced  # tiles that were loaded somewhere other than at their origin
    unread: set[Buffer] = set()
    for stmt in block:
        for body in bodies(stmt):
            yield from _loads_over_used_data(body, spliced)
        for effect in effects_in([stmt]):
            if effect.writes and effect.buffer not in unread and effect.buffer not in spliced:
                yield stmt
            (unread.add if effect.writes else unread.discard)(effect.buffer)
            if effect.writes and any(start is not ZERO for start in effect.region.starts[-2:]):
                spliced.add(effect.buffer)


def _zero_unwritten_tails(body: Block) -> Block:
    """A reduction or a packing pattern may fill only part of a tile. If nothing else writes it, the rest is zero."""
    if not any(map(_partly_filled, walk(body))):
        return body
    effects = list(effects_in(body))
    writers = Counter(effect.buffer for effect in effects if effect.writes)
    reads = (effect for effect in effects if not effect.writes)
    read_whole = {read.buffer for read in reads if product(read.region.shape) is product(read.buffer.shape)}

    def zeroed(stmt: Stmt) -> list[Stmt] | None:
        tile = _partly_filled(stmt)
        if tile is None or writers[tile] != 1 or tile not in read_whole or tile.address is not None:
            return None
        at = tuple(loop_var("i", size) for size in tile.shape)
        return [Map(at, tile.shape, tile, at, const(0, tile.dtype), span=stmt.span), stmt]

    return rewrite(body, zeroed)


def _partly_filled(stmt: Stmt) -> Buffer | None:
    """The tile of which a statement writes the same part each time, and only a part."""
    match stmt:
        case TileCall("gather_pattern", (dst,), (src,), (str(pattern),)):
            written = product(src.shape) * pattern.count("1") // 4
        case Reduce(_, dst, src, _, False):
            written = product(dst.shape)
        case _:
            return None
    is_fixed = not any(value.variables or value.loads for value in (written, *dst.starts))
    is_part = is_fixed and (product(dst.buffer.shape) - written).lo > 0
    return dst.buffer.root if is_part and src.buffer.root is not dst.buffer.root else None
