"""One core's program as the statements of a C++ block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tilewright.codegen.names import Names, comment, string_literal
from tilewright.codegen.scalars import Scalars, c_type, check_addressable
from tilewright.errors import CompileError, Span
from tilewright.ir.algebra import FALSE, ZERO, as_int, cast
from tilewright.ir.buffer import Buffer
from tilewright.ir.dtypes import BOOL, FLOAT32, INDEX, DType
from tilewright.ir.expr import Const, Expr, Var
from tilewright.ir.instr import Argument, Instr, Operand
from tilewright.ir.stmt import (
    Assign,
    Barrier,
    Block,
    Dump,
    For,
    If,
    Let,
    Pipe,
    Print,
    SetCrossFlag,
    SetFlag,
    Stmt,
    Stop,
    Store,
    SyncAll,
    WaitCrossFlag,
    WaitFlag,
)
from tilewright.ir.visit import own_buffers, own_variables, walk

_INDENT = "    "
_WIDTH = 120


@dataclass(frozen=True, slots=True)
class Line:
    """A line of output, with the user's line that it comes from and the buffers that its statement names."""

    text: str
    span: Span | None = None
    buffers: tuple[Buffer, ...] = ()
    reason: str = ""  # why the kernel stops, if it does so here
    statement: Stmt | None = field(default=None, compare=False, repr=False)


