"""Launching a kernel on a card at little cost in Python.

The first call with given shapes is bound and checked in full, and leaves a `_Plan`. A later call that matches the plan
repeats only the checks that can come out differently: strides, formats, gradients, overlap and the scalars' values.
Whatever is unusual about a call sends it the full way again, which words the error.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tilewright.chips import Chip
from tilewright.deploy.card import CardLibrary, require_suitable_card
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Var
from tilewright.runtime.arguments import Call, Signature, to_scalar
from tilewright.runtime.entry_points import c_argument_type, c_value, launch_error
from tilewright.runtime.formats import ROW_MAJOR, is_whole_storage
from tilewright.runtime.gradients import has_tangent, note_written

if TYPE_CHECKING:
    from tilewright.compiler import Program

_MOST_PLANS = 4096


@dataclass(frozen=True, slots=True)
class _Plan:
    """All that follows from the inputs' shapes, types and formats, and from which of them are one tensor.

    A slot is a position among the launcher's arguments.
    """

    library: CardLibrary
    device: Any
    arguments: list[Any]  # with the symbolic sizes filled in
    workspace_bytes: int
    allocations: list[tuple[int, tuple[int, ...], Any]]  # the slot, shape and dtype of each output and workspace
    apart: list[tuple[int, int, int, int]]  # two slots that must not overlap, each with its size in bytes
    fractals: list[tuple[int, int]]  # each input in a private format, with the elements that it stores


class CardLauncher:
    """One kernel's launches on cards."""

    def __init__(self, program: Program, signature: Signature, chip: Chip) -> None:
        self._signature, self._chip = signature, chip
        self._params = params = (*program.kernel.params, *program.kernel.symbols)
        inputs = [(at, params.index(param), param) for at, param in enumerate(signature.inputs)]
        self._tensors = [(at, slot) for at, slot, param in inputs if isinstance(param, Buffer)]
        self._scalars = [(at, slot, param) for at, slot, param in inputs if isinstance(param, Var)]
        self._strided = {at for at, _, param in inputs if isinstance(param, Buffer) and param.strides}
        self._optional = {at for at, _, param in inputs if isinstance(param, Buffer) and param not in signature.used}
        self._written = [at for at, _, param in inputs if param in signature.written]
        tensors = [param for param in params if isinstance(param, Buffer)]
        in_shapes = {var for it in tensors for size in (*it.shape, *(it.strides or ())) for var in size.variables}
        self._sizing = [slot for _, slot, param in self._scalars if param in program.source.sizes or param in in_shapes]
        self._pairs = [
            (a, b)
            for (_, a), (_, b) in itertools.combinations(self._tensors, 2)
            if params[a] in signature.written or params[b] in signature.written
        ]
        self._torch, self._format_of = sys.modules["torch"], sys.modules["torch_npu"].get_npu_format
        self._libraries: dict[frozenset[tuple[Buffer, Buffer]], CardLibrary] = {}
        self._plans: dict[tuple[Any, ...], _Plan] = {}

    def launch(self, call: Call, program: Program) -> None:
        """Launches a call that was bound in full. `program` is the build that suits its aliases."""
        require_suitable_card(self._chip, call.device)
        arguments = [
            c_value(param, call.values[param]) if isinstance(param, Var) else _address(call.arrays[param].original)
            for param in self._params
        ]
        plan = self._plan(call, program, arguments)
        if status := plan.library.launch(arguments, plan.workspace_bytes, plan.device):
            raise launch_error(status, program, call.values)
        given = [
            call.arrays[it].original if isinstance(it, Buffer) else call.values[it] for it in self._signature.inputs
        ]
        if described := self._describe(given):
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[described[0]] = plan

    def repeat(self, args: Sequence[Any]) -> list[Any] | None:
        """Launches a call that is like an earlier one, and gives its outputs. Otherwise it does nothing."""
        key, given = self._describe(args) or ((), {})
        plan = self._plans.get(key)
        if plan is None:
            return None
        for a, a_bytes, b, b_bytes in plan.apart:
            if given[a] < given[b] + b_bytes and given[b] < given[a] + a_bytes:
                return None
        for at, elements in plan.fractals:
            if not is_whole_storage(args[at], elements):
                return None
        arguments, allocated, empty = plan.arguments.copy(), [], self._torch.empty
        for slot, value in given.items():
            arguments[slot] = value
        for slot, shape, dtype in plan.allocations:
            allocated.append(tensor := empty(shape, dtype=dtype, device=plan.device))
            arguments[slot] = tensor.data_ptr()
        if plan.library.launch(arguments, plan.workspace_bytes, plan.device):
            return None  # nothing was enqueued
        for at in self._written:
            note_written(args[at])
        return allocated[: len(self._signature.outputs)]

    def _describe(self, args: Sequence[Any]) -> tuple[tuple[Any, ...], dict[int, Any]] | None:
        """The key of the call's plan, and the value for each input's slot; or None if anything is unusual."""
        if len(args) != len(self._signature.inputs):
            return None
        key: list[Any] = []
        given: dict[int, Any] = {}
        try:
            for at, slot in self._tensors:
                if (tensor := args[at]) is None and at in self._optional:
                    given[slot] = 0
                    key.append(None)
                    continue
                is_differentiated = (tensor.requires_grad and self._torch.is_grad_enabled()) or has_tangent(tensor)
                device = tensor.device
                if device.type != "npu" or is_differentiated or tensor.is_neg():
                    return None
                key.append(tensor.stride() if at in self._strided else tensor.is_contiguous())
                given[slot] = address = tensor.data_ptr()
                key += tensor.shape, tensor.dtype, device.index, self._format_of(tensor), address % tensor.itemsize
            for at, slot, param in self._scalars:
                given[slot] = c_value(param, to_scalar(param, args[at]))
        except (AttributeError, RuntimeError, TypeError, ValueError):
            return None
        for a, b in self._pairs:
            key.append(given[a] == given[b])
        for slot in self._sizing:
            key.append(given[slot])
        return tuple(key), given

    def _plan(self, call: Call, program: Program, arguments: list[Any]) -> _Plan:
        params, signature, library = self._params, self._signature, self._library(call, program)
        arrays = {params.index(param): array for param, array in call.arrays.items()}
        made = [params.index(param) for param in (*signature.outputs, *signature.workspaces)]
        return _Plan(
            library,
            call.device,
            arguments,
            workspace_bytes=library.workspace_size(
                *(c_value(size, call.values[size]) for size in program.source.sizes)
            ),
            allocations=[(slot, arrays[slot].data.shape, arrays[slot].original.dtype) for slot in made],
            apart=[
                (a, arrays[a].size_bytes, b, arrays[b].size_bytes)
                for a, b in self._pairs
                if arguments[a] != arguments[b]
            ],
            fractals=[
                (at, arrays[slot].data.size)
                for at, slot in self._tensors
                if arrays[slot].original is not None and self._format_of(arrays[slot].original) not in ROW_MAJOR
            ],
        )

    def _library(self, call: Call, program: Program) -> CardLibrary:
        if (aliases := frozenset(call.aliases.items())) not in self._libraries:
            types = [[*map(c_argument_type, params)] for params in (self._params, program.source.sizes)]
            self._libraries[aliases] = CardLibrary(program.source, self._chip, *types)
        return self._libraries[aliases]


def _address(tensor: Any) -> int:
    return 0 if tensor is None else tensor.data_ptr()
