"""Reducers, into which many points combine their values, and tests of a whole region."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, emit
from tilewright.frontend.constants import to_choice, to_int
from tilewright.frontend.scalars import Scalar, describe, to_stored
from tilewright.frontend.tiles import Element, Tile, to_region
from tilewright.ir.algebra import FALSE, ZERO, as_int, cast, const, index, load, negate, op
from tilewright.ir.algebra import any_of as either
from tilewright.ir.atomics import COMBINERS, Atomic, combiner_of, identity, reduction_of
from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.domains import new_domain, serial_loops
from tilewright.ir.dtypes import BOOL, FLOAT16
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.stmt import Assign, Let, Parallel, Store
from tilewright.language import copies, memory, regions
from tilewright.language.atomics import update
from tilewright.language.elementwise import map_region

_FEW = 16  # elements that the scalar unit tests sooner than the vector unit does


class Reducer(Tile):
    """A tile that knows how its updates combine. It `is_open` to them from when it is filled until it is finalised."""

    __slots__ = ("combiner", "is_open")

    def __init__(self, tile: Tile, combiner: str) -> None:
        super().__init__(tile.region, is_whole=True)
        self.combiner, self.is_open = combiner, True

    def __getitem__(self, subscript: Any) -> Any:
        part = super().__getitem__(subscript)
        return _Result(part.corner, self) if isinstance(part, Element) else part


class _Result(Element):
    """An element of a reducer."""

    __slots__ = ("reducer",)

    def __init__(self, corner: Region, reducer: Reducer) -> None:
        super().__init__(corner)
        self.reducer = reducer

    def read(self) -> _Result:
        return _Result(self.corner, self.reducer)

    def assign(self, value: Any) -> None:
        """`acc[i] += x` is a contribution of each point or thread, as `T.reducer_update` is."""
        operand = self._contribution(value.expr) if self.reducer.is_open and isinstance(value, Scalar) else None
        if operand is None:
            super().assign(value)
        else:
            self.contribute(Scalar(operand))

    def contribute(self, value: Any) -> None:
        builder = current()
        if isinstance(value, Scalar):
            builder.check_reducers(element.buffer for element in value.expr.loads)
        with builder.setting("open_reducers", {}):
            update(self.reducer.combiner, Element(self.corner), value)

    def _contribution(self, value: Expr) -> Expr | None:
        """What the value combines this element with, if that is all that it does."""
        if not isinstance(value, Op) or len(value.args) != 2:
            return None
        (a, b), own = value.args, cast(load(self.corner.buffer, self.corner.starts), value.dtype)
        if (value.name, self.reducer.combiner) == ("sub", "add") and a is own:
            return -b
        return (b if a is own else a) if value.name == self.reducer.combiner and own in value.args else None


def alloc_reducer(shape: Any, dtype: Any, op: str = "sum", replication: Any = None) -> Tile:
    """A tile into which many points combine values, by "sum", "max", "min", "bitand", "bitor" or "bitxor"."""
    kind = to_choice(op, [reduction_of(combiner) for combiner in COMBINERS], "reduction")
    tile = memory.alloc_fragment(shape, dtype)
    if kind.startswith("bit") and tile.buffer.dtype.is_float:
        raise CompileError(f'A "{kind}" reducer requires an integer dtype, not {tile.buffer.dtype}.')
    if tile.buffer.dtype.is_narrow_float:
        raise CompileError(f"A reducer cannot be {tile.buffer.dtype}.", hint='Allocate it as "float32".')
    return Reducer(tile, combiner_of(kind))


def _to_reducer(value: Any) -> Reducer:
    if not isinstance(value, Reducer):
        raise CompileError(f"A whole T.alloc_reducer is needed here, not {describe(value)}.")
    return value


def reducer_init(reducer: Any, init: Any = None) -> None:
    """Starts every result at `init`, or at the value that changes nothing."""
    combiner, dtype = _to_reducer(reducer).combiner, reducer.buffer.dtype
    start = identity(combiner, dtype) if init is None else to_stored(init, dtype)
    builder = current()
    if (earlier := builder.open_reducers.pop(reducer.buffer, None)) and builder.is_open(earlier[0]):
        hint = "Call T.finalize_reducer first, or allocate another reducer."
        raise CompileError(f"`{reducer}` is started again, which would lose its results so far.", hint=hint)
    map_region(reducer.region, lambda _: start)
    reducer.is_open, builder.open_reducers[reducer.buffer] = True, (builder.statements, builder.span)


def reducer_update(target: Any, value: Any) -> None:
    """Combines `value` into an element of a reducer, once for each point of the loops around it."""
    if not isinstance(target, _Result):
        raise CompileError(f"The target must be an element of a T.alloc_reducer, not {describe(target)}.")
    if target.reducer.buffer not in current().open_reducers:
        hint = "Update it between T.reducer_init and T.finalize_reducer."
        raise CompileError(f"This updates `{target.reducer}`, which no T.reducer_init has started.", hint=hint)
    target.contribute(value)


def finalize_reducer(reducer: Any, dst: Any = None, batch: Any = 1, annotations: Any = None) -> None:
    """Gives the results to `dst`. With no `dst` they are read from the reducer itself."""
    _to_reducer(reducer).is_open = False
    current().open_reducers.pop(reducer.buffer, None)
    if to_int(batch, "`batch`") < 1:
        raise CompileError(f"The batch must be >= 1, not {batch}.")
    if dst is not None:
        copies.copy(reducer, dst)


def any_of(buffer: Any) -> Scalar:
    """Whether any element of a tile, or of a part of a tensor, is other than zero."""
    return Scalar(_holds_somewhere(buffer, lambda element: element if element.dtype is BOOL else op("ne", element, 0)))


def all_of(buffer: Any) -> Scalar:
    """Whether every element of a tile, or of a part of a tensor, is other than zero."""
    has_zero = _holds_somewhere(buffer, lambda each: negate(each) if each.dtype is BOOL else op("eq", each, 0))
    return Scalar(negate(has_zero))


def _holds_somewhere(buffer: Any, test: Callable[[Expr], Expr]) -> Expr:
    builder, region = current(), regions.squeezed(to_region(buffer, "What is tested"))
    count = as_int(regions.count(region))
    if count is not None and count <= _FEW:
        positions = itertools.product(*(map(index, range(int(extent.hi))) for extent in region.shape))
        return either(*(test(load(region.buffer, region.element(at))) for at in positions))
    domain = new_domain(*region.shape)
    holds = test(load(region.buffer, region.element(tuple(domain))))
    if "T.Parallel" in builder.loops or builder.varies(holds):
        found = Var("found", BOOL, mutable=True)
        builder.varying.add(found)
        for stmt in (
            Let(found, FALSE),
            *serial_loops(domain, [Assign(found, either(found, holds), span=builder.span)]),
        ):
            emit(stmt)
        return found
    flag = Buffer.scratch("found", (1,), FLOAT16, Space.UB, builder.span)
    emit(Store(flag, (ZERO,), const(0, FLOAT16)))
    raised = Atomic(flag, (ZERO,), cast(holds, FLOAT16), "max", span=builder.span)
    emit(Parallel(tuple(domain), tuple(domain.values()), (raised,)))
    return builder.bind(op("ne", load(flag, (ZERO,)), 0), "found")
