"""The kernel that is being built, to which every `T.*` operation appends."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tilewright.errors import CompileError, Span
from tilewright.frontend.dialect import GPU, Dialect
from tilewright.frontend.python_state import Watch
from tilewright.frontend.widening import Widening
from tilewright.ir.algebra import TRUE, ZERO, less, stride_of, terms_of
from tilewright.ir.buffer import Buffer, Core
from tilewright.ir.dtypes import DType
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.stmt import Block, Dump, Let, Print, Stmt
from tilewright.ir.visit import own_buffers, substitute

MAX_STATEMENTS = 20_000
MAX_NESTING = 64
_MAX_PROVED_NODES = 32  # each minimum doubles the work of a proof


@dataclass(frozen=True, slots=True)
class Launch:
    """What `T.Kernel` said. Once its block has ended, `body` is that block after the bindings that came before it."""

    grid: tuple[Expr, ...]
    block_vars: tuple[Var, ...]
    vid: Var | None
    vector_cores: int
    thread_counts: list[int]  # along x, y and z; empty with `is_npu=True`
    thread_vars: dict[int, Var] = field(default_factory=dict)  # by dimension, for those that the body has asked for
    body: Block = ()
    buffers: tuple[Buffer, ...] = ()
    dialect: Dialect = GPU
    span: Span | None = None


@dataclass(frozen=True, slots=True)
class RandomStream:
    """What `T.rng_init` said. `thread` stands for the thread's number until it is known whether threads are used."""

    key: tuple[Expr, Expr]
    counter: tuple[Expr, ...]  # its four words at the first draw
    drawn: Var
    thread: Var
    launch: Launch


