"""Running the rules over a run of nodes, for the sizes of one call."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.fx.node import map_arg

from tilewright.backend.expressions import Storage, View
from tilewright.backend.fusion import fuse
from tilewright.backend.indices import Affine, Dynamic, DynamicFloat
from tilewright.backend.nodes import is_free, is_python_float, is_view, operator_name, tensors_of
from tilewright.backend.rules import RULES
from tilewright.backend.rules.table import type_name
from tilewright.backend.tasks import Call, Loops, Origin, Tasks, Unsupported
from tilewright.backend.values import Value
from tilewright.chips import Chip


class Lowered(NamedTuple):
    """`inputs` has a storage for each input that is a tensor, and `outputs` a view or a number for each output."""

    launches: list[list[Loops | Call]]
    inputs: list[Storage | None]
    outputs: list[Any]


def _marked(number: Any, example: Any) -> Any:
    """The number, marked as dynamic if its example is symbolic."""
    if not isinstance(example, torch.SymInt | torch.SymFloat) or example.node.expr.is_number:
        return number
    return DynamicFloat(number) if isinstance(number, float) else Dynamic(number)


def _input(node: Node, given: Any) -> Any:
    example = node.meta.get("val")
    if is_python_float(node):
        return Value.full((), DynamicFloat(given), "float32")
    if not isinstance(given, torch.Tensor):
        return _marked(given, example)
    shape, strides = (
        tuple(map(_marked, given.shape, example.shape)),
        tuple(map(_marked, given.stride(), example.stride())),
    )
    reach = 1 + sum((size - 1) * stride for size, stride in zip(given.shape, given.stride(), strict=True))
    return Value.of(View(Storage(type_name(given.dtype), reach), shape, strides))


def _typed(result: Any, example: Any) -> Any:
    """A rule's result in the types that PyTorch gives it."""
    if isinstance(result, Value) and isinstance(example, torch.Tensor):
        return result.to("float32" if example.dtype is torch.float64 else type_name(example.dtype))
    if isinstance(result, list | tuple):
        return [_typed(*pair) for pair in zip(result, example, strict=True)]
    return _marked(result, example) if type(result) in (int, float) else result


def _order_of(example: torch.Tensor) -> list[int]:
    """The axes from the outermost, as PyTorch expects to find them."""
    return sorted(range(example.ndim), key=lambda dim: -optimization_hint(example.stride(dim)))


class _Lowering:
    def __init__(self, chip: Chip, outputs: Sequence[Node]) -> None:
        self.tasks, self.outputs = Tasks(chip), set(outputs)
        self.values: dict[Node, Any] = {}
        self.pending: dict[Node, Origin] = {}  # the nodes within each value that is not in memory
        self.taken: set[Storage] = set()  # by an input or an output, with which no other output may share memory

    def run(self, node: Node) -> Any:
        args, keywords = map_arg((node.args, node.kwargs), self.values.__getitem__)
        earlier = [self.pending[each] for each in node.all_input_nodes if each in self.pending]
        tasks, nodes = self.tasks, frozenset([node]).union(*(each.nodes for each in earlier))
        tasks.origin, tasks.operands_origin = Origin(node, nodes), Origin(earlier[0].chief if earlier else node, nodes)
        tasks.dtype = next((type_name(each.dtype) for each in tensors_of(node)), "").replace("float64", "float32")
        tasks.wanted = {user.args[1] for user in node.users if user.target is operator.getitem and user.users}
        firsts = [user for user in node.users if user.target is operator.getitem and user.args[1] == 0]
        tasks.order = next((_order_of(each.meta["val"]) for each in firsts if each in self.outputs), None)
        try:
            name = operator_name(node)
            result = RULES[name](tasks, *args, **keywords) if name in RULES else node.target(*args, **keywords)
        except Unsupported as error:
            raise Unsupported(str(error), [node]) from None
        if not is_free(node):
            tasks.operands_origin = tasks.origin
        return _typed(result, node.meta.get("val"))

    def bind(self, node: Node, result: Any) -> None:
        if isinstance(result, Value):
            result = self.tasks.kept(result, sum(bool(tensors_of(user)) for user in node.users))
        if isinstance(result, list) or (isinstance(result, Value) and not result.view):
            self.pending[node] = self.tasks.operands_origin
        self.values[node] = result

    def output(self, node: Node, value: Value) -> View:
        """In memory of its own."""
        order, view = _order_of(node.meta["val"]), value.view
        is_whole = view and view.storage.size == value.size and view.strides == Affine.dense(value.shape, order).steps
        if not (view and is_whole) or view.storage in self.taken:
            view = self.tasks.copied(value, order)
        self.taken.add(view.storage)
        return view


def _as_expected(view: View, example: torch.Tensor) -> View:
    """With PyTorch's own strides for the axes of one element too."""
    strides, reach = list(view.strides), 1
    for dim in reversed(_order_of(example)):
        strides[dim], reach = reach, reach * max(int(view.shape[dim]), 1)
    return View(view.storage, tuple(map(int, view.shape)), tuple(strides), view.offset)


def lower(
    nodes: Sequence[Node], inputs: dict[Node, Any], outputs: Sequence[Node], chip: Chip, *, fuses: bool
) -> Lowered:
    lowering = _Lowering(chip, outputs)
    lowering.values = {node: _input(node, given) for node, given in inputs.items()}
    storages = [it.view.storage if isinstance(it, Value) and it.view else None for it in lowering.values.values()]
    lowering.taken, results = {storage for storage in storages if storage}, {}
    for node in nodes:
        result = results[node] = lowering.run(node)
        if operator_name(node) == "aten::copy_":
            results[node] = result.memory
        elif node in lowering.outputs and isinstance(result, Value):
            view = lowering.output(node, result)
            result, results[node] = Value.of(view), _as_expected(view, node.meta["val"])
        elif not fuses and isinstance(result, Value) and not is_view(node):
            result = lowering.tasks.stored(result)
        lowering.bind(node, result)
    plain = {Dynamic: int, DynamicFloat: float}
    returned = [plain[type(it)](it) if type(it) in plain else it for it in map(results.get, outputs)]
    return Lowered(fuse(lowering.tasks.tasks, lowering.taken, across_nodes=fuses), storages, returned)
