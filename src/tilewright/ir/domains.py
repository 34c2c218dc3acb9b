"""Iteration domains, which give each variable of a Map its extent, and small tools on the Maps over them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence

from tilewright.ir.algebra import ONE, ZERO, as_int, ceildiv, index, load, minimum, stride_of, terms_of
from tilewright.ir.buffer import Axis, Buffer, Region, Space, round_up
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.stmt import For, Let, Stmt, loop_var
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import substitute

Domain = dict[Var, Expr]
_UNROLLED_CHUNKS = 2


def domain_of(stmt: Map) -> Domain:
    return dict(zip(stmt.vars, stmt.extents, strict=True))


def map_over(domain: Domain, target: Load, value: Expr) -> Map:
    return Map(tuple(domain), tuple(domain.values()), target.buffer, target.indices, value)


def target_of(stmt: Map) -> Load:
    return load(stmt.buffer, stmt.indices)


def new_domain(*extents: Expr | int) -> Domain:
    return {loop_var("i", extent): index(extent) for extent in extents}


def over_domain(stmt: Map, domain: Domain, mapping: dict[Var, Expr]) -> Map:
    """The Map over another domain, given its old variables in terms of the new."""
    return map_over(domain, *substitute((target_of(stmt), stmt.value), mapping))


def step_of(position: Expr, var: Var) -> int | None:
    """How far an index moves with each step of `var`, if that is a constant."""
    stride = stride_of(position, var)
    return None if stride is None else as_int(stride)


def is_aligned(position: Expr | int, dtype: DType) -> bool:
    """Whether an offset in elements is known to be whole blocks."""
    return index(position).divisor % dtype.per_block == 0


def flat_view(buffer: Buffer, dtype: DType) -> Buffer:
    """A buffer's bytes as one row of `dtype`."""
    if len(buffer.shape) == 1 and buffer.dtype is dtype and not buffer.strides:
        return buffer
    count = ceildiv(buffer.footprint * buffer.dtype.bits, dtype.bits)
    return Buffer(
        buffer.name, (count,), dtype, buffer.space, buffer.span, buffer.root, is_pointed_to=buffer.is_pointed_to
    )


def scratch_for(domain: Domain, dtype: DType, name: str = "tmp") -> Load:
    """An element of a new tile with room for each point of the domain, whose rows start on blocks."""
    *outer, columns = [max(int(extent.hi), 1) for extent in domain.values()] or [1]
    pitch = round_up(columns, dtype.per_block)
    tile = dataclasses.replace(Buffer.scratch(name, (*outer, pitch), dtype, Space.UB), padding=pitch - columns)
    return load(tile, tuple(domain) or (ZERO,))


def materialised(domain: Domain, value: Expr) -> tuple[Map, Load]:
    """A Map that stores the value over the variables that it names, and the element that then holds it."""
    own = {var: extent for var, extent in domain.items() if var in value.variables}
    element = scratch_for(own, value.dtype)
    return map_over(own, element, value), element


def serial_loops(domain: Domain, body: Sequence[Stmt]) -> list[Stmt]:
    """The body once for each point of the domain, on new variables."""
    fresh = {var: loop_var(var.name, extent) for var, extent in domain.items()}
    block = substitute(tuple(body), fresh)
    for var in reversed(domain):
        block = (For(fresh[var], ZERO, domain[var], block),)
    return list(block)


def in_chunks(total: Expr | int, size: int, body: Callable[[Expr, Expr], list[Stmt]]) -> list[Stmt]:
    """`body(start, count)` for pieces of at most `size` that make up a positive total."""
    total = index(total)
    if total.hi <= size:
        return body(ZERO, total)
    known = as_int(total)
    if known is None and size == 1:
        var = loop_var("part", total)
        return [For(var, ZERO, total, tuple(body(var, ONE)))]
    if known is None:
        iterations = ceildiv(total, size)
        var = loop_var("part", iterations)
        count = Var("count", lo=1, hi=size, divisor=math.gcd(size, total.divisor))
        return [For(var, ZERO, iterations, (Let(count, minimum(total - var * size, size)), *body(var * size, count)))]
    whole, rest = divmod(known, size)
    first = body(ZERO, index(size)) if whole <= _UNROLLED_CHUNKS else []
    if whole == 1 or len(first) == 1:
        result = [*first, *(stmt for at in range(1, whole) for stmt in body(index(at * size), index(size)))]
    else:
        var = loop_var("part", whole)
        result = [For(var, ZERO, index(whole), tuple(body(var * size, index(size))))]
    return result + (body(index(whole * size), index(rest)) if rest else [])


def even_share(total: float, most: int, multiple: int) -> int:
    """A piece size, a multiple of `multiple` and if possible at most `most`, that cuts `total` into equal pieces."""
    most = max(most // multiple, 1) * multiple
    if math.isinf(total):
        return most
    return round_up(math.ceil(total / math.ceil(total / most)), multiple)


def in_parts(stmt: Map, var: Var, size: int) -> list[Stmt]:
    """The Map in pieces along one variable."""
    axis = stmt.vars.index(var)
    return in_chunks(stmt.extents[axis], size, lambda start, count: [stmt.part(axis, start, lambda _: count)])


def fresh_map(domain: Domain, target: Load, value: Expr) -> Map:
    """A Map on variables of its own, so that `domain` can be used again."""
    fresh = {var: loop_var(var.name, extent) for var, extent in domain.items()}
    return map_over({fresh[var]: extent for var, extent in domain.items()}, *substitute((target, value), fresh))


def region_of(element: Load, domain: Domain) -> Region:
    """What an element sweeps, given that each axis moves by a constant step with at most one variable."""
    axes = []
    for at in element.indices:
        var = next((var for var in domain if var in at.variables), None)
        axes.append(Axis(at) if var is None else Axis(substitute(at, {var: ZERO}), domain[var], step_of(at, var) or 1))
    return Region(element.buffer, tuple(axes))


def split_index(position: Expr, moving: Collection[Var]) -> tuple[Expr, Expr]:
    """The terms of an index that name any of these variables, and the rest."""
    terms = terms_of(position)[0].items()
    part = sum((term * scale for term, scale in terms if not term.variables.isdisjoint(moving)), ZERO)
    return part, position - part


def has_whole_blocks(region: Region) -> bool:
    """Whether each row of a region in UB starts a block and ends one, but for padding that nothing needs."""
    tile, last = region.buffer, region.axes[-1]
    if (
        tile.space is not Space.UB
        or last.extent is None
        or last.step != 1
        or not is_aligned(tile.shape[-1], tile.dtype)
    ):
        return False
    ends = is_aligned(last.extent, tile.dtype) or (last.start + last.extent).lo >= tile.dims[-1] - tile.padding
    return ends and is_aligned(last.start, tile.dtype)
