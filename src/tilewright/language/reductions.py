"""Reductions along an axis. Scans, sorts, reducers and atomics reach `T` through this module too."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, emit
from tilewright.frontend.constants import to_choice, to_int, to_items
from tilewright.frontend.promotion import wider
from tilewright.frontend.scalars import Variable, VariableValue, describe, to_index
from tilewright.frontend.tiles import Tile, shape_text
from tilewright.ir.algebra import ZERO, cast, const, load, op, product, select
from tilewright.ir.atomics import Atomic, identity
from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.dtypes import BOOL, FLOAT32, INT16, INT32
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Parallel
from tilewright.ir.tile_ops import Reduce
from tilewright.language import regions
from tilewright.language.atomics import (
    atomic_add,
    atomic_addx2,
    atomic_addx4,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
)
from tilewright.language.elementwise import converted, map_region, on_chip, points
from tilewright.language.reducers import all_of, alloc_reducer, any_of, finalize_reducer, reducer_init, reducer_update
from tilewright.language.regions import differ, keeping, long_axes, resized, squeezed
from tilewright.language.scans import check_positions, cummax, cummin, cumsum, sort, to_axis, topk

__all__ = [
    "all_of",
    "alloc_reducer",
    "any_of",
    "atomic_add",
    "atomic_addx2",
    "atomic_addx4",
    "atomic_load",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_store",
    "cummax",
    "cummin",
    "cumsum",
    "finalize_reducer",
    "reduce",
    "reduce_absmax",
    "reduce_abssum",
    "reduce_argmax",
    "reduce_argmin",
    "reduce_bitand",
    "reduce_bitor",
    "reduce_bitxor",
    "reduce_max",
    "reduce_min",
    "reduce_sum",
    "reducer_init",
    "reducer_update",
    "sort",
    "topk",
]

_BEYOND = 2**24  # more than any position in a tile
_MEANINGS = {
    "sum": "sum",
    "max": "maximum",
    "min": "minimum",
    "abssum": "sum of the magnitudes",
    "absmax": "greatest magnitude",
    "bitand": "bitwise and",
    "bitor": "bitwise or",
    "bitxor": "bitwise exclusive or",
}


def reduce(
    buffer: Any,
    out: Any,
    reduce_type: str,
    dim: Any,
    clear: Any = True,
    batch: Any = 1,
    nan_propagate: Any = None,
    annotations: Any = None,
    *,
    real_shape: Any = None,
) -> None:
    """`T.reduce_sum` and its like, chosen by name: "sum", "max", "min", "abssum", "absmax", "bitand", ..."""
    name = to_choice(reduce_type, _MEANINGS, "reduction")
    if not isinstance(clear, bool):
        raise CompileError(f"`clear` must be True or False, not {describe(clear)}.")
    if to_int(batch, "`batch`") < 1:
        raise CompileError(f"The batch must be >= 1, not {batch}.")
    held = _holding(out) if isinstance(out, (Variable, VariableValue)) else None
    source, axis = _source(buffer, dim, real_shape)
    target = _results(on_chip(held or out, "The result"), _without(source.shape, axis), exact=real_shape is None)
    skips_nan = nan_propagate is not None and not nan_propagate and name in ("max", "min", "absmax")
    _reduce(name, source, target, axis, not clear, skips_nan)
    if held:
        out[0] = held[0]


def _holding(variable: Variable | VariableValue) -> Tile:
    """A tile of one element, with the variable's value."""
    value = variable[0]
    tile = Tile.of(Buffer.scratch("reduced", (1,), value.expr.dtype, Space.UB, current().span))
    tile[0] = value
    return tile


def _reduce(name: str, source: Region, target: Region, axis: int, merge: bool, skips_nan: bool) -> None:
    kind, magnitude = name.removeprefix("abs"), name.startswith("abs")
    dtype = wider(source.buffer.dtype, target.buffer.dtype)
    if kind.startswith("bit") and dtype.is_float:
        raise CompileError(f"T.reduce_{name} requires an integer/bool buffer, not {dtype}.", hint="Convert it first.")
    dtype = INT16 if dtype is BOOL else dtype
    skips_nan &= dtype.is_float
    if magnitude or skips_nan or source.buffer.dtype is not dtype:
        source = converted(source, dtype, magnitude)
    results = target if target.buffer.dtype is dtype else converted(target, dtype, is_wanted=merge)
    for region in (source, results)[: 1 + merge] if skips_nan else ():
        _replace_nan(region, const(0, dtype) if magnitude else identity(kind, dtype))
    emit(Reduce(kind, results, source, axis, merge))
    if results is not target:
        map_region(target, lambda at: cast(_element(results, at), target.buffer.dtype))


def _element(region: Region, at: tuple[Expr, ...]) -> Expr:
    return load(region.buffer, region.element(at))


def _replace_nan(region: Region, value: Expr) -> None:
    map_region(region, lambda at: select(op("eq", x := _element(region, at), x), x, value))


def _without(items: tuple[Expr, ...], axis: int) -> tuple[Expr, ...]:
    return *items[:axis], *items[axis + 1 :]


def _source(buffer: Any, dim: Any, real_shape: Any = None) -> tuple[Region, int]:
    """What is reduced, with no axis of one element but the reduced one, and the place of that."""
    source = on_chip(buffer, "The source")
    if not source.kept:
        raise CompileError("The source of a reduction must be a tile or a slice, not one element.")
    source, axis = _reduced_axis(source, to_int(dim, "`dim`"))
    if real_shape is not None:
        source = _corner(source, real_shape)
    reduced = source.kept[axis]
    source = keeping(source, [reduced, *long_axes(source)])
    return source, source.kept.index(reduced)


