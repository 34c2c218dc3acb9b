"""Make a variable of each tile of one integer, in a kernel with matmuls.

    expert = alloc_local((1,), "int32")
    expert[0] = ...; copy(w, W[expert[0]])      ->      expert := ...; copy(w, W[expert])

On a GPU such a tile is a register. Left in UB, it would be handed to the Cube through workspace each time it is read.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cost import uses_cube
from tilewright.analysis.liveness import Liveness
from tilewright.ir.algebra import ONE, ZERO, const, load
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.dtypes import INT32, INT64
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Const, Var
from tilewright.ir.stmt import Assign, Freedom, Kernel, Let, Parallel, Stmt, Store
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import buffers_in, own_loads, parts, rewrite, substitute, viewed_in, walk
from tilewright.passes.context import Context


def promote_scalars(kernel: Kernel, context: Context) -> Kernel:
    tiles = [tile for tile in buffers_in(kernel.body) if tile.space is Space.UB and tile.shape == (ONE,)]
    tiles = [tile for tile in tiles if tile.dtype in (INT32, INT64) and tile.base is None]
    if not tiles or Freedom.PIPES | Freedom.TILES not in kernel.freedom or not uses_cube(kernel.body):
        return kernel
    kept = {*viewed_in(kernel.body), *Liveness(kernel).flow(kernel.body).exposed}  # the checker reports the latter
    for stmt in walk(kernel.body):
        kept |= written_in(stmt.body) if isinstance(stmt, Parallel) else _used_as_tiles(stmt)
    variables = {tile: Var(tile.name, tile.dtype, mutable=True) for tile in tiles if tile not in kept}

    def assigned(stmt: Stmt) -> Stmt | None:
        if isinstance(stmt, (Store, Map)) and stmt.buffer in variables:
            return Assign(variables[stmt.buffer], stmt.value, span=stmt.span)
        return None

    body = substitute(rewrite(kernel.body, assigned), {load(tile, (0,)): var for tile, var in variables.items()})
    lets = (Let(var, const(0, var.dtype), span=tile.span) for tile, var in variables.items())
    return dataclasses.replace(kernel, body=(*lets, *body))


def _used_as_tiles(stmt: Stmt) -> set[Buffer]:
    """The buffers of which a statement does more than read or set the first element."""
    sets_first = isinstance(stmt, Store) and stmt.indices == (ZERO,)
    fills = isinstance(stmt, Map) and isinstance(stmt.value, Const) and stmt.extents == (ONE,)
    named = {part for part in parts(stmt) if isinstance(part, Buffer) and not (sets_first or fills)}
    return named | {element.buffer for element in own_loads(stmt) if element.indices != (ZERO,)}
