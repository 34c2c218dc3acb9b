"""Doing several consecutive values of a block or loop variable at once, on larger tiles.

    copy(a, A[i * 64 : +64])      four lanes      copy(a, A[i * 256 : +256])
    b[j] = 2 * a[j], j < 64          ->           b[j] = 2 * a[j], j < 256

Each value is a *lane*. A tile either holds the same in all lanes, or it *slides*: the lanes' tiles lie side by side
along one of its axes, or along a new first axis. `find_slides` follows that from GM through the operations, and `widen`
rewrites them. Whether lanes may run side by side at all is for the caller to judge.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.ir.algebra import (
    FALSE,
    ZERO,
    as_int,
    const,
    index,
    load,
    maximum,
    minimum,
    op,
    stride_of,
)
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.effects import own_effects, written_in
from tilewright.ir.expr import MAX_INLINED_DEPTH, Expr, Load, Op, Var
from tilewright.ir.overlap import least
from tilewright.ir.stmt import (
    Assign,
    Block,
    Break,
    Continue,
    Copy,
    Dump,
    Gemm,
    Let,
    Map,
    Print,
    Reduce,
    Stmt,
    Store,
    loop_var,
)
from tilewright.ir.visit import (
    buffers_in,
    map_bodies,
    own_buffers,
    own_loads,
    own_variables,
    rewrite,
    subexpressions,
    substitute,
    transform,
    variables_in,
    walk,
)

NEW_AXIS = -1
Slides = dict[Buffer, int]


class Unmergeable(Exception):
    """Why lanes cannot be merged, for `kernel.explain()`."""

    def __init__(self, reason: str, stmt: Stmt) -> None:
        super().__init__(reason)
        self.span = stmt.span


def inline_lets(block: Block) -> Block:
    """The block with named values written out where they are used, if they cannot change in between."""
    last_write = {buffer: at for at, stmt in enumerate(block) for buffer in written_in((stmt,))}
    result: list[Stmt] = []
    values: dict[Var, Expr] = {}
    for at, stmt in enumerate(block):
        stmt = substitute(stmt, {var: values[var] for var in variables_in((stmt,)) if var in values})
        if isinstance(stmt, Let) and not any(var.mutable for var in (stmt.var, *stmt.value.variables)):
            read = {element.buffer.root for element in stmt.value.loads}
            steady = all(buffer.space is not Space.GM and last_write.get(buffer, -1) < at for buffer in read)
            if steady and stmt.value.depth <= MAX_INLINED_DEPTH:
                values[stmt.var] = stmt.value
                continue
        result.append(map_bodies(stmt, inline_lets))
    return tuple(result)


@dataclass(frozen=True, slots=True)
class _Place:
    """Where the lanes lie in a region's shape: along an existing `dimension`, or a `new` one that goes there."""

    dimension: int
    new: bool

    def swapped(self, rank: int) -> _Place:
        """The same after the last two of `rank` dimensions are swapped."""
        if self.new or self.dimension < rank - 2:
            return self
        return _Place(2 * rank - 3 - self.dimension, False)


def _sliding_axis(region: Region, var: Var, slides: Slides) -> int | None:
    if region.buffer.space is not Space.GM:
        return slides.get(region.buffer)
    return next((at for at, axis in enumerate(region.axes) if var in axis.start.variables), None)


def _place(region: Region, var: Var, slides: Slides) -> _Place | None:
    at = _sliding_axis(region, var, slides)
    return None if at is None else _Place(sum(kept < at for kept in region.kept), at not in region.kept)


