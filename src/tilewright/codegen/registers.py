"""A vector function's definition, as C++ that stands before the kernel."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from tilewright.codegen.names import Names, comment
from tilewright.codegen.scalars import Scalars, c_type
from tilewright.codegen.statements import Line
from tilewright.errors import Span
from tilewright.ir.algebra import ZERO
from tilewright.ir.dtypes import BOOL, DType
from tilewright.ir.expr import Expr, Var
from tilewright.ir.instr import Instr
from tilewright.ir.registers import (
    Address,
    CastTrait,
    Countdown,
    Item,
    Loop,
    Pointer,
    Register,
    Section,
    Seen,
    Step,
    registers_of,
    steps_in,
)
from tilewright.target.registers import c_name

_WIDTH = 120


def vector_functions(calls: Sequence[Instr], names: Names, kernel_name: str) -> list[Line]:
    """The functions that these instructions call, which get their names in the file's scope."""
    called = {call.function: call for call in calls if call.function}
    if not called:
        return []
    lines = [Line("namespace Reg = AscendC::Reg;")]
    arguments = (each for function in called for step in steps_in(function.body) for each in step.template)
    for trait in dict.fromkeys(each for each in arguments if isinstance(each, CastTrait)):
        name = names.of(trait, "_".join(["trait", *(word for word in trait if word != "UNKNOWN")]).lower())
        modes = f"Reg::SatMode::{trait.saturation}, Reg::MaskMergeMode::ZEROING, AscendC::RoundMode::{trait.rounding}"
        lines += [
            Line(f"constexpr Reg::CastTrait {name} = {{"),
            Line(f"    Reg::RegLayout::{trait.layout}, {modes}}};"),
        ]
    for number, function in enumerate(called, 1):
        names.of(function, f"{kernel_name}_vf{number}")
    for call in called.values():
        lines += [Line(""), *_Function(call, Names(names)).lines()]
    return [*lines, Line("")]


class _Function:
    def __init__(self, call: Instr, names: Names) -> None:
        assert call.function
        self._call, self._function, self._names = call, call.function, names
        self._buffers = tuple(dict.fromkeys(operand.buffer.root for operand in call.operands))
        self._scalars = Scalars(lambda var: self._names.of(var, var.name), lambda buffer: buffer.name)

    def lines(self) -> Iterator[Line]:
        parameters = [f"{_type_of(each)} {self._name(each)}".replace(" ", "\0") for each in self._function.parameters]
        head = f"__simd_vf__ static inline void {self._names.of(self._function, '')}({', '.join(parameters)})"
        yield from (self._line(text, 0) for text in _wrapped(head, 0))
        yield Line("{", self._call.span, self._buffers, statement=self._call)  # where the simulator has it start
        match self._function.body:
            case (Section() as only,):
                yield from self._section(only, 1)
            case items:
                yield from self._items(items, 1)
        yield self._line("}", 0)

    def _name(self, thing: Pointer | Register | Expr) -> str:
        return self._names.of(thing, getattr(thing, "name", ""))

    def _line(self, text: str, depth: int, span: Span | None = None) -> Line:
        return Line("    " * depth + text, span or self._call.span, self._buffers)

    def _section(self, section: Section, depth: int) -> Iterator[Line]:
        for span in (span for span in section.spans if span.text):
            yield self._line(f"// line {span.line}: {comment(span.text)}"[: _WIDTH - 4 * depth].rstrip(), depth, span)
        by_type: dict[DType, list[str]] = {}
        for register in dict.fromkeys(each for step in steps_in(section.body) for each in registers_of(step)):
            by_type.setdefault(register.dtype, []).append(self._name(register))
        for dtype, names in by_type.items():
            kind = "Reg::MaskReg" if dtype is BOOL else f"Reg::RegTensor<{dtype.c_name}>"
            yield from (self._line(text, depth) for text in _wrapped(f"{kind} {', '.join(names)};", depth))
        yield from self._items(section.body, depth)

    def _items(self, items: Iterable[Item], depth: int) -> Iterator[Line]:
        for item in items:
            match item:
                case Step():
                    yield self._line(self._step(item), depth, item.span)
                case Countdown(var, count):
                    yield self._line(f"uint32_t {self._name(var)} = {self._scalars.text(count)};", depth)
                case Loop(var, count, body):
                    name, stop = self._name(var), self._scalars.text(count)
                    yield self._line(f"for (uint16_t {name} = 0; {name} < {stop}; ++{name}) {{", depth)
                    yield from (*self._items(body, depth + 1), self._line("}", depth))
                case Section():
                    outer, self._names = self._names, Names(self._names)
                    yield from (self._line("{", depth), *self._section(item, depth + 1), self._line("}", depth))
                    self._names = outer

    def _step(self, step: Step) -> str:
        words = [
            each if isinstance(each, str) else c_name(each) if isinstance(each, DType) else self._names.of(each, "")
            for each in step.template
        ]
        result = f"{self._name(step.result)} = " if step.result else ""
        template = f"<{', '.join(words)}>" if words else ""
        return f"{result}Reg::{step.name}{template}({', '.join(map(self._argument, step.args))});"

    def _argument(self, arg: Seen | Address | Expr) -> str:
        if isinstance(arg, Seen):
            seen_as = "" if arg.dtype is arg.register.dtype else f"(Reg::RegTensor<{c_name(arg.dtype)}>&)"
            return seen_as + self._name(arg.register)
        if isinstance(arg, Address):
            return self._name(arg.pointer) + ("" if arg.offset is ZERO else f" + {self._scalars.text(arg.offset)}")
        return self._scalars.typed(arg)


def _type_of(parameter: Pointer | Var) -> str:
    return f"__ubuf__ {parameter.dtype.c_name}*" if isinstance(parameter, Pointer) else c_type(parameter.dtype)


def _wrapped(text: str, depth: int) -> list[str]:
    """A NUL stands for a space at which the text is not broken."""
    lines = textwrap.wrap(text, _WIDTH - 4 * depth, subsequent_indent="    ", break_long_words=False)
    return [line.replace("\0", " ") for line in lines]