def _reduced_axis(source: Region, dim: int) -> tuple[Region, int]:
    """In tilelang-ascend's kernels a stack of one matrix is that matrix, and an integer subscript keeps its axis."""
    rank = len(source.axes)
    if current().dialect.reduces_matrices and rank >= 2 and all(at >= rank - 2 for at in long_axes(source)):
        source = keeping(source, [rank - 2, rank - 1])
        dim = 1 if dim == rank - 1 else dim
    return source, to_axis(dim, source)


def _corner(source: Region, real_shape: Any) -> Region:
    sizes = [to_index(size, "A size") for size in to_items(real_shape, "`real_shape`")][-len(source.shape) :]
    if len(sizes) != len(source.shape) or any(
        (a - b).lo > 0 or a.hi < 0 for a, b in zip(sizes, source.shape, strict=False)
    ):
        raise CompileError(f"real_shape {shape_text(sizes)} is not a corner of {shape_text(source.shape)}.")
    return resized(source, [full if size is ZERO else size for size, full in zip(sizes, source.shape, strict=True)])


def _results(out: Region, shape: tuple[Expr, ...], exact: bool) -> Region:
    """Where results of that shape go: in order, from the start of `out`."""
    own, needed = squeezed(out), product(shape)
    has = regions.count(out) if out.kept else regions.room(out)
    if (needed - has).lo > 0 or (exact and out.kept and not current().dialect.loose_shapes and differ(needed, has)):
        raise CompileError(
            f"The reduction gives shape {shape_text(shape)}, but `{out.buffer}` has {shape_text(out.shape)}.",
            hint="Give the result that shape, or reduce along another `dim`.",
        )
    if not shape:
        return keeping(out, [])
    for fitted in (own, out):
        if len(fitted.shape) == len(shape) and not any(map(differ, fitted.shape[1:], shape[1:])):
            return resized(fitted, shape)
    return regions.reshaped(out, shape)


def _reduction(name: str) -> Callable[..., None]:
    def function(
        buffer: Any,
        out: Any,
        *args: Any,
        dim: Any = -1,
        clear: Any = True,
        real_shape: Any = None,
        batch: Any = 1,
        nan_propagate: Any = None,
        annotations: Any = None,
    ) -> None:
        given = [arg for arg in args if not isinstance(arg, (list, tuple, Tile))]  # a tile is scratch, and not needed
        real_shape = next((arg for arg in args if isinstance(arg, (list, tuple))), real_shape)
        if name == "abssum" and len(given) > 1 and type(given[1]) is int:  # TileLang's has no `clear`
            given.insert(1, None)
        pairs = itertools.zip_longest(given[:4], (dim, clear, batch, nan_propagate))
        dim, clear, batch, nan_propagate = (named if placed is None else placed for placed, named in pairs)
        reduce(buffer, out, name, dim, clear, batch, nan_propagate, real_shape=real_shape)

    function.__name__ = function.__qualname__ = f"reduce_{name}"
    function.__doc__ = (
        f"The {_MEANINGS[name]} along `dim`. `clear=False` takes in what `out` held, and `real_shape` reduces only a "
        "corner."
    )
    return function


def _extreme_position(kind: str) -> Callable[..., None]:
    def function(buffer: Any, out: Any, dim: Any = -1, *, values: Any = None) -> None:
        source, axis = _source(buffer, dim)
        shape = _without(source.shape, axis)
        target = _results(on_chip(out, "The result"), shape, exact=True)
        check_positions(target)
        _find(kind, source, axis, target, values and _results(on_chip(values, "`values`"), shape, exact=True))

    function.__name__ = function.__qualname__ = f"reduce_arg{kind}"
    function.__doc__ = f"The position of the first {_MEANINGS[kind]} along `dim`. `values` gets the {_MEANINGS[kind]}."
    return function


def _find(kind: str, source: Region, axis: int, target: Region, values: Region | None) -> None:
    """The least position that holds the extreme value, or NaN. A float32 holds every position in a tile."""
    if source.buffer.dtype.is_narrow_float or source.buffer.dtype is BOOL:
        source = converted(source, FLOAT32)
    extreme, first = (converted(target, dtype, is_wanted=False) for dtype in (source.buffer.dtype, FLOAT32))
    emit(Reduce(kind, extreme, source, axis))
    beyond = const(_BEYOND, FLOAT32)
    map_region(first, lambda _: beyond)
    at = points(source.shape)
    x, rest = _element(source, at), _without(at, axis)
    is_extreme = op("eq", x, _element(extreme, rest))
    is_found = op("or", is_extreme, op("ne", x, x)) if x.dtype.is_float else is_extreme
    position = select(is_found, cast(at[axis], FLOAT32), beyond)
    emit(Parallel(at, source.shape, (Atomic(first.buffer, first.element(rest), position, "min", span=current().span),)))

    def found(at: tuple[Expr, ...]) -> Expr:
        own = _element(first, at)
        return own if source.shape[axis].lo > 0 else select(op("lt", own, beyond), own, -1)

    map_region(target, lambda at: cast(cast(found(at), INT32), target.buffer.dtype))
    if values:
        map_region(values, lambda at: cast(_element(extreme, at), values.buffer.dtype))


reduce_sum = _reduction("sum")
reduce_max = _reduction("max")
reduce_min = _reduction("min")
reduce_abssum = _reduction("abssum")
reduce_absmax = _reduction("absmax")
reduce_bitand = _reduction("bitand")
reduce_bitor = _reduction("bitor")
reduce_bitxor = _reduction("bitxor")
reduce_argmax = _extreme_position("max")
reduce_argmin = _extreme_position("min")