def _result_place(stmt: Stmt, var: Var, slides: Slides) -> _Place | None:
    """Where the lanes of a statement's operands put those of its result."""
    match stmt:
        case Copy(_, src):
            place = _place(src, var, slides)
            if place and stmt.transpose and place.new and place.dimension > len(src.kept) - 2:
                raise Unmergeable("a transposed copy would gain a dimension", stmt)
            return place.swapped(len(src.kept)) if place and stmt.transpose else place
        case Reduce(_, _, src, axis) if place := _place(src, var, slides):
            if not place.new and place.dimension == axis:
                raise Unmergeable("a reduction runs along the axis that would grow", stmt)
            return _Place(place.dimension - (place.dimension > axis), place.new)
        case Gemm():
            a, b = _operand_places(stmt, var, slides)
            if (a, b) in ((None, None), (1, 0)):  # nothing slides, or K does
                return None
            if (a, b) not in ((0, None), (None, 1)):
                raise Unmergeable("the products share no operand", stmt)
            return _Place(0 if b is None else 1, False)
    return None


def _operand_places(gemm: Gemm, var: Var, slides: Slides) -> Iterator[int | None]:
    for region, transposed in ((gemm.a, gemm.transpose_a), (gemm.b, gemm.transpose_b)):
        place = _place(region, var, slides)
        if place and place.new:
            raise Unmergeable("the products share no operand", gemm)
        yield None if place is None else place.dimension ^ transposed


def _as_map(stmt: Stmt) -> Stmt:
    if isinstance(stmt, Store) and stmt.buffer.space is Space.UB:
        return Map((), (), stmt.buffer, stmt.indices, stmt.value, span=stmt.span, core=stmt.core)
    return stmt


def _grown_var(stmt: Map, elements: list[Load], slides: Slides) -> Var | None:
    """The variable of a `Map` that runs along the sliding axes, if they are not new or one element long."""
    for element in elements:
        at = slides[element.buffer]
        if at != NEW_AXIS and element.indices[at] in stmt.vars:
            return stmt.vars[stmt.vars.index(element.indices[at])]
    return None


def find_slides(block: Block, var: Var) -> Slides:
    """The axis along which each tile slides as `var` grows; tiles that hold the same in all lanes are left out."""
    slides: Slides = {}
    statements = [_as_map(stmt) for stmt in walk(block)]
    while True:
        known = len(slides)
        for stmt in statements:
            if found := _follow(stmt, var, slides):
                slides.setdefault(*found)
        if len(slides) == known:
            break
    for buffer in buffers_in(block):
        if buffer.base is not None and (buffer in slides or buffer.root in slides):
            user = next(stmt for stmt in statements if buffer in own_buffers(stmt))
            raise Unmergeable(f"{buffer.root.name} is also seen as {buffer.name}", user)
    return slides


def _follow(stmt: Stmt, var: Var, slides: Slides) -> tuple[Buffer, int] | None:
    """The tile that a statement makes slide, and along which axis."""
    if isinstance(stmt, Map):
        elements = [element for element in own_loads(stmt) if element.buffer in slides]
        if not elements:
            return None
        grown = _grown_var(stmt, elements, slides)
        if grown is not None and grown in stmt.indices:
            return stmt.buffer, stmt.indices.index(grown)
        return stmt.buffer, 0 if stmt.buffer.dims[0] == 1 else NEW_AXIS
    place = _result_place(stmt, var, slides)
    if place is None or (dst := own_effects(stmt)[-1].region).buffer.space is Space.GM:
        return None
    if not place.new:
        return dst.buffer, dst.kept[place.dimension]
    for at, size in enumerate(dst.buffer.dims):
        if size == 1 and _place(dst, var, {dst.buffer: at}) == place:
            return dst.buffer, at
    return dst.buffer, NEW_AXIS


def grown(tile: Buffer, axis: int, factor: int) -> Buffer:
    dims = (
        [factor, *tile.dims]
        if axis == NEW_AXIS
        else [n * factor if at == axis else n for at, n in enumerate(tile.dims)]
    )
    return dataclasses.replace(tile, shape=tuple(map(index, dims)))


