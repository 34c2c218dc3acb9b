"""What differs between the members of a batch, and where each member keeps it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from tilewright.analysis.bindings import Bindings
from tilewright.ir.algebra import cast, index, load
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.domains import step_of
from tilewright.ir.dtypes import INDEX, INT64, DType
from tilewright.ir.effects import operands_of, own_effects, written_in
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.stmt import Assign, Block, Dump, Let, Print, Stmt, Stop, Store
from tilewright.ir.tile_ops import Copy, Map
from tilewright.ir.visit import (
    Node,
    bodies,
    bound_in,
    buffers_in,
    own_buffers,
    own_variables,
    substitute,
    transform,
    variables_in,
    walk,
)


class CannotBatch(Exception):
    """Why, for `kernel.explain()`."""


@dataclass(frozen=True, slots=True)
class Batch:
    """`count` values of `var` from `first` on. All use the same `shared` tiles, and each has its own of the rest.

    Whatever touches one of the `ordered` buffers or variables is done by one member after another.
    """

    var: Var
    first: Expr
    count: Expr
    shared: Collection[Buffer] = ()
    ordered: Collection[Buffer | Var] = ()


def slices_tensors(block: Block, var: Var) -> bool:
    """Whether a variable steps through a tensor by slices, which coarsening joins, rather than by single rows."""
    bindings = Bindings()
    for stmt in walk(block):
        if isinstance(stmt, Let):
            bindings.take(stmt, lambda value: value.is_pure)
        for operand in operands_of(stmt) if isinstance(stmt, Copy) else ():
            for axis in operand.region.axes if operand.region.buffer.space is Space.GM else ():
                start = bindings.expanded(axis.start, axis.start.variables)
                if axis.extent is not None and axis.extent.hi > 1 and step_of(start, var):
                    return True
    return False


class Members:
    """A tile that varies gets a first axis, and a number that varies becomes a tile.

    Integers that follow from the member's number and from read-only tensors are not kept, but worked out again.
    """

    def __init__(self, block: Block, batch: Batch, written: Collection[Buffer]) -> None:
        self.batch, self.written = batch, written
        self.varying: set[Buffer | Var] = {batch.var}
        self._own = set(bound_in(block))
        known = 0
        while known < len(self.varying):
            known = len(self.varying)
            self._spread(block)
        self.tiles: dict[Buffer, Buffer] = {}
        for tile in sorted(buffers_in(block), key=lambda tile: tile.base is not None):
            if tile.root in self.varying:
                self.stack(tile)
        self.repeatable = Bindings()
        self.lets: dict[Var, Let] = {}  # the varying numbers that are bound so far, outside the members' own loops
        self.homes: dict[Var, Buffer] = {}

    def varies(self, stmt: Stmt) -> bool:
        """Whether a statement itself must be done for each member."""
        if isinstance(stmt, (Print, Dump, Stop)) or (isinstance(stmt, Assign) and stmt.var not in self._own):
            return True
        if any(effect.writes and not self.is_private(effect.buffer) for effect in own_effects(stmt)):
            return True
        named = (*own_variables(stmt), *(buffer.root for buffer in own_buffers(stmt)))
        return any(each in self.varying or each in self.batch.ordered for each in named)

    def moves(self, value: Expr) -> bool:
        return not self.varying.isdisjoint((*value.variables, *(element.buffer.root for element in value.loads)))

    def is_private(self, buffer: Buffer) -> bool:
        return buffer.space is not Space.GM and buffer not in self.batch.shared

    def _spread(self, block: Block) -> None:
        in_turn = ordered_range(block, self.batch.ordered)
        for at, stmt in enumerate(block):
            if self.varies(stmt) or at in in_turn:
                self.varying.update(tile for tile in written_in((stmt,)) if self.is_private(tile))
                numbers = (inner.var for inner in walk((stmt,)) if isinstance(inner, (Let, Assign)))
                self.varying.update(self._own.intersection(numbers))
            else:
                for body in bodies(stmt):
                    self._spread(body)

    def stack(self, tile: Buffer) -> Buffer:
        if tile not in self.tiles:
            bits = [math.prod(each.dims) * each.dtype.bits for each in (tile, tile.root)]
            if bits[0] != bits[1] or bits[0] % 8 or tile.strides or tile.space is not Space.UB:
                raise CannotBatch(f"`{tile.name}` cannot be given another axis")
            base = tile.base and self.stack(tile.root)
            shape = (index(int(self.batch.count.hi)), *tile.shape)
            self.varying.add(tile.root)
            self.tiles[tile] = dataclasses.replace(tile, shape=shape, base=base)
        return self.tiles[tile]

    def new_tile(self, name: str, dtype: DType, *dims: int) -> Buffer:
        return Buffer.scratch(name, (int(self.batch.count.hi), *dims), dtype, Space.UB)

    def bind(self, let: Let) -> Buffer | None:
        """Take in a varying number, and give the tile that is to hold it, if it needs one."""
        self.lets[let.var] = let
        if not let.var.dtype.is_float and self.repeatable.take(let, self.is_repeatable):
            return None
        self.homes[let.var] = self.new_tile(let.var.name, INT64 if let.var.dtype is INDEX else let.var.dtype)
        return self.homes[let.var]

    def is_repeatable(self, value: Expr) -> bool:
        """Whether a value is the same wherever a member works it out."""
        is_input = (
            element.buffer.space is Space.GM and element.buffer.root not in self.written for element in value.loads
        )
        return all(is_input) and not any(var.mutable or var in self.homes for var in value.variables)

    def written_out(self, node: Node, variables: Collection[Var]) -> Node:
        return self.repeatable.expanded(node, variables)

    def of(self, member: Expr, node: Node, numbers: Collection[Var]) -> Node:
        """Anything as one member sees it. Those of the `numbers` that lie in tiles are read from there."""

        def moved(part: Any) -> Any:
            if isinstance(part, Assign) and part.var in self.homes:
                home = self.homes[part.var]
                return Store(home, (member,), cast(part.value, home.dtype), span=part.span, core=part.core)
            if not isinstance(part, (Load, Region, Map, Store)) or part.buffer not in self.tiles:
                return None
            tile = self.tiles[part.buffer]
            if isinstance(part, Region):
                return Region(tile, (Axis(member), *part.axes))
            if isinstance(part, Load):
                return load(tile, (member, *part.indices))
            return dataclasses.replace(part, buffer=tile, indices=(member, *part.indices))

        values = {var: cast(load(self.homes[var], (member,)), var.dtype) for var in numbers if var in self.homes}
        return substitute(transform(node, moved), {**values, self.batch.var: self.batch.first + member})

    def run_by(self, member: Expr, block: Block) -> Block:
        """Statements as one member runs them, with each number bound again before its first use."""
        result: list[Stmt] = []
        bound = set(bound_in(block))  # a branch that could not be taken apart after all still has its own bindings

        def bind(variables: Collection[Var]) -> None:
            for var in [var for var in self.lets if var in variables and not var.mutable]:
                if var not in bound:
                    let, home = self.lets[var], self.homes.get(var)
                    value = cast(load(home, (member,)), var.dtype) if home else let.value
                    bind(value.variables)
                    bound.add(var)
                    result.append(dataclasses.replace(let, value=value))

        for stmt in block:
            bind(stmt.value.variables if isinstance(stmt, Assign) else variables_in((stmt,)))
            result.append(stmt)
        return self.of(member, tuple(result), [var for var in self.homes if var.mutable])


def ordered_range(block: Block, ordered: Collection[Buffer | Var]) -> range:
    """The places in a block from the first statement that touches any of these to the last."""
    places = [
        at
        for at, stmt in enumerate(block if ordered else ())
        if any(each in ordered for each in (*variables_in((stmt,)), *(tile.root for tile in buffers_in((stmt,)))))
    ]
    return range(places[0], places[-1] + 1) if places else range(0)
