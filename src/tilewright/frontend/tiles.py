"""Buffers, their regions and their elements as the user's code sees them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.errors import CompileError, hinting, warn
from tilewright.frontend.builder import current, emit
from tilewright.frontend.scalars import Scalar, ScalarType, convert, describe, from_index, to_dtype, to_index, to_int
from tilewright.ir.algebra import ZERO, ceildiv, load, maximum
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Expr, Load, Op
from tilewright.ir.stmt import Store


class Element(Scalar):
    """`buffer[i, j]`: a number in arithmetic, and the corner of a tile where an operation wants a tile."""

    __slots__ = ("place",)

    def __init__(self, place: Load, value: Expr | None = None) -> None:
        """It is read where it is used, unless its `value` has been read already."""
        super().__init__(place if value is None else value)
        self.place = place


class Tile:
    """A buffer, or a region of one. `named` is false until a fresh allocation has been assigned to a name."""

    __slots__ = ("is_whole", "named", "region")

    def __init__(self, region: Region, *, is_whole: bool = False, named: bool = True) -> None:
        self.region, self.is_whole, self.named = region, is_whole, named

    @classmethod
    def of(cls, buffer: Buffer, *, named: bool = True) -> Tile:
        return cls(buffer.whole(), is_whole=True, named=named)

    @property
    def buffer(self) -> Buffer:
        return self.region.buffer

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
        return Tile(region) if region.kept else Element(load(self.buffer, region.starts))

    def __setitem__(self, subscript: Any, value: Any) -> None:
        target = self[subscript]
        if isinstance(target, Tile):
            raise CompileError("A slice cannot be assigned to.", hint="Use T.copy, T.fill or a T.Parallel loop.")
        with hinting(f"An element of `{self}` holds one {self.dtype}."):
            emit(Store(self.buffer, target.place.indices, convert(value, self.buffer.dtype)))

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
            start = to_index(entry)
            self._check(at, start, start + 1, old.extent)
            return Axis(old.start + start * old.step)
        start = ZERO if entry.start is None else to_index(entry.start)
        stop = old.extent if entry.stop is None else to_index(entry.stop)
        step = 1 if entry.step is None else to_int(entry.step, "A slice's step")
        if step < 1:
            raise CompileError(f"A slice's step must be positive, not {step}.", hint="Reverse in a T.Parallel loop.")
        if (stop - start).hi < 0:
            raise CompileError(f"The slice {start}:{stop} of `{self}` ends before it starts.", hint=_NO_NEGATIVES)
        extent = maximum(ceildiv(stop - start, step), 0)
        self._check(at, start, start + (extent - 1) * step + 1, old.extent)
        return Axis(old.start + start * old.step, extent, old.step * step)

    def _check(self, at: int, start: Expr, stop: Expr, size: Expr) -> None:
        """Refuse what is outside on every run. Accesses stop at the end of a tensor, so there it only warns."""
        if start.hi < 0 and not start.variables:
            raise CompileError(f"The index {start} of `{self}` is negative.", hint=_NO_NEGATIVES)
        if self.buffer.space is not Space.GM and (stop - size).lo > 0:
            raise CompileError(
                f"Axis {at} of `{self}` has {size} elements, but this reaches element {stop - 1}.",
                hint=f"Its indices run from 0 to {size - 1}. Stay within them, or allocate a larger tile.",
            )
        if self.buffer.space is Space.GM and not start.variables and start.lo >= size.hi > 0 and stop is not start:
            message = f"Axis {at} of `{self}` has {size} elements, so at {start} it reads as 0 and is not written."
            warn(message, current().span)


_NO_NEGATIVES = "Indices do not count from the end."
_MAX_ELEMENTS = 1 << 56  # so that an offset in bits still fits in an index


@dataclass(frozen=True, slots=True)
class TensorType:
    """The annotation of a tensor parameter."""

    shape: tuple[Expr, ...]
    dtype: DType
    layout: Any = None

    def __repr__(self) -> str:
        return "<a T.Tensor annotation>"

    @classmethod
    def of(cls, shape: Any, dtype: Any, layout: Any = None) -> TensorType:
        return cls(to_shape(shape), to_dtype(dtype), layout)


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
        return Region(value.place.buffer, tuple(map(Axis, value.place.indices)))
    raise CompileError(f"{what} must be a buffer or a part of one, not {describe(value)}.")


def to_buffer(value: Any, what: str) -> Buffer:
    if not (isinstance(value, Tile) and value.region == value.buffer.whole()):
        raise CompileError(f"{what} must be a whole buffer, not {describe(value)}.")
    return value.buffer
