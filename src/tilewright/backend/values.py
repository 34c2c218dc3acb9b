"""Tensors that have not been computed: a shape, and the expression for an element. A view only changes its indices."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.backend.expressions import (
    HALVES,
    Access,
    Node,
    View,
    cast,
    constant,
    index,
    moved,
    nodes_of,
    operation,
    positions_in,
    rewritten,
    working_type,
)
from tilewright.backend.indices import Affine, Shape, identity, is_dynamic, reshaping


def _forward(op: str) -> Callable[..., Value]:
    return lambda *operands: apply(op, *operands)


def _backward(op: str) -> Callable[..., Value]:
    return lambda a, b: apply(op, b, a)


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """`node` has the working type of `dtype`, so 16-bit floats are rounded only by a cast or a store."""

    shape: Shape
    dtype: str
    node: Node

    __add__, __radd__, __sub__, __rsub__ = _forward("add"), _backward("add"), _forward("sub"), _backward("sub")
    __mul__, __rmul__, __truediv__, __rtruediv__ = _forward("mul"), _backward("mul"), _forward("div"), _backward("div")
    __lt__, __le__, __gt__, __ge__ = _forward("lt"), _forward("le"), _backward("lt"), _backward("le")
    __and__, __or__, __invert__, __neg__ = _forward("And"), _forward("Or"), _forward("Not"), _forward("neg")
    __floordiv__, __mod__, eq, ne = _forward("floordiv"), _forward("floormod"), _forward("eq"), _forward("ne")

    @staticmethod
    def of(view: View) -> Value:
        steps = tuple(0 if size == 1 else stride for size, stride in zip(view.shape, view.strides, strict=True))
        dtype = view.storage.dtype
        load = Node("load", dtype, at=Affine(steps, view.offset), data=Access(view.storage))
        return Value(view.shape, dtype, cast(load, working_type(dtype)))

    @staticmethod
    def full(shape: Sequence[int], number: Any, dtype: str) -> Value:
        return Value(tuple(shape), dtype, constant(number, working_type(dtype), len(shape)))

    @staticmethod
    def position(shape: Sequence[int], at: Affine | int) -> Value:
        """A linear position, or the coordinate along one axis."""
        at = at if isinstance(at, Affine) else Affine.along(at, len(shape))
        return Value(tuple(shape), "int64", index(at.at(identity(len(shape)), tuple(shape))))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def view(self) -> View | None:
        """Where the elements lie, if they are in memory."""
        node = cast(self.node, self.dtype)
        if node.op != "load" or node.args:
            return None
        return View(node.data.storage, self.shape, node.address.steps, node.address.offset)

    @property
    def memory(self) -> View:
        """The same, for a value that is known to be in memory."""
        view = self.view
        assert view
        return view

    @property
    def order(self) -> list[int]:
        """The axes from the outermost, as the largest tensor that it reads has them."""
        loads = [node.address for node in nodes_of([self.node]) if node.op == "load" and not node.args]
        lying = max((at.dims for at in loads), key=len, default=[])
        following = iter(lying)
        return [next(following) if dim in lying else dim for dim in range(self.rank)]

    @property
    def core(self) -> Value:
        """With one element along each axis along which it is only broadcast."""
        used = {dim for at in positions_in([self.node]) for dim in at.dims}
        return Value(
            tuple(size if dim in used else min(size, 1) for dim, size in enumerate(self.shape)), self.dtype, self.node
        )

    def to(self, dtype: str) -> Value:
        """In another type, without rounding to 16 bits."""
        return Value(self.shape, dtype, cast(self.node, working_type(dtype)))

    def rounded(self) -> Value:
        """With just the values that memory would hold."""
        return (
            dataclasses.replace(self, node=cast(cast(self.node, self.dtype), "float32"))
            if self.dtype in HALVES
            else self
        )

    def at(self, coordinates: Sequence[Affine], shape: Sequence[int]) -> Value:
        """The elements at these coordinates, each a position in the new shape that stays within its axis."""
        return Value(tuple(shape), self.dtype, moved([self.node], coordinates, tuple(shape))[0])

    def padded_at(self, coordinates: Sequence[Affine], shape: Sequence[int], fill: Any) -> Value:
        """The same for coordinates that may leave their axes. There the result is `fill`, or with None anything."""
        shape, inside, leaving = tuple(shape), Value.full(shape, True, "bool"), []
        if not self.size:
            return Value.full(shape, fill or 0, self.dtype)
        for dim, at in enumerate(coordinates):
            (least, most), position = at.bounds(shape), Value.position(shape, at)
            leaving += [dim] * (least < 0 or most >= self.shape[dim])
            inside &= position >= 0 if least < 0 else True
            inside &= position < self.shape[dim] if most >= self.shape[dim] else True

        result = self.guarded(leaving).at(coordinates, shape)
        reads_fill = repr(fill) in ("0", "0.0") and self.view and all(self.view.strides[dim] for dim in leaving)
        if fill is None or not leaving or (reads_fill and not is_dynamic(fill)):
            return result
        return where(inside, result, Value.full((), fill, self.dtype).rounded()).to(self.dtype)

    def guarded(self, dims: Sequence[int]) -> Value:
        """The same, with loads that give zero where a coordinate leaves one of these axes."""

        def guard(node: Node) -> Node:
            for dim in dims if node.op == "load" else ():
                stride, at = node.address.steps[dim], Affine(replaced(node.address.steps, dim, 0), node.address.offset)
                node = with_index(
                    dataclasses.replace(node, at=at), self.shape[dim], stride, index(Affine.along(dim, self.rank))
                )
            return node

        return dataclasses.replace(self, node=rewritten([self.node], guard)[0])

    def permuted(self, dims: Sequence[int]) -> Value:
        coordinates = [Affine.along(list(dims).index(dim), self.rank) for dim in range(self.rank)]
        return self.at(coordinates, [self.shape[dim] for dim in dims])

    def last(self, dim: int) -> Value:
        """With that axis and the last one exchanged."""
        dims = list(range(self.rank))
        dims[dim], dims[-1] = dims[-1], dims[dim]
        return self.permuted(dims)

    def expanded(self, shape: Sequence[int]) -> Value:
        if tuple(shape) == self.shape:
            return self
        new = len(shape) - self.rank
        dims = (None if size == 1 else new + dim for dim, size in enumerate(self.shape))
        return self.at([Affine.along(dim, len(shape)) for dim in dims], shape)

    def sliced(self, dim: int, start: int, size: int, step: int = 1) -> Value:
        coordinates = identity(self.rank)
        coordinates[dim] = Affine.along(dim, self.rank, step, start)
        return self.at(coordinates, replaced(self.shape, dim, size))

    def reshaped(self, shape: Sequence[int]) -> Value | None:
        """None if the elements must first be stored in order."""
        if not self.size:
            return Value.full(shape, 0, self.dtype)
        coordinates = reshaping(self.shape, tuple(shape), positions_in([self.node]))
        return None if coordinates is None else self.at(coordinates, shape)

    def split(self, shape: Sequence[int]) -> Value:
        """A reshape that only cuts axes, or adds and drops those of one element."""
        result = self.reshaped(shape)
        assert result
        return result


def replaced(shape: Sequence[int], dim: int, *sizes: int) -> Shape:
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def with_index(load: Node, size: int, stride: int, position: Node) -> Node:
    """A load that also goes to a position along one more axis."""
    access = load.data._replace(axes=((size, stride), *load.data.axes))
    return (
        dataclasses.replace(load, args=(position, *load.args), data=access)
        if stride or position.op == "checked"
        else load
    )


def broadcast_shape(operands: Sequence[Any]) -> Shape:
    shapes = [operand.shape for operand in operands if isinstance(operand, Value)]
    columns = ([shape[-at] for shape in shapes if len(shape) >= at] for at in range(max(map(len, shapes)), 0, -1))
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)


def _node(operand: Any, shape: Shape, dtype: str) -> Node:
    return operand.expanded(shape).node if isinstance(operand, Value) else constant(operand, dtype, len(shape))


def apply(op: str, *operands: Any) -> Value:
    """An element-wise operation on values of one working type, and numbers."""
    shape, dtype = broadcast_shape(operands), next(it.node.dtype for it in operands if isinstance(it, Value))
    node = operation(op, *(_node(operand, shape, dtype) for operand in operands))
    return Value(shape, node.dtype, node)


def where(condition: Value, a: Any, b: Any) -> Value:
    shape, dtype = broadcast_shape([condition, a, b]), next(it.node.dtype for it in (a, b) if isinstance(it, Value))
    nodes = (_node(operand, shape, dtype) for operand in (condition, a, b))
    return Value(shape, dtype, operation("if_then_else", *nodes))