@dataclass(slots=True)
class Builder:
    span: Span | None = None  # of the syntax being evaluated
    dialect: Dialect = GPU
    launch: Launch | None = None  # the one that is open, or else the last
    inside_launch: bool = False
    sizes: dict[str, int] | None = None  # in eager form, the values of `T.const`

    # What the kernel is completed from
    launches: list[Launch] = field(default_factory=list)  # those that have ended
    buffers: list[Buffer] = field(default_factory=list)  # the tiles of the open launch
    scratch: list[Buffer] = field(default_factory=list)  # the tensors of `T.alloc_global`
    outputs: list[Buffer] = field(default_factory=list)  # the tensors of `T.empty`
    annotations: dict[Buffer, dict[str, Any]] = field(default_factory=dict)  # addresses and layouts, by field
    prologue: list[Stmt] = field(default_factory=list)  # goes before the body
    padded_loads: dict[Stmt, Stmt] = field(default_factory=dict)  # a load into part of an L1 tile, and into all of it
    optional: set[Var] = field(default_factory=set)  # our own variables, which are dropped if nothing uses them
    size_limits: dict[Expr, tuple[int, Span | None]] = field(default_factory=dict)  # with the line that needs each

    # Modes that operations set for later ones
    store_modes: frozenset[str | None] = frozenset({None})  # how stores may now combine, by `T.set_atomic`
    store_mode: Var | None = None  # which of them holds, where only the run knows
    pad_values: dict[DType, Var] = field(default_factory=dict)  # what a copy with `data_select` pads with
    register_tiles: set[Buffer] | None = None  # of the open `T.SimdVF` block
    needs_registers: Span | None = None  # the first use of a vector register
    deq_scale: Var | None = None
    random_streams: list[RandomStream] = field(default_factory=list)  # the last is the one that is drawn from
    combiner: str | None = None  # of the open `T.attr` that holds a reducer
    # Each reducer between `T.reducer_init` and `T.finalize_reducer`, with the block and the line that started it
    open_reducers: dict[Buffer, tuple[list[Stmt], Span | None]] = field(default_factory=dict)
    paddings: dict[Buffer, Any] = field(default_factory=dict)

    # The blocks that are open, and what is known in them
    loops: list[str] = field(default_factory=list)  # their kinds, outermost first
    scope: Core | None = None  # of the innermost T.Scope
    watches: list[Watch] = field(default_factory=list)  # one for each run-time loop or branch
    stops: dict[Var, Expr] = field(default_factory=dict)  # what each loop or block variable stays below
    positive: list[Expr] = field(default_factory=list)  # indices that the open branches' conditions prove above 0
    varying: set[Var] = field(default_factory=set)  # variables that differ between the points of a T.Parallel
    widening: Widening = field(default_factory=Widening)
    epoch: int = 0  # goes up whenever memory or a variable may have changed

    targets: Sequence[str] = ()  # the names that the assignment being evaluated gives to what it allocates
    repeats: int = 1  # the iterations of the open unrolled loops, back to the nearest `if` that may skip them
    _blocks: list[list[Stmt]] = field(default_factory=list)
    _emitted: int = 0
    _expected: int = 0  # Python statements, counted anew each time that they are built
    _name_counts: dict[str, int] = field(default_factory=dict)

    @property
    def statements(self) -> list[Stmt]:
        """The innermost open block."""
        return self._blocks[-1]

    def emit(self, stmt: Stmt) -> None:
        if not self.inside_launch and not isinstance(stmt, (Let, Print, Dump)):
            raise outside_launch()
        if self.open_reducers:
            self.check_reducers(own_buffers(stmt))
        self._emitted += 1
        if self._emitted > MAX_STATEMENTS:
            raise _too_long(self._emitted)
        self.epoch += not isinstance(stmt, Let)
        self.statements.append(stmt if stmt.span else dataclasses.replace(stmt, span=self.span))

    def check_reducers(self, used: Iterable[Buffer]) -> None:
        if reducer := next((buffer for buffer in used if buffer.root in self.open_reducers), None):
            hint = "Change it with T.reducer_update, and read it after T.finalize_reducer."
            raise CompileError(f"The reducer `{reducer}` has only partial results here.", hint=hint)

    def limit_sizes(self, sizes: Iterable[Expr], limit: int) -> None:
        """Have the launch stop if one of these sizes is above the limit."""
        for size in sizes:
            if size not in self.size_limits or limit < self.size_limits[size][0]:
                self.size_limits[size] = limit, self.span

    def expect(self, count: int) -> None:
        """Count Python statements before they are built, so that too long a kernel is refused at once."""
        self._expected += count
        if (total := max(self._expected, count * self.repeats)) > MAX_STATEMENTS:
            raise _too_long(total)

    @contextlib.contextmanager
    def setting(self, name: str, value: Any) -> Iterator[None]:
        """Give one field another value meanwhile."""
        outer = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, outer)

    @contextlib.contextmanager
    def block(self) -> Iterator[list[Stmt]]:
        """Collect what is emitted meanwhile. Afterwards the span is again that of the statement that owns the block."""
        if len(self._blocks) - self.inside_launch > MAX_NESTING:
            hint = "Each `elif` counts as one level. Join conditions with `and`, or use separate `if`s."
            raise CompileError(f"Blocks are nested more than {MAX_NESTING} deep.", hint=hint)
        span = self.span
        self._blocks.append([])
        yield self._blocks[-1]
        self._blocks.pop()
        self.span = span

    @contextlib.contextmanager
    def launching(self, launch: Launch) -> Iterator[None]:
        """Collect the body of a `T.Kernel`, which a `return` may end."""
        self.launch, self.dialect, self.inside_launch = launch, launch.dialect, True
        body: list[Stmt] = []
        self._blocks.append(body)
        try:
            yield
        finally:
            del self._blocks[1:]
            whole = (*self.prologue, *self.statements, *body)
            self.launches.append(dataclasses.replace(self.launch, body=whole, buffers=tuple(self.buffers)))
            self.statements[:] = [stmt for stmt in self.statements if isinstance(stmt, Let)]
            self.buffers, self.inside_launch = [], False

    def is_open(self, block: list[Stmt]) -> bool:
        return any(block is each for each in self._blocks)

    def next_target(self, default: str) -> str:
        """The name for something that is being allocated. The last target serves for all that follow."""
        first, *rest = self.targets or [default]
        self.targets = rest or self.targets[:1]
        return first

    def tile_name(self, default: str) -> str:
        """The next target, numbered if another tile has that name."""
        name = wanted = self.next_target(default)
        while name in self._name_counts:
            self._name_counts[wanted] += 1
            name = f"{wanted}_{self._name_counts[wanted]}"
        self._name_counts[name] = 1
        return name

    def varies(self, value: Expr) -> bool:
        return not self.varying.isdisjoint(value.variables)

    def bindings(self, value: Expr, name: str) -> list[Let]:
        """Statements that bind a new variable to a value. If it may wrap, its 64-bit form is bound first."""
        lets = [Let(var := Var.like(value, name), value, span=self.span)]
        if self.widening.may_wrap(value):
            wide = self.widening.index(value)
            lets.insert(0, Let(wide_var := Var.like(wide, name), wide, span=self.span))
            self.widening.define(var, wide_var)
            self.optional.add(wide_var)
        if self.varies(value):
            self.varying.update(let.var for let in lets)
        return lets

    def bind(self, value: Expr, name: str) -> Var:
        *wide, let = self.bindings(value, name)
        self.statements.extend(wide)
        self.emit(let)
        return let.var

    def snapshot(self, value: Expr, name: str) -> Expr:
        """The value as it is now, whatever is stored later."""
        return value if value.is_pure else self.bind(value, name)


