"""Buffers, their regions and their elements as the user's code sees them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.errors import CompileError, hinting
from tilewright.frontend.builder import ProgramPoint, current, less_than
from tilewright.frontend.constants import to_int
from tilewright.frontend.scalars import Scalar, ScalarType, describe, from_index, to_dtype, to_index, to_stored
from tilewright.ir.algebra import (
    ONE,
    TRUE,
    ZERO,
    all_of,
    as_int,
    at_most,
    ceildiv,
    load,
    maximum,
    minimum,
    product,
    select,
    stride_of,
)
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Expr, Op
from tilewright.ir.stmt import If, Parallel, Store, loop_var


class Element(Scalar):
    """`buffer[i, j]`: a number in arithmetic, and the corner of a tile where an operation wants a tile."""

    __slots__ = ("_corner",)

    def __init__(self, corner: Region) -> None:
        super().__init__(load(corner.buffer, corner.starts))
        self._corner = Tile(corner)

    @property
    def corner(self) -> Region:
        return self._corner.region

    def read(self) -> Element:
        """The same element as it is now."""
        return Element(self.corner)

    def assign(self, value: Any) -> None:
        builder, buffer = current(), self.corner.buffer
        with hinting(f"An element of `{buffer}` holds one {buffer.dtype}."):
            store = Store(buffer, self.corner.starts, to_stored(value, buffer.dtype), span=builder.span)
        guard = TRUE if builder.dialect.unchecked_extents else _stays_in_row(self.corner)
        builder.emit(store if guard is TRUE else If(guard, (store,)))


class Tile:
    """A buffer, or a region of one."""

    __slots__ = ("_read_at", "_region", "is_whole")

    def __init__(self, region: Region, *, is_whole: bool = False) -> None:
        is_pure = is_whole or all(bound.is_pure for bound in (*region.starts, *region.shape))
        self._region, self._read_at, self.is_whole = region, None if is_pure else ProgramPoint(), is_whole

    @classmethod
    def of(cls, buffer: Buffer) -> Tile:
        region = buffer.whole()
        if not buffer.shape:  # the IR's buffers have at least one axis
            region = Region(Buffer(buffer.name, (ONE,), buffer.dtype, buffer.space, base=buffer.root), (Axis(ZERO),))
        return cls(region, is_whole=True)

    @property
    def region(self) -> Region:
        """With the bounds that it had when Python computed them, whatever has been stored since."""
        if self._read_at and self._read_at.is_stale:
            then = self._read_at.value_of
            axes = (Axis(then(axis.start), axis.extent and then(axis.extent), axis.step) for axis in self._region.axes)
            self._region, self._read_at = Region(self.buffer, tuple(axes)), None
        return self._region

    def become(self, buffer: Buffer) -> None:
        """From now on, stand for another whole buffer."""
        self._region = buffer.whole()

    @property
    def buffer(self) -> Buffer:
        return self._region.buffer

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def shape(self) -> tuple[int | Scalar, ...]:
        return tuple(map(from_index, self.region.shape))

    @property
    def dtype(self) -> ScalarType:
        return ScalarType(self.buffer.dtype.name)

    @property
    def strides(self) -> tuple[int | Scalar, ...]:
        steps, region = self.buffer.steps, self.region
        return tuple(from_index(steps[at] * region.axes[at].step) for at in region.kept)

    @property
    def data(self) -> Tile:
        """What `T.Tensor(shape, dtype, x.data)` takes."""
        return self

    @property
    def noun(self) -> str:
        return "tensor" if self.buffer.space is Space.GM else "tile"

    def __repr__(self) -> str:
        return self.name if self.is_whole else f"{self.name}[...]"

    def __iter__(self) -> Any:
        raise CompileError(f"A loop cannot run over `{self}`.", hint="Loop over its indices with T.serial.")

    def __getitem__(self, subscript: Any) -> Tile | Element:
        entries = self._entries(subscript)
        axes = list(self.region.axes)
        with hinting("Each subscript is an integer or a slice of integers. To add an axis, use T.reshape."):
            for at, entry in zip(self.region.kept, entries, strict=True):
                axes[at] = self._cut(at, entry)
        region = Region(self.buffer, tuple(axes))
        return Tile(region) if region.kept else Element(region)

    def __setitem__(self, subscript: Any, value: Any) -> None:
        target = self[subscript]
        if isinstance(target, Element):
            target.assign(value)
        elif isinstance(value, Tile) and value.region.shape == target.region.shape:
            _assign_elements(target.region, value.region)
        else:
            message = "A slice cannot be assigned to, except from a slice of the same shape."
            raise CompileError(message, hint="Use T.copy, T.fill or a T.Parallel loop.")

    def _entries(self, subscript: Any) -> tuple[Any, ...]:
        entries = tuple(subscript) if isinstance(subscript, (tuple, list)) else (subscript,)
        rank = len(self.region.kept)
        for at, entry in enumerate(entries):
            if entry is ...:
                entries = (*entries[:at], *[slice(None)] * (rank - len(entries) + 1), *entries[at + 1 :])
                break
        if len(entries) != rank:
            needs = f"{rank} subscript{'s' * (rank != 1)}"
            raise CompileError(
                f"`{self}` has shape {shape_text(self.region.shape)}, so needs {needs}, not {len(entries)}.",
                hint="Give one for each axis, and write `:` for an axis that is taken whole.",
            )
        return entries

    def _cut(self, at: int, entry: Any) -> Axis:
        old = self.region.axes[at]
        assert old.extent is not None
        if not isinstance(entry, slice):
            start = _position(entry, old.extent)
            self._check(at, start, start + 1, old.extent)
            return Axis(old.start + start * old.step)
        start = ZERO if entry.start is None else _position(entry.start, old.extent)
        stop = old.extent if entry.stop is None else _position(entry.stop, old.extent)
        step = 1 if entry.step is None else to_int(entry.step, "A slice's step")
        if step < 1:
            raise CompileError(f"A slice's step must be positive, not {step}.", hint="Reverse in a T.Parallel loop.")
        if (stop - start).hi < 0:
            raise CompileError(f"The slice {start}:{stop} of `{self}` ends before it starts.", hint=_FROM_THE_END)
        length = self.clipped(at, start, stop - start)
        extent = maximum(ceildiv(length, step), 0)
        self._check(at, start, start + (extent - 1) * step + 1, old.extent)
        return Axis(old.start + start * old.step, extent, old.step * step)

    def clipped(self, at: int, start: Expr, length: Expr) -> Expr:
        """A slice's length, cut short at the end of its axis.

        A constant length is kept where an overrun is dealt with later: at a tensor's edge, or past a tile's end.
        """
        old = self.region.axes[at]
        is_part = old != self.buffer.whole().axes[at]
        is_on_chip = self.buffer.space is not Space.GM
        may_spill = (is_part or _has_next_row(self.buffer, at)) and as_int(start) is None if is_on_chip else is_part
        if as_int(length) is None or may_spill:
            length = within(start, length, old.extent or ONE)
        return select(is_natural(start), length, 0) if may_spill and is_on_chip else length

    def _check(self, at: int, start: Expr, stop: Expr, size: Expr) -> None:
        """Refuse a part of a tile that is outside it on every run."""
        is_before, is_past = start.hi < 0 and not start.variables, (stop - size).lo > 0
        if self.buffer.space is not Space.GM and (is_before or is_past):
            reached = start - size if is_before else stop - 1
            raise CompileError(
                f"Axis {at} of `{self}` has {size} elements, but this reaches element {reached}.",
                hint=f"Its indices run from 0 to {size - 1}. Stay within them, or allocate a larger tile.",
            )


def _assign_elements(target: Region, source: Region) -> None:
    builder = current()
    extents = tuple(builder.snapshot(extent, "extent") for extent in target.shape)
    points = tuple(loop_var("i", extent) for extent in extents)
    value = to_stored(Scalar(load(source.buffer, source.element(points))), target.buffer.dtype)
    builder.emit(Parallel(points, extents, (Store(target.buffer, target.element(points), value, span=builder.span),)))


def _has_next_row(buffer: Buffer, axis: int) -> bool:
    """Whether passing the end of this axis would reach other elements of the same tile."""
    return buffer.space is not Space.GM and product(buffer.shape[:axis]) is not ONE


def within(start: Expr, length: Expr, size: Expr) -> Expr:
    """As much of `length` from `start` on as stays below `size`."""
    return length if less_than(start + length - 1, size) is TRUE else minimum(length, size - start)


def is_natural(at: Expr) -> Expr:
    return TRUE if less_than(-at, ONE) is TRUE else at_most(0, at)


def _is_static(at: Expr) -> bool:
    """Whether a subscript depends only on loops with constant bounds, so that it can be judged at build time."""
    stops = current().stops
    return not at.loads and all(var in stops and as_int(stops[var]) is not None for var in at.variables)


def _stays_in_row(element: Region) -> Expr:
    """The condition that each subscript which comes from a size or from memory is within its row of a tile."""
    axes = enumerate(zip(element.starts, element.buffer.shape, strict=True))
    unknown = [(at, size) for axis, (at, size) in axes if _has_next_row(element.buffer, axis) and not _is_static(at)]
    return all_of(*(all_of(is_natural(at), less_than(at, size)) for at, size in unknown))


def _position(entry: Any, size: Expr) -> Expr:
    """An index as counted from the start of its axis. One that is certain to be negative counts from the end.

    `bx * 64 - 1` is the halo before a block even when the grid has a single block, so it is left as it is.
    """
    at = to_index(entry)
    is_halo = any(var.lo == var.hi and (stride_of(at, var) or ZERO).lo > 0 for var in at.variables)
    return at + size if at.hi < 0 and not is_halo else at


_FROM_THE_END = "A negative bound counts from the end of the axis."
_MAX_ELEMENTS = 1 << 56  # so that an offset in bits still fits in an index


@dataclass(frozen=True, slots=True)
class TensorType:
    """The annotation of a tensor parameter."""

    shape: tuple[Expr, ...]
    dtype: DType
    layout: Any = None
    strides: tuple[Expr, ...] | None = None

    def __repr__(self) -> str:
        return "<a T.Tensor annotation>"

    @classmethod
    def of(cls, shape: Any, dtype: Any, layout: Any = None) -> TensorType:
        return cls(to_shape(shape), to_dtype(dtype), layout)

    @property
    def steps(self) -> tuple[Expr, ...]:
        """Its strides, whether they were given or not."""
        return self.strides or tuple(product(self.shape[at + 1 :]) for at in range(len(self.shape)))

    def with_strides(self, strides: Any) -> TensorType:
        """Strides that are those of dense rows are dropped."""
        listed = strides if isinstance(strides, (tuple, list)) else (strides,)
        steps = tuple(to_index(stride, "A stride") for stride in listed)
        if len(steps) != len(self.shape):
            message = f"The shape {shape_text(self.shape)} needs one stride for each axis, not {shape_text(steps)}."
            raise CompileError(message, hint="Strides count elements, as torch's `stride()` gives them.")
        if any(step.hi < 0 or step.lo > _MAX_ELEMENTS or not step.is_pure for step in steps):
            message = f"The strides {shape_text(steps)} must lie from 0 to 2^56, and not be read from memory."
            raise CompileError(message, hint="Use constants or T.symbolic sizes.")
        if self.dtype.bits == 4 and steps and (steps[-1] is not ONE or any((as_int(n) or 0) % 2 for n in steps[:-1])):
            message = f"Two {self.dtype} values share a byte, so the strides cannot be {shape_text(steps)}."
            raise CompileError(message, hint="Make the last stride 1, and the others even.")
        return self if steps == self.steps else dataclasses.replace(self, strides=steps)


def to_shape(shape: Any) -> tuple[Expr, ...]:
    sizes = tuple(to_index(size, "A size") for size in (shape if isinstance(shape, (tuple, list)) else (shape,)))
    if any(size.hi < 0 for size in sizes):
        raise CompileError(f"The shape {shape_text(sizes)} has a negative size.", hint="Check how it is worked out.")
    if (count := math.prod(max(size.lo, 1) for size in sizes)) > _MAX_ELEMENTS:
        hint = "Check how it is worked out."
        raise CompileError(f"The shape {shape_text(sizes)} has {count} elements, which no memory holds.", hint=hint)
    if not all(size.is_pure for size in sizes):
        hint = "Use constants or T.symbolic sizes, and slice the part that is in use."
        raise CompileError(f"The shape {shape_text(sizes)} cannot depend on memory or on a T.alloc_var.", hint=hint)
    return sizes


def shape_text(shape: Sequence[Expr | int]) -> str:
    sizes = (size.args[0] if isinstance(size, Op) and size.name == "cast" else size for size in shape)  # as written
    return f"({', '.join(map(str, sizes))}{',' if len(shape) == 1 else ''})"


def to_region(value: Any, what: str) -> Region:
    """The region that an operand names; that of an element has no dimensions."""
    if isinstance(value, Tile):
        return value.region
    if isinstance(value, Element):
        return value.corner
    raise CompileError(f"{what} must be a buffer or a part of one, not {describe(value)}.")


def to_buffer(value: Any, what: str) -> Buffer:
    if not (
        isinstance(value, Tile)
        and ((value.is_whole and value.buffer.is_pointed_to) or value.region == value.buffer.whole())
    ):
        raise CompileError(f"{what} must be a whole buffer, not {describe(value)}.")
    return value.buffer
