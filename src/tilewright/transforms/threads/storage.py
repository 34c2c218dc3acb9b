"""Where the threads keep what differs between them: each such variable and tile gets an axis for the threads."""

from __future__ import annotations

import dataclasses
from typing import Any

from tilewright.errors import CompileError
from tilewright.ir.algebra import cast, const, load, op, product, select
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.dtypes import BOOL, FLOAT32, INDEX, INT32, INT64, DType
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.stmt import Assign, Block, Let, Stmt, Store
from tilewright.ir.visit import Node, buffers_in, rewrite, transform, walk
from tilewright.transforms.threads.axis import ThreadAxis


def stored(value: Expr, place: Load) -> Store:
    """The store of a value in its place. A truth value is kept as a float, which the vector unit compares best."""
    if value.dtype is BOOL:
        value = select(value, const(1, place.dtype), const(0, place.dtype))
    return Store(place.buffer, place.indices, cast(value, place.dtype))


def restored(place: Load, dtype: DType) -> Expr:
    return op("ne", place, 0) if dtype is BOOL else cast(place, dtype)


class Storage:
    """`tiles` has the new form of each varying tile and view, and `values` what each varying variable now reads as.

    The threads are a tile's last axis, so that one element of it lies in a row for all of them. Only a tile that is
    also seen with elements of another size has them first.
    """

    def __init__(self, axis: ThreadAxis, body: Block, varying: set[Var | Buffer]) -> None:
        self._axis = axis
        self.values: dict[Var, Expr] = {}
        self.places: dict[Var, Load] = {}  # of the mutable variables
        self.tiles: dict[Buffer, Buffer] = {}
        own = [tile for tile in buffers_in(body) if tile.root in varying]
        self._threads_first = {tile.root for tile in own if tile.dtype.bits != tile.root.dtype.bits}
        for tile in own:
            self._extended(tile)
        self._assigned: dict[Var, list[Expr]] = {}
        for stmt in walk(body):
            if isinstance(stmt, (Let, Assign)):
                self._assigned.setdefault(stmt.var, []).append(stmt.value)

    def new_place(self, name: str, *values: Expr) -> Load:
        """Each thread's element of a new tile that can hold any of these values."""
        dtype = FLOAT32 if values[0].dtype is BOOL else values[0].dtype
        if dtype is INDEX:
            dtype = INT32 if all(INT32.holds(value.lo, value.hi) for value in values) else INT64
        return load(Buffer.scratch(name, (self._axis.count,), dtype, Space.UB), (self._axis.thread,))

    def declare(self, var: Var) -> Load:
        place = self.places[var] = self.new_place(var.name, *self._assigned.get(var, [var]))
        self.values[var] = restored(place, var.dtype)
        return place

    def placed(self, node: Node) -> Node:
        """Part of a thread's program, with the thread's own element in place of each variable and tile that varies."""
        return transform(node, self._with_thread, self.values)

    def placed_block(self, block: Block) -> Block:
        def as_store(stmt: Stmt) -> Stmt | None:
            if isinstance(stmt, Assign) and stmt.var in self.places:
                return dataclasses.replace(stored(stmt.value, self.places[stmt.var]), span=stmt.span)
            return None

        return self.placed(rewrite(block, as_store))

    def _with_thread(self, node: Any) -> Any:
        if not isinstance(node, (Load, Store)) or node.buffer not in self.tiles:
            return None
        thread, tile = self._axis.thread, self.tiles[node.buffer]
        indices = (thread, *node.indices) if node.buffer.root in self._threads_first else (*node.indices, thread)
        return (
            load(tile, indices) if isinstance(node, Load) else dataclasses.replace(node, buffer=tile, indices=indices)
        )

    def _extended(self, tile: Buffer) -> Buffer:
        if tile not in self.tiles:
            count, is_first = const(self._axis.count), tile.root in self._threads_first
            if (
                is_first
                and product(tile.shape) * tile.dtype.bits is not product(tile.root.shape) * tile.root.dtype.bits
            ):
                message = f"`{tile.root}` is each thread's own, so a view of it with another type must cover all of it."
                raise CompileError(message, tile.span, "Leave out the view's shape.")
            shape = (count, *tile.shape) if is_first else (*tile.shape, count)
            self.tiles[tile] = dataclasses.replace(tile, shape=shape, base=tile.base and self._extended(tile.base))
        return self.tiles[tile]
