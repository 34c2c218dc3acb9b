"""Vector functions: loops over registers, which one `Instr` calls on the chips that have them.

A function names only its own parameters, so no pass looks inside it. The call's operands say what memory it touches.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.errors import Span
from tilewright.ir.dtypes import BOOL, DType
from tilewright.ir.expr import Expr, Var


@dataclass(frozen=True, slots=True, eq=False)
class Register:
    """A vector of `dtype`, or a mask if that is BOOL."""

    dtype: DType
    name: str = "v"


class Seen(NamedTuple):
    """A register's bits as elements of a type."""

    register: Register
    dtype: DType


@dataclass(frozen=True, slots=True, eq=False)
class Pointer:
    """A parameter that points into UB."""

    name: str
    dtype: DType


class Address(NamedTuple):
    pointer: Pointer
    offset: Expr


class CastTrait(NamedTuple):
    """How a cast works, in the vendor's words. It is a template argument, so it needs a constant of its own."""

    layout: str
    saturation: str
    rounding: str


@dataclass(frozen=True, slots=True)
class Step:
    """The call `Reg::name<template...>(args...)`. Only a mask is ever a `result`; others are the first argument."""

    name: str
    args: tuple[Seen | Address | Expr, ...] = ()
    template: tuple[str | DType | CastTrait, ...] = ()
    result: Register | None = None
    span: Span | None = None


@dataclass(frozen=True, slots=True)
class Countdown:
    """A variable with the elements that are left, from which each new mask takes its lanes."""

    var: Var
    count: Expr


@dataclass(frozen=True, slots=True)
class Loop:
    var: Var
    count: Expr
    body: tuple[Item, ...]


@dataclass(frozen=True, slots=True)
class Section:
    """Steps with registers of their own, which do the work of these lines."""

    spans: tuple[Span, ...]
    body: tuple[Item, ...]


Item = Step | Countdown | Loop | Section


class VectorFunction:
    """Its parameters go with the arguments of the call, one for one."""

    __slots__ = ("body", "parameters")

    def __init__(self, parameters: Sequence[Pointer | Var], body: Sequence[Item]) -> None:
        self.parameters, self.body = tuple(parameters), tuple(body)


def steps_in(items: Sequence[Item]) -> Iterator[Step]:
    for item in items:
        if isinstance(item, Step):
            yield item
        elif not isinstance(item, Countdown):
            yield from steps_in(item.body)


def registers_of(step: Step) -> list[Register]:
    named = [arg.register for arg in step.args if isinstance(arg, Seen)]
    return [step.result, *named] if step.result else named


def most_live(items: Sequence[Item]) -> tuple[int, int]:
    """The most vectors, and the most masks, that hold values at once. One made before a loop lasts all through it."""
    lives: dict[Register, list[int]] = {}
    now = 0

    def visit(block: Sequence[Item]) -> set[Register]:
        nonlocal now
        used: set[Register] = set()
        for item in block:
            if isinstance(item, Step):
                now += 1
                for register in registers_of(item):
                    lives.setdefault(register, [now, now])[1] = now
                    used.add(register)
            elif not isinstance(item, Countdown):
                start, inside = now, visit(item.body)
                for register in (register for register in inside if lives[register][0] <= start):
                    lives[register][1] = now
                used |= inside
        return used

    def most(of_masks: bool) -> int:
        own = [life for register, life in lives.items() if (register.dtype is BOOL) == of_masks]
        count = peak = 0
        for _, change in sorted(event for first, last in own for event in ((first, 1), (last + 1, -1))):
            peak = max(peak, count := count + change)
        return peak

    visit(items)
    return most(False), most(True)
