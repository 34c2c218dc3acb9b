"""Tensors and tiles, the regions and elements that subscripts give, and variables."""

import threading
from dataclasses import dataclass

import numpy as np

from oracle import dtypes, points, scalars
from oracle.scalars import Number, Undecided, cast, subscript

GLOBAL, CUBE, VECTOR = "global memory", "the Cube core", "a Vector core"
_COMBINERS = {"add": np.add, "max": np.maximum, "min": np.minimum}
atomically = threading.RLock()


@dataclass(frozen=True)
class Result:
    """A tensor after the run. A right kernel leaves each element within `error` of `values`."""

    values: np.ndarray
    error: np.ndarray | float


class Storage:
    """Bytes, and an error bound for each element once an inexact value has been stored."""

    def __init__(self, raw):
        self.raw, self.errors = raw, None


class Buffer:
    """A dense row-major array that lies in some storage. Views share the storage."""

    def __init__(self, shape, dtype, home, storage, offset=0):
        self.shape, self.dtype, self.home = tuple(map(int, shape)), dtype, home
        self.place_at(storage, offset)

    def place_at(self, storage, offset):
        self.storage, self.offset = storage, offset
        self.data = np.ndarray(self.shape, dtypes.numpy_type(self.dtype), storage.raw, offset)

    def errors(self, create=False):
        with atomically:
            if self.storage.errors is None and create:
                self.storage.errors = np.zeros(self.storage.raw.size // self.data.itemsize)
        if (errors := self.storage.errors) is None:
            return None
        if errors.size * self.data.itemsize != self.storage.raw.size:
            raise Undecided("inexact values are viewed as another type")
        return errors[self.offset // self.data.itemsize :][: self.data.size].reshape(self.shape)

    def whole(self):
        return Region(self, tuple(Axis(0, size) for size in self.shape))

    def __getitem__(self, key):
        entries = self._entries(key)
        if any(isinstance(entry, Axis) for entry in entries):
            return Region(self, tuple(it if isinstance(it, Axis) else Axis(it, 1, is_kept=False) for it in entries))
        return Element(self, entries).get()

    def __setitem__(self, key, value):
        Element(self, self._entries(key)).set(value)

    def _entries(self, key):
        key = key if isinstance(key, tuple) else (key,)
        return tuple(self._entry(entry, size) for entry, size in zip(key, self.shape, strict=True))

    def _entry(self, entry, size):
        def position(index):  # only a Python number is certain to be negative
            return index + size if type(index) is int and index < 0 else subscript(index)

        if not isinstance(entry, slice):
            return position(entry)
        start = 0 if entry.start is None else position(entry.start)
        stop = size if entry.stop is None else position(entry.stop)
        stop = stop if self.home == GLOBAL else min(stop, size)
        step = entry.step or 1
        return Axis(start, len(range(start, stop, step)), step)


@dataclass(frozen=True)
class Axis:
    start: int
    extent: int
    step: int = 1
    is_kept: bool = True  # False for an axis that is only indexed

    def inside(self, size):
        """The part that lies in a buffer's axis of that size: as a slice of the buffer, and of this axis."""
        first = min(max(-(self.start // self.step), 0), self.extent)
        last = max(min(len(range(self.start, size, self.step)), self.extent), first)
        begin = max(self.start + first * self.step, 0)
        return slice(begin, begin + (last - first) * self.step, self.step), slice(first, last)


@dataclass(frozen=True)
class Region:
    """A box of a buffer. Whatever lies outside the buffer reads as padding and is not written."""

    buffer: Buffer
    axes: tuple

    @property
    def shape(self):
        return tuple(axis.extent for axis in self.axes if axis.is_kept)

    @property
    def dtype(self):
        return self.buffer.dtype

    def limited(self, shape):
        """The leading corner of at most that shape."""
        sizes = iter(shape)
        axes = (Axis(it.start, min(it.extent, next(sizes)), it.step) if it.is_kept else it for it in self.axes)
        return Region(self.buffer, tuple(axes))

    def _parts(self):
        pairs = [axis.inside(size) for axis, size in zip(self.axes, self.buffer.shape, strict=True)]
        return tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs), [it.extent for it in self.axes]

    def read(self):
        outer, inner, extents = self._parts()

        def taken(array):
            box = np.zeros(extents, array.dtype)
            box[inner] = array[outer]
            return box.reshape(self.shape)

        errors = self.buffer.errors()
        return Number(taken(self.buffer.data), self.dtype, None if errors is None else taken(errors))

    def inside(self):
        """Which of the region's elements exist."""
        _, inner, extents = self._parts()
        box = np.zeros(extents, bool)
        box[inner] = True
        return Number(box.reshape(self.shape), "bool")

    def write(self, value):
        """`value` is one number, or an array that broadcasts to the region's shape."""
        outer, inner, extents = self._parts()
        value = cast(value, self.dtype)
        self.buffer.data[outer] = np.broadcast_to(value.value, self.shape).reshape(extents)[inner]
        if (errors := self.buffer.errors(create=value.error is not None)) is not None:
            errors[outer] = np.broadcast_to(scalars.error_of(value), self.shape).reshape(extents)[inner]


@dataclass(frozen=True, eq=False)
class Element:
    """One element at each point. Where an operation wants a tile, it is the tile's corner."""

    buffer: Buffer
    indices: tuple

    def box(self, shape):
        """The region of that shape which starts here, laid on the last axes."""
        shape = shape[max(len(shape) - len(self.indices), 0) :]
        extents = [None] * (len(self.indices) - len(shape)) + list(shape)
        axes = (
            Axis(at, 1, 1, False) if n is None else Axis(at, n) for at, n in zip(self.indices, extents, strict=True)
        )
        return Region(self.buffer, tuple(axes))

    def _located(self):
        """The position in row-major order, and whether it lies in the buffer."""
        position, is_inside = 0, True
        for index, size in zip(self.indices, self.buffer.shape, strict=True):
            position, is_inside = position * size + index, is_inside & (index >= 0) & (index < size)
        return position, is_inside

    def get(self):
        position, is_inside = self._located()

        def taken(array):
            flat, zero = array.reshape(-1), np.zeros((), array.dtype)
            if type(is_inside) is bool:
                return flat[position] if is_inside else zero
            return np.where(is_inside, flat.take(position, mode="clip"), zero)

        errors = self.buffer.errors()
        return Number(taken(self.buffer.data), self.buffer.dtype, None if errors is None else taken(errors), place=self)

    def _written(self):
        """The positions that the active points write, and a function that picks those points' values from an array."""
        position, is_inside = self._located()
        active = np.broadcast_to(is_inside if points.mask() is None else is_inside & points.mask(), points.shape())

        def picked(array):
            return np.broadcast_to(array, active.shape)[active]

        return picked(position), picked

    def set(self, value):
        positions, picked = self._written()
        if (update := self._as_update(value)) and len(np.unique(positions)) < len(positions):
            self.combine(*update)
            return
        value = cast(value, self.buffer.dtype)
        self.buffer.data.reshape(-1)[positions] = picked(value.value)
        if (errors := self.buffer.errors(create=value.error is not None)) is not None:
            errors.reshape(-1)[positions] = picked(scalars.error_of(value))

    def _as_update(self, value):
        """The operation and the operand, if the value is this very element combined with something."""
        name, operands = getattr(value, "origin", None) or (None, ())
        place = getattr(operands[0], "place", None) if name in _COMBINERS else None
        if isinstance(place, Element) and place.buffer is self.buffer:
            return (name, operands[1]) if all(map(np.array_equal, place.indices, self.indices)) else None
        return None

    def combine(self, name, operand):
        """Every point updates its element in turn, so that none is lost where several share one."""
        positions, picked = self._written()
        operand = cast(operand, self.buffer.dtype)
        if operand.error is not None or self.buffer.errors() is not None:
            raise Undecided("inexact values are combined from many points")
        with atomically:
            _COMBINERS[name].at(self.buffer.data.reshape(-1), positions, picked(operand.value))


class Variable:
    """What `T.alloc_var` makes. Inside `T.Parallel` each point has its own."""

    def __init__(self, dtype, init=0):
        self._held = cast(init, dtype)

    def get(self):
        return Number(self._held.value, self._held.dtype, self._held.error, place=self)

    def set(self, value):
        self._held = cast(points.rebound(cast(value, self._held.dtype), self.get), self._held.dtype)


def region(operand, corner_shape=None):
    """An operation's operand as a region. An element is the corner of a box of the given shape."""
    if isinstance(operand, Number):
        return operand.place.box(corner_shape)
    return operand.whole() if isinstance(operand, Buffer) else operand
