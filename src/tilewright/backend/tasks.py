"""The work that a graph comes to. A task is made only where a value must be in memory, or takes more than one point."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.backend.expressions import (
    FLOATS,
    Access,
    Node,
    Storage,
    View,
    cast,
    nodes_of,
    numbered,
    storages_read,
)
from tilewright.backend.indices import Affine, Shape, is_dynamic
from tilewright.backend.values import Value, replaced
from tilewright.chips import Chip

_COSTLY = {"sin", "cos", "tan", "pow", "erf", "exp", "log", "tanh", "sigmoid", "atan2", "checked"}
_MOST_NODES, _MOST_LOADS = 80, 8  # of an expression that is left to its user
_MOST_REPEATED = 4  # operations on data, of one that several users each compute
_WORTH_SPLITTING = 1 << 16  # elements in each result of a reduction

SEED = object()  # an argument that is drawn anew for each launch


class Unsupported(Exception):
    """Some operations have no kernels. The message says why, and `nodes` are their places in the graph."""

    def __init__(self, reason: str, nodes: Iterable[Any] = ()) -> None:
        super().__init__(reason)
        self.nodes = list(nodes)


class Origin(NamedTuple):
    """The graph's node that some work is chiefly for, and all those that have a part in it."""

    chief: Any
    nodes: frozenset[Any]


@dataclass(frozen=True, eq=False)
class Loops:
    """Stores at every point of a shape. One block goes through all of the `reduced` axes."""

    shape: Shape
    reduced: tuple[bool, ...]
    stores: tuple[Node, ...]
    origin: Origin

    @property
    def reads(self) -> list[Storage]:
        return storages_read(self.stores)

    @property
    def writes(self) -> list[Storage]:
        return [store.data.storage for store in self.stores]


@dataclass(frozen=True, eq=False)
class Call:
    """A launch of an operator's kernel. `recipe` is a function that gives the tile program, and its arguments."""

    recipe: tuple[Callable[..., Any], tuple[Any, ...]]
    arguments: tuple[Any, ...]
    writes: list[Storage]
    origin: Origin
    operations: int = 0  # of the Cube
    greatest_position: int = 0  # that its tables of offsets can hold

    @property
    def reads(self) -> list[Storage]:
        return [it.storage for it in self.arguments if isinstance(it, View) and it.storage not in self.writes]


def neutral(kind: str, dtype: str) -> Any:
    """The result of a reduction of nothing."""
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    most = math.inf if dtype in FLOATS else 2 ** (int(dtype.removeprefix("int")) - 1)
    return -most if kind == "amax" else most - 1


