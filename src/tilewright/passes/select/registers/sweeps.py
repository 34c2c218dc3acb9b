"""Restates a Map, a copy within UB or a reduction along rows as a sweep: loops whose innermost runs along the lanes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.ir.algebra import ONE, ZERO, all_of, as_int, cast, less, load, maximum, minimum, terms_of
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.conditions import guards_of
from tilewright.ir.domains import Domain, domain_of, is_aligned, map_over, new_domain, over_domain, step_of, target_of
from tilewright.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT4, INT32, DType
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.overlap import share_memory
from tilewright.ir.stmt import Stmt, loop_var
from tilewright.ir.tile_ops import Copy, Map, Reduce
from tilewright.ir.visit import own_loads, substitute
from tilewright.passes.context import Context
from tilewright.passes.select.vector.geometry import flattened, normalised
from tilewright.passes.select.vector.indices import IndexLowering
from tilewright.target import registers as isa
from tilewright.target.vector import Unsupported, vector_unit
from tilewright.transforms.arithmetic.casts import nearest
from tilewright.transforms.arithmetic.expand import Expander
from tilewright.transforms.arithmetic.functions import folded

_FEW = 16  # rows that may be of any length, and elements that a longer run of rows must have in each
_FLOATS = (FLOAT16, BFLOAT16, FLOAT32)


class Access(NamedTuple):
    """Elements of a tile seen as `dtype`: the first, and how far each axis of the sweep moves it.

    With a `block_step`, the blocks of a row lie so many blocks apart, as they do in fractals.
    """

    tile: Buffer
    dtype: DType
    start: Expr
    steps: tuple[int, ...]
    block_step: int = 0

    @property
    def is_aligned(self) -> bool:
        return is_aligned(self.start, self.dtype) and is_aligned(math.gcd(*self.steps[:-1]), self.dtype)

    def is_apart_from(self, other: Access, extents: tuple[Expr, ...]) -> bool:
        """Whether no byte is in both."""
        if not share_memory(self.tile, other.tile):
            return True
        if self.block_step or other.block_step:
            return False
        gap = other._first_bit() - self._first_bit()
        if gap.lo >= self._bits(extents) or gap.hi <= -other._bits(extents):
            return True
        for pitch in (step * self.dtype.bits for step in self.steps[:-1] if step):  # side by side in such rows
            across = gap % pitch
            if across.lo >= self._bits(extents, pitch) and across.hi + other._bits(extents, pitch) <= pitch:
                return True
        return False

    def _first_bit(self) -> Expr:
        return self.start * self.dtype.bits + (self.tile.address or 0) * 8

    def _bits(self, extents: tuple[Expr, ...], pitch: int = 0) -> float:
        """From the first bit to the last, leaving out the axes that move by whole rows of that pitch."""
        moves = ((step * self.dtype.bits, extent.hi) for step, extent in zip(self.steps, extents, strict=True))
        return self.dtype.bits + sum(step * (count - 1) for step, count in moves if not pitch or step % pitch)


class _InRegisters(Expander):
    """An element of UB is spread over a register, so that the scalar unit need not wait for it."""

    def is_scalar(self, value: Expr) -> bool:
        return not (isinstance(value, Load) and value.buffer.space is Space.UB) and super().is_scalar(value)


@dataclass(frozen=True, slots=True)
class Sweep:
    """`target = value` at each point, where each operation of the value is a scalar's or one instruction.

    It does nothing unless `guard` holds, and its extents are positive. With a `reduction`, the last axis is combined,
    along with the target's old value if it `merges`.
    """

    source: Stmt
    domain: Domain
    guard: Expr
    target: Access
    value: Expr
    expander: Expander
    reduction: str | None = None
    merges: bool = False

    @property
    def extents(self) -> tuple[Expr, ...]:
        return tuple(self.domain.values())


def access_of(element: Load, domain: Domain) -> Access:
    """Where an element of a flat tile lies at each point."""
    (position,) = element.indices
    steps = tuple(step_of(position, var) for var in domain)
    known = tuple(step for step in steps if step is not None and step >= 0)
    if position.loads or known != steps or known[-1] > 1 or element.buffer.space is not Space.UB:
        raise Unsupported("its elements do not lie in rows")
    access = Access(element.buffer.root, element.dtype, substitute(position, dict.fromkeys(domain, ZERO)), known)
    if element.dtype.bits not in (8, 16, 32) and not (element.dtype is INT4 and known[-1] and access.is_aligned):
        raise Unsupported(f"a lane cannot hold {element.dtype}")
    return access


def _target_of(flat: Map) -> Access:
    """Unlike a source, a target may lie in fractals."""
    domain, (position,), line = domain_of(flat), flat.indices, flat.buffer.dtype.per_block
    column = flat.vars[-1]
    distance = terms_of(position)[0].get(column // line, 0)
    in_rows = position - column // line * distance - column % line + column
    if distance <= line or distance % line or step_of(in_rows, column) != 1 or flat.buffer.dtype.bits < 16:
        return access_of(target_of(flat), domain)
    return access_of(load(flat.buffer, [in_rows]), domain)._replace(block_step=distance // line)


def sweeps_for(stmt: Stmt, context: Context) -> Iterator[Sweep]:
    """The ways to do a statement as a sweep, the one that keeps its own rows first."""
    plain = _as_map(stmt)
    if plain is None or any(extent.hi <= 0 or extent.loads for extent in plain.extents):
        return
    in_tensors = [element for element in plain.value.loads if element.buffer.space is Space.GM]
    if in_tensors and any(map(guards_of(plain.value).get, in_tensors)):  # arguments are read whatever holds
        return
    guard = all_of(*(less(0, extent) for extent in plain.extents))
    clipped = _clipped(plain, stmt)
    for form in _forms(flattened(clipped), isinstance(stmt, Reduce)) if clipped else ():
        try:
            yield _sweep(stmt, form, guard, context)
        except Unsupported:
            continue


def _as_map(stmt: Stmt) -> Map | None:
    """For a reduction, that is the Map which gives its target each element in turn, with the reduced axis last."""
    if isinstance(stmt, Map):
        return stmt if stmt.buffer.space is Space.UB else None
    if not isinstance(stmt, (Copy, Reduce)) or {stmt.dst.buffer.space, stmt.src.buffer.space} != {Space.UB}:
        return None
    if own_loads(stmt):
        return None
    domain = new_domain(*stmt.src.shape)
    points, dtype = list(domain), stmt.dst.buffer.dtype
    source = load(stmt.src.buffer, stmt.src.element(points))
    if isinstance(stmt, Copy):
        if not stmt.only_converts:
            return None
        value = cast(source, BOOL) if dtype is BOOL else nearest(source, dtype)
        return map_over(domain, load(stmt.dst.buffer, stmt.dst.element(points)), value)
    are_floats = source.dtype in _FLOATS and dtype in _FLOATS
    if stmt.op not in ("sum", "max", "min") or not (are_floats or source.dtype is dtype is INT32):
        return None
    along = points.pop(stmt.axis)
    ordered = {var: domain[var] for var in (*points, along)}
    return map_over(ordered, load(stmt.dst.buffer, stmt.dst.element(points)), source)


def _clipped(plain: Map, source: Stmt) -> Map | None:
    """The Map with extents that are positive, and that stop at the end of their axis."""
    element = plain.value if isinstance(source, Reduce) else target_of(plain)
    assert isinstance(element, Load)
    tile, domain, mapping = element.buffer, Domain(), dict[Var, Expr]()
    for var, extent in domain_of(plain).items():
        limits = [size for at, size in zip(element.indices, tile.dims, strict=True) if step_of(at, var)]
        count = minimum(maximum(extent, 1), min([math.prod(tile.dims), *limits]))
        if count is not extent and var not in element.variables:
            return None
        mapping[var] = fresh = loop_var(var.name, count)
        domain[fresh] = count
    return over_domain(plain, domain, mapping)


def _forms(flat: Map, reduces: bool) -> Iterator[Map]:
    """The Map with its own rows, with the longest rows that it can have, and with rows of one element."""
    domain, (position,) = domain_of(flat), flat.indices
    single = [var for var, extent in domain.items() if extent.hi == 1]
    kept = {var: extent for var, extent in domain.items() if var not in single}
    flat = over_domain(flat, kept, dict.fromkeys(single, ZERO))
    if reduces:
        yield from [flat] if list(domain)[-1] in kept else []
        return
    if kept and all(var in position.variables for var in kept):
        order = sorted(kept, key=lambda var: -(step_of(position, var) or 0))  # columns of fractals have no step
        yield dataclasses.replace(flat, vars=tuple(order), extents=tuple(kept[var] for var in order))
    if (longest := normalised(flat)).vars:
        yield longest
    yield dataclasses.replace(longest, vars=(*longest.vars, loop_var("lane", 1)), extents=(*longest.extents, ONE))


def _sweep(source: Stmt, flat: Map, guard: Expr, context: Context) -> Sweep:
    domain = domain_of(flat)
    *outer, columns = flat.extents
    if len(domain) > isa.MOST_LOOPS or any(extent.hi > isa.MOST_TURNS for extent in outer):
        raise Unsupported("the hardware's loops cannot run it")
    if columns.hi < _FEW < math.prod(extent.hi for extent in outer):
        raise Unsupported("its rows would leave most lanes idle")
    target = _target_of(flat)
    fills_lanes = target.steps[-1] == 1 and target.is_aligned
    if not all(target.steps[:-1]) or not (fills_lanes or isinstance(source, Reduce) or as_int(columns) == 1):
        raise Unsupported("the rows that it writes do not start on blocks")
    expander = _InRegisters(vector_unit(context.chip), domain, context.config.fast_math)
    if isinstance(source, Reduce):
        element = next(iter(flat.value.loads))
        value = nearest(element, FLOAT32) if element.dtype.is_float else element
        return Sweep(source, domain, guard, target, value, expander, source.op, source.merge)
    if not _writes_once(target, flat.extents):
        raise Unsupported("its rows overlap")
    for element in flat.value.loads:
        if element.buffer.space is Space.UB:
            access_of(element, domain)
    value = expander.stored(IndexLowering(flat, lambda _: True).lower(folded(flat.value)))
    return Sweep(source, domain, guard, target, value, expander)


def _writes_once(target: Access, extents: tuple[Expr, ...]) -> bool:
    axes = [(step, extent.hi) for step, extent in zip(target.steps, extents, strict=True)]
    if target.block_step:
        line = target.dtype.per_block
        axes[-1:] = (1, line), (target.block_step * line, math.ceil(extents[-1].hi / line))
    reach = 1.0
    for step, count in sorted(axes):
        if count > 1 and step < reach:
            return False
        reach += step * (count - 1)
    return True
