"""Atomic updates. One of a whole tile is a copy that combines, and any other is an `Atomic` for each element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current, emit
from tilewright.frontend.constants import to_choice, to_flag
from tilewright.frontend.scalars import Scalar, describe, to_stored
from tilewright.frontend.tiles import Element, Tile, to_region
from tilewright.ir.algebra import ONE, ZERO, cast, const, index, load, minimum
from tilewright.ir.atomics import Atomic
from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import For, Let, Parallel, Stmt, Store, loop_var
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import rewrite
from tilewright.language import regions
from tilewright.language.copies import fit
from tilewright.language.elementwise import points
from tilewright.target.vector import copies_atomically

_ORDERS = ("relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst")


def update(combiner: str, target: Element, value: Any, returns: bool = False) -> Scalar | None:
    """Updates one element. It is guarded as an assignment to it would be."""
    builder, dtype = current(), target.corner.buffer.dtype
    previous = Var("previous", dtype, mutable=True) if returns else None
    with builder.block() as assignment:
        target.assign(value)

    def atomically(stmt: Stmt) -> Stmt | None:
        if isinstance(stmt, Store):
            return Atomic(stmt.buffer, stmt.indices, stmt.value, combiner, previous, span=builder.span)
        return None

    if previous:
        emit(Let(previous, const(0, dtype)))
        builder.varying.update([previous] if "T.Parallel" in builder.loops else [])
    for stmt in rewrite(assignment, atomically):
        emit(stmt)
    return Scalar(previous) if previous else None


def _atomic(combiner: str, dst: Any, value: Any, memory_order: Any, return_prev: Any) -> Scalar | None:
    if memory_order is not None:
        to_choice(memory_order, _ORDERS, "memory order")
    target, returns = to_region(dst, "The destination"), to_flag(return_prev, "`return_prev`")
    _check_type(target.buffer)
    if combiner == "bitor" and target.buffer.dtype.is_float:
        raise CompileError(f"T.atomic_or needs integers, but `{target.buffer}` is {target.buffer.dtype}.")
    if not isinstance(value, Tile) and regions.count(target) is ONE:
        return update(combiner, Element(regions.keeping(target, [])), value, returns)
    if returns:
        raise CompileError("`return_prev` needs one element.", hint="Update the elements in a T.Parallel loop.")
    if not isinstance(value, Tile):
        number = to_stored(value, target.buffer.dtype)
        _each_element(combiner, target, target.shape, lambda _: number)
        return None
    source, target = fit(value.region, target, False)
    is_store = target.buffer.space is Space.GM and source.buffer.space is not Space.GM
    if is_store and copies_atomically(combiner, target.buffer.dtype):
        emit(Copy(target, source, combine=combiner))
    else:
        shape = tuple(map(minimum, source.shape, target.shape))
        _each_element(combiner, target, shape, lambda at: load(source.buffer, source.element(at)))
    return None


def _check_type(buffer: Buffer) -> None:
    if buffer.dtype.is_narrow_float or buffer.dtype.bits < 8:
        hint = "Keep the results in a wider type, and convert them afterwards."
        raise CompileError(f"`{buffer}` is {buffer.dtype}, which cannot be updated atomically.", hint=hint)


def _each_element(
    combiner: str, target: Region, shape: tuple[Expr, ...], value: Callable[[tuple[Var, ...]], Expr]
) -> None:
    builder, at = current(), points(shape)
    operand = cast(value(at), target.buffer.dtype)
    extents = tuple(builder.snapshot(extent, "extent") for extent in shape)
    emit(Parallel(at, extents, (Atomic(target.buffer, target.element(at), operand, combiner, span=builder.span),)))


def atomic_add(
    dst: Any,
    value: Any = None,
    memory_order: Any = None,
    return_prev: Any = False,
    use_tma: Any = False,
    annotations: Any = None,
    *,
    src: Any = None,
) -> Scalar | None:
    """Adds a tile or a number, safely against other points and blocks. Corners and edges are as in `T.copy`.

    With `return_prev` it gives what the element held just before. `src` is tilelang-ascend's name for `value`.
    """
    return _atomic("add", dst, src if value is None else value, memory_order, return_prev)


def atomic_max(
    dst: Any, value: Any, memory_order: Any = None, return_prev: Any = False, annotations: Any = None
) -> Scalar | None:
    """As `T.atomic_add`, but keeps the greater."""
    return _atomic("max", dst, value, memory_order, return_prev)


def atomic_min(
    dst: Any, value: Any, memory_order: Any = None, return_prev: Any = False, annotations: Any = None
) -> Scalar | None:
    """As `T.atomic_add`, but keeps the lesser."""
    return _atomic("min", dst, value, memory_order, return_prev)


def atomic_or(dst: Any, value: Any, memory_order: Any = None) -> None:
    """As `T.atomic_add`, but sets the bits of `value`."""
    _atomic("bitor", dst, value, memory_order, False)


def _wide(lanes: int) -> Callable[..., Tile | None]:
    def function(dst: Any, value: Any, return_prev: Any = False) -> Tile | None:
        builder, target, source = current(), to_region(dst, "The destination"), to_region(value, "The source")
        _check_type(target.buffer)
        results = None
        if to_flag(return_prev, "`return_prev`"):
            if "T.Parallel" in builder.loops:
                hint = "Call T.atomic_add for each element."
                raise CompileError(f"T.atomic_addx{lanes} gives no previous values inside T.Parallel.", hint=hint)
            results = Tile.of(Buffer.scratch("previous", (lanes,), target.buffer.dtype, Space.UB, builder.span))
        lane = loop_var("lane", lanes)
        with builder.block() as body:
            previous = update("add", _beside(target, lane), _beside(source, lane), results is not None)
            if results:
                results[Scalar(lane)] = previous
        emit(For(lane, ZERO, index(lanes), tuple(body)))
        return results

    function.__name__ = function.__qualname__ = f"atomic_addx{lanes}"
    function.__doc__ = f"`T.atomic_add` of {lanes} neighbours in a row, from the first elements that are given."
    return function


def _beside(region: Region, distance: Expr) -> Element:
    """The element that lies so far along the row from a region's corner."""
    return Element(regions.keeping(region, [len(region.axes) - 1]).part(0, distance, None))


atomic_addx2 = _wide(2)
atomic_addx4 = _wide(4)


def _one_element(value: Any, what: str) -> Element:
    region = to_region(value, what)
    if regions.count(region) is not ONE:
        raise CompileError(f"{what} must be one element, not {describe(value)}.")
    return Element(regions.keeping(region, []))


def _check_order(name: str, order: Any, *own: str) -> None:
    if order not in (allowed := ("relaxed", *own, "seq_cst")):
        hint = f"Use one of {', '.join(allowed)}."
        raise CompileError(f"T.{name} does not support memory_order={describe(order)}.", hint=hint)


def atomic_load(src: Any, memory_order: Any = "seq_cst") -> Scalar | None:
    """Reads an element that other blocks may be updating atomically."""
    _check_order("atomic_load", memory_order, "consume", "acquire")
    return update("load", _one_element(src, "The source"), 0, returns=True)


def atomic_store(dst: Any, src: Any, memory_order: Any = "seq_cst") -> None:
    """Writes an element that other blocks may be reading with `T.atomic_load`."""
    _check_order("atomic_store", memory_order, "release")
    update("store", _one_element(dst, "The destination"), src)
