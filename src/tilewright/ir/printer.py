"""The IR as Python-like text, for dumps and tests."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from enum import Enum
from typing import Any

from tilewright.ir.algebra import FALSE, ONE, ZERO
from tilewright.ir.atomics import Atomic
from tilewright.ir.buffer import Axis, Buffer, Region
from tilewright.ir.expr import Const, Expr, Load, Op, Sum, Var
from tilewright.ir.instr import Instr, Operand, Struct
from tilewright.ir.operations import OPERATIONS
from tilewright.ir.registers import VectorFunction, steps_in
from tilewright.ir.room import deep_recursion
from tilewright.ir.stmt import (
    Assign,
    Block,
    For,
    Freedom,
    If,
    Kernel,
    Let,
    Parallel,
    Phase,
    Scope,
    Stmt,
    Store,
    While,
    WithVersions,
)
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import buffers_in

_INFIX = {"floordiv": "//", "floormod": "%", "and": "and", "or": "or"}
_MAX_DEPTH = 12  # a DAG written out as a tree can double at every level


@deep_recursion
def format_expr(value: Expr) -> str:
    return _Printer().expr(value)


@deep_recursion
def format_statement(stmt: Stmt) -> str:
    """Its first line."""
    return next(_Printer().block((stmt,), ""))


@deep_recursion
def format_kernel(kernel: Kernel) -> str:
    printer = _Printer()
    params = ", ".join(
        printer.declaration(param) if isinstance(param, Buffer) else f"{printer.name(param)}: {param.dtype}"
        for param in kernel.params
    )
    ids = printer.listed((*kernel.block_vars, *([kernel.vid] if kernel.vid else [])))
    lines = [f"def {kernel.name}({params}):", f"    for {ids} in grid({printer.listed(kernel.grid)}):"]
    is_phased = any(isinstance(stmt, Phase) for stmt in kernel.body)
    lines, indent = (lines[:1], " " * 4) if is_phased else (lines, " " * 8)
    if facts := _facts(kernel):
        lines.insert(1, f"    # {', '.join(facts)}")
    tiles = [buffer for buffer in buffers_in(kernel.body) if buffer not in kernel.params]
    lines += [indent + printer.declaration(buffer) for buffer in tiles]
    return "\n".join([*lines, *printer.block(kernel.body, indent)]) + "\n"


def _facts(kernel: Kernel) -> list[str]:
    free = [each.name.lower() for each in Freedom if each and each in kernel.freedom and each.name]
    return [f"free: {' '.join(free)}"] * bool(free) + ["one Vector core"] * (kernel.vector_cores == 1)


class _Printer:
    """Numbers things that share a name in the order it meets them, so that neighbouring dumps compare well."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[Var | Buffer, int]] = {}

    def name(self, thing: Var | Buffer) -> str:
        namesakes = self._numbers.setdefault(thing.name, {})
        number = namesakes.setdefault(thing, len(namesakes))
        return f"{thing.name}.{number}" if number else thing.name

    def declaration(self, buffer: Buffer) -> str:
        text = f"{self.name(buffer)}: {buffer.space.value} {buffer.dtype}[{self.listed(buffer.shape)}]"
        text += f" x{buffer.versions}" if buffer.versions > 1 else ""
        text += " past L2" if buffer.bypasses_l2 else ""
        text += f" view of {self.name(buffer.base)}" if buffer.base else ""
        return text + (f" at {buffer.address}" if buffer.address is not None else "")

    def expr(self, value: Expr, depth: int = 0, nested: bool = False) -> str:
        if depth > _MAX_DEPTH:
            return "..."
        match value:
            case Const(number):
                return repr(number)
            case Var():
                return self.name(value)
            case Load(buffer, indices):
                return f"{self.name(buffer)}[{', '.join(self.expr(at, depth + 1) for at in indices)}]"
            case Sum(terms, constant):
                pieces = [
                    (self.expr(t, depth + 1, True) + (f" * {abs(n)}" if abs(n) != 1 else ""), n) for t, n in terms
                ]
                pieces += [(str(abs(constant)), constant)] if constant else []
                text = "".join(f" {'-' if sign < 0 else '+'} {piece}" for piece, sign in pieces)
                text = text[3:] if pieces[0][1] > 0 else f"-{text[3:]}"
            case Op(name, (a, b)) if symbol := _INFIX.get(name) or OPERATIONS[name].symbol:
                text = f"{self.expr(a, depth + 1, True)} {symbol} {self.expr(b, depth + 1, True)}"
            case Op(name, args):
                target = f"<{value.dtype}>" if len(args) == 1 and OPERATIONS[name].result == "given" else ""
                return f"{name}{target}({', '.join(self.expr(arg, depth + 1) for arg in args)})"
        return f"({text})" if nested else text

    def listed(self, values: tuple[Any, ...]) -> str:
        return ", ".join(map(self.value, values))

    def value(self, thing: Any) -> str:
        match thing:
            case Expr():
                return self.expr(thing)
            case Buffer():
                return self.name(thing)
            case Region(buffer, axes):
                return self.name(buffer) + ("" if thing == buffer.whole() else f"[{self.listed(axes)}]")
            case Axis(start, extent, step):
                length = "" if extent is None else f":+{self.expr(extent, nested=True)}"
                return self.expr(start) + length + (f":{step}" if step != 1 else "")
            case Operand(buffer, _, _, offset, length, rows, pitch):
                runs = "" if rows is ONE else f" x {self.expr(rows)} every {self.expr(pitch)}"
                return f"{self.name(buffer)}[{self.expr(offset)}:+{self.expr(length, nested=True)}{runs}]"
            case Struct(_, fields):
                return "{" + ", ".join(f"{name}={self.value(value)}" for name, _, value in fields) + "}"
            case Enum():
                return str(thing.name)
            case tuple():
                return f"({self.listed(thing)})"
        return str(thing)

    def block(self, block: Block, indent: str) -> Iterator[str]:
        for stmt in block:
            core = f"  # {stmt.core.value}" if stmt.core and not isinstance(stmt, Scope) else ""
            yield indent + self._headline(stmt) + core
            yield from self.block(getattr(stmt, "then", getattr(stmt, "body", ())), indent + "    ")
            if isinstance(stmt, If) and stmt.otherwise:
                yield f"{indent}else:"
                yield from self.block(stmt.otherwise, indent + "    ")

    def _headline(self, stmt: Stmt) -> str:
        match stmt:
            case For(var, start, stop, _, stages, kind, done):
                bounds = self.listed((stop,) if start is ZERO else (start, stop))
                extras = (f", stages={stages}" if stages else "") + ("" if done is FALSE else f", until={done}")
                return f"for {self.name(var)} in {kind}({bounds}{extras}):"
            case If(condition) | While(condition):
                return f"{type(stmt).__name__.lower()} {self.expr(condition)}:"
            case Scope():
                return f"on {self.value(stmt.core)}:"
            case WithVersions(versions):
                return f"with {', '.join(f'{self.name(buffer)}@{self.expr(version)}' for buffer, version in versions)}:"
            case Parallel(variables, extents):
                return f"for {self.listed(variables)} in parallel({self.listed(extents)}):"
            case Phase(grid):
                return f"for {self.listed(stmt.binds)} in grid({self.listed(grid)}):"
            case Let(var, value) | Assign(var, value):
                return f"{self.name(var)} {'=' if isinstance(stmt, Let) else ':='} {self.expr(value)}"
            case Atomic(_, _, value, combine, previous):
                result = "" if previous is None else f"{self.expr(previous)} := "
                return f"{result}atomic_{combine}({self.expr(stmt.target)}, {self.expr(value)})"
            case Store(buffer, indices, value):
                return f"{self.name(buffer)}[{self.listed(indices)}] = {self.expr(value)}"
            case Map(variables, extents, buffer, indices, value):
                target = f"{self.name(buffer)}[{self.listed(indices)}]"
                return f"{target} = {self.expr(value)} for {self.listed(variables)} in ({self.listed(extents)})"
            case Instr(opcode, args, function=VectorFunction(body=items)):
                return f"V.{opcode.name}({self.listed(args)}): {' '.join(step.name for step in steps_in(items))}"
            case Instr(opcode, args):
                return f"{opcode.pipe.name}.{opcode.name}({self.listed(args)})"
        shown = [
            ("" if field.default is dataclasses.MISSING else f"{field.name}=") + self.value(value)
            for field in dataclasses.fields(stmt)
            if not field.kw_only and (value := getattr(stmt, field.name)) != field.default
        ]
        return f"{type(stmt).__name__}({', '.join(shown)})"
