"""Reads and writes at positions that are data."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from tilewright.backend.expressions import FLOATS, Node, cast, nodes_of, working_type
from tilewright.backend.indices import Affine, Shape
from tilewright.backend.rules.pointwise import converted
from tilewright.backend.rules.table import axis, rule
from tilewright.backend.tasks import Tasks, Unsupported, neutral
from tilewright.backend.values import Value, apply, broadcast_shape, replaced, where, with_index

_WIDE_ROW = 64  # elements, from which the rows of a scatter are shared among cores
_INDEXED = "the number of its elements depends on data"

Coordinate = int | Value  # an axis of the result, or an index of the result's shape


def element(
    tasks: Tasks, x: Value, coordinates: Sequence[Coordinate], shape: Shape, *, checks: bool = True, wraps: bool = False
) -> Value:
    """`x` at these coordinates. With `wraps`, a negative one counts from the end."""
    linear, others = [], {}
    for dim, given in enumerate(coordinates):
        at = Affine.along(given, len(shape)) if isinstance(given, int) else given.node.at
        if isinstance(given, Value) and not (given.node.op == "index" and _lies_within(given, x.shape[dim])):
            others[dim], at = given, None
        linear.append(at or Affine.along(None, len(shape)))
    if not others or not math.prod(shape):
        return x.at(linear, shape)
    x = tasks.stored(x)
    strides, load = x.memory.strides, cast(x.at(linear, shape).node, x.dtype)
    for dim, given in others.items():
        size = x.shape[dim]
        position = (where(given < 0, given + size, given) if wraps else given).node
        position = Node("checked", position.dtype, (position,), data=size) if checks else position
        load = with_index(load, size, strides[dim], position)
    return Value(shape, x.dtype, cast(load, working_type(x.dtype)))


def _lies_within(position: Value, size: int) -> bool:
    least, most = position.node.address.bounds(position.shape)
    return least >= 0 and most < size and min(position.node.address.steps, default=0) >= 0


def _index(tasks: Tasks, index: Value) -> Value:
    """An index that is itself gathered is stored first."""
    return tasks.stored(index) if any(node.op == "load" and node.args for node in nodes_of([index.node])) else index


def _advanced(tasks: Tasks, x: Value, indices: Sequence[Value | None]) -> tuple[list[Coordinate], Shape]:
    """The coordinates and the shape of `x[indices]`."""
    given = {dim: _index(tasks, index) for dim, index in enumerate(indices) if index is not None}
    if any(index.dtype in ("bool", "uint8") for index in given.values()):
        raise Unsupported(_INDEXED)
    common, others = broadcast_shape(list(given.values())), [dim for dim in range(x.rank) if dim not in given]
    before = min(given) if max(given) - min(given) < len(given) else 0
    shape = (*(x.shape[dim] for dim in others[:before]), *common, *(x.shape[dim] for dim in others[before:]))
    trailing = (1,) * (len(others) - before)
    coordinates: dict[int, Coordinate] = {dim: at + len(common) * (at >= before) for at, dim in enumerate(others)}
    coordinates |= {dim: index.split((*index.shape, *trailing)).expanded(shape) for dim, index in given.items()}
    return [coordinates[dim] for dim in range(x.rank)], shape


@rule("index")
def index(tasks: Tasks, x: Value, indices: Sequence[Value | None]) -> Value:
    return element(tasks, x, *_advanced(tasks, x, indices), wraps=True)


@rule("_unsafe_index")
def unsafe_index(tasks: Tasks, x: Value, indices: Sequence[Value | None]) -> Value:
    return element(tasks, x, *_advanced(tasks, x, indices), checks=False, wraps=True)


@rule("embedding")
def embedding(tasks: Tasks, weight: Value, ids: Value, *training: Any) -> Value:
    return element(tasks, weight, *_advanced(tasks, weight, [ids]))


@rule("index_select")
def index_select(tasks: Tasks, x: Value, dim: int, ids: Value) -> Value:
    if not x.rank:
        return x
    return element(tasks, x, *_advanced(tasks, x, [*[None] * (dim % x.rank), ids.split([ids.size])]))


def _along(tasks: Tasks, dim: int, ids: Value) -> tuple[list[Coordinate], Shape]:
    ids = _index(tasks, _with_an_axis(ids))
    return [ids if each == axis(dim, ids.rank) else each for each in range(ids.rank)], ids.shape


def _with_an_axis(x: Value) -> Value:
    return x if x.rank else x.split([1])


@rule("gather")
def gather(tasks: Tasks, x: Value, dim: int, ids: Value, sparse_grad: bool = False) -> Value:
    if not ids.size:
        return Value.full(ids.shape, 0, x.dtype)
    return element(tasks, _with_an_axis(x), *_along(tasks, dim, ids)).split(ids.shape)


def _scattered(
    tasks: Tasks, x: Value, coordinates: Sequence[Coordinate], source: Value, combine: str | None, **options: bool
) -> Value:
    """A copy of `x`, with the source stored or combined at these coordinates."""
    dtype = x.dtype if not combine else "float32" if x.dtype in FLOATS else "int64" if x.dtype == "int64" else "int32"
    result = Value.of(tasks.copied(x.rounded().to(dtype), range(x.rank)))
    if source.size:
        place = cast(element(tasks, result, coordinates, source.shape, **options).node, dtype)
        # Points that differ only along these axes may name one element.
        # Unless whole rows move, one core takes them in order.
        open_axes = [size > 1 and not place.address.steps[dim] for dim, size in enumerate(source.shape)]
        is_wide = (
            source.rank
            and place.address.steps[-1] == 1
            and source.shape[-1] >= _WIDE_ROW
            and all(source.rank - 1 not in node.at.dims for node in nodes_of(place.args) if node.at)
        )
        is_serial = not combine and not is_wide
        tasks.scatter(place, converted(source, x.dtype), tuple(is_serial and it for it in open_axes), combine)
    return result.to(x.dtype)


@rule("index_put _unsafe_index_put")
def index_put(
    tasks: Tasks, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    given = [(dim, it) for dim, it in enumerate(indices) if it is not None]
    if len(given) == 1 and given[0][1].dtype in ("bool", "uint8"):
        dim, mask = given[0]
        after = x.rank - dim - mask.rank
        if math.prod(values.shape[: max(values.rank - after, 0)]) != 1:
            raise Unsupported(_INDEXED)
        source = converted(values, x.dtype).split(values.shape[max(values.rank - after, 0) :])
        source = apply("Or" if x.dtype == "bool" else "add", x, source) if accumulate else source
        return where(mask.to("bool").split((*mask.shape, *[1] * after)), source, x)
    coordinates, shape = _advanced(tasks, _with_an_axis(x), indices)
    source = values.split(values.shape[max(values.rank - len(shape), 0) :]).expanded(shape)
    return _scattered(tasks, _with_an_axis(x), coordinates, source, "add" if accumulate else None, wraps=True).split(
        x.shape
    )


@rule("scatter")
def scatter(tasks: Tasks, x: Value, dim: int, ids: Value, source: Any, *, reduce: str | None = None) -> Value:
    if reduce == "multiply":
        raise Unsupported("the chip has no atomic product")
    if not ids.size:
        return x
    coordinates, shape = _along(tasks, dim, ids)
    if isinstance(source, Value):
        source = element(tasks, _with_an_axis(source), range(len(shape)), shape)
    elif not reduce and shape == replaced(
        x.shape, axis(dim, x.rank), 1
    ):  # one element of each row, as in a one-hot code
        position = Node("checked", ids.node.dtype, (ids.node,), data=x.shape[dim])
        chosen = (
            Value.position(x.shape, axis(dim, x.rank))
            .to("int32")
            .eq(dataclasses.replace(ids, node=position).to("int32"))
        )
        return where(chosen, Value.full((), source, x.dtype), x)
    else:
        source = Value.full(shape, source, x.dtype)
    return _scattered(tasks, _with_an_axis(x), coordinates, source, reduce).split(x.shape)


@rule("scatter_add")
def scatter_add(tasks: Tasks, x: Value, dim: int, ids: Value, source: Value) -> Value:
    return scatter(tasks, x, dim, ids, source, reduce="add")


@rule("scatter_reduce")
def scatter_reduce(
    tasks: Tasks, x: Value, dim: int, ids: Value, source: Value, reduce: str, *, include_self: bool = True
) -> Value:
    combine = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "max", "amin": "min"}[reduce]
    x = x.to("float32" if x.dtype in FLOATS else "int64" if x.dtype == "int64" else "int32")
    start = x if include_self else Value.full(x.shape, neutral(reduce.replace("mean", "sum"), x.dtype), x.dtype)
    result = scatter(tasks, start, dim, ids, source, reduce=combine)
    counts = scatter(tasks, Value.full(x.shape, int(include_self), "int32"), dim, ids, 1, reduce="add")
    if reduce == "mean":
        result = apply("div" if x.dtype in FLOATS else "floordiv", result, apply("max", counts, 1).to(x.dtype))
    return result if include_self else where(counts > 0, result, x)
