"""Packing elements by a pattern fills only the front of a tile. If nothing else writes that tile, the rest is zero."""

from __future__ import annotations

from collections import Counter

from tilewright.ir.algebra import const, product
from tilewright.ir.effects import effects_in
from tilewright.ir.stmt import Block, Map, Stmt, TileCall, loop_var
from tilewright.ir.visit import rewrite, walk


def zero_unwritten_tails(body: Block) -> Block:
    """Such a tile is often stored whole, and would otherwise carry whatever the memory held into the result."""
    if not any(map(_leaves_a_tail, walk(body))):
        return body
    writers = Counter(effect.buffer for effect in effects_in(body) if effect.writes)

    def zeroed(stmt: Stmt) -> list[Stmt] | None:
        if not (isinstance(stmt, TileCall) and _leaves_a_tail(stmt)):
            return None
        tile = stmt.outputs[0].buffer
        if writers[tile] != 1 or tile.address is not None or stmt.outputs[0] != tile.whole():
            return None
        at = tuple(loop_var("i", size) for size in tile.shape)
        return [Map(at, tile.shape, tile, at, const(0, tile.dtype), span=stmt.span), stmt]

    return rewrite(body, zeroed)


def _leaves_a_tail(stmt: Stmt) -> bool:
    if not (isinstance(stmt, TileCall) and stmt.name == "gather_pattern"):
        return False
    kept = product(stmt.inputs[0].shape) * str(stmt.params[0]).count("1") // 4
    return (product(stmt.outputs[0].shape) - kept).lo > 0 and stmt.inputs[0].buffer.root is not stmt.outputs[0].buffer