class ProgramPoint:
    """The place at which Python read memory or a variable.

    The read is written out where its value is used. If something may have been stored in between, it is instead
    bound to a variable back at this place, so that lists, arguments and half-evaluated expressions hold values.
    """

    __slots__ = ("_after", "_block", "_builder", "_epoch", "_span")

    def __init__(self) -> None:
        self._builder = builder = current()
        self._block, self._epoch, self._span = builder.statements, builder.epoch, builder.span
        self._after = self._block[-1] if self._block else None

    @property
    def is_stale(self) -> bool:
        return self._epoch != self._builder.epoch

    def value_of(self, read: Expr) -> Expr:
        """What `read` gave here."""
        if read.is_pure:
            return read
        if not self._builder.is_open(self._block):
            hint = "Give it a name of its own there, or store it in a T.alloc_var from before the block."
            raise CompileError(f"`{read}` was read in a block that has ended.", hint=hint)
        with self._builder.setting("span", self._span):
            lets = self._builder.bindings(read, "held")
        self._builder.optional.add(lets[-1].var)
        place = next((at + 1 for at in reversed(range(len(self._block))) if self._block[at] is self._after), 0)
        self._block[place:place] = lets
        return lets[-1].var


def less_than(position: Expr, size: Expr) -> Expr:
    """`position < size`, also proved from the open branches and from the symbolic stops of loops."""
    plain = less(position, size)
    if plain is TRUE or not is_building():
        return plain
    builder = current()
    if any((size - position - known).lo >= 0 for known in builder.positive):
        return TRUE
    match position:
        case Op("floormod", (_, divisor)) if divisor is size and size.lo >= 0:
            return TRUE
        case Op("floordiv", (dividend, divisor)) if divisor.lo >= 0 and less_than(dividend, size * divisor) is TRUE:
            return TRUE
    return TRUE if any(less_than(bound, size) is TRUE for bound in _upper_bounds(position, builder.stops)) else plain


def _upper_bounds(position: Expr, stops: dict[Var, Expr]) -> Iterator[Expr]:
    """Simpler expressions that are never less: with one side of a minimum, or with loops at their last iterations."""
    minima = [
        (term, k) for term, k in terms_of(position)[0].items() if k > 0 and isinstance(term, Op) and term.name == "min"
    ]
    if minima and position.size <= _MAX_PROVED_NODES:
        term, scale = minima[0]
        yield from (position + (side - term) * scale for side in term.operands)
    elif rising := [var for var in position.variables if var in stops and (stride_of(position, var) or ZERO).lo > 0]:
        yield substitute(position, {var: stops[var] - 1 for var in rising})


def _too_long(count: int) -> CompileError:
    message = f"With its macros and unrolled loops written out, the kernel has at least {count:,} statements"
    hint = "Repeat the work with T.serial or `range`, which are not unrolled."
    return CompileError(f"{message}; the limit is {MAX_STATEMENTS:,}.", hint=hint)


def outside_launch() -> CompileError:
    hint = "Move it into that block; only sizes and other constants are worked out before it."
    return CompileError("This must stand inside `with T.Kernel(...)`.", hint=hint)


def outside_kernel() -> CompileError:
    hint = "Mark the kernel @T.prim_func, and a helper that holds its loops or `with` blocks @T.macro."
    return CompileError("Python is running this itself, but it has a meaning only in a kernel.", hint=hint)


_current: ContextVar[Builder | None] = ContextVar("builder", default=None)


def current() -> Builder:
    builder = _current.get()
    if builder is None:
        raise outside_kernel()
    return builder


def is_building() -> bool:
    return _current.get() is not None


def emit(stmt: Stmt) -> None:
    current().emit(stmt)


@contextlib.contextmanager
def building() -> Iterator[Builder]:
    """A new current builder, with the kernel's body open."""
    builder = Builder(_blocks=[[]])
    token = _current.set(builder)
    try:
        yield builder
    finally:
        _current.reset(token)
