"""Single statements in the form that does all members of a batch at once. Each function gives None if there is none."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

from tilewright.ir.algebra import ONE, ZERO, all_of, as_int, at_most, cast, const, less, load, select, unflatten
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.conditions import conjuncts, guards_of, in_range
from tilewright.ir.domains import domain_of, map_over, new_domain, scratch_for, step_of, target_of
from tilewright.ir.dtypes import BOOL, INT32, DType
from tilewright.ir.effects import operands_of
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import For, Stmt, Store, loop_var
from tilewright.ir.tile_ops import Copy, Map, Sort, TileCall
from tilewright.ir.visit import own_loads, own_variables, subexpressions, substitute
from tilewright.target.vector import LARGE
from tilewright.transforms.arithmetic.expand import COMPARISONS
from tilewright.transforms.batch.members import Members

_BY_SCALARS = ("floordiv", "floormod", "shl", "shr")  # these are far slower if their last operand is a tile
_LONGEST_STEP = 2**12


def for_all(stmt: Stmt, members: Members) -> list[Stmt] | None:
    stmt = members.written_out(stmt, own_variables(stmt))
    if type(stmt) is Store:
        if stmt.buffer.space is Space.GM:
            return _stored(stmt, members)
        stmt = Map((), (), stmt.buffer, stmt.indices, stmt.value)
    if isinstance(stmt, Map):
        return _map(stmt, members)
    if isinstance(stmt, TileCall):
        return _sorted(stmt, members)
    return _operation(stmt, members) if isinstance(stmt, TileOp) else None


def computed(home: Buffer, value: Expr, members: Members) -> list[Stmt] | None:
    """Each member's value into its element of a tile."""
    value = members.written_out(value, value.variables)
    member = loop_var("member", members.batch.count)
    if not _suits_vector_unit(value, (), members) or home.dtype.bits == 64:
        return None
    body, value = _with_tiles_only(value, member, members)
    return [*body, map_over({member: members.batch.count}, load(home, (member, ZERO)[: len(home.shape)]), value)]


def _map(stmt: Map, members: Members) -> list[Stmt] | None:
    var, target = members.batch.var, target_of(stmt)
    if any(map(members.moves, stmt.extents)) or target.dtype.bits == 64:
        return None
    if stmt.buffer in members.tiles:
        if any(map(members.moves, stmt.indices)):
            return None
    elif not any(step_of(at, var) for at in stmt.indices) or any(at.loads for at in stmt.indices):
        return None
    if not all(_suits_vector_unit(value, stmt.vars, members) for value in (target, stmt.value)):
        return None
    if math.prod(extent.hi for extent in stmt.extents) >= LARGE and _chooses_by_member(stmt, members):
        return None
    member = loop_var("member", members.batch.count)
    body, value = _with_tiles_only(stmt.value, member, members)
    return [*body, map_over({member: members.batch.count, **domain_of(stmt)}, members.of(member, target, ()), value)]


def _chooses_by_member(stmt: Map, members: Members) -> bool:
    """Whether a Map has a condition that may be the same all through one member's part, and so costs it nothing."""
    conditions = (part for part in subexpressions(stmt.value) if part.dtype is BOOL and members.moves(part))
    return any(all(element.variables.isdisjoint(stmt.vars) for element in part.loads) for part in conditions)


def _suits_vector_unit(value: Expr, moving: tuple[Var, ...], members: Members) -> bool:
    """Whether the scalars in a Map's value can vary from member to member without much cost."""
    tensors = [element for element in value.loads if element.buffer.space is Space.GM and members.moves(element)]
    if not all(element.variables.isdisjoint(moving) and _can_be_fetched(element, members) for element in tensors):
        return False
    fetched = {element: Var("fetched", element.dtype) for element in tensors}
    data = {*fetched.values(), *members.homes}
    for part, guards in guards_of(substitute(value, fetched)).items():
        fixed = (each for each in part.operands if each.variables.isdisjoint(moving))
        for scalar in (each for each in fixed if members.moves(each) or not data.isdisjoint(each.variables)):
            is_data = bool(scalar.loads) or not data.isdisjoint(scalar.variables)
            if isinstance(part, Load) and (guards or (is_data and not part.variables.isdisjoint(moving))):
                return False
            if isinstance(part, Op) and part.name in _BY_SCALARS and scalar is part.args[-1]:
                return False
            if scalar.dtype.bits == 64 and not _is_narrow_enough(scalar, part, is_data, members.batch.var):
                return False
    return True


def _can_be_fetched(element: Load, members: Members) -> bool:
    return element.dtype.bits >= 8 and all(map(members.is_repeatable, element.indices))


