"""The axis along which each tile varies as a variable grows."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from tilewright.analysis.bindings import inline_lets
from tilewright.ir.buffer import Buffer, Region, Space, is_on_chip
from tilewright.ir.domains import step_of
from tilewright.ir.effects import operands_of
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.interface import TileOp, TileOperand, Use
from tilewright.ir.stmt import Block, For, If, Stmt, Store
from tilewright.ir.tile_ops import Copy, Gather, Map
from tilewright.ir.visit import buffers_in, own_buffers, own_loads, own_variables, walk

NEW_AXIS = -1
VaryingAxes = dict[Buffer, int]  # tiles that hold the same in every iteration are left out


class CannotCoarsen(Exception):
    """Why iterations cannot be merged, for `kernel.explain()`."""

    def __init__(self, reason: str, stmt: Stmt) -> None:
        super().__init__(reason)
        self.span = stmt.span


class Place(NamedTuple):
    """Where the merged iterations lie among some dimensions or axes: along the one `at`, or on a `new` one there."""

    at: int
    new: bool


def with_plain_addresses(block: Block, variables: Collection[Var]) -> Block:
    """The block with named values written out. One that is read from GM stays named unless it moves with a variable."""

    def wanted(value: Expr) -> bool:
        if any(var.mutable for var in value.variables):
            return False
        tensors = [element for element in value.loads if element.buffer.space is Space.GM]
        return not tensors or any(not element.variables.isdisjoint(variables) for element in tensors)

    return inline_lets(block, wanted)


def is_gather(stmt: Stmt, var: Var) -> bool:
    """Whether a statement only loads tiles, or only stores them, at places that take no constant step with `var`.

    Its iterations keep their own copies, in a loop, while the work on the tiles is done for all of them at once.
    """
    if var not in own_variables(stmt):
        return False
    leaves = [inner for inner in walk((stmt,)) if not isinstance(inner, (If, For))]
    ends = {(leaf.src.buffer.space, leaf.dst.buffer.space) if isinstance(leaf, Copy) else None for leaf in leaves}
    if not (ends <= {(Space.GM, Space.UB), (Space.GM, Space.L1)} or ends == {(Space.UB, Space.GM)}):
        return False
    if not isinstance(stmt, Copy) or any(var in element.variables for element in own_loads(stmt)):
        return True
    tensor = stmt.src if stmt.src.buffer.space is Space.GM else stmt.dst
    moving = [start for start in tensor.starts if var in start.variables]
    return len(moving) > 1 or any(step_of(start, var) is None for start in moving)


def as_operation(stmt: Stmt) -> Stmt:
    if isinstance(stmt, Store) and stmt.buffer.space is Space.UB:
        return Map((), (), stmt.buffer, stmt.indices, stmt.value, span=stmt.span, core=stmt.core)
    return stmt


def varying_axes(block: Block, var: Var) -> VaryingAxes:
    gathers = [stmt for stmt in walk(block) if is_gather(stmt, var)]
    apart = {id(inner) for inner in walk(gathers)}
    operations = [op for op in map(as_operation, walk(block)) if isinstance(op, TileOp) and id(op) not in apart]
    gathered = [copy.dst.buffer for copy in walk(gathers) if isinstance(copy, Copy) and is_on_chip(copy.dst.buffer)]
    gathered += [op.buffer for op in operations if isinstance(op, Gather) and var in own_variables(op)]
    axes: VaryingAxes = {}
    _spread(axes, operations, var)
    for tile in gathered:
        if tile not in axes:
            axes[tile] = _axis_for_gathered(tile, operations, var, axes)
            _spread(axes, operations, var)
    for buffer in buffers_in(block):
        if buffer.base is not None and (buffer in axes or buffer.root in axes):
            user = next(stmt for stmt in walk(block) if buffer in own_buffers(stmt))
            raise CannotCoarsen(f"{buffer.root.name} is also seen as {buffer.name}", user)
    return axes


def varying_axis(region: Region, var: Var, axes: VaryingAxes) -> int | None:
    if region.buffer.space is not Space.GM:
        return axes.get(region.buffer)
    return next((at for at, axis in enumerate(region.axes) if var in axis.start.variables), None)


def place_in(region: Region, var: Var, axes: VaryingAxes) -> Place | None:
    """Among the dimensions of a region's shape."""
    at = varying_axis(region, var, axes)
    return None if at is None else Place(sum(kept < at for kept in region.kept), at not in region.kept)


