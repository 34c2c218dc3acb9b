"""Memories, the buffers in them, and rectangular parts of buffers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from tilewright.errors import Span
from tilewright.ir.algebra import ZERO, flatten, index, less, product, select
from tilewright.ir.dtypes import FLOAT8_E8M0, UINT8, DType
from tilewright.ir.expr import Const, Expr, serial_numbers

BLOCK_BYTES = 32
FRACTAL_ROWS = 16
VALUES_PER_SCALE = 32  # along K, in a block-scaled operand
SPARSE_DEPTH = 64  # values along K that one row of a sparse index stands for
SPARSE_INDEX_BYTES = 8  # in that row, for each of the N


class Core(Enum):
    __hash__ = object.__hash__  # Enum's own is slow, and these are keys in the passes' inner loops

    CUBE = "Cube"
    VECTOR = "Vector"


class Space(Enum):
    """Where a buffer lies. SHARED and FRAGMENT stand until the level is inferred from use."""

    __hash__ = object.__hash__

    GM = "GM"
    UB = "UB"
    L1 = "L1"
    L0A = "L0A"
    L0B = "L0B"
    L0C = "L0C"
    BT = "BT"  # the Cube's bias table
    SHARED = "shared"
    FRAGMENT = "fragment"

    @property
    def core(self) -> Core | None:
        """The kind of core that owns this memory."""
        if self in (Space.GM, Space.SHARED, Space.FRAGMENT):
            return None
        return Core.VECTOR if self is Space.UB else Core.CUBE


@dataclass(frozen=True, slots=True)
class Windows:
    """A square filter that slides over an NHWC image. Each window is one row of a matrix."""

    kernel: int
    stride: int
    dilation: int
    pad: int
    width: int = 0  # of the image, where its buffer's shape does not say so

    def count(self, size: Expr) -> Expr:
        """How many windows there are along an axis of that size."""
        return (size + 2 * self.pad - self.dilation * (self.kernel - 1) - 1) // self.stride + 1


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """A tensor in GM or a tile on chip, equal only to itself. Only GM shapes may be symbolic.

    UB holds dense rows, and so does GM unless there are `strides`. The Cube's memories hold each matrix (the last two
    axes) as whole fractals.
    """

    name: str
    shape: tuple[Expr, ...]
    dtype: DType
    space: Space
    span: Span | None = None
    base: Buffer | None = None  # set on a view: the buffer whose bytes it shares, from the first on
    address: int | None = None  # a byte offset that the user pinned, or that the planner chose
    planned: bool = field(default=False, kw_only=True)  # the address is the planner's
    bypasses_l2: Expr | None = field(default=None, kw_only=True)  # when it does, in terms of the kernel's sizes
    layout: Literal["ND", "zN", "nZ"] | None = None  # asked for by the user; "zN" on GM is a tensor packed ahead
    declared: bool = False  # the user's, rather than made by the compiler
    transient: bool = False  # carries nothing between iterations of any loop that holds all its uses
    versions: int = 1  # copies in rotation; `WithVersions` says which one is meant
    padding: int = 0  # elements at the end of each row that only pad it, and may be overwritten with anything
    strides: tuple[Expr, ...] | None = field(default=None, kw_only=True)  # in elements, and never negative
    # It lies wherever a pointer says: its first subscript is an address, counted in elements. Its root is all of GM.
    is_pointed_to: bool = field(default=False, kw_only=True)
    # Set on a view that is the matrix of its base's windows, which is only read. In L1 the base is some lines of an
    # image, with the padding above and below it in place.
    windows: Windows | None = field(default=None, kw_only=True)
    serial: int = field(default_factory=lambda: next(serial_numbers), init=False)

    @classmethod
    def scratch(cls, name: str, shape: Iterable[int], dtype: DType, space: Space, span: Span | None = None) -> Buffer:
        """A temporary of the compiler's. In GM it is workspace, of which each group of cores has its own."""
        return cls(name, tuple(map(index, shape)), dtype, space, span, transient=True)

    def __repr__(self) -> str:
        return self.name

    @property
    def root(self) -> Buffer:
        """The buffer that owns the bytes."""
        return self if self.base is None else self.base.root

    @property
    def is_workspace(self) -> bool:
        """Whether this is GM of the compiler's own, rather than a parameter."""
        return self.space is Space.GM and self.root.transient

    @property
    def steps(self) -> tuple[Expr, ...]:
        """Elements between neighbours along each axis, in GM or UB. Rows of 4-bit values start on whole bytes."""
        if self.strides is None:
            return tuple(product(self.shape[at + 1 :]) for at in range(len(self.shape)))
        *outer, last = self.strides
        return (*(stride // 2 * 2 for stride in outer), last) if self.dtype.bits == 4 else self.strides

    def position(self, indices: Sequence[Expr]) -> Expr:
        """How many elements after the first one an element lies, in GM or UB."""
        if self.strides is None:
            return flatten(indices, self.shape)
        return sum((at * step for at, step in zip(indices, self.steps, strict=True)), ZERO)

    @property
    def footprint(self) -> Expr:
        """Elements from the first to just past the last, with the gaps between them."""
        count = product(self.shape)
        if self.strides is None:
            return count
        return select(less(0, count), self.position([size - 1 for size in self.shape]) + 1, 0)

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape, which must be constant."""
        dims = tuple([size.value for size in self.shape if isinstance(size, Const)])
        assert len(dims) == len(self.shape), f"{self.name} has a symbolic shape"
        return dims

    @property
    def stored_dims(self) -> tuple[int, ...]:
        """The shape with the padding that its memory needs. A vector in the Cube's memories is a one-row matrix."""
        plain_bytes = self.space in (Space.L0A, Space.L0B) and len(self.shape) == 1 and not self.declared
        if self.space.core is not Core.CUBE or plain_bytes:
            return self.dims
        *batch, rows, columns = (1, *self.dims) if len(self.dims) == 1 else self.dims
        if self.space is Space.BT or self.layout == "ND":  # rows of parameters, which are read 128 bytes at a time
            return (*batch, rows, round_up(columns, max(32, 4 * self.dtype.per_block)))
        if self.dtype is FLOAT8_E8M0:  # block scales, whose fractals are two wide
            return (*batch, round_up(rows, FRACTAL_ROWS), round_up(columns, 2))
        side = FRACTAL_ROWS if self.space is Space.L0C else max(FRACTAL_ROWS, self.dtype.per_block)
        return (*batch, round_up(rows, side), round_up(columns, side))

    @property
    def alignment(self) -> int:
        """What the byte address of each version must be a multiple of."""
        return _ALIGNMENT.get(self.space, BLOCK_BYTES)

    @property
    def version_bytes(self) -> int:
        return round_up(self.dtype.size_bytes(math.prod(self.stored_dims)), self.alignment)

    @property
    def size_bytes(self) -> int:
        return self.version_bytes * self.versions

    def whole(self) -> Region:
        return Region(self, tuple(Axis(ZERO, size) for size in self.shape))


# Tensors behind pointers may be any memory, so they are all views of this one.
ADDRESS_SPACE = Buffer("memory", (index(2**62),), UINT8, Space.GM, is_pointed_to=True)

# Workspace starts on a cache line of L2; Mmad writes L0C only from a multiple of 1024.
_ALIGNMENT = {Space.GM: 512, Space.L0A: 512, Space.L0B: 512, Space.L0C: 1024, Space.BT: 64}


@dataclass(frozen=True, slots=True)
class Axis:
    """`extent` positions from `start`, `step` apart. With no extent it is one position, and not part of the shape."""

    start: Expr
    extent: Expr | None = None
    step: int = 1


@dataclass(frozen=True, slots=True)
class Region:
    """A rectangular part of a buffer, with one entry for each of the buffer's axes. Extents may be run-time values."""

    buffer: Buffer
    axes: tuple[Axis, ...]

    @property
    def kept(self) -> tuple[int, ...]:
        """The buffer's axes that make up the region's shape."""
        return tuple(at for at, axis in enumerate(self.axes) if axis.extent is not None)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.extent for axis in self.axes if axis.extent is not None)

    @property
    def starts(self) -> tuple[Expr, ...]:
        return tuple(axis.start for axis in self.axes)

    def element(self, position: Sequence[Expr]) -> tuple[Expr, ...]:
        """The buffer indices of the element at `position` in the region's shape."""
        offsets = dict(zip(self.kept, position, strict=True))
        return tuple(axis.start + offsets.get(at, ZERO) * axis.step for at, axis in enumerate(self.axes))

    def part(self, dimension: int, start: Expr | int, extent: Expr | int | None, step: int = 1) -> Region:
        """The region cut down along one dimension of its shape; with no extent, that dimension is dropped."""
        at = self.kept[dimension]
        old = self.axes[at]
        new = Axis(old.start + index(start) * old.step, None if extent is None else index(extent), old.step * step)
        return Region(self.buffer, (*self.axes[:at], new, *self.axes[at + 1 :]))


def round_up(value: int, multiple: int) -> int:
    return divide_up(value, multiple) * multiple


def is_on_chip(buffer: Buffer) -> bool:
    return buffer.space is not Space.GM


def divide_up(value: int, divisor: int) -> int:
    return -(-value // divisor)