def _is_narrow_enough(scalar: Expr, user: Expr, is_data: bool, var: Var) -> bool:
    """Whether a 64-bit scalar is a number that is at once converted, or a position that moves by a small step."""
    name = user.name if isinstance(user, Op) else None
    if is_data:
        return isinstance(scalar, (Var, Load)) and name == "cast" and user.dtype.bits < 64
    return abs(step_of(scalar, var) or _LONGEST_STEP) < _LONGEST_STEP and name in (None, "cast", *COMPARISONS)


def _with_tiles_only(value: Expr, member: Var, members: Members) -> tuple[list[Stmt], Expr]:
    """Loads for the elements of tensors that vary, and the value as a member finds it in tiles."""
    body: list[Stmt] = []
    staged: dict[Expr, Expr] = {}

    def visit(part: Expr) -> None:
        if part not in seen and part.loads:
            seen.add(part)
            if isinstance(part, Load) and part.buffer.space is Space.GM and members.moves(part):
                staged[part] = _fetched(part, member, members, body)
            else:
                for operand in part.operands:
                    visit(operand)

    seen: set[Expr] = set()
    visit(value)
    return body, members.of(member, substitute(value, staged), value.variables)


def _moving_axis(indices: tuple[Expr, ...], members: Members) -> int | None:
    """The one axis along which the members' places lie, at a constant step."""
    var = members.batch.var
    moving = [at for at, start in enumerate(indices) if members.moves(start)]
    if len(moving) != 1 or (step_of(start := indices[moving[0]], var) or 0) <= 0:
        return None
    return None if members.moves(substitute(start, {var: ZERO})) else moving[0]


def _column(element: Load, members: Members) -> Region | None:
    """The members' elements of a tensor, as a region that is empty if another index lies outside."""
    var, first, count = members.batch.var, members.batch.first, members.batch.count
    at = _moving_axis(element.indices, members)
    if at is None:
        return None
    inside = all_of(*(condition for condition in in_range(element) if var not in condition.variables))
    axes = list(map(Axis, element.indices))
    start = element.indices[at]
    axes[at] = Axis(substitute(start, {var: first}), select(inside, count, 0), step_of(start, var) or 1)
    return Region(element.buffer, tuple(axes))


def _fetched(element: Load, member: Var, members: Members, body: list[Stmt]) -> Load:
    """A copy writes whole blocks, so elements that are not neighbours get a block each."""
    batch, name, zero = members.batch, f"{element.buffer.name}_tile", const(0, element.dtype)
    column = _column(element, members)
    if column and column.axes[-1].extent and column.axes[-1].step == 1:
        tile = scratch_for({member: batch.count}, element.dtype, name).buffer
        body.append(Copy(tile.whole().part(0, 0, batch.count), column, zero))
        return load(tile, (member,))
    tile = _in_blocks(name, element.dtype, members)
    if column:
        body.append(Copy(Region(tile, (Axis(ZERO, batch.count), Axis(ZERO))), column, zero))
    else:
        body.append(_one_by_one(element, tile, members, lambda tensor, own: Copy(own, tensor, zero)))
    return load(tile, (member, ZERO))


def _in_blocks(name: str, dtype: DType, members: Members) -> Buffer:
    return dataclasses.replace(members.new_tile(name, dtype, dtype.per_block), padding=dtype.per_block - 1)


def _one_by_one(element: Load, tile: Buffer, members: Members, copy: Callable[[Region, Region], Copy]) -> For:
    """A copy for each member, between its element of a tensor and its block of a tile."""
    batch, (*outer, last) = members.batch, element.indices
    member = loop_var("member", batch.count)
    tensor = Region(element.buffer, (*map(Axis, outer), Axis(last, select(all_of(*in_range(element)), 1, 0))))
    body = copy(substitute(tensor, {batch.var: batch.first + member}), Region(tile, (Axis(member), Axis(ZERO, ONE))))
    return For(member, ZERO, batch.count, (body,), stages=1, kind="members")


def _stored(stmt: Store, members: Members) -> list[Stmt] | None:
    target, name = load(stmt.buffer, stmt.indices), f"{stmt.buffer.name}_tile"
    if not _can_be_fetched(target, members):
        return None
    if column := _column(target, members):
        body = computed(tile := members.new_tile(name, target.dtype), stmt.value, members)
        return body and [*body, Copy(column, tile.whole().part(0, 0, members.batch.count))]
    body = computed(tile := _in_blocks(name, target.dtype, members), stmt.value, members)
    return body and [*body, _one_by_one(target, tile, members, Copy)]


