"""Calling a kernel's C entry points, on a card or on the simulator: their argument types and their error codes."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.codegen.launcher import Status, travels_as_bits
from tilewright.codegen.reach import unbounded_row_steps
from tilewright.errors import KernelError
from tilewright.ir.algebra import const
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Expr, Var
from tilewright.reference.arithmetic import numpy_type

if TYPE_CHECKING:
    from tilewright.compiler import Program


def c_argument_type(param: Buffer | Var) -> Any:
    if isinstance(param, Buffer):
        return ctypes.c_void_p
    if travels_as_bits(param.dtype):
        return ctypes.c_uint16
    return np.ctypeslib.as_ctypes_type(numpy_type(param.dtype))


def c_value(param: Var, value: int | float) -> int | float:
    """A scalar as the entry points take it."""
    if not travels_as_bits(param.dtype):
        return value
    return int.from_bytes(numpy_type(param.dtype).type(value).tobytes(), "little")


def launch_error(status: int, program: Program, values: Mapping[Var, Any]) -> Exception:
    """What a launch with these scalars and sizes means by an error code."""
    name = program.kernel.name
    if status == Status.ROWS_TOO_FAR_APART:
        known: dict[Var, Expr] = {var: const(value, var.dtype) for var, value in values.items()}
        return ValueError(next(filter(None, (step.explain(known) for step in unbounded_row_steps(program.lowered)))))
    if status == Status.TOO_FEW_CORES:
        return KernelError("deadlock", f"{name} has more blocks than the chip has cores, so they cannot all meet")
    if status in tuple(Status):
        return ValueError(f"{name} cannot be launched: {Status(status).meaning}")
    return RuntimeError(f"{name} cannot be launched: ACL gave error {status}; CANN's log has the details")
