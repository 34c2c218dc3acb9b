"""The launches for one set of sizes, and running them: on the simulator, on a card, or for their time alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilewright.backend.builds import Recipe, interpreter_for, kernels_for
from tilewright.backend.designs import design_of
from tilewright.backend.expressions import Storage, View, nodes_of
from tilewright.backend.lowering import Lowered
from tilewright.backend.nodes import module_of
from tilewright.backend.programs import program
from tilewright.backend.tasks import SEED, Call, Loops
from tilewright.chips import Chip
from tilewright.frontend.sizes import Geometry, read_sizes
from tilewright.ir.buffer import Buffer
from tilewright.ir.dtypes import DTYPES
from tilewright.profile import recordings
from tilewright.profile.launch import Work
from tilewright.runtime.kernel import Kernel


@dataclass(frozen=True)
class Launch:
    """`last_uses` are the storages that no later launch needs."""

    kernel: Callable[..., Any]
    arguments: Sequence[Any]
    work: Work
    last_uses: list[Storage]


def _recipe(tasks: Sequence[Any], chip: Chip) -> tuple[Recipe, Sequence[Any]]:
    if isinstance(tasks[0], Call):
        return tasks[0].recipe, tasks[0].arguments
    designs, arguments = zip(*(design_of(task, chip) for task in tasks), strict=True)
    return (program, designs), [each for own in arguments for each in own]


def _work(tasks: Sequence[Loops | Call], arguments: Sequence[Any]) -> Work:
    """What any kernel for these tasks must do: touch each element once, and multiply."""
    operations, gathered = sum(task.operations for task in tasks if isinstance(task, Call)), {}
    for task in (task for task in tasks if isinstance(task, Loops)):
        for node in nodes_of(task.stores):
            if node.op == "product":
                operations = 2 * math.prod(task.shape) * node.data.b.shape[1]
            elif node.op in ("load", "store") and node.data.axes:
                gathered[node.data.storage] = math.prod(task.shape)
    touched: dict[Storage, int] = {}
    for view in (it for it in arguments if isinstance(it, View)):
        elements = math.prod(size for size, stride in zip(view.shape, view.strides, strict=True) if stride)
        elements = touched.get(view.storage, 0) + min(elements, gathered.get(view.storage, elements))
        touched[view.storage] = min(elements, view.storage.size)
    size = sum(DTYPES[storage.dtype].size_bytes(int(count)) for storage, count in touched.items())
    return Work(module_of(tasks[0].origin.chief), int(operations), size)


class Plan:
    def __init__(self, lowered: Lowered, chip: Chip, device: torch.device, *, is_reference: bool) -> None:
        self._inputs, self._outputs, self._device = lowered.inputs, lowered.outputs, device
        calls = [(tasks, *_recipe(tasks, chip)) for tasks in lowered.launches]
        origins = {recipe: [node for task in tasks for node in task.origin.nodes] for tasks, recipe, _ in calls}
        kernels: Mapping[Recipe, Callable[..., Any]]
        if is_reference and device.type == "cpu":
            kernels = {recipe: interpreter_for(recipe) for recipe in origins}
        else:
            kernels = kernels_for(origins, chip, for_simulator=device.type != "npu")
        needed = {it.storage for it in lowered.outputs if isinstance(it, View)}
        self._launches: list[Launch] = []
        for tasks, recipe, arguments in reversed(calls):
            last_uses = list({it.storage for it in arguments if isinstance(it, View)} - needed)
            needed.update(last_uses)
            kernel: Any = kernels[recipe]
            kernel = (
                functools.partial(_estimate, kernel, _greatest_position(tasks[0])) if device.type == "meta" else kernel
            )
            self._launches.insert(0, Launch(kernel, arguments, _work(tasks, arguments), last_uses))

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        given = {storage: each for storage, each in zip(self._inputs, inputs, strict=True) if storage}
        # Weights that are mapped from a file may lie at any byte.
        misaligned = {
            it: each.as_strided([it.size], [1]) for it, each in given.items() if each.data_ptr() % each.itemsize
        }
        memory = {it: each.to(self._device) for it, each in given.items()} | {
            it: each.clone() for it, each in misaligned.items()
        }

        def tensor(view: Any) -> Any:
            if not isinstance(view, View):
                return int(torch.randint(2**31, (), device="cpu")) if view is SEED else view
            if view.storage not in memory:
                dtype = getattr(torch, view.storage.dtype)
                memory[view.storage] = torch.empty(int(view.storage.size), dtype=dtype, device=self._device)
            base = memory[view.storage]
            return base.as_strided(view.shape, view.strides, base.storage_offset() + view.offset).detach()

        for launch in self._launches:
            with recordings.doing(launch.work):
                launch.kernel(*map(tensor, launch.arguments))
            for storage in launch.last_uses:
                del memory[storage]
        for storage in misaligned.keys() & {it.storage for it in self._outputs if isinstance(it, View)}:
            misaligned[storage].copy_(memory[storage])
        return list(map(tensor, self._outputs))


def _greatest_position(task: Loops | Call) -> int:
    if isinstance(task, Call):
        return task.greatest_position
    return min((node.data - 1 for node in nodes_of(task.stores) if node.op == "checked"), default=0)


def _estimate(kernel: Kernel, greatest: int, *arguments: Any) -> None:
    """Stands in for a launch on meta tensors. Indices and offsets are taken to rise evenly to the `greatest`."""
    given = dict(zip(kernel.signature.inputs, arguments, strict=True))
    tensors = {param: each for param, each in given.items() if isinstance(param, Buffer)}
    sizes = read_sizes(((param.shape, param.strides), Geometry.of(each)) for param, each in tensors.items())
    named = {var.name: number for var, number in (sizes | given).items() if var not in tensors}
    for param, meta in tensors.items():
        if param.name in kernel.steering_inputs:
            reach = 1 + sum((size - 1) * stride for size, stride in zip(meta.shape, meta.stride(), strict=True))
            rising = torch.arange(1, reach + 1, device="cpu") * int(greatest) // reach
            named[param.name] = rising.to(meta.dtype).as_strided(meta.shape, meta.stride())
    if listeners := list(recordings.active):
        profile = kernel.estimate(l2=listeners[-1].l2, **named)
        for listener in listeners:
            listener.profiles.append(profile)
