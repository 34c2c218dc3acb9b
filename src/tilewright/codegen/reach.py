"""Finding the copies whose distance between rows is known only at launch, and may overflow a 32-bit field."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.analysis.bindings import Bindings
from tilewright.ir.algebra import ONE, all_of, at_most, const, less
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.expr import Expr, Var
from tilewright.ir.instr import Instr, Operand
from tilewright.ir.stmt import Kernel, Let
from tilewright.ir.visit import substitute, walk

_FIELD_LIMIT = 2**32  # on a copy's gap between rows, in bytes, and on a Fixpipe's pitch, in elements


@dataclass(frozen=True, slots=True)
class RowStep:
    """How far `instr` steps between rows of `tensor`. The expressions use only the launch's own arguments."""

    instr: Instr
    tensor: Buffer
    distance: Expr
    overflows: Expr

    @property
    def is_copy(self) -> bool:
        return self.instr.opcode.row_field == "gap bytes"

    def explain(self, values: dict[Var, Expr]) -> str | None:
        """The error for a launch with these arguments, if they overflow the field."""
        if not substitute(self.overflows, values).hi:
            return None
        unit, remedy = ("bytes", "Make its sizes constant") if self.is_copy else ("elements", "Store through UB")
        where = f"\n{self.instr.span.underlined()}" if self.instr.span else ""
        return (
            f"the rows of {self.tensor.name} that one {self.instr.opcode} moves lie "
            f"{substitute(self.distance, values).hi:,} {unit} apart, and it takes less than 2^32{where}\n"
            f"{remedy}, or pass the tensor in parts."
        )


def unbounded_row_steps(kernel: Kernel) -> Iterator[RowStep]:
    """The steps that some launch could overflow, which the launcher must therefore check."""
    arguments = {*kernel.symbols, *(param for param in kernel.params if isinstance(param, Var))}
    named = Bindings()
    for stmt in walk(kernel.body):
        if isinstance(stmt, Let):
            named.take(stmt, lambda value: True)
        if isinstance(stmt, Instr) and stmt.opcode.row_field:
            for rows in stmt.operands:
                if rows.buffer.space is Space.GM and rows.rows is not ONE and rows.pitch.variables:
                    step = _row_step(stmt, rows, named, arguments)
                    if step.overflows.hi:
                        yield step


def _row_step(instr: Instr, rows: Operand, named: Bindings, arguments: set[Var]) -> RowStep:
    """Where the pitch or the length varies within a launch, the worst case stands in for it."""
    tensor, width = rows.buffer.root, rows.dtype.bits // 8
    elements = tensor.footprint * tensor.dtype.bits // rows.dtype.bits
    tensor = rows.buffer if tensor.is_pointed_to else tensor
    pitch, length = (named.expanded(value, value.variables) for value in (rows.pitch, rows.length))
    pitch = pitch if _is_known_at_launch(pitch, arguments) else elements - 1
    length = length if _is_known_at_launch(length, arguments) else const(max(length.lo, 0))
    distance = (pitch - length) * width if instr.opcode.row_field == "gap bytes" else pitch
    has_a_second_row = less(pitch, elements)
    return RowStep(instr, tensor, distance, all_of(at_most(_FIELD_LIMIT, distance), has_a_second_row))


def _is_known_at_launch(value: Expr, arguments: set[Var]) -> bool:
    return value.variables <= arguments and not value.loads
