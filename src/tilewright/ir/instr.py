"""The instruction IR: one node for one Ascend C call, with its pipe and the memory that it touches.

Instructions stand among the control flow, scalar statements and synchronisation of `stmt`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tilewright.ir.algebra import ONE, ZERO, index
from tilewright.ir.buffer import Buffer, Region
from tilewright.ir.dtypes import INT32, DType
from tilewright.ir.expr import Expr
from tilewright.ir.interface import Use
from tilewright.ir.registers import VectorFunction
from tilewright.ir.stmt import Pipe, Stmt


@dataclass(frozen=True, slots=True, eq=False)
class Opcode:
    """One Ascend C call on one pipe, with all that the compiler must know of it. `target.instructions` lists them."""

    name: str
    pipe: Pipe  # S for a call that only sets a register
    count_dtype: DType = INT32  # of the number of elements, in the form that ends with one
    takes_scalar: bool = False  # its first argument that is no tensor is a value to compute with
    writes_mask: bool = False  # one bit for each element, in whole repeats
    is_bitwise: bool = False  # it knows only 16-bit integers, and sees a 32-bit one as two
    takes_top_of_ub: bool = False  # as scratch, on some chips
    starts_on_scalar: bool = False  # the vendor's code writes its first elements from the scalar pipe, on S_V event 0
    flushes: bool = False  # a cache line, so it must stay beside the access that it serves
    # What the vendor's debug checks want behind an operand: room for the count in the source, or one more repeat.
    slack: Literal["count", "repeat"] | None = None
    # What its 32-bit field for the distance between rows in GM counts.
    row_field: Literal["gap bytes", "pitch elements"] | None = None
    definition: str = ""  # C++ that must stand before the kernel

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Operand:
    """A tensor argument: `buffer` seen as `dtype`, from element `offset` on.

    The call touches at most `rows` runs of `length` elements, `pitch` apart. On GM, `region` may say the same by axis,
    which proves more accesses apart.
    """

    buffer: Buffer
    dtype: DType
    use: Use
    offset: Expr
    length: Expr
    rows: Expr = ONE
    pitch: Expr = ZERO
    region: Region | None = None

    @property
    def reach(self) -> Expr:
        """Elements from the first touched to just past the last."""
        return (self.rows - 1) * self.pitch + self.length


@dataclass(frozen=True, slots=True)
class Struct:
    """A parameter record, emitted as `AscendC::name(values...)` with each value cast to its field's C type.

    `fields` holds (name, C type, value) in the constructor's order. With `by_name`, the record is default-built and
    its fields are assigned. With no `name`, it is an array of the values.
    """

    name: str
    fields: tuple[tuple[str, str, Argument], ...]
    by_name: bool = False


# A string is C++ text, such as "AscendC::RoundMode::CAST_RINT". An expression is passed as its own type.
Argument = Operand | Struct | Expr | str


@dataclass(frozen=True, slots=True)
class Instr(Stmt):
    """The call `AscendC::name<template...>(args...)` of an opcode.

    `implied` is memory that the call touches without naming it. `chained` marks an instruction that the hardware
    itself orders against other chained ones on L0C: a large enough Mmad after an Mmad, and with "unit" also Mmad
    against Fixpipe under the unit flag. On an atomic store it is the combiner, since like updates need no order.
    """

    opcode: Opcode
    args: tuple[Argument, ...]
    template: tuple[str, ...] = ()
    implied: tuple[Operand, ...] = ()
    chained: str = ""
    origin: int = 0  # the same for all instructions of one tile operation
    hidden: bool = False  # on a pipe that the operation's author would not expect, and so cannot synchronise
    function: VectorFunction | None = None  # what it runs, with a pointer for each operand among the arguments

    @property
    def pipe(self) -> Pipe:
        return self.opcode.pipe

    @property
    def operands(self) -> Iterator[Operand]:
        yield from _operands(self.args)
        yield from self.implied


def _operands(args: tuple[Argument, ...]) -> Iterator[Operand]:
    for arg in args:
        if isinstance(arg, Operand):
            yield arg
        elif isinstance(arg, Struct):
            yield from _operands(tuple(value for _, _, value in arg.fields))


def record(name: str, *, by_name: bool = False, **fields: tuple[str, Argument | int]) -> Struct:
    """A parameter record from fields given as (C type, value)."""
    typed = ((key, kind, index(value) if isinstance(value, int) else value) for key, (kind, value) in fields.items())
    return Struct(name, tuple(typed), by_name)
