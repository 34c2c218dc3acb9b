"""Running an ATen graph: runs of nodes that have rules go to plans, and PyTorch runs the nodes between them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tilewright.backend.lowering import lower
from tilewright.backend.nodes import (
    devices_of,
    is_free,
    is_no_fallback,
    is_python_float,
    is_view,
    module_of,
    obstacle,
    operator_name,
)
from tilewright.backend.plans import Plan
from tilewright.backend.rewrites import rewrite_attention
from tilewright.backend.tasks import Unsupported
from tilewright.errors import CompileError, warn
from tilewright.profile import recordings
from tilewright.runtime.jit import Options

_REMEMBERED_PLANS = 64


@dataclass(frozen=True)
class Settings:
    """The `options` of `torch.compile`."""

    fallback: bool = True
    reference: bool = False
    fuse: bool = True


class _Run:
    """Nodes that are planned together. A view that leaves the run is taken again from its base, as PyTorch expects."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes, own = nodes, set(nodes)
        self.device = next(device for node in nodes if not is_free(node) for device in devices_of(node))
        self.inputs = list(dict.fromkeys(each for node in nodes for each in node.all_input_nodes if each not in own))
        leaving: set[Node] = set()
        for node in reversed(nodes):
            if any(user not in own or (user in leaving and is_view(user)) for user in node.users):
                leaving.add(node)
        self.outputs = [node for node in nodes if node in leaving and not is_view(node)]
        self._plans: dict[Any, Plan] = {}

    def __call__(self, inputs: Sequence[Any], settings: Settings) -> list[Any]:
        chip = Options().get_chip()
        inputs = [float(it) if is_python_float(node) else it for node, it in zip(self.inputs, inputs, strict=True)]
        key = (chip.name, *((it.shape, it.stride()) if isinstance(it, torch.Tensor) else repr(it) for it in inputs))
        if (plan := self._plans.get(key)) is None:
            lowered = lower(
                self.nodes, dict(zip(self.inputs, inputs, strict=True)), self.outputs, chip, fuses=settings.fuse
            )
            plan = Plan(lowered, chip, self.device, is_reference=settings.reference)
            self._plans = dict([*self._plans.items(), (key, plan)][-_REMEMBERED_PLANS:])
        return plan(inputs)


class CompiledGraph:
    """`reported` has the operators that a warning has listed, for all the graphs of a model."""

    def __init__(self, module: GraphModule, settings: Settings, reported: set[str]) -> None:
        self._boxed_call = True  # tells AOTAutograd that a call takes a list, and empties it
        rewrite_attention(module.graph)
        self._module, self._settings, self._reported = module, settings, reported
        self._nodes = [
            node
            for node in module.graph.nodes
            if node.op == "call_function" and operator_name(node) != "aten::_assert_tensor_metadata"
        ]
        self._outside: set[Node] = set()
        self._leave_to_pytorch(
            {node: reason for node in self._nodes if not is_free(node) and (reason := obstacle(node))}
        )
        self._stages = self._divided(self._nodes)

    def _leave_to_pytorch(self, reasons: dict[Node, str]) -> None:
        lacking = {
            operator_name(node).replace("::", "."): why for node, why in reasons.items() if not is_no_fallback(node)
        }
        if lacking and not self._settings.fallback:
            raise CompileError(
                f"These operators cannot run in Tilewright's kernels: {_listed(lacking)}.",
                hint='Without `"fallback": False`, PyTorch runs them.',
            )
        self._outside.update(reasons)
        if new := {name: why for name, why in lacking.items() if name not in self._reported}:
            self._reported.update(new)
            warn(f"PyTorch runs these operators, unchecked and untimed: {_listed(new)}.")

    def _divided(self, nodes: Iterable[Node]) -> list[_Run | Node]:
        """Free nodes go with the run that makes their operands, or else are worked out when they are needed."""
        stages: list[list[Node] | Node] = []
        run: dict[Node, None] = {}
        kind = None
        for node in nodes:
            if node in self._outside:
                stages, run = [*stages, list(run), node], {}
            elif not is_free(node):
                # Inputs are overwritten last, from values that are in memory, so that every read comes first.
                own = (devices_of(node), operator_name(node) == "aten::copy_")
                stages, run, kind = (stages, run, kind) if own == kind else ([*stages, list(run)], {}, own)
                run[node] = None
            elif any(each in run for each in node.all_input_nodes):
                run[node] = None
        return [stage if isinstance(stage, Node) else _Run(stage) for stage in (*stages, list(run)) if stage]

    def __call__(self, arguments: list[Any]) -> Any:
        values = dict(zip(self._module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        arguments.clear()

        def value(node: Node) -> Any:
            if node not in values:
                values[node] = self._evaluated(node, value)
            return values[node]

        done = 0
        while done < len(self._stages):
            stage = self._stages[done]
            if isinstance(stage, Node):
                value(stage)
                if not is_no_fallback(stage):
                    recordings.note_untimed(operator_name(stage).replace("::", "."), module_of(stage))
            else:
                try:
                    values.update(
                        zip(stage.outputs, stage(list(map(value, stage.inputs)), self._settings), strict=True)
                    )
                except Unsupported as error:
                    refused = [node for node in error.nodes if not is_free(node)] or error.nodes
                    self._leave_to_pytorch(dict.fromkeys(refused, str(error)))
                    self._stages = [*self._stages[:done], *self._divided(stage.nodes), *self._stages[done + 1 :]]
                    continue
            done += 1
        return map_arg(self._module.graph.output_node().args[0], value)

    def _evaluated(self, node: Node, value: Callable[[Node], Any]) -> Any:
        if node.op == "get_attr":
            return operator.attrgetter(node.target)(self._module)
        args, keywords = map_arg((node.args, node.kwargs), value)
        return node.target(*args, **keywords)


def _listed(reasons: dict[str, str]) -> str:
    return "; ".join(f"{name}, because {why}" for name, why in reasons.items())
