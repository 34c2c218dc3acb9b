"""Which data decides what a kernel does, rather than only the values that it computes.

A kernel can be timed with that data alone, by running just the statements that it passes through. This is asked of the
emitted program, in which a condition on a whole tile has become a `Select` that takes the same time for any data.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilewright.errors import Span
from tilewright.ir.buffer import Buffer
from tilewright.ir.effects import own_effects
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.instr import Argument, Instr, Operand, Struct
from tilewright.ir.stmt import Assign, Dump, Let, Print, Stmt, Store
from tilewright.ir.visit import own_variables, parts, subexpressions

if TYPE_CHECKING:
    from tilewright.codegen.statements import Line

_VALUE_FIELDS = ("paddingValue", "initValue")


@dataclass(frozen=True, slots=True)
class Steering:
    """`buffers` hold steering data, each with a line that it steers. `lines` are those that touch only these."""

    buffers: dict[Buffer, Span | None]
    lines: tuple[int, ...]


def steering_of(lines: Sequence[Line], params: Sequence[Buffer | Var]) -> Steering:
    statements = {number: line.statement for number, line in enumerate(lines, 1) if line.statement}
    makers: dict[Var | Buffer, list[Stmt]] = {}
    for stmt in statements.values():
        written = [effect.buffer for effect in own_effects(stmt) if effect.writes]
        for made in [stmt.var] if isinstance(stmt, (Let, Assign)) else written:
            makers.setdefault(made, []).append(stmt)
    pinned = [it for it in makers if isinstance(it, Buffer) and it.address is not None and not it.planned]
    needed: dict[Var | Buffer, Span | None] = {}
    for stmt in statements.values():
        pending = [source for value in _steering(stmt) for source in _sources(value)]
        while pending:
            if (source := pending.pop()) in needed:
                continue
            needed[source] = stmt.span
            for maker in makers.get(source, ()):
                pending += [*own_variables(maker), *(effect.buffer for effect in own_effects(maker))]
            pending += [other for other in pinned if isinstance(source, Buffer) and _share_bytes(source, other)]
    buffers = {source: span for source, span in needed.items() if isinstance(source, Buffer)}
    touched = {number: {effect.buffer for effect in own_effects(stmt)} for number, stmt in statements.items()}
    numbers = tuple(number for number, own in touched.items() if own and own <= buffers.keys())
    given = {param.name: param for param in params if isinstance(param, Buffer)}  # a hint for L2 makes another buffer
    return Steering({given.get(it.name, it) if it.bypasses_l2 else it: span for it, span in buffers.items()}, numbers)


def _sources(value: Expr) -> list[Var | Buffer]:
    return [*value.variables, *(element.buffer.root for element in value.loads)]


def _share_bytes(a: Buffer, b: Buffer) -> bool:
    """Whether the author has placed two tiles over one another."""
    if a.planned or a.space is not b.space or a.address is None or b.address is None:
        return False
    return a.address < b.address + b.size_bytes and b.address < a.address + a.size_bytes


def _steering(stmt: Stmt) -> Iterator[Expr]:
    """The addresses, extents, conditions and divisors of a statement."""
    if isinstance(stmt, Instr) and stmt.function:  # its counts are all in its operands
        yield from (part for operand in stmt.operands for part in (operand.offset, operand.length, operand.rows))
    elif isinstance(stmt, Instr):
        scalar = next((at for at, arg in enumerate(stmt.args) if isinstance(arg, Expr)), None)
        for at, arg in enumerate(stmt.args):
            yield from () if at == scalar and stmt.opcode.takes_scalar else _of_argument(arg)
    elif isinstance(stmt, Store):
        yield from stmt.indices
    elif not isinstance(stmt, (Let, Assign, Print, Dump)):
        yield from (part for part in parts(stmt) if isinstance(part, Expr))
    for whole in parts(stmt):
        for part in subexpressions(whole) if isinstance(whole, Expr) else ():
            match part:
                case Load():
                    yield from part.indices
                case Op("floordiv" | "floormod", (_, divisor)):
                    yield divisor
                case Op("select" | "and" | "or", (condition, *rest)) if any(each.loads for each in rest):
                    yield condition


def _of_argument(arg: Argument) -> Iterator[Expr]:
    if isinstance(arg, Operand):
        yield arg.offset
    elif isinstance(arg, Struct):
        yield from (part for name, _, value in arg.fields if name not in _VALUE_FIELDS for part in _of_argument(value))
    elif isinstance(arg, Expr) and not arg.dtype.is_float:
        yield arg
