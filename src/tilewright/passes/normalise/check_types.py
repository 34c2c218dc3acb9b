"""Refuse the types that the chip lacks, and arithmetic in the floats that are only for storing and multiplying."""

from __future__ import annotations

import functools

from tilewright.chips import Chip, families_with
from tilewright.errors import CompileError
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Expr, Op
from tilewright.ir.operations import OPERATIONS
from tilewright.ir.stmt import Kernel, Stmt
from tilewright.ir.tile_ops import Map, is_vector_operation
from tilewright.ir.visit import own_buffers, parts, subexpressions, walk
from tilewright.passes.context import Context
from tilewright.target.vector import STORED_EVERYWHERE, vector_unit

_MOVES = ("cast", "cast_rint", "reinterpret", "select")


def check_types(kernel: Kernel, context: Context) -> Kernel:
    for stmt in walk(kernel.body):
        values = [part for value in parts(stmt) if isinstance(value, Expr) for part in subexpressions(value)]
        dtypes = [*(buffer.dtype for buffer in own_buffers(stmt)), *(value.dtype for value in values)]
        for dtype in dict.fromkeys(dtype for dtype in dtypes if dtype.is_narrow_float):
            if not _has(dtype, context.chip):
                others = families_with(functools.partial(_has, dtype))
                raise CompileError(f"{context.chip.name} has no {dtype}", stmt.span, f"It takes {others}.")
            if operation := _arithmetic(stmt, values, dtype):
                hint = 'Convert it first, with .astype("float32"), and let a plain assignment round the result.'
                raise CompileError(
                    f"{dtype} can be stored, converted and multiplied, but has no {operation}", stmt.span, hint
                )
    return kernel


def _has(dtype: DType, chip: Chip) -> bool:
    return dtype in (*STORED_EVERYWHERE, *vector_unit(chip).narrow_floats)


def _arithmetic(stmt: Stmt, values: list[Expr], dtype: DType) -> str | None:
    """The name of an operation that the statement does in that type."""
    if is_vector_operation(stmt) and not isinstance(stmt, Map):
        return getattr(stmt, "op", None) or getattr(stmt, "name", type(stmt).__name__.lower())
    for value in values:
        if isinstance(value, Op) and value.name not in _MOVES:
            converts = OPERATIONS[value.name].result == "given"
            if (value if converts else value.args[0]).dtype is dtype:
                return value.name
    return None
