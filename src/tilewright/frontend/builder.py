"""The kernel that is being built, to which every `T.*` operation appends."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tilewright.errors import CompileError, Span
from tilewright.ir.algebra import TRUE, ZERO, less, stride_of
from tilewright.ir.buffer import Buffer, Core
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.stmt import Dump, Let, Print, Stmt
from tilewright.ir.visit import substitute

MAX_STATEMENTS = 20_000
MAX_NESTING = 64


@dataclass(frozen=True, slots=True)
class Launch:
    """What `T.Kernel` said. `is_npu` kernels follow tilelang-ascend's conventions where the two styles differ."""

    grid: tuple[Expr, ...]
    block_vars: tuple[Var, ...]
    vid: Var | None
    vector_cores: int
    is_npu: bool


@dataclass(slots=True)
class Builder:
    span: Span | None = None  # of the syntax being evaluated
    launch: Launch | None = None
    inside_launch: bool = False
    buffers: list[Buffer] = field(default_factory=list)
    prologue: list[Stmt] = field(default_factory=list)  # goes before the body
    arch: int | None = None  # of the chips that the kernel's dialect is for
    sizes: dict[str, int] | None = None  # in eager form, the values of `T.const`
    outputs: list[Buffer] = field(default_factory=list)  # and the tensors of `T.empty`
    stores_add: bool = False
    loops: list[str] = field(default_factory=list)  # the kinds of the loops that are open, outermost first
    stops: dict[Var, Expr] = field(default_factory=dict)  # what each loop or block variable stays below
    scope: Core | None = None  # of the innermost T.Scope
    deq_scale: Var | None = None
    paddings: dict[Buffer, Any] = field(default_factory=dict)
    padded_loads: dict[Stmt, Stmt] = field(default_factory=dict)  # a load into part of an L1 tile, and into all of it
    held: set[Var] = field(default_factory=set)  # values read for a list, which may never be used
    _blocks: list[list[Stmt]] = field(default_factory=list)
    _statements: int = 0
    _written: int = 0  # Python statements, counted anew each time that they are built
    repeats: int = 1  # the trips of the unrolled loops that are open, back to the nearest `if` that may skip
    namesakes: dict[str, int] = field(default_factory=dict)  # the tiles' names, and the last number put after each

    @property
    def is_npu(self) -> bool:
        return self.launch is not None and self.launch.is_npu

    def emit(self, stmt: Stmt) -> None:
        if not self.inside_launch and not isinstance(stmt, (Let, Print, Dump)):
            raise outside_launch()
        self._statements += 1
        if self._statements > MAX_STATEMENTS:
            raise _too_long(self._statements)
        self._blocks[-1].append(stmt if stmt.span else dataclasses.replace(stmt, span=self.span))

    def expect(self, count: int) -> None:
        """Count Python statements before they are built, so that too long a kernel is refused at once."""
        self._written += count
        if (total := max(self._written, count * self.repeats)) > MAX_STATEMENTS:
            raise _too_long(total)

    @contextlib.contextmanager
    def repeating(self, times: int) -> Iterator[None]:
        outer, self.repeats = self.repeats, times
        try:
            yield
        finally:
            self.repeats = outer

    def unique_name(self, wanted: str) -> str:
        """A name that no other tile has been given."""
        name = wanted
        while name in self.namesakes:
            self.namesakes[wanted] += 1
            name = f"{wanted}_{self.namesakes[wanted]}"
        self.namesakes[name] = 1
        return name

    @property
    def statements(self) -> list[Stmt]:
        """The innermost open block."""
        return self._blocks[-1]

    @contextlib.contextmanager
    def block(self) -> Iterator[list[Stmt]]:
        """Collect what is emitted meanwhile. Afterwards the span is again that of the statement that owns the block."""
        if len(self._blocks) > MAX_NESTING:
            hint = "Each `elif` counts as one level. Join conditions with `and`, or use separate `if`s."
            raise CompileError(f"Blocks are nested more than {MAX_NESTING} deep.", hint=hint)
        span = self.span
        self._blocks.append([])
        yield self._blocks[-1]
        self._blocks.pop()
        self.span = span

    def snapshot(self, value: Expr, name: str) -> Expr:
        """The value as it is now, whatever is stored later."""
        if value.is_pure:
            return value
        var = Var.like(value, name)
        self.emit(Let(var, value))
        return var


def _too_long(count: int) -> CompileError:
    message = f"With its macros and unrolled loops written out, the kernel has at least {count:,} statements"
    hint = "Repeat the work with T.serial or `range`, which are not unrolled."
    return CompileError(f"{message}; the limit is {MAX_STATEMENTS:,}.", hint=hint)


def outside_launch() -> CompileError:
    hint = "Move it into that block; only sizes and other constants are worked out before it."
    return CompileError("This must stand inside `with T.Kernel(...)`.", hint=hint)


def amend(buffer: Buffer, **fields: Any) -> None:
    """Complete a declaration. A tile gets its name, address and layout from lines after the one that allocates it."""
    for name, value in fields.items():
        object.__setattr__(buffer, name, value)


_current: ContextVar[Builder | None] = ContextVar("builder", default=None)


def current() -> Builder:
    builder = _current.get()
    if builder is None:
        raise outside_kernel()
    return builder


def is_building() -> bool:
    return _current.get() is not None


def outside_kernel() -> CompileError:
    hint = "Mark the kernel @T.prim_func, and a helper that holds its loops or `with` blocks @T.macro."
    return CompileError("Python is running this itself, but it has a meaning only in a kernel.", hint=hint)


def emit(stmt: Stmt) -> None:
    current().emit(stmt)


def less_than(position: Expr, size: Expr) -> Expr:
    """`position < size`, also proved from the symbolic stops of the loops, which a variable's numeric range lacks."""
    match position:
        case Op("floormod", (_, divisor)) if divisor is size and size.lo >= 0:
            return TRUE
        case Op("floordiv", (dividend, divisor)) if divisor.lo >= 0 and less_than(dividend, size * divisor) is TRUE:
            return TRUE
    stops = current().stops if is_building() else {}
    rising = (var for var in position.variables if var in stops and (stride_of(position, var) or ZERO).lo > 0)
    greatest = substitute(position, {var: stops[var] - 1 for var in rising})
    if less(greatest, size) is TRUE or (greatest is not position and less_than(greatest, size) is TRUE):
        return TRUE
    return less(position, size)


@contextlib.contextmanager
def building() -> Iterator[Builder]:
    builder = Builder()
    token = _current.set(builder)
    try:
        yield builder
    finally:
        _current.reset(token)