def merged_axis(op: TileOp, var: Var, axes: VaryingAxes) -> Place | None:
    """Among an operation's iteration axes, where its varying sources agree."""
    found = set()
    for source in operands_of(op):
        if source.use is not Use.READ or (place := place_in(source.region, var, axes)) is None:
            continue
        if place.new and source.axes[: place.at] == tuple(range(place.at)) and op.with_new_axis(place.at):
            found.add(place)
        elif not place.new and (axis := source.axes[place.at]) is not None:
            found.add(Place(axis, False))
        else:
            raise CannotCoarsen(f"the parts of {source.region.buffer.name} do not line up with the work on them", op)
    if len(found) > 1:
        raise CannotCoarsen("the operands vary along different axes", op)
    return next(iter(found), None)


def expected_place(operand: TileOperand, merged: Place) -> Place | None:
    """Where an operand must have the iterations, if the operation has them there. None if it must not vary."""
    if merged.new:
        return Place(sum(axis is not None and axis < merged.at for axis in operand.axes), True)
    return Place(operand.axes.index(merged.at), False) if merged.at in operand.axes else None


def grown_var(stmt: Map, elements: list[Load], axes: VaryingAxes) -> Var | None:
    """The variable of a Map that runs along the varying axes of these elements, unless those are new or of length 1."""
    indices = (element.indices[axes[element.buffer]] for element in elements if axes[element.buffer] != NEW_AXIS)
    return next((var for at in indices for var in stmt.vars if var is at), None)


def _spread(axes: VaryingAxes, operations: list[TileOp], var: Var) -> None:
    """Add the tiles that vary because others do."""
    known = -1
    while known < len(axes):
        known = len(axes)
        for op in operations:
            if found := _follow(op, var, axes):
                axes.setdefault(*found)


def _stacked(tile: Buffer) -> int:
    return 0 if tile.dims[0] == 1 else NEW_AXIS


def _follow(op: TileOp, var: Var, axes: VaryingAxes) -> tuple[Buffer, int] | None:
    """The tile that an operation makes vary, and along which axis."""
    if isinstance(op, Map):  # which can index anything by its variables, and so broadcasts what does not vary
        elements = [element for element in own_loads(op) if element.buffer in axes]
        grown = grown_var(op, elements, axes)
        if grown is not None and grown in op.indices:
            return op.buffer, op.indices.index(grown)
        return (op.buffer, _stacked(op.buffer)) if elements else None
    result, merged = operands_of(op)[-1], merged_axis(op, var, axes)
    place, tile = merged and expected_place(result, merged), result.region.buffer
    if place is None or tile.space is Space.GM:
        return None
    if not place.new:
        return tile, result.region.kept[place.at]
    units = (at for at, size in enumerate(tile.dims) if size == 1 and place_in(result.region, var, {tile: at}) == place)
    return tile, next(units, NEW_AXIS)


def _axis_for_gathered(tile: Buffer, operations: list[TileOp], var: Var, axes: VaryingAxes) -> int:
    """Any axis would do for the copies, so it is the one that suits the first operation that reads the tile."""
    for op in operations:
        for source in operands_of(op):
            if source.region.buffer is tile and not isinstance(op, Map) and not op.with_new_axis(0):
                merged = merged_axis(op, var, axes)
                wanted = merged.at if merged else min((axis for axis in source.axes if axis is not None), default=None)
                if wanted in source.axes:
                    return source.region.kept[source.axes.index(wanted)]
    return _stacked(tile)
