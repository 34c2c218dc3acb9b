"""The statements of a block, rewritten for a whole group of iterations."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from tilewright.ir.algebra import TRUE, ZERO, all_of, as_int, const, index, less, load, maximum, minimum, op, select
from tilewright.ir.buffer import Axis, Buffer, Region, Space, is_on_chip
from tilewright.ir.domains import domain_of, map_over, step_of, target_of
from tilewright.ir.effects import operands_of, own_effects, point, written_in
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.interface import AxisKind, TileOp, Use
from tilewright.ir.overlap import least
from tilewright.ir.stmt import Assign, Block, Dump, For, Print, Stmt, loop_var
from tilewright.ir.tile_ops import Copy, Gather, Map
from tilewright.ir.visit import (
    Node,
    map_bodies,
    own_buffers,
    own_loads,
    own_variables,
    subexpressions,
    substitute,
    transform,
)
from tilewright.transforms.coarsen.axes import (
    NEW_AXIS,
    CannotCoarsen,
    Place,
    VaryingAxes,
    as_operation,
    expected_place,
    grown_var,
    is_gather,
    merged_axis,
    place_in,
    varying_axis,
)


@dataclass(frozen=True, slots=True)
class Group:
    """`factor` values of `var` from `first` on, of those from `start` to just below `stop`.

    A loop's iterations go `in_order`, and may add into one result. Iterations beyond `stop` are computed like the
    others, but keep away from GM and from such sums.
    """

    var: Var
    first: Expr
    factor: int
    start: Expr
    stop: Expr
    in_order: bool

    @property
    def count(self) -> Expr:
        """The number of iterations that there really are."""
        if (self.stop - self.start).divisor % self.factor == 0:
            return index(self.factor)
        return maximum(minimum(self.stop - self.first, self.factor), 1)


def coarsened(block: Block, group: Group, axes: VaryingAxes) -> tuple[Block, dict[Buffer, Buffer]]:
    """The block for the whole group at once, and the larger tile that stands for each varying one."""
    tiles = {tile: _grown(tile, axis, group.factor) for tile, axis in axes.items()}
    return _Rewriter(group, axes, tiles).block(block), tiles


def _grown(tile: Buffer, axis: int, factor: int) -> Buffer:
    dims = [size * factor if at == axis else size for at, size in enumerate(tile.dims)]
    return dataclasses.replace(tile, shape=tuple(map(index, [factor, *dims] if axis == NEW_AXIS else dims)))


@dataclass(frozen=True, slots=True)
class _Rewriter:
    group: Group
    axes: VaryingAxes
    tiles: dict[Buffer, Buffer]

    def block(self, block: Block) -> Block:
        return tuple(map(self._statement, block))

    def _varies(self, stmt: Stmt) -> bool:
        return self.group.var in own_variables(stmt) or not self.axes.keys().isdisjoint(own_buffers(stmt))

    def _statement(self, stmt: Stmt) -> Stmt:
        var, in_order = self.group.var, self.group.in_order
        if is_gather(stmt, var):
            return self._one_by_one(stmt)
        if not self._varies(stmt):
            shared = any(e.writes and (in_order or e.buffer.space is Space.GM) for e in own_effects(stmt))
            if shared or isinstance(stmt, (Print, Dump)) or (in_order and isinstance(stmt, Assign)):
                raise CannotCoarsen("a statement would be done once instead of once for each", stmt)
            return map_bodies(stmt, self.block)
        op = as_operation(stmt)
        if not isinstance(op, TileOp):
            raise CannotCoarsen(f"control flow or a scalar depends on {var.name}", stmt)
        if isinstance(op, Gather):
            return self._gather(op)
        new = self._map(op) if isinstance(op, Map) else self._operation(op)
        if self._varies(new):
            raise CannotCoarsen(f"this does not move along with {var.name}", stmt)
        return new

    def _one_by_one(self, gather: Stmt) -> For:
        """A loop over the group. Iterations that do not exist load what the last one does, and store nothing."""
        group, written = self.group, written_in((gather,))
        loads = all(map(is_on_chip, written))
        if loads and not written <= self.axes.keys():
            raise CannotCoarsen("a tile that is gathered into does not vary", gather)
        count = index(group.factor) if loads else group.count
        member = loop_var(group.var.name, count)
        body = self._in_part_of(member, substitute(gather, {group.var: group.first + minimum(member, group.count - 1)}))
        return For(member, ZERO, count, (body,), stages=1, span=gather.span)

    def _in_part_of(self, member: Expr, node: Node) -> Node:
        """Anything that names varying tiles, on one iteration's part of the larger ones."""

        def moved(part: object) -> Load | Region | None:
            if not isinstance(part, (Load, Region)) or part.buffer not in self.axes:
                return None
            at, tile = self.axes[part.buffer], self.tiles[part.buffer]
            axes = list(part.axes if isinstance(part, Region) else point(part).axes)
            if at == NEW_AXIS:
                axes.insert(0, Axis(member))
            else:
                axes[at] = dataclasses.replace(axes[at], start=axes[at].start + member * part.buffer.dims[at])
            region = Region(tile, tuple(axes))
            return region if isinstance(part, Region) else load(tile, region.starts)

        return transform(node, moved)

    def _operation(self, op: TileOp) -> TileOp:
        group, operands = self.group, operands_of(op)
        merged = merged_axis(op, group.var, self.axes)
        if merged is None:
            raise CannotCoarsen(f"{operands[-1].region.buffer.name} does not vary with what is written to it", op)
        self._check_operands(op, merged)
        sums = not merged.new and op.axis_kinds()[merged.at] is not AxisKind.PARALLEL
        if sums:
            later = Var(group.var.name, lo=group.start.lo + 1)
            continues = Use.READ in operands[-1].use and substitute(operands[-1].when, {group.var: later}) is TRUE
            if not (group.in_order and op.reduces_in_order and continues):
                raise CannotCoarsen("a reduction runs along the axis that would grow", op)
        new = op.with_regions(self._region(each.region, op, exact=sums) for each in operands)
        if isinstance(new, Copy) and self._leaves_a_part_unwritten(op):
            new = dataclasses.replace(new, pad=const(0, new.dst.buffer.dtype))
        if sums:
            return substitute(new, {group.var: group.first})
        return (merged.new and new.with_new_axis(merged.at)) or new

    def _leaves_a_part_unwritten(self, op: TileOp) -> bool:
        """Whether it is a load with no padding, though the iterations that do not exist are computed on too."""
        is_bare_load = isinstance(op, Copy) and op.pad is None and op.src.buffer.space is Space.GM
        return is_bare_load and as_int(self.group.count) is None and all(map(as_int, operands_of(op)[-1].region.shape))

    def _check_operands(self, op: TileOp, merged: Place) -> None:
        """Every operand that has the merged axis must vary along it by the same amount, and no other may vary."""
        amounts = set()
        for operand in operands_of(op):
            region, place = operand.region, place_in(operand.region, self.group.var, self.axes)
            is_shared_source = merged.new and place is None and operand.use is Use.READ
            if place != expected_place(operand, merged) and not is_shared_source:
                raise CannotCoarsen(f"{region.buffer.name} does not vary with the other operands", op)
            if place and not place.new:
                at = region.kept[place.at]
                amounts.add(self._stride(region, at, op) // region.axes[at].step / operand.ratio(place.at))
        if len(amounts) > 1:
            raise CannotCoarsen("the operands move by different amounts", op)

    def _stride(self, region: Region, at: int, stmt: Stmt) -> int:
        """Elements along an axis from one iteration's start to the next one's."""
        axis = region.axes[at]
        if region.buffer.space is Space.GM:
            stride = step_of(axis.start, self.group.var) or 0
        else:
            stride = region.buffer.dims[at] if axis.start is ZERO else 0
        if stride <= 0 or stride % axis.step:
            raise CannotCoarsen(f"the parts of {region.buffer.name} do not lie side by side", stmt)
        return stride

    def _region(self, region: Region, stmt: Stmt, exact: bool) -> Region:
        """The region of the whole group. On chip that includes iterations that do not exist, unless it is `exact`."""
        group, at = self.group, varying_axis(region, self.group.var, self.axes)
        if at is None:
            return region
        count = group.count if exact else index(group.factor)
        if at == NEW_AXIS:
            return Region(self.tiles[region.buffer], (Axis(ZERO, count), *region.axes))
        axis, stride = region.axes[at], self._stride(region, at, stmt)
        if region.buffer.space is Space.GM:
            beyond = substitute(axis.start, {group.var: group.stop}) - region.buffer.shape[at]
            count = count if least(beyond) >= 0 else group.count
        start = substitute(axis.start, {group.var: group.first})
        if axis.extent is None:
            new = Axis(start, count, stride)
        else:
            new = Axis(start, self._extent(axis.extent, stride // axis.step, count, stmt), axis.step)
        return Region(self.tiles.get(region.buffer, region.buffer), (*region.axes[:at], new, *region.axes[at + 1 :]))

    def _extent(self, extent: Expr, size: int, count: Expr, stmt: Stmt) -> Expr:
        """The joint extent of parts that lie `size` apart, each of which is full or ends at a limit that all share."""

        def limit(value: Expr) -> Expr:
            if isinstance(value, Op) and (value.name == "min" or (value.name == "max" and ZERO in value.args)):
                return op(value.name, *(ZERO if arg is ZERO else limit(arg) for arg in value.args))
            if isinstance(value, Op) and value.name == "select" and self.group.var not in value.args[0].variables:
                return select(value.args[0], *(ZERO if arg is ZERO else limit(arg) for arg in value.args[1:]))
            if as_int(value) == size:
                return count * size
            if step_of(value, self.group.var) != -size:
                raise CannotCoarsen("the parts that are worked on leave gaps", stmt)
            return substitute(value, {self.group.var: self.group.first})

        if extent.hi > size:
            raise CannotCoarsen("the parts that are worked on overlap", stmt)
        return limit(extent)

    def _map(self, stmt: Map) -> Map:
        """One variable of the Map grows to cover the group, or a new one counts its iterations."""
        group, elements = self.group, self._varying_elements(stmt)
        domain, old = domain_of(stmt), grown_var(stmt, elements, self.axes)
        along = [(each, at) for each in elements if (at := self.axes[each.buffer]) != NEW_AXIS]
        if old is None:
            if any(each.buffer.dims[at] > 1 for each, at in along):
                raise CannotCoarsen("an element-wise operation takes part of the axis that would grow", stmt)
            new = loop_var(group.var.name, group.factor)
            member, inner, domain = new + 0, {}, {new: index(group.factor), **domain}
        else:
            size = next(each.buffer.dims[at] for each, at in along if each.indices[at] is old)
            new, extent = (
                loop_var(old.name, size * group.factor),
                self._extent(domain[old], size, index(group.factor), stmt),
            )
            member, inner = new // size, {old: new % size}
            domain = {new if var is old else var: extent if var is old else n for var, n in domain.items()}
        placed = substitute((target_of(stmt), stmt.value), {group.var: group.first + member, **inner})
        target, value = self._in_part_of(member, placed)
        if member is not new and not {member, *inner.values()}.isdisjoint(
            subexpressions(target) + subexpressions(value)
        ):
            raise CannotCoarsen("an element-wise operation does not run along the axis that would grow", stmt)
        return dataclasses.replace(map_over(domain, target, value), span=stmt.span, core=stmt.core)

    def _gather(self, stmt: Gather) -> Gather:
        """Each iteration's part is gathered as before. The algebra joins the parts that are neighbours."""
        group, at = self.group, self.axes.get(stmt.buffer, NEW_AXIS)
        if at == NEW_AXIS or (stmt.indices, stmt.extents) != (stmt.vars, stmt.buffer.shape):
            raise CannotCoarsen(f"the parts of {stmt.buffer.name} do not line up with the work on them", stmt)
        old, size, tile = stmt.vars[at], stmt.buffer.dims[at], self.tiles[stmt.buffer]
        new = loop_var(old.name, size * group.factor)
        placed = substitute(stmt.parts, {group.var: group.first + new // size, old: new % size})
        condition, element, pad = self._in_part_of(new // size, placed)
        value = select(all_of(less(new, group.count * size), condition), element, pad)
        variables = tuple(new if var is old else var for var in stmt.vars)
        return dataclasses.replace(
            stmt, vars=variables, extents=tile.shape, buffer=tile, indices=variables, value=value
        )

    def _varying_elements(self, stmt: Map) -> list[Load]:
        """The target, and the sources that vary. Their places in their tiles must not."""
        if stmt.buffer not in self.axes:
            raise CannotCoarsen(f"{stmt.buffer.name} does not vary with what is written to it", stmt)
        everything, var = [target_of(stmt), *own_loads(stmt)], self.group.var
        varying = [element for element in everything if element.buffer in self.axes]
        for element in everything:
            if any(var in at.variables or not at.loads.isdisjoint(varying) for at in element.indices):
                raise CannotCoarsen(f"the place in {element.buffer.name} depends on {var.name}", stmt)
        return varying
