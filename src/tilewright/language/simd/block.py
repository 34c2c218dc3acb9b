"""`T.SimdVF`, and what is tidied away once all of its body is known."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, outside_launch
from tilewright.ir.buffer import Buffer
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Load
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Block, Stmt
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import (
    bodies,
    buffers_in,
    map_bodies,
    substitute,
    transform,
    viewed_in,
    walk,
    with_bodies,
)


@contextlib.contextmanager
def register_block() -> Iterator[None]:
    builder, tiles = current(), set[Buffer]()
    if not builder.inside_launch:
        raise outside_launch()
    if builder.register_tiles is not None:
        raise CompileError("T.SimdVF cannot stand inside another.", hint="Put the blocks one after another.")
    start = len(builder.statements)
    with builder.setting("register_tiles", tiles):
        yield
    if tiles:
        body = _without_unread(tuple(builder.statements[start:]), tiles, set())
        whole = {stmt.buffer for stmt in walk(body) if isinstance(stmt, Map) and stmt.buffer in tiles}
        builder.statements[start:] = _forwarded(body, whole - viewed_in(body))


def _without_unread(block: Block, tiles: set[Buffer], read: set[Buffer]) -> Block:
    """A register's tile is read only after it is written, in the same iteration."""
    kept: list[Stmt] = []
    for stmt in reversed(block):
        if isinstance(stmt, TileOp) and (written := written_in((stmt,))) <= tiles and written.isdisjoint(read):
            continue
        kept.append(with_bodies(stmt, [_without_unread(body, tiles, read) for body in bodies(stmt)]))
        read.update(tile.root for tile in buffers_in(kept[-1:]))
    return tuple(reversed(kept))


def _forwarded(block: Block, tiles: set[Buffer]) -> Block:
    """The block without the copies that loads made, wherever the original is unchanged until its last use."""
    rest, kept = [map_bodies(stmt, lambda body: _forwarded(body, tiles)) for stmt in block], list[Stmt]()
    for at, stmt in enumerate(rest):
        if isinstance(stmt, Map) and stmt.buffer in tiles and _is_copy(stmt):
            users = [place for place, other in enumerate(rest) if place != at and stmt.buffer in buffers_in((other,))]
            if users and users[0] > at and _may_forward(stmt, rest[at + 1 : users[-1] + 1]):
                for place in users:
                    rest[place] = _reading_through(stmt, rest[place])
                continue
        kept.append(stmt)
    return tuple(kept)


def _is_copy(stmt: Map) -> bool:
    return isinstance(stmt.value, Load) and stmt.extents == stmt.buffer.shape and len(stmt.value.loads) == 1


def _may_forward(copy: Map, later: list[Stmt]) -> bool:
    """A Map reads before it writes, so the last user may itself change the original."""
    (source,) = copy.value.loads
    if source.buffer.root in written_in(later[:-1] if isinstance(later[-1], Map) else later):
        return False
    as_regions = (stmt for stmt in walk(later) if isinstance(stmt, TileOp) and not isinstance(stmt, Map))
    return copy.buffer not in written_in(later) and copy.buffer not in buffers_in(as_regions)


def _reading_through(copy: Map, user: Stmt) -> Stmt:
    def rule(node: Any) -> Any:
        if isinstance(node, Load) and node.buffer is copy.buffer:
            return substitute(copy.value, dict(zip(copy.vars, node.indices, strict=True)))
        return None

    return transform(user, rule)
