"""Find the least or the greatest of small integers, such as positions, in float32, for which there are instructions.

where[i, j] = j if x[i, j] == peak[i] else n      ->      the same into a tile of float32, whose results
reduce_min(where, index)                                  are converted to int32
"""

from __future__ import annotations

import dataclasses
from collections import Counter

from tilewright.ir.algebra import cast, load
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.dtypes import FLOAT32, INDEX, INT32
from tilewright.ir.effects import effects_in
from tilewright.ir.expr import Expr, Op
from tilewright.ir.stmt import Freedom, Kernel, Stmt
from tilewright.ir.tile_ops import Map, Reduce
from tilewright.ir.tiles import elementwise, scratch_like
from tilewright.ir.visit import rewrite, substitute, viewed_in, walk, with_tiles
from tilewright.passes.context import Context


def reduce_in_floats(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.PIPES | Freedom.TILES not in kernel.freedom:
        return kernel
    statements = list(walk(kernel.body))
    reduced = [stmt.src.buffer for stmt in statements if _is_integer_extreme(stmt) and isinstance(stmt, Reduce)]
    if not reduced:
        return kernel
    small = (stmt for stmt in statements if isinstance(stmt, Map) and FLOAT32.holds(stmt.value.lo, stmt.value.hi))
    suited = Counter([*reduced, *(stmt.buffer for stmt in small)])
    uses, viewed = Counter(effect.buffer for effect in effects_in(kernel.body)), viewed_in(kernel.body)
    floats: dict[Buffer, Buffer] = {
        tile: dataclasses.replace(tile, dtype=FLOAT32)
        for tile in reduced
        if suited[tile] == uses[tile] and tile not in viewed
    }

    def converted(stmt: Stmt) -> list[Stmt] | None:
        if isinstance(stmt, Map) and stmt.buffer in floats:
            return [dataclasses.replace(stmt, buffer=floats[stmt.buffer], value=_as_float(stmt.value))]
        if not isinstance(stmt, Reduce) or stmt.src.buffer not in floats:
            return None
        result = scratch_like(stmt.dst, Space.UB, FLOAT32, stmt.span)
        back = elementwise(stmt.dst, lambda at: cast(load(result.buffer, result.element(at)), INT32), stmt.span)
        return [
            dataclasses.replace(stmt, dst=result, src=substitute(stmt.src, floats)),
            dataclasses.replace(back, core=stmt.core),
        ]

    return with_tiles(kernel, rewrite(kernel.body, converted), floats)


def _is_integer_extreme(stmt: Stmt) -> bool:
    if not (isinstance(stmt, Reduce) and stmt.op in ("min", "max") and not stmt.merge):
        return False
    return stmt.src.buffer.dtype is stmt.dst.buffer.dtype is INT32 and stmt.src.shape[stmt.axis].lo > 0


def _as_float(value: Expr) -> Expr:
    is_position = isinstance(value, Op) and value.name == "cast" and value.args[0].dtype is INDEX
    return cast(value.operands[0] if is_position else value, FLOAT32)
