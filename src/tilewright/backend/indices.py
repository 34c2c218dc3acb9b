"""Sizes, and positions that are linear in a tensor's coordinates.

A graph is planned for the sizes of one call, so every decision is made on plain numbers. Those that may differ in the
next call are marked, and reach a kernel as arguments. A lost mark costs a build, and never a value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

Shape = tuple[int, ...]


def _keeping_the_mark(name: str) -> Callable[..., Any]:
    def method(self: int, *others: Any) -> Any:
        result = getattr(int, name)(self, *others)
        is_certain = "mul" in name and others == (0,) and type(others[0]) is int
        return Dynamic(result) if type(result) is int and not is_certain else result

    return method


class Dynamic(int):
    """An integer that depends on a symbolic size. So does whatever is computed from it."""

    __slots__ = ()
    __add__, __radd__, __sub__, __rsub__, __mul__, __rmul__, __floordiv__, __rfloordiv__, __mod__, __neg__ = map(
        _keeping_the_mark,
        "__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __floordiv__ __rfloordiv__ __mod__ __neg__".split(),
    )


class DynamicFloat(float):
    """A float that may differ in the next call."""

    __slots__ = ()


def is_dynamic(number: Any) -> bool:
    return isinstance(number, Dynamic | DynamicFloat)


def ceildiv(a: int, b: int) -> int:
    return (a + b - 1) // b


@dataclass(frozen=True, slots=True)
class Affine:
    """`offset`, plus each coordinate times its step."""

    steps: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def along(dim: int | None, rank: int, step: int = 1, offset: int = 0) -> Affine:
        """One coordinate, or with None only the offset."""
        return Affine(tuple(step if each == dim else 0 for each in range(rank)), offset)

    @staticmethod
    def dense(shape: Sequence[int], order: Sequence[int] | None = None) -> Affine:
        """The place in an array whose axes lie in this order, from the outermost. Other axes are ignored."""
        steps, reach = [0] * len(shape), 1
        for dim in reversed(range(len(shape)) if order is None else order):
            if shape[dim] != 1:
                steps[dim], reach = reach, reach * shape[dim]
        return Affine(tuple(steps))

    def __add__(self, other: Affine) -> Affine:
        return Affine(tuple(a + b for a, b in zip(self.steps, other.steps, strict=True)), self.offset + other.offset)

    def __mul__(self, factor: int) -> Affine:
        return Affine(tuple(step * factor for step in self.steps), self.offset * factor)

    @property
    def dims(self) -> list[int]:
        """The axes along which it changes, the one with the longest step first."""
        return sorted((dim for dim, step in enumerate(self.steps) if step), key=lambda dim: -abs(self.steps[dim]))

    def at(self, coordinates: Sequence[Affine], shape: Shape) -> Affine:
        """The same position, where each old coordinate is a position in a new shape."""
        steps, offset = [0] * len(shape), self.offset
        for step, coordinate in zip(self.steps, coordinates, strict=True):
            if step:
                offset += step * coordinate.offset
                for dim, own in enumerate(coordinate.steps):
                    if own and shape[dim] != 1:
                        steps[dim] += step * own
        return Affine(tuple(steps), offset)

    def bounds(self, shape: Shape) -> tuple[int, int]:
        """The least and the greatest value."""
        reaches = [step * (size - 1) for step, size in zip(self.steps, shape, strict=True)]
        return self.offset + sum(min(r, 0) for r in reaches), self.offset + sum(max(r, 0) for r in reaches)


def identity(rank: int) -> list[Affine]:
    return [Affine.along(dim, rank) for dim in range(rank)]


def are_one_axis(outer: int, inner: int, shape: Shape, positions: Iterable[Affine]) -> bool:
    """Whether each position goes on along `outer` just where it ends along `inner`."""
    return all(at.steps[outer] == at.steps[inner] * shape[inner] for at in positions)


def reshaping(old: Shape, new: Shape, positions: Sequence[Affine]) -> list[Affine] | None:
    """Coordinates that take these positions to a new shape, or None if they would not stay linear."""
    coordinates = [Affine.along(None, len(new))] * len(old)
    olds, news = ([dim for dim, size in enumerate(shape) if size != 1] for shape in (old, new))
    while olds:
        ours, theirs = [olds.pop()], [news.pop()]
        while excess := math.prod(old[dim] for dim in ours) - math.prod(new[dim] for dim in theirs):
            if excess > 0:
                theirs.append(news.pop())
            elif are_one_axis(olds[-1], ours[-1], old, positions):
                ours.append(olds.pop())
            else:
                return None
        coordinates[ours[0]] = Affine.dense(new, theirs[::-1])
    return coordinates
