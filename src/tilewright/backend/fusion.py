"""Joining tasks into kernels.

A task joins the kernel that is the last to write anything that it reads, if both can be put on one shape such that it
reads just what that kernel stores at the same point. It then takes the value itself, and the store may be dropped.
That makes a norm of its reductions and the work around them, and an epilogue of what follows a product.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from tilewright.backend.expressions import REDUCTIONS, Node, Storage, moved, nodes_of, numbered, positions_in, rewritten
from tilewright.backend.indices import Affine, Shape, are_one_axis, reshaping
from tilewright.backend.nodes import module_of
from tilewright.backend.tasks import Call, Loops, Origin, needed

_MOST_NODES, _MOST_TENSORS = 160, 14
_MOST_EPILOGUE_TENSORS = 8
_MOST_TOGETHER = 3  # kernels in one launch
_SIBLINGS = 3  # how many kernels back a task looks for one that reads the same tensor


def fuse(tasks: Sequence[Loops | Call], results: Iterable[Storage], *, across_nodes: bool) -> list[list[Loops | Call]]:
    """The kernels of each launch."""
    results = list(results)
    kernels: list[Loops | Call] = []
    writers: dict[Storage, int] = {}
    for task in needed(tasks, results):
        place = len(kernels)
        if isinstance(task, Loops):
            task = simplified(task)
            first = max((writers[it] for it in (*task.reads, *task.writes) if it in writers), default=-1)
            for at in (first, *range(max(first + 1, place - _SIBLINGS), place)):
                host = (
                    kernels[at] if at >= 0 and (across_nodes or kernels[at].origin.chief is task.origin.chief) else None
                )
                if isinstance(host, Loops) and (joined := _joined(host, task)):
                    place, task = at, joined
                    break
        kernels[place : place + 1] = [task]
        writers |= {storage: max(place, writers.get(storage, 0)) for storage in task.writes}
    kernels = [simplified(it) if isinstance(it, Loops) else it for it in needed(kernels, results)]
    return _launches(kernels) if across_nodes else [[kernel] for kernel in kernels]


def _launches(tasks: Sequence[Loops | Call]) -> list[list[Loops | Call]]:
    """Neighbours on the Vector cores share a launch if they are independent, and are in one module."""
    launches: list[list[Loops | Call]] = []
    for task in tasks:
        together = [*launches[-1], task] if launches else []
        written = [storage for each in together for storage in set(each.writes)]
        is_apart = len(set(written)) == len(written) and not any(set(each.reads) & set(written) for each in together)
        is_alike = all(map(_is_vector_work, together)) and len({module_of(each.origin.chief) for each in together}) == 1
        if is_apart and is_alike and len(together) <= _MOST_TOGETHER:
            launches[-1] = together
        else:
            launches.append([task])
    return launches


def _is_vector_work(task: Loops | Call) -> bool:
    return isinstance(task, Loops) and not any(node.op in ("product", "checked") for node in nodes_of(task.stores))


def _on(loops: Loops, coordinates: Sequence[Affine], shape: Shape) -> Loops:
    inner = {dim for at, is_reduced in zip(coordinates, loops.reduced, strict=True) if is_reduced for dim in at.dims}
    reduced = tuple(dim in inner for dim in range(len(shape)))
    return Loops(shape, reduced, tuple(moved(loops.stores, coordinates, shape)), loops.origin)


def _with_axes(loops: Loops, dims: Sequence[int], shape: Shape | None = None) -> Loops:
    coordinates = [Affine.along(dims.index(dim) if dim in dims else None, len(dims)) for dim in range(len(loops.shape))]
    return _on(loops, coordinates, tuple((shape or loops.shape)[dim] for dim in dims))


def simplified(loops: Loops) -> Loops:
    """With as few axes as can be, in the order of the fullest access."""
    positions, shape = positions_in(loops.stores), list(loops.shape)
    fullest = max((at.dims for at in positions), key=len, default=[])
    dims = [dim for dim, size in enumerate(shape) if size != 1]
    dims.sort(key=lambda dim: fullest.index(dim) if dim in fullest else -1)
    for outer, inner in itertools.product(list(dims), dims[::-1]):
        is_alike = outer != inner and {outer, inner} <= {*dims} and loops.reduced[outer] == loops.reduced[inner]
        if is_alike and are_one_axis(outer, inner, tuple(shape), positions):
            shape[inner] *= shape[outer]
            dims.remove(outer)
            return simplified(_with_axes(loops, dims, tuple(shape)))
    return _with_axes(loops, dims)


def _joined(host: Loops, task: Loops) -> Loops | None:
    ours, theirs = nodes_of(host.stores), nodes_of(task.stores)
    scatters = any(len(it.args) > 1 or it.data.combine for it in (*host.stores, *task.stores))
    if scatters or any(node.op == "product" for node in theirs) or not set(host.writes).isdisjoint(task.writes):
        return None
    is_epilogue = any(node.op == "product" for node in ours)
    if is_epilogue and (any(task.reduced) or any(map(_is_slow, theirs))):
        return None
    for own, other in _anchors(host, task):
        if (pair := _aligned(host, own, task, other)) and (joined := _forwarded(*pair)):
            joined = simplified(joined)
            if _fits(joined):
                return joined
    return None


def _is_slow(node: Node) -> bool:
    return (node.op == "load" and bool(node.args)) or (node.dtype == "int64" and node.op != "index")


def _anchors(host: Loops, task: Loops) -> Iterator[tuple[Affine, Affine]]:
    """Addresses in the two of one tensor: one that the host writes, or else a large one that both read."""
    loads = [node for node in nodes_of(task.stores) if node.op == "load" and not node.args]
    written = [(it.address, load.address) for it in host.stores for load in loads if it.data == load.data]
    yield from sorted(written, key=lambda pair: -len(pair[1].dims))[:1]
    if not written and any(host.reduced) and any(task.reduced):
        shared = [
            node for node in nodes_of(host.stores) if node.op == "load" and len(node.address.dims) == len(host.shape)
        ]
        yield from ((it.address, load.address) for it in shared for load in loads if it.data == load.data)


def _aligned(host: Loops, own: Affine, task: Loops, other: Affine) -> tuple[Loops, Loops] | None:
    """Both on one shape, with their axes matched in the order of those addresses."""
    host, task = (
        _with_axes(loops, [*at.dims, *(dim for dim in range(len(loops.shape)) if dim not in at.dims)])
        for loops, at in ((host, own), (task, other))
    )
    extra = tuple(size for size, is_reduced in zip(host.shape, host.reduced, strict=True) if is_reduced)
    if extra and math.prod(task.shape) * math.prod(extra) == math.prod(host.shape) and not any(task.reduced):
        if host.reduced[: len(own.dims)] != (False,) * len(own.dims):
            return None
        rank = len(task.shape) + len(extra)  # the task has one point for each of the host's results
        task = _on(task, [Affine.along(dim, rank) for dim in range(len(task.shape))], (*task.shape, *extra))
    if (shape := _common_shape(host.shape, task.shape)) is None:
        return None
    host, task = (_on(loops, reshaping(loops.shape, shape, []) or [], shape) for loops in (host, task))
    return None if any(host.reduced) and any(task.reduced) and host.reduced != task.reduced else (host, task)


def _common_shape(a: Shape, b: Shape) -> Shape | None:
    """The shape that both come to by cutting axes."""
    left, right, shape = list(a), list(b), []
    while left and right:
        shape.append(size := min(left[-1], right[-1]))
        for sizes in (left, right):
            if sizes[-1] % size:
                return None
            sizes[-1:] = [] if sizes[-1] == size else [sizes[-1] // size]
    return None if left or right else tuple(shape[::-1])


def _forwarded(host: Loops, task: Loops) -> Loops | None:
    """One kernel, if the task reads nothing of the host's but what is stored at the same point."""
    values = {(store.data, store.at): store.args[-1] for store in host.stores}
    stores = rewritten(task.stores, lambda node: values.get((node.data, node.at), node) if node.op == "load" else node)
    reduced = host.reduced if any(host.reduced) else task.reduced
    chief = task.origin.chief if reduced != host.reduced else host.origin.chief
    joined = Loops(host.shape, reduced, (*host.stores, *stores), Origin(chief, host.origin.nodes | task.origin.nodes))
    return joined if set(host.writes).isdisjoint(dataclasses.replace(joined, stores=tuple(stores)).reads) else None


def _fits(loops: Loops) -> bool:
    numbers, keys = numbered(loops.stores)
    nodes = list({number: node for node, number in numbers.items()}.values())
    loads = sum(node.op == "load" for node in nodes)
    for product in (node for node in nodes if node.op == "product"):
        axes = [arg.address.dims for arg in product.args]
        if any(len(dims) > 1 for dims in axes) or loads > _MOST_EPILOGUE_TENSORS:
            return False
        if any(store.address.steps[dim] != 1 for store in loops.stores for dim in axes[2]):
            return False
    kinds = {node.op == "prod" for node in nodes if node.op in REDUCTIONS}
    return len(keys) <= _MOST_NODES and loads <= _MOST_TENSORS and len(kinds) < 2
