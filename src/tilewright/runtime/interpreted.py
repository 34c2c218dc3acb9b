"""Running a call on the reference interpreter, which takes each tensor as dense, unpacked values."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tilewright import layouts
from tilewright.ir.algebra import ZERO
from tilewright.ir.buffer import ADDRESS_SPACE, Buffer
from tilewright.ir.dtypes import INDEX
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Kernel
from tilewright.ir.visit import buffers_in
from tilewright.reference import interpret
from tilewright.reference.arithmetic import numpy_type
from tilewright.runtime.arena import Arena
from tilewright.runtime.arguments import Call, Signature, evaluated
from tilewright.runtime.pointers import may_hold_addresses
from tilewright.transforms.windows import with_windows_copied

_POISON = 0xFF  # NaN in every float type


def run_interpreted(kernel: Kernel, signature: Signature, call: Call) -> None:
    kernel = dataclasses.replace(kernel, body=with_windows_copied(kernel.body))
    for output in signature.outputs:  # so that an element which is never written does not pass for zero
        call.arrays[output].data.reshape(-1).view(np.uint8).fill(_POISON)
    written = {call.aliases.get(param, param): param for param in call.arrays if param in signature.written}
    tensors = {
        param: _unpacked(param, call.arrays[written.get(param, param)].data, call.shapes[param])
        for param in call.arrays
        if param in signature.used or param in call.aliases.values()
    }
    values = {var: n if var.dtype is INDEX else numpy_type(var.dtype).type(n) for var, n in call.values.items()}
    if signature.follows_pointers:
        _interpret_with_pointers(kernel, signature, call, tensors, values)
    else:
        interpret(kernel, tensors, values)
    for param, writable in written.items():  # they differ where one array was passed twice
        _store(param, tensors[param], call.arrays[writable].data)


def _interpret_with_pointers(
    kernel: Kernel, signature: Signature, call: Call, tensors: dict[Buffer, np.ndarray], values: dict[Var, Any]
) -> None:
    pointed = [tensor for tensor in buffers_in(kernel.body) if tensor.is_pointed_to]
    if narrow := [tensor for tensor in pointed if tensor.dtype.bits < 8]:
        raise ValueError(f"the reference interpreter cannot follow a pointer to {narrow[0].dtype}, as {narrow[0]} is")
    ends = evaluated([it.position([ZERO, *it.shape[1:]]) * (it.dtype.bits // 8) + 8 for it in pointed], call.values)
    arena = Arena(call.reachable().values(), margin=max(ends))
    tables = {
        it: arena.translated(table)
        for it, table in tensors.items()
        if may_hold_addresses(it) and it not in signature.written
    }
    addresses = {var: arena.translated(value) for var, value in values.items() if may_hold_addresses(var)}
    interpret(kernel, tensors | tables | {ADDRESS_SPACE: arena.bytes}, values | addresses)
    arena.write_back()


def _store(param: Buffer, result: np.ndarray, data: np.ndarray) -> None:
    if np.may_share_memory(data, result):
        return
    result = layouts.pack_int4(result.view(np.int8) << 4 >> 4) if param.dtype.bits == 4 else result
    elements = result.reshape(-1).view(data.dtype)[: data.size]
    data.flat[: elements.size] = elements


def _unpacked(param: Buffer, data: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A tensor's values in row-major order, padded with poison to as many as it declares."""
    if param.strides:
        data = np.ascontiguousarray(data)
    if param.layout == "zN":
        data = layouts.unpack_nz(data)
    if param.dtype.is_narrow_float:
        data = data.view(np.uint8)
    if param.dtype.bits == 4:
        values = np.ascontiguousarray(layouts.unpack_int4(data)[..., : shape[-1]])
        return values.view(np.uint8) & 15 if param.dtype.is_float else values
    if data.size >= np.prod(shape):
        return data
    padded = np.empty(shape, data.dtype)
    padded.reshape(-1).view(np.uint8).fill(_POISON)
    padded.reshape(-1)[: data.size] = data.reshape(-1)
    return padded