@dataclass(frozen=True, slots=True)
class Lanes:
    """`factor` values of `var` from `first` on, of those from `start` to just below `stop`.

    Steps of a loop go `in_order`, and their products may add into one accumulator. Lanes beyond `stop` are computed
    like the others, but keep away from GM and from such sums.
    """

    var: Var
    first: Expr
    factor: int
    start: Expr
    stop: Expr
    in_order: bool

    @property
    def count(self) -> Expr:
        """The number of lanes that there really are."""
        if (self.stop - self.start).divisor % self.factor == 0:
            return index(self.factor)
        return maximum(minimum(self.stop - self.first, self.factor), 1)


def widen(block: Block, lanes: Lanes, slides: Slides) -> tuple[Block, dict[Buffer, Buffer]]:
    """The block for all lanes at once, and the larger tile that stands for each sliding one."""
    tiles = {tile: grown(tile, axis, lanes.factor) for tile, axis in slides.items()}
    return rewrite(block, _Widener(lanes, slides, tiles).statement), tiles


@dataclass(frozen=True, slots=True)
class _Widener:
    lanes: Lanes
    slides: Slides
    tiles: dict[Buffer, Buffer]

    def statement(self, stmt: Stmt) -> Stmt | None:
        var = self.lanes.var
        if var not in own_variables(stmt) and self.slides.keys().isdisjoint(own_buffers(stmt)):
            shared = any(e.writes and (self.lanes.in_order or e.buffer.space is Space.GM) for e in own_effects(stmt))
            repeated = (Print, Dump, Assign, Break, Continue) if self.lanes.in_order else (Print, Dump)
            if shared or isinstance(stmt, repeated):
                raise Unmergeable("a statement would be done once instead of once for each", stmt)
            return None
        match _as_map(stmt):
            case Map() as elementwise:
                new: Stmt = self._map(elementwise)
            case Copy() as copy:
                new = self._copy(copy)
            case Gemm() as gemm:
                new = self._gemm(gemm)
            case Reduce(_, dst, src, axis) as reduction:
                place = self._agreed(reduction, dst)
                source = _place(src, var, self.slides)
                shift = place.new and source is not None and source.dimension <= axis
                new = dataclasses.replace(
                    reduction, dst=self._region(dst, stmt), src=self._region(src, stmt), axis=axis + shift
                )
            case _:
                raise Unmergeable(f"control flow or a whole-tile operation depends on {var.name}", stmt)
        if var in own_variables(new) or not self.slides.keys().isdisjoint(own_buffers(new)):
            raise Unmergeable(f"this does not slide with {var.name}", stmt)
        return new

    def _agreed(self, stmt: Stmt, result: Region) -> _Place:
        """The place of the lanes in a result, which must be where the operands put them."""
        place = _place(result, self.lanes.var, self.slides)
        if place is None or place != _result_place(stmt, self.lanes.var, self.slides):
            raise Unmergeable(f"{result.buffer.name} does not slide with what is written to it", stmt)
        return place

    def _copy(self, copy: Copy) -> Copy:
        place = self._agreed(copy, copy.dst)
        if not place.new:
            source = (place.swapped(len(copy.src.kept)) if copy.transpose else place).dimension
            if self._slide(copy.dst, place.dimension, copy) != self._slide(copy.src, source, copy):
                raise Unmergeable("the two ends of a copy slide by different amounts", copy)
        scale, pad = copy.scale, copy.pad
        if isinstance(scale, Region):
            along = not place.new and place.dimension == len(copy.dst.kept) - 1
            scale = self._row(scale, self._slide(copy.dst, place.dimension, copy) if along else None, copy)
        loads = copy.src.buffer.space is Space.GM and all(as_int(size) for size in copy.dst.shape)
        if pad is None and loads and as_int(self.lanes.count) is None:
            pad = const(0, copy.dst.buffer.dtype)  # lanes that do not exist are computed too, and need something to eat
        dst, src = self._region(copy.dst, copy), self._region(copy.src, copy)
        return dataclasses.replace(copy, dst=dst, src=src, scale=scale, pad=pad)

    def _gemm(self, gemm: Gemm) -> Gemm:
        var, init = self.lanes.var, gemm.init
        a, b = _operand_places(gemm, var, self.slides)
        summed = (a, b) == (1, 0)
        if summed:
            later = Var(var.name, lo=self.lanes.start.lo + 1)
            if not self.lanes.in_order or gemm.c.buffer in self.slides or substitute(init, {var: later}) is not FALSE:
                raise Unmergeable("the products do not add up to one", gemm)
            init, columns = substitute(init, {var: self.lanes.first}), None
        else:
            columns = self._slide(gemm.c, 1, gemm) if self._agreed(gemm, gemm.c).dimension else None
        if gemm.sparse_index is not None and b is not None:
            raise Unmergeable("the index of a sparse operand does not slide", gemm)
        sizes = {
            self._slide(region, place.dimension, gemm)
            for region in (gemm.a, gemm.b, gemm.c)
            if (place := _place(region, var, self.slides))
        }
        if len(sizes) != 1:
            raise Unmergeable("the operands slide by different amounts", gemm)
        c, left, right = (self._region(region, gemm, exact=summed) for region in (gemm.c, gemm.a, gemm.b))
        bias = gemm.bias and self._row(gemm.bias, columns, gemm)
        scales = tuple(
            self._scales(gemm, at, 1 if summed else None if place is None else 0)
            for at, place in enumerate((a, b))
            if gemm.scales
        )
        return dataclasses.replace(gemm, c=c, a=left, b=right, init=init, bias=bias, scales=scales)

    def _scales(self, gemm: Gemm, at: int, dimension: int | None) -> Region:
        """An operand's block scales, which must slide across (0) or along K (1) as it does."""
        scales = gemm.scales[at]
        if _place(scales, self.lanes.var, self.slides) != (None if dimension is None else _Place(dimension, False)):
            raise Unmergeable(f"{scales.buffer.name} does not slide with the values that it scales", gemm)
        return self._region(scales, gemm)

    def _row(self, row: Region, columns: int | None, stmt: Stmt) -> Region:
        """A bias or a scale, which must slide by `columns`, or not at all."""
        place, last = _place(row, self.lanes.var, self.slides), len(row.kept) - 1
        slide = self._slide(row, last, stmt) if place == _Place(last, False) else None
        if slide != columns or (place and slide is None):
            raise Unmergeable(f"{row.buffer.name} does not slide with the columns", stmt)
        return self._region(row, stmt)

    def _slide(self, region: Region, dimension: int, stmt: Stmt) -> int:
        """How many positions of a dimension lie between one lane's start and the next one's."""
        at = region.kept[dimension]
        return self._stride(region, at, stmt) // region.axes[at].step

    def _stride(self, region: Region, at: int, stmt: Stmt) -> int:
        axis = region.axes[at]
        if region.buffer.space is Space.GM:
            stride = as_int(stride_of(axis.start, self.lanes.var) or ZERO) or 0
        else:
            stride = region.buffer.dims[at] if axis.start is ZERO else 0
        if stride <= 0 or stride % axis.step:
            raise Unmergeable(f"the parts of {region.buffer.name} do not lie side by side", stmt)
        return stride

    def _region(self, region: Region, stmt: Stmt, exact: bool = False) -> Region:
        """The region of all lanes; on chip that includes those that do not exist, unless it is to be `exact`."""
        lanes, at = self.lanes, _sliding_axis(region, self.lanes.var, self.slides)
        if at is None:
            return region
        count = lanes.count if exact else index(lanes.factor)
        if at == NEW_AXIS:
            return Region(self.tiles[region.buffer], (Axis(ZERO, count), *region.axes))
        axis, stride = region.axes[at], self._stride(region, at, stmt)
        if region.buffer.space is Space.GM:
            beyond = substitute(axis.start, {lanes.var: lanes.stop}) - region.buffer.shape[at]
            count = count if least(beyond) >= 0 else lanes.count
        start = substitute(axis.start, {lanes.var: lanes.first})
        if axis.extent is None:
            new = Axis(start, count, stride)
        else:
            new = Axis(start, self._extent(axis.extent, stride // axis.step, count, stmt), axis.step)
        return Region(self.tiles.get(region.buffer, region.buffer), (*region.axes[:at], new, *region.axes[at + 1 :]))

    def _extent(self, extent: Expr, size: int, count: Expr, stmt: Stmt) -> Expr:
        """The joint extent of lanes `size` apart, each of which is full or ends at a limit that all share."""
        if as_int(extent) == size:
            return count * size

        def limit(value: Expr) -> Expr:
            if isinstance(value, Op) and (value.name == "min" or (value.name == "max" and ZERO in value.args)):
                return op(value.name, *(ZERO if arg is ZERO else limit(arg) for arg in value.args))
            if as_int(value) == size:
                return count * size
            if as_int(stride_of(value, self.lanes.var) or ZERO) != -size:
                raise Unmergeable("the parts that are worked on leave gaps", stmt)
            return substitute(value, {self.lanes.var: self.lanes.first})

        if extent.hi > size:
            raise Unmergeable("the parts that are worked on overlap", stmt)
        return limit(extent)

    def _map(self, stmt: Map) -> Map:
        lanes, target = self.lanes, load(stmt.buffer, stmt.indices)
        if stmt.buffer not in self.slides:
            raise Unmergeable(f"{stmt.buffer.name} does not slide with what is written to it", stmt)
        elements = [target, *(element for element in own_loads(stmt) if element.buffer in self.slides)]
        for element in (target, *own_loads(stmt)):
            if any(lanes.var in at.variables or at.loads & set(elements) for at in element.indices):
                raise Unmergeable(f"the place in {element.buffer.name} depends on {lanes.var.name}", stmt)
        count = index(lanes.factor)
        old = _grown_var(stmt, elements, self.slides)
        if old is None:
            new = loop_var("lane", lanes.factor)
            lane: Expr = new
            inner: dict[Expr, Expr] = {}
            variables, extents = (new, *stmt.vars), (count, *stmt.extents)
        else:
            size = next(
                e.buffer.dims[at] for e in elements if (at := self.slides[e.buffer]) >= 0 and e.indices[at] is old
            )
            new = loop_var(old.name, size * lanes.factor)
            lane, inner = new // size, {old: new % size}
            variables = tuple(new if var is old else var for var in stmt.vars)
            extents = tuple(
                self._extent(extent, size, count, stmt) if var is old else extent
                for var, extent in zip(stmt.vars, stmt.extents, strict=True)
            )

        def slid(part: object) -> Expr | None:
            if not (isinstance(part, Load) and part.buffer in self.slides):
                return None
            at, where = self.slides[part.buffer], list(part.indices)
            if at == NEW_AXIS:
                where.insert(0, lane)
            else:
                where[at] += lane * part.buffer.dims[at]
            return load(self.tiles[part.buffer], where)

        to, value = transform(substitute((target, stmt.value), {lanes.var: lanes.first + lane, **inner}), slid)
        parts = {*subexpressions(to), *subexpressions(value)}
        if lane is not new and not parts.isdisjoint((lane, *inner.values())):
            raise Unmergeable("an element-wise operation does not run along the axis that would grow", stmt)
        if old is None and any(
            self.slides[e.buffer] >= 0 and e.buffer.dims[self.slides[e.buffer]] > 1 for e in elements
        ):
            raise Unmergeable("an element-wise operation takes part of the axis that would grow", stmt)
        assert isinstance(to, Load)
        return dataclasses.replace(
            stmt, vars=variables, extents=extents, buffer=to.buffer, indices=to.indices, value=value
        )
