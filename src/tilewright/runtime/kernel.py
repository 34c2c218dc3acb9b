"""A compiled kernel, as its caller holds it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright import layouts
from tilewright.chips import Chip
from tilewright.frontend.function import PrimFunc
from tilewright.ir.buffer import Buffer
from tilewright.ir.dtypes import INDEX, INT4
from tilewright.ir.expr import Var
from tilewright.reference.arithmetic import numpy_type
from tilewright.runtime.arguments import Call, Signature

if TYPE_CHECKING:
    from tilewright.compiler import Program
    from tilewright.simulator import Library


class Kernel:
    """Call it with NumPy arrays or torch tensors. Parameters in `out_idx` are allocated and returned."""

    def __init__(self, prim_func: PrimFunc, program: Program, signature: Signature, chip: Chip) -> None:
        self.prim_func, self.program, self.signature, self.chip = prim_func, program, signature, chip

    def __repr__(self) -> str:
        inputs = ", ".join(param.name for param in self.signature.inputs)
        return f"<Kernel {self.prim_func.kernel.name}({inputs}) for {self.chip.name}>"

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        call = self.signature.bind(args, keywords)
        kernel = self.prim_func.kernel
        self._library.call(
            [self._argument(param, call) for param in (*kernel.params, *kernel.symbols)], names=self.program
        )
        return self.signature.results(call)

    def reference(self, *args: Any, **keywords: Any) -> Any:
        """The same call on the NumPy interpreter of the unoptimised program. It needs no C++ compiler."""
        from tilewright.reference import interpret

        call = self.signature.bind(args, keywords)
        tensors = {param: _unpacked(param, array.data, call.shapes[param]) for param, array in call.arrays.items()}
        values = {var: n if var.dtype is INDEX else numpy_type(var.dtype).type(n) for var, n in call.values.items()}
        interpret(self.prim_func.kernel, tensors, values)
        for param in self.signature.written & tensors.keys():
            data = call.arrays[param].data.reshape(-1).view(np.uint8)
            if not np.may_share_memory(data, tensors[param]):
                result = layouts.pack_int4(tensors[param]) if param.dtype is INT4 else tensors[param]
                data[: result.nbytes] = result.reshape(-1).view(np.uint8)[: data.size]
        return self.signature.results(call)

    def explain(self) -> str:
        """What the compiler did to the kernel's schedule, and what it declined and why: one decision a line."""
        decisions = self.program.decisions
        return "\n".join(f"{remark.span}: {remark.message}" if remark.span else remark.message for remark in decisions)

    def get_kernel_source(self) -> str:
        """The Ascend C that runs."""
        return self.program.kernel_source

    kernel_source = property(get_kernel_source)

    @property
    def address_map(self) -> Mapping[str, Any]:
        """Where each tile lies, by name: `.memory`, and `.offset` and `.size` in bytes."""
        return self.program.address_map

    @functools.cached_property
    def _library(self) -> Library:
        from tilewright import simulator

        return simulator.build(self.program.kernel_source, self.chip, auto_sync=False)

    def _argument(self, param: Buffer | Var, call: Call) -> Any:
        from tilewright.simulator import Memory

        if isinstance(param, Var):
            value = np.array(call.values[param], numpy_type(param.dtype))
            value = value.view(np.uint16) if param.dtype.is_float and param.dtype.bits == 16 else value
            return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())
        array = call.arrays[param]
        given, is_scratch = param in self.signature.inputs, param in self.signature.workspaces
        return Memory(param.name, array.address, array.data.nbytes, given, array.data.flags.writeable, is_scratch)


def _unpacked(param: Buffer, data: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A tensor's values in row-major order, and at least as many as it declares."""
    if param.layout == "zN":
        data = layouts.unpack_nz(data)
    if param.dtype is INT4:
        return np.ascontiguousarray(layouts.unpack_int4(data)[..., : shape[-1]])
    if data.size >= np.prod(shape):
        return data
    padded = np.zeros(shape, data.dtype)
    padded.reshape(-1)[: data.size] = data.reshape(-1)
    return padded
