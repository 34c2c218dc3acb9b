"""Reductions, scans and sorts."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from tilewright.backend.expressions import FLOATS
from tilewright.backend.indices import is_dynamic
from tilewright.backend.rules.indexing import scatter
from tilewright.backend.rules.pointwise import common_type, converted, is_nan
from tilewright.backend.rules.table import axes, axis, rule
from tilewright.backend.tasks import Tasks
from tilewright.backend.values import Value, apply, where
from tilewright.ops.kernels import scans, topk

Dims = int | Sequence[int] | None
_BEYOND = 2**31 - 1  # any position


def _shaped(result: Value, dims: Sequence[int], keepdim: bool) -> Value:
    return result if keepdim else result.split([size for dim, size in enumerate(result.shape) if dim not in dims])


def _reduce(kind: str, tasks: Tasks, x: Value, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    dims = axes(dim, x.rank)
    if (kind, x.dtype) == ("sum", "bool") and x.size < _BEYOND and tasks.dtype == "int64":
        return _shaped(tasks.reduce(kind, x.to("int32"), dims), dims, keepdim)  # which the vector unit can count
    return _shaped(tasks.reduce(kind, converted(x, tasks.dtype), dims), dims, keepdim)


for _kind in ("sum", "prod", "amax", "amin"):
    rule(_kind)(functools.partial(_reduce, _kind))


@rule("any")
def any_(tasks: Tasks, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    dims = [] if dim in ([], ()) else axes(dim, x.rank)
    return _shaped(tasks.reduce("amax", x.to("bool").to("float32"), dims) > 0, dims, keepdim)


def _mean(tasks: Tasks, x: Value, dims: Sequence[int]) -> Value:
    return tasks.reduce("sum", x, dims) / math.prod(x.shape[dim] for dim in dims)


@rule("mean")
def mean(tasks: Tasks, x: Value, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    dims = axes(dim, x.rank)
    return _shaped(_mean(tasks, converted(x, tasks.dtype), dims), dims, keepdim)


@rule("var_mean")
def var_mean(
    tasks: Tasks, x: Value, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    dims, x = axes(dim, x.rank), tasks.kept(x, 2)
    centre, count = _mean(tasks, x, dims), math.prod(x.shape[dim] for dim in dims)
    lost = 1 if correction is None else correction
    freedom = apply("max", Value.full((), count, "float32") - lost, 0)
    deviation = x - centre
    return _shaped(tasks.reduce("sum", deviation * deviation, dims) / freedom, dims, keepdim), _shaped(
        centre, dims, keepdim
    )


@rule("var prims::var")
def var(tasks: Tasks, x: Value, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Value:
    return var_mean(tasks, x, dim, correction=correction, keepdim=keepdim)[0]


def _exponentials(tasks: Tasks, x: Value, dim: int) -> tuple[Value, Value, Value]:
    """Each row less its maximum, the exponentials of that, and their sum."""
    x, dims = tasks.kept(x, 2), axes(dim, x.rank)
    shifted = x - tasks.reduce("amax", x, dims)
    powers = apply("exp", shifted)
    return shifted, powers, tasks.reduce("sum", powers, dims)


@rule("_softmax")
def softmax(tasks: Tasks, x: Value, dim: int, half_to_float: bool) -> Value:
    _, powers, total = _exponentials(tasks, x, dim)
    return powers * (1 / total)  # the total is at least 1


@rule("_log_softmax")
def log_softmax(tasks: Tasks, x: Value, dim: int, half_to_float: bool) -> Value:
    shifted, _, total = _exponentials(tasks, x, dim)
    return shifted - apply("log", total)


def first_extreme(tasks: Tasks, kind: str, x: Value, dims: Sequence[int], position: Value) -> tuple[Value, Value]:
    """The extreme along those axes, and the least `position` at which it stands. NaN is the most extreme."""
    x = x.to("int32") if x.dtype == "bool" else x.rounded()
    best = tasks.reduce(kind, x, dims)
    return best, tasks.reduce("amin", where(x.eq(best) | is_nan(x), position.to("int32"), _BEYOND), dims)


def _extreme(kind: str, tasks: Tasks, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _reduce(kind, tasks, x)
    x, dims = tasks.kept(x, 2), axes(dim, x.rank)
    found = first_extreme(tasks, kind, x, dims, Value.position(x.shape, axis(dim, x.rank)))
    return tuple(_shaped(each, dims, keepdim) for each in found)


def _arg_extreme(kind: str, tasks: Tasks, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    if dim is None:
        return _extreme(kind, tasks, tasks.reshape(x, [x.size]), 0)[1].split((1,) * x.rank * keepdim)
    return _extreme(kind, tasks, x, dim, keepdim)[1]


for _name in ("max", "min"):
    rule(_name)(functools.partial(_extreme, f"a{_name}"))
    rule(f"arg{_name}")(functools.partial(_arg_extreme, f"a{_name}"))


def _scan(tasks: Tasks, kind: str, x: Value, dim: int, result: str) -> Value:
    dim = axis(dim, x.rank)
    if not x.rank or x.shape[dim] == 1:
        return x.to(result)
    before, length, after = math.prod(x.shape[:dim]), x.shape[dim], math.prod(x.shape[dim + 1 :])
    shape = (before, length) if after == 1 else (before, length, after)
    target = tasks.allocate(shape, result)
    source = tasks.dense(Value.of(tasks.dense(x)).split(shape))
    is_long = after == 1 and length > 1024 and not is_dynamic(length)
    tasks.call(scans.scan, (x.dtype, result, kind, after == 1, is_long), [target], target, source)
    return Value.of(target).split(x.shape)


@rule("cumsum")
def cumsum(tasks: Tasks, x: Value, dim: int, dtype: Any = None) -> Value:
    if x.node.op == "const" and x.dtype not in FLOATS:
        return (Value.position(x.shape, axis(dim, x.rank)) + 1) * int(x.node.data)
    if x.dtype == "bool" and tasks.dtype == "int64" and x.size < _BEYOND:
        return _scan(tasks, "sum", x.to("int32"), dim, "int32")
    return _scan(tasks, "sum", converted(x, tasks.dtype), dim, tasks.dtype)


def _running_extreme(kind: str, tasks: Tasks, x: Value, dim: int) -> tuple[Value, Value]:
    x = tasks.stored(x.to("int32") if x.dtype == "bool" else x)
    best = _scan(tasks, kind, x, dim, x.dtype)
    position = Value.position(x.shape, axis(dim, x.rank)).to("int32")
    return best, _scan(tasks, "max", where(x.eq(best) | is_nan(x), position, 0), dim, "int32")


for _name in ("max", "min"):
    rule(f"cum{_name}")(functools.partial(_running_extreme, _name))


def _pairs(x: Value) -> tuple[Value, Value, Value]:
    """With one more axis: each element of a row, every element of that row, and whether the latter comes earlier."""
    shape = (*x.shape, x.shape[-1])
    own, other = x.split((*x.shape, 1)), x.split((*x.shape[:-1], 1, x.shape[-1]))
    return own, other.expanded(shape), Value.position(shape, x.rank) < Value.position(shape, x.rank - 1)


@rule("cumprod")
def cumprod(tasks: Tasks, x: Value, dim: int, dtype: Any = None) -> Value:
    """The tile language has no running product, so each result is a product of its own."""
    if not x.rank:
        return x
    rows = tasks.stored(converted(x, tasks.dtype)).last(dim)
    _, other, is_earlier = _pairs(rows)
    return (tasks.reduce("prod", where(is_earlier, other, 1), [x.rank]).split(rows.shape) * rows).last(dim)


@rule("topk")
def top(
    tasks: Tasks, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, Value]:
    if not x.rank:
        return x, Value.full((), 0, "int64")
    rows = x.last(dim)
    if x.dtype in ("int32", "int64"):
        values, indices = (each.sliced(x.rank - 1, 0, k) for each in _sorted_by_counting(tasks, rows, largest))
        return values.last(dim), indices.last(dim)
    keys = Value.of(tasks.dense(rows if x.dtype in FLOATS else rows.to("float32")))
    count, length = math.prod(rows.shape[:-1]), rows.shape[-1]
    results = tasks.allocate((count, k), keys.dtype), tasks.allocate((count, k), "int64")
    settings = topk.settings(keys.dtype, largest, *(_BEYOND if is_dynamic(size) else size for size in (k, length)))
    tasks.call(topk.topk, settings, results, *results, keys.split((count, length)).view)
    values, indices = (Value.of(view).split((*rows.shape[:-1], k)).last(dim) for view in results)
    return values, indices


def _sorted_by_counting(tasks: Tasks, rows: Value, descending: bool) -> tuple[Value, Value]:
    """The chip sorts only floats, which hold no wide integer. So each element counts those that go before it."""
    rows, last = tasks.stored(rows), rows.rank - 1
    # The vector unit compares 32 bits at a time. The lower word counts as unsigned.
    words = [apply("bitwise_xor", rows.to("int32"), -(2**31)), apply("shift_right", rows, 32).to("int32")]
    precedes = _pairs(rows)[2]
    for word in words if rows.dtype == "int64" else [rows]:
        own, other, _ = _pairs(tasks.stored(word))
        precedes = (other > own if descending else other < own) | (other.eq(own) & precedes)
    places = tasks.reduce("sum", precedes.to("int32"), [rows.rank]).split(rows.shape)
    blank = Value.full(rows.shape, 0, rows.dtype)
    return scatter(tasks, blank, last, places, rows), scatter(
        tasks, blank.to("int64"), last, places, Value.position(rows.shape, last)
    )


@rule("sort")
def sort(
    tasks: Tasks, x: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Value, Value]:
    return top(tasks, x, x.shape[dim] if x.rank else 1, dim, descending)


@rule("searchsorted")
def searchsorted(
    tasks: Tasks,
    bounds: Value,
    x: Any,
    *,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
    **result: Any,
) -> Value:
    """Counts the bounds that lie before each value, in whatever order they stand."""
    dtype = common_type(bounds, x)
    x, bounds = tasks.stored(converted(x, dtype)), tasks.stored(converted(bounds, dtype))
    own, others = x.split((*x.shape, 1)), bounds.split((*bounds.shape[:-1], *[1] * (bounds.rank > 1), bounds.shape[-1]))
    is_before = (others <= own if right or side == "right" else others < own) | is_nan(own)
    return tasks.reduce("sum", is_before.to("int32"), [x.rank]).split(x.shape)


@rule("bucketize")
def bucketize(tasks: Tasks, x: Any, bounds: Value, **options: Any) -> Value:
    return searchsorted(tasks, bounds, x, **options)


@rule("histc")
def histc(tasks: Tasks, x: Value, bins: int = 100, min: float = 0, max: float = 0) -> Value:
    flat = tasks.stored(tasks.reshape(x, [x.size])).to("float32")
    least, most = Value.full((), min, "float32"), Value.full((), max, "float32")
    if min == max and x.size:
        least, most = tasks.reduce("amin", flat, [0]), tasks.reduce("amax", flat, [0])
    least, most = where(least.eq(most), least - 1, least), where(least.eq(most), most + 1, most)
    place = apply("min", apply("floor", (flat - least) * bins / (most - least)), bins - 1)
    counts = place.eq(Value.position((bins, 1), 0).to("float32")) & (flat >= least) & (flat <= most)
    return tasks.reduce("sum", counts.to("float32"), [1]).split([bins])