class Tasks:
    """Collects the tasks as the rules run.

    Of the operation whose rule is running, `dtype` is the first result's type, and `wanted` numbers the results in use.
    If the first result leaves the plan, `order` is that of its axes.
    """

    def __init__(self, chip: Chip) -> None:
        self.chip, self.dtype = chip, ""
        self.wanted: set[int] = set()
        self.order: list[int] | None = None
        self.tasks: list[Loops | Call] = []
        self.origin = self.operands_origin = Origin(None, frozenset())
        self._known: dict[Any, Value] = {}

    def allocate(self, shape: Sequence[int], dtype: str, order: Sequence[int] | None = None) -> View:
        return View(Storage(dtype, math.prod(shape)), tuple(shape), Affine.dense(shape, order).steps)

    def store(self, target: View, value: Value, origin: Origin | None = None) -> None:
        place = cast(Value.of(target).node, target.storage.dtype)
        self.scatter(place, value, (False,) * value.rank, origin=origin)

    def scatter(
        self,
        place: Node,
        value: Value,
        serial: tuple[bool, ...],
        combine: str | None = None,
        origin: Origin | None = None,
    ) -> None:
        """Stores where the load `place` would read."""
        args, access = (*place.args, cast(value.node, place.dtype)), place.data._replace(combine=combine)
        if value.size:
            store = Node("store", place.dtype, args, place.at, access)
            self.tasks.append(Loops(value.shape, serial, (store,), origin or self.origin))

    def copied(self, value: Value, order: Sequence[int] | None = None) -> View:
        """In new memory, with the axes in this order."""
        target = self.allocate(value.shape, value.dtype, value.order if order is None else order)
        self.store(target, value, self.operands_origin)
        return target

    def _once(self, value: Value, purpose: Any, make: Callable[[], Value]) -> Value:
        key = (value.shape, value.dtype, numbered([value.node])[1], purpose)
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def stored(self, value: Value, order: Sequence[int] | None = None) -> Value:
        """In memory; with an `order`, densely and in that one."""
        view, wanted = value.view, Affine.dense(value.shape, value.order if order is None else order).steps
        if view and (order is None or view.strides == wanted):
            return value
        return self._once(value, wanted, lambda: Value.of(self.copied(value, order)))

    def dense(self, value: Value) -> View:
        return with_plain_strides(self.stored(value, range(value.rank)).memory)

    def rows(self, value: Value) -> View:
        """In memory, as rows that do not overlap. Axes before the last two may be broadcast."""
        view = value.view and with_plain_strides(value.view)
        if view and view.strides[-1] == 1 and (value.rank < 2 or view.strides[-2] >= view.shape[-1]):
            return view
        outer = [dim for dim in value.order if dim != value.rank - 1]
        return with_plain_strides(self.stored(value, [*outer, value.rank - 1]).memory)

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        return value.reshaped(shape) or self.stored(value, range(value.rank)).split(shape)

    def kept(self, value: Value, users: int) -> Value:
        """The value for that many users. It is stored if it has grown large, or if each would repeat much work."""
        nodes = nodes_of([value.node])
        loads = sum(node.op == "load" for node in nodes)
        work = sum(node.op not in ("load", "cast", "const", "index") for node in nodes)
        is_cheap = not any(node.op in _COSTLY for node in nodes) and (
            not loads or (loads == 1 and work <= _MOST_REPEATED)
        )
        if len(nodes) <= _MOST_NODES and loads <= _MOST_LOADS and (users < 2 or is_cheap):
            return value
        return self.stored(value.core).expanded(value.shape) if value.size else value

    def broadcast(self, value: Value, shape: Sequence[int]) -> Value:
        repeats = math.prod(shape) > value.size and any(node.op in _COSTLY for node in nodes_of([value.node]))
        return (self.stored(value) if repeats else value).expanded(shape)

    def reduce(self, kind: str, value: Value, dims: Iterable[int]) -> Value:
        """One of `REDUCTIONS`, in the working type. The reduced axes stay, with one element each."""
        dims = tuple(sorted(dim for dim in dims if value.shape[dim] != 1))
        shape = tuple(1 if dim in dims else size for dim, size in enumerate(value.shape))
        if not dims:
            return value.to(value.node.dtype)
        if value.node.dtype not in ("float32", "int32", "int64"):
            return self.reduce(kind, value.to("int32"), dims).to(value.dtype)
        if not value.size:
            return Value.full(shape, neutral(kind, value.node.dtype), value.node.dtype)
        if parts := self._parts(value, dims):
            dim, count = parts
            cut = value.split(replaced(value.shape, dim, count, value.shape[dim] // count))
            partial = self.reduce(kind, cut, [each + (each >= dim) for each in dims])
            return self.reduce(kind, partial, [dim]).split(shape)

        def make() -> Value:
            target = self.allocate(shape, value.node.dtype, value.order)
            total = Node(kind, value.node.dtype, (value.node,))
            store = Node("store", total.dtype, (total,), Affine(target.strides), Access(target.storage))
            reduced = tuple(dim in dims for dim in range(value.rank))
            self.tasks.append(Loops(value.shape, reduced, (store,), self.origin))
            return Value.of(target)

        return self._once(value, (kind, dims), make)

    def _parts(self, value: Value, dims: Sequence[int]) -> tuple[int, int] | None:
        """An axis, and how many parts to cut it in, if a long reduction has too few results for the cores."""
        length = math.prod(value.shape[dim] for dim in dims)
        results, dim = (
            value.size // length,
            max((dim for dim in value.order if dim in dims), key=lambda dim: min(value.shape[dim], 64)),
        )
        along_rows = value.order[-1] in dims or value.shape[value.order[-1]] == 1
        blocks, cores = (results if along_rows else results // 256 + 1), self.chip.vector_cores
        if is_dynamic(value.size) or blocks * 2 > cores or value.size // blocks < _WORTH_SPLITTING:
            return None
        counts = range(min(2 * cores // blocks, value.shape[dim] // 2), 3, -1)
        return next(((dim, count) for count in counts if value.shape[dim] % count == 0), None)

    def call(
        self, factory: Any, settings: Sequence[Any], results: Sequence[View], *arguments: Any, **facts: int
    ) -> None:
        """Launches `factory(*settings)`, which writes `results`. Those stand among the `arguments` too."""
        if all(math.prod(view.shape) for view in results[:1]):
            given = tuple(with_plain_strides(it) if isinstance(it, View) else it for it in arguments)
            written = [view.storage for view in results]
            self.tasks.append(Call((factory.get_tir, tuple(settings)), given, written, self.origin, **facts))


def with_plain_strides(view: View) -> View:
    """Axes of one element get the strides that they would have in a dense array."""
    strides, reach = list(view.strides), 1
    for dim in reversed(range(len(strides))):
        strides[dim] = reach if view.shape[dim] == 1 else strides[dim]
        reach = max(strides[dim] * view.shape[dim], reach)
    return view._replace(strides=tuple(strides))


def needed(tasks: Sequence[Loops | Call], results: Iterable[Storage]) -> list[Loops | Call]:
    """The tasks and stores on which the results depend."""
    live, kept = set(results), []
    for task in reversed(tasks):
        if isinstance(task, Loops):
            task = dataclasses.replace(task, stores=tuple(it for it in task.stores if it.data.storage in live))
        if not live.isdisjoint(task.writes):
            live.update(task.reads)
            kept.append(task)
    return kept[::-1]
