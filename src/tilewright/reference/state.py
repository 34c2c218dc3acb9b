"""What one core holds while it runs: its variables and its view of memory, and the value of an expression there."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright.errors import KernelError
from tilewright.ir import formats
from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.dtypes import BOOL, INDEX
from tilewright.ir.expr import Const, Expr, Load, Op, Sum, Var
from tilewright.reference.arithmetic import compute, numpy_type

_POISON = 0xFF  # a NaN in every float type
_ON_INDICES: dict[str, Callable[[int, int], Any]] = {
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "floormod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le")},
}


class Memory:
    """The tiles of one core, made on first use. Tiles pinned in UB share bytes as their addresses say."""

    def __init__(self, pinned_bytes: int = 0) -> None:
        self.bytes: dict[Buffer, np.ndarray] = {}
        self._pinned = np.full(pinned_bytes, _POISON, np.uint8)

    def allocate(self, root: Buffer, shape: Sequence[int]) -> None:
        self.bytes[root] = np.full(math.prod(shape) * numpy_type(root.dtype).itemsize, _POISON, np.uint8)

    def of(self, root: Buffer) -> np.ndarray:
        if root not in self.bytes:
            size = math.prod(root.dims) * numpy_type(root.dtype).itemsize
            if root.space is Space.UB and root.address is not None and root.dtype.bits >= 8:
                self.bytes[root] = self._pinned[root.address : root.address + size]
            else:
                self.allocate(root, root.dims)
        return self.bytes[root]


@dataclass(slots=True)
class State:
    """`values` holds Python numbers for indices, and NumPy scalars otherwise. In a parallel loop it holds arrays."""

    values: dict[Var, Any]
    tensors: Memory
    cube: Memory
    ub: Memory
    arrays: dict[Buffer, np.ndarray] = field(default_factory=dict)

    def array(self, buffer: Buffer) -> np.ndarray:
        if buffer not in self.arrays:
            root, dtype = buffer.root, numpy_type(buffer.dtype)
            memory = {Space.GM: self.tensors, Space.UB: self.ub}.get(root.space, self.cube)
            shape = self.integers(buffer.shape)
            if buffer.is_pointed_to:
                self.arrays[buffer] = _at_every_address(
                    memory.of(root).view(dtype), shape[1:], self.integers(buffer.steps)
                )
            else:
                self.arrays[buffer] = memory.of(root)[: math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
        return self.arrays[buffer]

    def integers(self, exprs: Sequence[Expr]) -> list[int]:
        return [int(self.value(expr)) for expr in exprs]

    def inside(self, region: Region, shape: Sequence[int]) -> list[range]:
        """The positions, along each dimension of a window at the region's corner, that are not outside a tensor."""
        if region.buffer.space is not Space.GM:
            return list(map(range, shape))
        extents, ranges = iter(shape), []
        for axis, size in zip(region.axes, self.array(region.buffer).shape, strict=True):
            start = int(self.value(axis.start))
            if axis is region.axes[0]:
                _check_address(region.buffer, start, size)
            if axis.extent is not None:
                first, stop = (math.ceil((edge - start) / axis.step) for edge in (0, size))
                ranges.append(range(max(first, 0), min(stop, next(extents))))
            elif not 0 <= start < size:
                return [range(0)] * len(shape)
        return ranges

    def view(self, region: Region, part: Sequence[range] | None = None) -> np.ndarray:
        """The elements of a region, or those at the given positions along each dimension from its corner."""
        array = self.array(region.buffer)
        part = list(map(range, self.integers(region.shape))) if part is None else part
        if not all(part):
            return np.empty(list(map(len, part)), array.dtype)
        positions, slices, starts = iter(part), [], self.integers(region.starts)
        for axis, start, size in zip(region.axes, starts, array.shape, strict=True):
            along = range(1) if axis.extent is None else next(positions)
            first, last = start + along[0] * axis.step, start + along[-1] * axis.step
            if first < 0 or last >= size:
                raise out_of_bounds(region.buffer, f"a region of {tuple(map(len, part))} at {tuple(starts)}", array)
            slices.append(slice(first, last + 1, axis.step))
        return array[tuple(slices)].reshape(list(map(len, part)))

    def run(self, region: Region) -> np.ndarray:
        """The elements from the corner of a region to the end of its buffer."""
        array, starts = self.array(region.buffer), self.integers(region.starts)
        return array.reshape(-1)[_position(starts, array.shape) :]

    def value(self, expr: Expr, mask: Any = True, known: dict[Expr, Any] | None = None) -> Any:
        """The value at the points where `mask` holds; elsewhere it is arbitrary, and nothing is a fault."""
        if type(expr) is Var:
            return self.values[expr]
        if type(expr) is Const:
            if expr.dtype.is_narrow_float:
                return formats.encode(expr.value, expr.dtype)[()]
            return expr.value if expr.dtype in (INDEX, BOOL) else numpy_type(expr.dtype).type(expr.value)
        known = {} if known is None else known
        if expr not in known:
            known[expr] = self._compound(expr, mask, known)
        return known[expr]

    def _compound(self, expr: Expr, mask: Any, known: dict[Expr, Any]) -> Any:
        match expr:
            case Sum(terms, constant):
                return sum((self.value(term, mask, known) * scale for term, scale in terms), constant)
            case Load(buffer, indices):
                return self._load(buffer, [self.value(at, mask, known) for at in indices], mask)
            case Op("select" | "and" | "or" as name, (first, *rest)):
                condition = self.value(first, mask, known)
                arms = {"select": rest, "and": (rest[0], first), "or": (first, rest[0])}[name]
                if np.ndim(condition) == 0:
                    return self.value(arms[0 if condition else 1], mask, known)
                masks = (mask & condition, mask & ~condition)
                a, b = (self.value(x, m, dict(known) if x.loads else known) for x, m in zip(arms, masks, strict=True))
                return np.where(condition, a, b)
        assert isinstance(expr, Op)
        args = [self.value(arg, mask, known) for arg in expr.args]
        if expr.name in _ON_INDICES and type(args[0]) is int and type(args[1]) is int:
            return _ON_INDICES[expr.name](*args)
        result = compute(expr.name, args, expr.args[0].dtype, expr.dtype)
        return int(result) if expr.dtype is INDEX and np.ndim(result) == 0 else result

    def _load(self, buffer: Buffer, indices: list[Any], mask: Any) -> Any:
        array = self.array(buffer)
        if (window := _as_window(array, indices)) is not None:
            return window.copy()[()]
        position, inside = self._locate(buffer, indices, mask)
        found = _flat(array)[np.where(inside, position, 0)] if array.size else array.dtype.type(0)
        return np.where(inside, found, array.dtype.type(0))[()]

    def store(self, buffer: Buffer, indices: list[Any], value: Any, mask: Any = True) -> None:
        """As on the device, an element outside a tensor is not written, and reads as 0."""
        array = self.array(buffer)
        window = _as_window(array, indices)
        if window is not None and window.shape == np.broadcast_shapes(window.shape, np.shape(value), np.shape(mask)):
            np.copyto(window, value, where=mask, casting="unsafe")
            return
        position, inside = self._locate(buffer, indices, mask)
        position, value, inside = np.broadcast_arrays(position, value, inside & mask)
        _flat(array)[position[inside]] = value[inside]

    def _locate(self, buffer: Buffer, indices: list[Any], mask: Any) -> tuple[Any, Any]:
        array = self.array(buffer)
        position = np.asarray(_position(indices, array.shape))
        inside = (position >= 0) & (position < array.size)
        if buffer.space is Space.GM:
            _check_address(buffer, np.where(mask, indices[0], 0), len(array))
            for at, size in zip(indices, array.shape, strict=True):
                inside = inside & (at >= 0) & (at < size)
        elif np.any(outside := ~inside & mask):
            raise out_of_bounds(buffer, f"element {np.broadcast_to(position, outside.shape)[outside][0]}", array)
        return position, inside


