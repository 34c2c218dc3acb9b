"""A load into L1, a reduction or a packing pattern may fill only part of a tile. What nothing writes is then zero."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from tilewright.ir.algebra import const, product
from tilewright.ir.buffer import Buffer
from tilewright.ir.effects import effects_in, own_effects
from tilewright.ir.stmt import Block, For, Map, Reduce, Stmt, TileCall, While, loop_var
from tilewright.ir.visit import rewrite, walk


def pad_partial_loads(body: Block, padded: Mapping[Stmt, Stmt]) -> Block:
    """Let a load at the origin of an L1 tile pad all the rest, as tilelang-ascend's kernels expect.

    That is done only where it cannot erase what another statement wrote: the load is the tile's only writer, or it
    is the first and runs once.
    """
    if not padded:
        return body
    writers: dict[Buffer, list[Stmt]] = {}
    for stmt in walk(body):
        for effect in own_effects(stmt):
            if effect.writes:
                writers.setdefault(effect.buffer, []).append(stmt)
    repeated = {id(stmt) for loop in walk(body) if isinstance(loop, (For, While)) for stmt in walk(loop.body)}
    safe = {id(first) for first, *others in writers.values() if not others or id(first) not in repeated}
    return rewrite(body, lambda stmt: padded.get(stmt) if id(stmt) in safe else None)


def zero_unwritten_tails(body: Block) -> Block:
    """Read whole, such a tile would otherwise carry whatever the memory held into the result."""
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