def _operation(op: TileOp, members: Members) -> list[Stmt] | None:
    regions = [_region(operand.region, members) for operand in operands_of(op)]
    if isinstance(op, Copy) and (op.scale is not None or (op.pad is not None and members.moves(op.pad))):
        return None
    if isinstance(op, Copy) and (turned := _turned(op, members)):
        return [turned]
    if None in regions or any(members.moves(element) for element in own_loads(op)):
        return None
    new = op.with_regions(filter(None, regions)).with_new_axis(0) if op.with_new_axis(0) else None
    return [new] if new else None


def _region(region: Region, members: Members) -> Region | None:
    """The region of all members, who are its first dimension."""
    batch = members.batch
    if region.buffer.space is Space.GM and region.kept:
        region = _without_row_guard(region, members)
    if any(axis.extent is not None and members.moves(axis.extent) for axis in region.axes):
        return None
    if region.buffer in members.tiles:
        is_fixed = not any(map(members.moves, region.starts))
        return Region(members.tiles[region.buffer], (Axis(ZERO, batch.count), *region.axes)) if is_fixed else None
    at = _moving_axis(region.starts, members)
    if at is None or any(kept <= at for kept in region.kept):
        return None
    return _along(region, at, members)


def _without_row_guard(region: Region, members: Members) -> Region:
    """A row that is empty where it lies outside its tensor. A copy of several rows leaves those out by itself."""
    match region.shape[0], _moving_axis(region.starts, members):
        case Op("select", (condition, size, otherwise)), int(at) if otherwise is ZERO and at not in region.kept:
            inside = at_most(0, region.starts[at]), less(region.starts[at], region.buffer.shape[at])
            others = all_of(*(part for part in conjuncts(condition) if part not in inside))
            return region.part(0, 0, select(others, size, 0))
    return region


def _along(region: Region, at: int, members: Members) -> Region:
    batch, start = members.batch, region.starts[at]
    axis = Axis(substitute(start, {batch.var: batch.first}), batch.count, step_of(start, batch.var) or 1)
    return Region(region.buffer, (*region.axes[:at], axis, *region.axes[at + 1 :]))


def _turned(copy: Copy, members: Members) -> Copy | None:
    """A copy of one element or one column for each member, whose members are not the tensor's first dimension."""
    loads = copy.src.buffer.space is Space.GM
    tensor, tile = (copy.src, copy.dst) if loads else (copy.dst, copy.src)
    stacked, at = _region(tile, members), _moving_axis(tensor.starts, members)
    if tensor.buffer.space is not Space.GM or at is None or stacked is None or len(tensor.kept) != 1:
        return None
    if tensor.kept == (at,) and tensor.shape == tile.shape == (ONE,):
        stacked, turns = stacked.part(1, 0, None), False
    elif tensor.kept[0] < at and not members.moves(tensor.shape[0]):
        turns = True
    else:
        return None
    ends = stacked, _along(tensor, at, members)
    return dataclasses.replace(copy, dst=ends[not loads], src=ends[loads], transpose=turns)


def _sorted(call: TileCall, members: Members) -> list[Stmt] | None:
    """`T.tile.sort` and `T.tile.topk` of whole tiles, as one sort of many rows."""
    counts = [as_int(each) or 0 for each in call.params if isinstance(each, Expr)]
    regions = (*call.outputs, *call.inputs)
    if call.name != "sort" or not all(each.buffer in members.tiles and each == each.buffer.whole() for each in regions):
        return None
    (dst, src), (size, kept) = regions, counts
    if not (0 < kept <= size <= math.prod(src.buffer.dims) and 2 * kept <= math.prod(dst.buffer.dims)):
        return None
    count, dtype = members.batch.count, src.buffer.dtype
    keys, values, places = (
        members.new_tile(*each).whole().part(0, 0, count)
        for each in (("keys", dtype, size), ("values", dtype, kept), ("places", INT32, kept))
    )

    def element(region: Region, member: Expr, at: Expr) -> Load:
        return load(members.tiles[region.buffer], (member, *unflatten(at, region.shape)))

    member, at = domain = new_domain(count, size)
    first = map_over(domain, load(keys.buffer, (member, at)), element(src, member, at))
    member, at = domain = new_domain(count, 2 * kept)
    value, place = (cast(load(each.buffer, (member, at // 2)), dtype) for each in (values, places))
    last = map_over(domain, element(dst, member, at), select(less(at % 2, 1), value, place))
    return [first, Sort(values, places, keys, descending=True), last]
