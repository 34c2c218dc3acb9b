"""Launching a kernel on the simulator."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.chips import Chip
from tilewright.codegen.launcher import launches_vector_pairs
from tilewright.errors import KernelError, ToolchainError
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Var
from tilewright.runtime.arguments import Call, Signature, evaluated
from tilewright.runtime.arrays import Array, stored_as
from tilewright.runtime.entry_points import c_argument_type, c_value, launch_error
from tilewright.runtime.faults import blamed

if TYPE_CHECKING:
    from tilewright.compiler import Program
    from tilewright.profile.steering import Steering
    from tilewright.simulator import Library, Memory, Timer

_UNMAPPED_BITS = 52  # an estimate's tensors lie 2^52 bytes apart, at addresses that no real memory has
_WORKSPACE = "the workspace"
_WORKSPACE_ALIGNMENT = 512  # as a card's allocators give


class SimulatedLauncher:
    """One kernel's launches on the simulator, which builds it at the first."""

    def __init__(self, program: Program, signature: Signature, chip: Chip) -> None:
        self._program, self._signature, self._chip = program, signature, chip
        self._built: Library | None = None

    @property
    def _library(self) -> Library:
        """Not a `cached_property`: up to Python 3.11 those share one lock, which a fork can copy while it is held."""
        if self._built is None:
            from tilewright import simulator

            text = self._program.kernel_source
            try:
                self._built = simulator.build(text, self._chip, paired=launches_vector_pairs(self._program.lowered))
            except ToolchainError as error:
                raise blamed(error, self._program.kernel, self._chip, text) from None
        return self._built

    def build(self) -> Library:
        return self._library

    def launch(self, call: Call, timer: Timer | None) -> None:
        from tilewright.simulator import Memory

        signature = self._signature

        def memory(tensor: Buffer) -> Memory:
            array = call.arrays[tensor]
            return Memory(
                tensor.name,
                array.address,
                array.size_bytes,
                initialized=tensor in signature.inputs,
                writable=tensor in signature.written,
                workspace=tensor in signature.workspaces,
                returned=tensor in signature.outputs,
                shape=() if tensor.strides else array.data.shape,
            )

        size = self._workspace_bytes(call)
        room = np.empty(size + _WORKSPACE_ALIGNMENT, np.uint8)
        address = room.ctypes.data + -room.ctypes.data % _WORKSPACE_ALIGNMENT
        workspace = Memory(_WORKSPACE, address, size, initialized=False, workspace=True)
        reachable = call.reachable() if signature.follows_pointers else {}
        others = [
            Memory(name, it.address, it.size_bytes, writable=it.data.flags.writeable) for name, it in reachable.items()
        ]
        self._run(call, memory, workspace, lenient=signature.allows_unwritten_outputs, timer=timer, reachable=others)

    def estimate(self, call: Call, timer: Timer, steering: Steering) -> None:
        """Times a call that has only the arrays which steer it. No other tensor is touched, and none is changed."""
        from tilewright.simulator import Memory

        params, rooms = self._program.kernel.params, []

        def room(size: int, source: Array | None = None) -> int:
            rooms.append(np.zeros(size + _WORKSPACE_ALIGNMENT, np.uint8))
            address = rooms[-1].ctypes.data + -rooms[-1].ctypes.data % _WORKSPACE_ALIGNMENT
            if source:
                ctypes.memmove(address, source.address, min(size, source.size_bytes))
            return address

        def memory(tensor: Buffer) -> Memory:
            size = math.prod(stored_as(tensor.dtype, call.shapes[tensor])[1]) * max(tensor.dtype.bits // 8, 1)
            if tensor.strides:
                size = tensor.dtype.size_bytes(evaluated([tensor.footprint], call.values)[0])
            if tensor in steering.buffers:
                return Memory(tensor.name, room(size, call.arrays.get(tensor)), size)
            return Memory(tensor.name, params.index(tensor) + 2 << _UNMAPPED_BITS, size)

        size = self._workspace_bytes(call)
        workspace = Memory(_WORKSPACE, room(size) if steering.lines else 1 << _UNMAPPED_BITS, size, workspace=True)
        self._run(call, memory, workspace, compute=steering.lines, timer=timer)

    def _workspace_bytes(self, call: Call) -> int:
        source = self._program.source
        function = self._library.function(f"{source.name}_workspace_size")
        function.restype = ctypes.c_size_t
        return function(*(_scalar(size, call) for size in source.sizes))

    def _run(self, call: Call, memory: Callable[[Buffer], Memory], workspace: Memory, **options: Any) -> None:
        program = self._program
        params = (*program.kernel.params, *program.kernel.symbols)
        arguments = [memory(param) if isinstance(param, Buffer) else _scalar(param, call) for param in params]
        arguments.append(workspace if workspace.size_bytes else ctypes.c_void_p())
        try:
            status = self._library.call(arguments, entry=f"{program.source.name}_launch", names=program, **options)
        except KernelError:  # a refused launch also leaves its outputs unwritten, which is then not the fault to report
            plain = [ctypes.c_void_p(it.address) if hasattr(it, "address") else it for it in arguments]
            if not (status := self._library.call(plain, entry=f"{program.source.name}_check")):
                raise
        if status:
            raise launch_error(status, program, call.values)


def _scalar(param: Var, call: Call) -> Any:
    return c_argument_type(param)(c_value(param, call.values[param]))
