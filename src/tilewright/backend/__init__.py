"""The back end behind `torch.compile(model, backend="tilewright")`. PyTorch finds it through an entry point.

AOTAutograd gives a graph of ATen operators for each pass. For each set of sizes, `rules` turn it into tasks, `fusion`
joins those, and each becomes a tile program: an operator's, or one that `designs` and `programs` generate.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from tilewright.backend.decompositions import decompositions
from tilewright.backend.graphs import CompiledGraph, Settings
from tilewright.backend.rewrites import with_whole_attention

__all__ = ["compile_graph"]

_reported: set[str] = set()


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """Compiles one graph from Dynamo. No `mode` changes anything."""
    known = [field.name for field in dataclasses.fields(Settings)]
    for name, value in (options or {}).items():
        if name not in known:
            raise ValueError(f"options has {name!r}, but the back end takes only {', '.join(known)}")
        if not isinstance(value, bool):
            raise TypeError(f"options[{name!r}] must be True or False, not {value!r}")

    def compiled(graph: GraphModule, examples: Sequence[Any]) -> CompiledGraph:
        return CompiledGraph(graph, Settings(**options or {}), _reported)

    backend = aot_autograd(
        fw_compiler=compiled,
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    return backend(with_whole_attention(module), inputs)
