"""Views, and the operators that only make or move elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from tilewright.backend.expressions import FLOATS, nodes_of
from tilewright.backend.indices import Affine, Dynamic, ceildiv, identity, is_dynamic
from tilewright.backend.rules.table import axes, rule
from tilewright.backend.tasks import Tasks, Unsupported
from tilewright.backend.values import Value, replaced, where

_MOST_CHOSEN = 4  # parts of a concatenation that each point chooses among


@rule("view _unsafe_view", is_view=True)
def view(tasks: Tasks, x: Value, shape: Sequence[int]) -> Value:
    if not isinstance(shape, Sequence):
        raise Unsupported("it takes a tensor's bytes for another type")
    known = math.prod(size for size in shape if size != -1)
    return tasks.reshape(x, [x.size // known if size == -1 else size for size in shape])


@rule("alias detach lift_fresh", is_view=True)
def alias(tasks: Tasks, x: Value) -> Value:
    return x


@rule("clone lift_fresh_copy")
def clone(tasks: Tasks, x: Value, **layout: Any) -> Value:
    return x


@rule("permute", is_view=True)
def permute(tasks: Tasks, x: Value, dims: Sequence[int]) -> Value:
    return x.permuted(axes(dims, x.rank))


@rule("expand", is_view=True)
def expand(tasks: Tasks, x: Value, shape: Sequence[int], implicit: bool = False) -> Value:
    return tasks.broadcast(x, [x.shape[dim - len(shape)] if size == -1 else size for dim, size in enumerate(shape)])


@rule("unsqueeze", is_view=True)
def unsqueeze(tasks: Tasks, x: Value, dim: int) -> Value:
    dim %= x.rank + 1
    return x.split((*x.shape[:dim], 1, *x.shape[dim:]))


@rule("squeeze", is_view=True)
def squeeze(tasks: Tasks, x: Value, dims: int | Sequence[int] | None = None) -> Value:
    named = [] if dims is not None and dims in ([], ()) else axes(dims, x.rank)
    return x.split([size for dim, size in enumerate(x.shape) if size != 1 or dim not in named])


def _range(size: int, start: int | None, end: int | None, step: int) -> tuple[int, int]:
    """The first position of a slice, and its length."""
    first, stop = (min(max(at + size if at < 0 else at, 0), size) for at in (start or 0, size if end is None else end))
    length = max(ceildiv(stop - first, step), 0)
    return first, Dynamic(length) if is_dynamic(stop) or is_dynamic(first) else length


@rule("slice", is_view=True)
def slice_(
    tasks: Tasks, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    return x.sliced(dim % x.rank, *_range(x.shape[dim], start, end, step), step)


@rule("select", is_view=True)
def select(tasks: Tasks, x: Value, dim: int, at: int) -> Value:
    dim %= x.rank
    return x.sliced(dim, at + x.shape[dim] if at < 0 else at, 1).split(replaced(x.shape, dim))


@rule("split_with_sizes", is_view=True)
def split_with_sizes(tasks: Tasks, x: Value, sizes: Sequence[int], dim: int = 0) -> list[Value]:
    return [
        x.sliced(dim % x.rank, start, size)
        for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    ]


@rule("diagonal", is_view=True)
def diagonal(tasks: Tasks, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    starts = {dim1 % x.rank: max(-offset, 0), dim2 % x.rank: max(offset, 0)}
    others = [dim for dim in range(x.rank) if dim not in starts]
    shape = [*(x.shape[dim] for dim in others), max(min(x.shape[dim] - start for dim, start in starts.items()), 0)]
    places = (others.index(dim) if dim in others else len(others) for dim in range(x.rank))
    return x.at([Affine.along(place, len(shape), 1, starts.get(dim, 0)) for dim, place in enumerate(places)], shape)


@rule("unfold", is_view=True)
def unfold(tasks: Tasks, x: Value, dim: int, size: int, step: int) -> Value:
    if not x.rank:
        return x.expanded([size])
    dim, coordinates = dim % x.rank, identity(x.rank + 1)
    coordinates[dim] = coordinates[dim] * step + coordinates[-1]
    return x.at(coordinates[:-1], (*replaced(x.shape, dim, (x.shape[dim] - size) // step + 1), size))


@rule("flip")
def flip(tasks: Tasks, x: Value, dims: Sequence[int]) -> Value:
    flipped = axes(dims, x.rank) if dims else []
    steps = ((-1, size - 1) if dim in flipped else (1, 0) for dim, size in enumerate(x.shape))
    coordinates = [Affine.along(dim, x.rank, *step) for dim, step in enumerate(steps)]
    return x.guarded(flipped).at(coordinates, x.shape)


@rule("repeat")
def repeat(tasks: Tasks, x: Value, counts: Sequence[int]) -> Value:
    shape = (1,) * (len(counts) - x.rank) + x.shape
    pairs = x.split([each for size in shape for each in (1, size)])
    repeated = tasks.broadcast(pairs, [each for pair in zip(counts, shape, strict=True) for each in pair])
    return tasks.reshape(repeated, [count * size for count, size in zip(counts, shape, strict=True)])


def paddable(tasks: Tasks, x: Value) -> Value:
    """Outside its shape an index that is read from memory means nothing, and must not be checked."""
    return tasks.stored(x) if any(node.op == "checked" for node in nodes_of([x.node])) else x


def placed(tasks: Tasks, x: Value, starts: Sequence[int], shape: Sequence[int], fill: Any = None) -> Value:
    """`x` within a larger shape, from those positions on."""
    coordinates = [Affine.along(dim, x.rank, 1, -start) for dim, start in enumerate(starts)]
    return paddable(tasks, x).padded_at(coordinates, shape, fill)


@rule("constant_pad_nd")
def constant_pad_nd(tasks: Tasks, x: Value, pad: Sequence[int], value: Any = 0) -> Value:
    before, after = ([*[0] * (x.rank - len(pad) // 2), *pad[side::2][::-1]] for side in (0, 1))
    return placed(tasks, x, before, [sum(sizes) for sizes in zip(before, x.shape, after, strict=True)], value)


@rule("cat")
def cat(tasks: Tasks, tensors: Sequence[Value], dim: int = 0) -> Value:
    parts = [x.to(tasks.dtype) for x in tensors if x.shape != (0,)] or [tensors[0].to(tasks.dtype)]
    dim %= parts[0].rank
    shape = replaced(parts[0].shape, dim, sum(x.shape[dim] for x in parts))
    parts = [x for x in parts if x.size] or [Value.full(shape, 0, tasks.dtype)]
    starts = list(itertools.accumulate((x.shape[dim] for x in parts), initial=0))
    if len(parts) > _MOST_CHOSEN:
        whole = Value.of(tasks.allocate(shape, tasks.dtype, parts[0].order))
        for x, start in zip(parts, starts, strict=False):
            tasks.store(whole.sliced(dim, start, x.shape[dim]).memory, x)
        return whole
    wide = [
        placed(tasks, x, Affine.along(dim, x.rank, start).steps, shape) for x, start in zip(parts, starts, strict=False)
    ]
    result = wide[0]
    for x, start in zip(wide[1:], starts[1:], strict=False):
        goes_on = result.node.op == x.node.op == "index" and _are_equal(
            result.sliced(dim, 0, start), x.sliced(dim, 0, start)
        )
        result = x if goes_on else where(Value.position(shape, dim) < start, result, x)
    return result


def _are_equal(a: Value, b: Value) -> bool:
    """Of two positions. While masks stay linear in those, attention can see that they are causal."""
    return a.node.at == b.node.at


def spread(tasks: Tasks, x: Value, dim: int, step: int) -> Value:
    """With `step - 1` zeros after each element along an axis."""
    if step == 1:
        return x
    pairs = replaced(x.shape, dim, x.shape[dim], step)
    wide = where(Value.position(pairs, dim + 1).eq(0), x.split(replaced(pairs, dim + 1, 1)), 0)
    return tasks.reshape(wide.to(x.dtype), replaced(x.shape, dim, x.shape[dim] * step))


@rule("slice_scatter")
def slice_scatter(
    tasks: Tasks, x: Value, src: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    dim %= x.rank
    first, length = _range(x.shape[dim], start, end, step)
    src = src.to(x.dtype).expanded(replaced(x.shape, dim, length))
    if length in (0, x.shape[dim]):
        return src if length else x
    position = Value.position(x.shape, dim) - first
    inside = (position >= 0) & (position < length * step)
    inside &= (position % step).eq(0) if step > 1 else True
    return where(
        inside, placed(tasks, spread(tasks, src, dim, step), Affine.along(dim, x.rank, first).steps, x.shape), x
    )


@rule("select_scatter")
def select_scatter(tasks: Tasks, x: Value, src: Value, dim: int, at: int) -> Value:
    dim %= x.rank
    chosen = Value.position(x.shape, dim).eq(at + x.shape[dim] if at < 0 else at)
    return where(chosen, unsqueeze(tasks, src.to(x.dtype), dim), x)


@rule("diagonal_scatter")
def diagonal_scatter(tasks: Tasks, x: Value, src: Value, *which: int) -> Value:
    whole = Value.of(tasks.copied(x))
    tasks.store(diagonal(tasks, whole, *which).memory, src)
    return whole


@rule("copy")
def copy(tasks: Tasks, x: Value, src: Value, non_blocking: bool = False) -> Value:
    return src.rounded().to(x.dtype).rounded().expanded(x.shape)


@rule("copy_")
def copy_in_place(tasks: Tasks, x: Value, src: Value, non_blocking: bool = False) -> Value:
    """A graph ends with one of these for each input that it changes."""
    is_own = src.view and src.view.storage is x.memory.storage
    tasks.store(x.memory, (Value.of(tasks.copied(src)) if is_own else src).expanded(x.shape))
    return x


@rule("full")
def full(tasks: Tasks, shape: Sequence[int], number: Any, **layout: Any) -> Value:
    return Value.full(shape, number, tasks.dtype).rounded()


@rule("full_like fill")
def full_like(tasks: Tasks, x: Value, number: Any, **layout: Any) -> Value:
    return copy(tasks, x, number) if isinstance(number, Value) else full(tasks, x.shape, number)


@rule("scalar_tensor")
def scalar_tensor(tasks: Tasks, number: Any, **layout: Any) -> Value:
    return full(tasks, (), number)


@rule("empty empty_strided empty_permuted _efficientzerotensor")
def empty(tasks: Tasks, shape: Sequence[int], *strides: Any, **layout: Any) -> Value:
    return Value.full(shape, 0, tasks.dtype)


@rule("new_empty_strided")
def new_empty(tasks: Tasks, x: Value, shape: Sequence[int], *strides: Any, **layout: Any) -> Value:
    return empty(tasks, shape)


@rule("arange")
def arange(tasks: Tasks, *numbers: Any, **layout: Any) -> Value:
    start, end, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    if tasks.dtype == "int64":
        start, end, step = (number if isinstance(number, int) else int(number) for number in (start, end, step))
    count = max(math.ceil((end - start) / step), 0)
    position = Value.position([Dynamic(count) if any(map(is_dynamic, numbers)) else count], 0)
    if isinstance(start, int) and isinstance(step, int):
        return (position * step + start).to(tasks.dtype).rounded()
    result = (position.to("float32") * step + start).to(tasks.dtype)
    return result.rounded() if tasks.dtype in FLOATS else result


@rule("prims::iota")
def iota(tasks: Tasks, length: int, *, start: int, step: int, **layout: Any) -> Value:
    return (Value.position([length], 0) * step + start).to(tasks.dtype)


@rule("sym_size")
def sym_size(tasks: Tasks, x: Value, dim: int) -> int:
    return x.shape[dim]


@rule("sym_numel")
def sym_numel(tasks: Tasks, x: Value) -> int:
    return x.size
