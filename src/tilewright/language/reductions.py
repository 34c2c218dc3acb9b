"""Scans, reducers and the operations that rank a row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, emit
from tilewright.frontend.constants import to_int, to_items
from tilewright.frontend.promotion import wider
from tilewright.frontend.scalars import describe, to_index
from tilewright.frontend.tiles import shape_text
from tilewright.ir.algebra import ZERO, cast, load, product
from tilewright.ir.buffer import Region
from tilewright.ir.expr import Expr
from tilewright.ir.tile_ops import Reduce
from tilewright.language import regions
from tilewright.language.elementwise import converted, map_region, on_chip
from tilewright.language.regions import differ, keeping, long_axes, resized, squeezed

__all__ = ["reduce_absmax", "reduce_abssum", "reduce_max", "reduce_min", "reduce_sum"]

Reduction = Literal["sum", "max", "min"]


def _reduce(kind: Reduction, buffer: Any, out: Any, dim: Any, clear: Any, real_shape: Any, magnitude: bool) -> None:
    source, target = on_chip(buffer, "The source"), on_chip(out, "The result")
    if not source.kept:
        raise CompileError("The source of a reduction must be a tile or a slice, not one element.")
    if not isinstance(clear, bool):
        raise CompileError(f"`clear` must be True or False, not {describe(clear)}.")
    source, axis = _reduced_axis(source, to_int(dim, "`dim`"))
    if real_shape is not None:
        source = _corner(source, real_shape)
    reduced = source.kept[axis]
    source = keeping(source, [reduced, *long_axes(source)])
    axis = source.kept.index(reduced)
    target = _results(target, (*source.shape[:axis], *source.shape[axis + 1 :]), exact=real_shape is None)
    dtype = wider(source.buffer.dtype, target.buffer.dtype)
    if magnitude or source.buffer.dtype is not dtype:
        source = converted(source, dtype, magnitude)
    results = target if target.buffer.dtype is dtype else converted(target, dtype, is_wanted=not clear)
    emit(Reduce(kind, results, source, axis, merge=not clear))
    if results is not target:
        map_region(target, lambda at: cast(load(results.buffer, results.element(at)), target.buffer.dtype))


def _reduced_axis(source: Region, dim: int) -> tuple[Region, int]:
    """In tilelang-ascend's kernels a stack of one matrix is that matrix, and an integer subscript keeps its axis."""
    rank = len(source.axes)
    if current().dialect.reduces_matrices and rank >= 2 and all(at >= rank - 2 for at in long_axes(source)):
        source = keeping(source, [rank - 2, rank - 1])
        dim = 1 if dim == rank - 1 else dim
    if not -len(source.shape) <= dim < len(source.shape):
        raise CompileError(f"`dim` is {dim}, but `{source.buffer}` has shape {shape_text(source.shape)} here.")
    return source, dim % len(source.shape)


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
    if len(own.shape) == len(shape) and not any(map(differ, own.shape[1:], shape[1:])):
        return resized(own, shape)
    return regions.reshaped(out, shape)


def reduction(kind: Reduction, *, magnitude: bool = False) -> Callable[..., None]:
    def function(buffer: Any, out: Any, dim: Any = -1, *args: Any, clear: Any = True, real_shape: Any = None) -> None:
        for extra in args:
            if isinstance(extra, (list, tuple)):
                real_shape = extra
            elif extra is not None:
                clear = extra
        _reduce(kind, buffer, out, dim, clear, real_shape, magnitude)

    function.__name__ = function.__qualname__ = f"reduce_{'abs' * magnitude}{kind}"
    function.__doc__ = (
        f"The {kind}{' of the magnitudes' * magnitude} along `dim`. `clear=False` takes in what `out` held, and "
        "`real_shape` reduces only a corner."
    )
    return function


reduce_sum = reduction("sum")
reduce_max = reduction("max")
reduce_min = reduction("min")
reduce_abssum = reduction("sum", magnitude=True)
reduce_absmax = reduction("max", magnitude=True)
