"""The instruction IR: one node for one Ascend C call, with its pipe and the memory that it touches.

Instructions stand among the control flow, scalar statements and synchronisation of `stmt`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Flag

from tilewright.ir.algebra import ONE, ZERO
from tilewright.ir.buffer import Buffer, Region
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Pipe, Stmt

TO_UB = "CFG_ROW_MAJOR_TO_UB"  # a template argument of Fixpipe that the vendor leaves to the program to define


class Use(Flag):
    READ = 1
    WRITE = 2
    UPDATE = 3


@dataclass(frozen=True, slots=True)
class Operand:
    """A tensor argument: `buffer` seen as `dtype`, from element `offset` on.

    The call touches at most `rows` runs of `length` elements, `pitch` apart. On GM, `box` may say the same by axis,
    which proves more accesses apart.
    """

    buffer: Buffer
    dtype: DType
    use: Use
    offset: Expr
    length: Expr
    rows: Expr = ONE
    pitch: Expr = ZERO
    box: Region | None = None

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
    """`AscendC::name<template...>(args...)`, issued to `pipe`. A call that only sets a register has pipe S.

    `implied` is memory that the call touches without naming it. `chained` marks an instruction that the hardware
    itself orders against other chained ones on L0C: a large enough Mmad after an Mmad, and with "unit" also Mmad
    against Fixpipe under the unit flag.
    """

    name: str
    pipe: Pipe
    args: tuple[Argument, ...]
    template: tuple[str, ...] = ()
    implied: tuple[Operand, ...] = ()
    chained: str = ""
    starts_on_scalar: bool = False  # the vendor's code writes its first elements from the scalar pipe, on S_V event 0
    origin: int = 0  # the same for all instructions of one tile operation
    hidden: bool = False  # on a pipe that the operation's author would not expect, and so cannot synchronise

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