def _at_every_address(memory: np.ndarray, shape: Sequence[int], steps: Sequence[int]) -> np.ndarray:
    """A tensor of that shape starting at each element of the memory, as far as there is room for one."""
    last = sum(max(size - 1, 0) * step for size, step in zip(shape, steps[1:], strict=True))
    strides = [step * memory.itemsize for step in steps]
    return np.lib.stride_tricks.as_strided(memory, (len(memory) - last, *shape), strides)


def _check_address(buffer: Buffer, address: Any, limit: int) -> None:
    if buffer.is_pointed_to and np.any(address >= limit):
        raise KernelError("out-of-bounds", f"the address of `{buffer.name}` is in no known array")


def _flat(array: np.ndarray) -> Any:
    """The elements in row-major order, without a copy."""
    return array.reshape(-1) if array.flags.c_contiguous else array.flat


def _position(indices: Sequence[Any], shape: Sequence[int]) -> Any:
    position = 0
    for at, size in zip(indices, shape, strict=True):
        position = position * size + at
    return position


def _as_window(array: np.ndarray, indices: list[Any]) -> np.ndarray | None:
    """The elements as a view, if each index is fixed or counts up along its own axis of the loop, in order."""
    slices, shape, last = [], [1] * max(map(np.ndim, indices), default=0), -1
    for at, size in zip(indices, array.shape, strict=True):
        first, length = int(np.ravel(at)[0]), np.size(at)
        if length > 1:
            axis = int(np.argmax(at.shape)) + len(shape) - at.ndim
            if max(at.shape) != length or axis <= last or np.any(np.diff(at.ravel()) != 1):
                return None
            shape[last := axis] = length
        if not 0 <= first <= size - length:
            return None
        slices.append(slice(first, first + length))
    return array[tuple(slices)].reshape(shape) if slices else array


def out_of_bounds(buffer: Buffer, what: str, array: np.ndarray) -> KernelError:
    return KernelError("out-of-bounds", f"{what} is outside `{buffer.name}`, whose shape is {array.shape}")
