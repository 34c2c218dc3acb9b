"""Checking that a kernel's 32-bit quantities reach across the very large tensors of a call."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tilewright.errors import warn
from tilewright.ir.algebra import ONE, const
from tilewright.ir.buffer import Buffer
from tilewright.ir.dtypes import INDEX
from tilewright.ir.effects import own_effects
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.instr import Instr
from tilewright.ir.stmt import Assign, Kernel, Let
from tilewright.ir.visit import subexpressions, substitute, walk
from tilewright.runtime.arguments import Call

if TYPE_CHECKING:
    from tilewright.compiler import Program

_LARGE = 2**31
_FIELD = 2**32  # a copy's gap between rows in bytes, and a Fixpipe's pitch in elements, lie below this


def check_reach(program: Program, call: Call) -> None:
    large = [tensor for tensor, array in call.arrays.items() if array.data.nbytes >= _LARGE]
    for tensor in large:
        _refuse_far_rows(program.lowered, tensor, call)
        _warn_of_narrow_indices(program.kernel, tensor, call.shapes[tensor])


def _refuse_far_rows(lowered: Kernel, tensor: Buffer, call: Call) -> None:
    """A pitch that is not known until the call goes into its instruction's field unchecked."""
    known: dict[Var, Expr] = {var: const(value, var.dtype) for var, value in call.values.items()}
    size_bytes = call.arrays[tensor].data.nbytes
    for stmt in walk(lowered.body):
        if isinstance(stmt, Let) and not stmt.var.mutable:
            known[stmt.var] = substitute(stmt.value, known)
        if not (isinstance(stmt, Instr) and stmt.name in ("DataCopyPad", "Fixpipe")):
            continue
        for rows in stmt.operands:
            if rows.buffer.root.name != tensor.name or rows.buffer.space is not tensor.space or rows.rows is ONE:
                continue
            pitch, length = substitute((rows.pitch, rows.length), known)
            width, is_copy = rows.dtype.bits // 8, stmt.name == "DataCopyPad"
            field = (pitch - length).hi * width if is_copy else pitch.hi
            if field >= _FIELD and pitch.lo * width < size_bytes:
                unit, remedy = ("bytes", "Make its sizes constant") if is_copy else ("elements", "Store through UB")
                where = f"\n{stmt.span.underlined()}" if stmt.span else ""
                raise ValueError(
                    f"the rows of {tensor.name} that one {stmt.name} moves lie {field:,} {unit} apart, and it takes "
                    f"less than 2^32{where}\n{remedy}, or pass the tensor in parts."
                )


def _warn_of_narrow_indices(kernel: Kernel, tensor: Buffer, shape: tuple[int, ...]) -> None:
    """Arithmetic within a subscript is widened, but a named value keeps its type, and wraps."""
    wrapping: dict[Var, Var] = {}  # each variable that depends on one that may wrap, and that one
    for stmt in walk(kernel.body):
        if isinstance(stmt, (Let, Assign)):
            if cause := _first_of(wrapping, stmt.value) or (stmt.var if _may_wrap(stmt.value) else None):
                wrapping[stmt.var] = cause
        for region in (effect.region for effect in own_effects(stmt) if effect.region.buffer is tensor):
            for start, size in zip(region.starts, shape, strict=True):
                if size > _LARGE and (cause := _first_of(wrapping, start)):
                    warn(
                        f"{tensor.name} has an axis of {size:,} elements, but its index comes from `{cause.name}`, "
                        f'which is {cause.dtype} and wraps; work that out from values cast to "int64"',
                        stmt.span,
                    )


def _first_of(wrapping: dict[Var, Var], value: Expr) -> Var | None:
    return next((cause for var, cause in wrapping.items() if var in value.variables), None)


def _may_wrap(value: Expr) -> bool:
    for part in subexpressions(value):
        if isinstance(part, Op) and part.dtype.bits <= 32 and not part.dtype.is_float:
            narrowed = part.name == "cast" and part.args[0].dtype is INDEX and part.args[0].hi >= _LARGE
            if narrowed or part.name in ("add", "mul", "shl"):
                return True
    return False