class StatementWriter:
    """`tensor` gives the name under which a buffer is declared with some element type."""

    def __init__(self, names: Names, tensor: Callable[[Buffer, DType], str], has_cube: bool) -> None:
        self._names, self._tensor, self._has_cube = names, tensor, has_cube
        self.scalars = Scalars(self._variable, lambda buffer: tensor(buffer, buffer.dtype))
        self._lines: list[Line] = []
        self._counted: set[Var] = set()
        self._quoted: Span | None = None

    def write(self, block: Block, depth: int) -> list[Line]:
        loops = [stmt for stmt in walk(block) if isinstance(stmt, For)]
        self._counted = {
            var for s in walk(block) for var in own_variables(s) if not (isinstance(s, For) and var is s.counter)
        }
        for loop in loops:
            if loop.counter in self._counted and loop.counter not in self._names:
                name = self._names.of(loop.counter, f"{loop.var.name.removesuffix('_iteration')}_counter")
                self._lines.append(
                    Line(f"{_INDENT * depth}int64_t {name} = 0;  // iterations so far, which pick versions and flags")
                )
        self._block(block, depth)
        return self._lines

    def _variable(self, var: Var) -> str:
        return self._names.of(var, var.name)

    def _block(self, block: Block, depth: int) -> None:
        for stmt in block:
            try:
                self._statement(stmt, depth)
            except CompileError as error:
                error.span = error.span or stmt.span
                raise
        for stmt in block:
            if isinstance(stmt, Let):
                self._names.release(stmt.var)

    def _statement(self, stmt: Stmt, depth: int) -> None:
        buffers = () if isinstance(stmt, For) else tuple(buffer.root for buffer in own_buffers(stmt))
        reason = stmt.reason if isinstance(stmt, Stop) else ""

        def put(text: str, deeper: int = 0) -> None:
            self._lines.append(Line(_INDENT * (depth + deeper) + text, stmt.span, buffers, reason, stmt))

        span, text = stmt.span, self.scalars.text
        if isinstance(stmt, (Instr, Store)) and span and span.text and span != self._quoted:
            self._quoted = span
            put(f"// line {span.line}: {comment(span.text)}"[: max(_WIDTH - 4 * depth, 40)].rstrip())
        match stmt:
            case For():
                put(f"for ({self._loop_header(stmt)}) {{")
                self._block(stmt.body, depth + 1)
                self._names.release(stmt.var)
                put("}")
            case If(condition, then, otherwise):
                put(f"if ({text(condition)}) {{")
                self._block(then, depth + 1)
                if otherwise:
                    put("} else {")
                    self._block(otherwise, depth + 1)
                put("}")
            case Instr() | Dump():
                setup: list[str] = []
                call = self._call(stmt, setup) if isinstance(stmt, Instr) else self._dump(stmt, setup)
                for at, line in enumerate(["{", *setup, call, "}"] if setup else [call]):
                    put(line, 0 < at <= len(setup) + 1)
            case _:
                note = getattr(stmt, "note", "")
                put(self._simple(stmt) + (f"  // {comment(note)}" if note else ""))

    def _loop_header(self, loop: For) -> str:
        text, var = self.scalars.text, self._variable(loop.var)
        start, stop = f"int64_t {var} = {text(loop.start)}", text(loop.stop)
        if not isinstance(loop.stop, (Const, Var)) or not loop.stop.is_pure:
            end = self._names.of((loop.var, "end"), f"{var}_end")
            start, stop = f"{start}, {end} = {stop}", end
        going = "" if loop.done is FALSE else f" && !({text(loop.done)})"
        return f"{start}; {var} < {stop}{going}; ++{var}" + (
            f", ++{self._variable(loop.counter)}" if loop.counter in self._counted else ""
        )

    def _simple(self, stmt: Stmt) -> str:
        text = self.scalars.text
        match stmt:
            case Let(var, value):
                check_addressable(var.dtype)
                defined = text(value)
                return f"{'' if var.mutable else 'const '}{c_type(var.dtype)} {self._variable(var)} = {defined};"
            case Assign(var, value):
                return f"{self._variable(var)} = {text(value)};"
            case Store(buffer, indices, value):
                check_addressable(buffer.dtype)
                stored = f"uint8_t({text(value)})" if value.dtype is BOOL else self.scalars.typed(value)
                tensor, position = self.scalars.element(buffer, indices)
                return f"{tensor}.SetValue({position}, {stored});"
            case SetFlag(src, dst, number) | WaitFlag(src, dst, number):
                return f"AscendC::{type(stmt).__name__}<AscendC::HardEvent::{src.name}_{dst.name}>({text(number)});"
            case Barrier(Pipe.S):
                return "// The scalar pipe runs in order, and has no barrier."
            case Barrier(pipe):
                return f"AscendC::PipeBarrier<PIPE_{pipe.name}>();"
            case SetCrossFlag(pipe, number, mode):
                return f"AscendC::CrossCoreSetFlag<{mode}, PIPE_{pipe.name}>({text(number)});"
            case WaitCrossFlag(number, held):
                return f"AscendC::CrossCoreWaitFlag{f'<2, PIPE_{held.name}>' if held else ''}({text(number)});"
            case Stop(reason):
                return f"AscendC::Trap();  // {comment(reason)}"
            case SyncAll():
                return f"AscendC::SyncAll<{'false' if self._has_cube else 'true'}>();"
        assert isinstance(stmt, Print), f"{type(stmt).__name__} was not lowered"
        shown = (
            cast(v, FLOAT32) if v.dtype.is_float else cast(v, INDEX) if v.dtype is BOOL else v for v in stmt.values
        )
        return f"AscendC::printf({', '.join([string_literal(stmt.format), *map(self.scalars.typed, shown)])});"

    def _call(self, call: Instr, setup: list[str]) -> str:
        if call.function:
            args = (
                f"(__ubuf__ {parameter.dtype.c_name}*){self._argument(arg, setup)}.GetPhyAddr()"
                if isinstance(arg, Operand)
                else self._argument(arg, setup)
                for arg, parameter in zip(call.args, call.function.parameters, strict=True)
            )
            return f"{call.opcode.name}<{self._names.of(call.function, '')}>({', '.join(args)});"
        template = f"<{', '.join(call.template)}>" if call.template else ""
        return f"AscendC::{call.opcode.name}{template}({', '.join(self._argument(arg, setup) for arg in call.args)});"

    def _dump(self, dump: Dump, setup: list[str]) -> str:
        buffer, text = dump.src.buffer, self.scalars.text
        args = [
            self._at(buffer, buffer.dtype, buffer.position(dump.src.starts)),
            text(dump.tag),
            text(dump.count),
        ]
        if dump.shape:
            setup.append(f"uint32_t params[] = {{{', '.join(map(str, dump.shape))}}};")
            args.append(f"AscendC::ShapeInfo({len(dump.shape)}, params)")
        return f"AscendC::DumpTensor({', '.join(args)});"

    def _at(self, buffer: Buffer, dtype: DType, offset: Expr) -> str:
        if buffer.root.is_pointed_to:
            return self.scalars.tensor_at(offset, dtype)
        return self._tensor(buffer, dtype) + ("" if offset is ZERO else f"[{self.scalars.text(offset)}]")

    def _argument(self, arg: Argument, setup: list[str]) -> str:
        """The text of an argument; what must be declared before the call goes to `setup`."""
        if isinstance(arg, str):
            return arg
        if isinstance(arg, Expr):
            return self.scalars.typed(arg)
        if isinstance(arg, Operand):
            return self._at(arg.buffer, arg.dtype, arg.offset)
        values = [self._field(kind, value, setup) for _, kind, value in arg.fields]
        if arg.name and not arg.by_name:
            return f"AscendC::{arg.name}{{{', '.join(values)}}}"
        name = self._names.of(("params", len(setup)), "options") if setup else "params"
        if arg.name:
            setup.append(f"AscendC::{arg.name} {name};")
            setup += [f"{name}.{member} = {value};" for (member, _, _), value in zip(arg.fields, values, strict=True)]
        else:
            setup.append(f"{arg.fields[0][1]} {name}[] = {{{', '.join(values)}}};")
        return name

    def _field(self, kind: str, value: Argument, setup: list[str]) -> str:
        if not isinstance(value, Expr) or c_type(value.dtype) == kind:
            return self._argument(value, setup)
        return self.scalars.text(value) if _fits(value, kind) else f"{kind}({self.scalars.text(value)})"


def _fits(value: Expr, kind: str) -> bool:
    """Whether a literal can initialise a field of that integer type without narrowing."""
    bits = kind.removeprefix("u").removeprefix("int").removesuffix("_t")
    return as_int(value) is not None and bits.isdigit() and 0 <= value.lo < 2 ** (int(bits) - (kind[0] != "u"))
