"""Questions about the nodes of an ATen graph."""

from __future__ import annotations

import operator
import re
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from tilewright.backend.expressions import DTYPES
from tilewright.backend.rules import RULES, VIEWS
from tilewright.backend.rules.table import type_name
from tilewright.deploy.torch_op import REGISTERED

# These check, read or transfer a tensor, and compute nothing.
_NO_COMPUTATION = ("_assert", "_functional_assert", "sym_", "_local_scalar_dense", "_make_dep_token")


def operator_name(node: Node) -> str:
    return (
        node.target._schema.name
        if isinstance(node.target, torch._ops.OpOverload)
        else f"python::{node.target.__name__}"
    )


def tensors_of(*nodes: Node) -> list[Any]:
    """The example tensors that these nodes give."""
    return [each for node in nodes for each in tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor)]


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target is not torch.ops.aten.view.dtype and operator_name(node) in VIEWS


def is_python_float(node: Node) -> bool:
    """With symbolic sizes, a Python float comes into a graph as a float64 tensor with no axes."""
    value = node.meta.get("val")
    if not (isinstance(value, torch.Tensor) and value.dtype is torch.float64 and not value.ndim and value.is_cpu):
        return False
    return all(is_python_float(each) or not tensors_of(each) for each in node.all_input_nodes)


def is_free(node: Node) -> bool:
    """Whether it is a view, a part of a result, or arithmetic on sizes and Python numbers."""
    is_number = isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)
    is_on_numbers = is_number and (operator_name(node) in RULES or not tensors_of(*node.all_input_nodes))
    return node.target is operator.getitem or is_view(node) or is_on_numbers or is_python_float(node)


def devices_of(node: Node) -> set[torch.device]:
    """A single number may come from the host."""
    operands = [each for each in tensors_of(*node.all_input_nodes) if each.ndim or not each.is_cpu]
    return {each.device for each in (*tensors_of(node), *operands)}


def is_no_fallback(node: Node) -> bool:
    """Whether PyTorch may run it all the same: it launches kernels of ours, or it computes nothing."""
    name = operator_name(node)
    aliases = name.startswith(("aten::", "prims::")) and node.target.is_view
    is_transfer = name in ("aten::_to_copy", "prims::device_put") and len(devices_of(node)) > 1
    return name in REGISTERED or aliases or is_transfer or name.removeprefix("aten::").startswith(_NO_COMPUTATION)


def obstacle(node: Node) -> str | None:
    """Why no rule applies, as far as can be told without sizes."""
    if operator_name(node) not in RULES or node.target is torch.ops.aten.view.dtype:
        return "it has no kernel"
    for tensor in tensors_of(*(each for each in (node, *node.all_input_nodes) if not is_python_float(each))):
        if type_name(tensor.dtype) not in DTYPES or tensor.layout is not torch.strided:
            return f"the chip has no {type_name(tensor.dtype if tensor.layout is torch.strided else tensor.layout)}"
    if len(devices_of(node)) > 1:
        return "its tensors are on several devices"
    is_masked = operator_name(node) == "aten::index" and any(
        each.dtype in (torch.bool, torch.uint8) for each in tensors_of(*filter(None, node.args[1]))
    )
    return "the number of its elements depends on data" if is_masked else None


def module_of(node: Node | None) -> str:
    """The path of the module whose `forward` has this node, or has the node whose gradient it is."""
    stack = node and (node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack"))
    path = next((path for path, _ in reversed((stack or {}).values()) if "__import_" not in path), "")
    _, *parts = re.findall(r"\w+", re.sub(r"\['args'\]\[\d+\]", "['self']", path)) or [""]
    return ".".join(part for part in parts if part not in ("self", "_modules", "_orig_mod", "fn"))
