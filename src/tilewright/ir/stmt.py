"""Statements: the control flow, scalars and synchronisation that both IRs share, and the kernel that holds them.

A kernel means its statements done one after another. The reference interpreter is the definition of that.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from typing import Any, Literal

from tilewright.errors import Span
from tilewright.ir.algebra import FALSE, ZERO, index, maximum
from tilewright.ir.buffer import Buffer, Core, Region
from tilewright.ir.expr import Expr, Var


class Pipe(Enum):
    __hash__ = object.__hash__  # Enum's own is slow, and these are keys in the passes' inner loops

    S = "S"
    V = "V"
    M = "M"
    MTE1 = "MTE1"
    MTE2 = "MTE2"
    MTE3 = "MTE3"
    FIX = "FIX"
    ALL = "ALL"


class _Noted:
    """Room for what `visit.once_per_statement` has worked out. It is no field, so copies start without it."""

    __slots__ = ("notes",)
    notes: dict[object, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Stmt(_Noted):
    """`core` is None until cores are assigned, and stays None on scalar work that runs wherever it is needed."""

    span: Span | None = field(default=None, compare=False)
    core: Core | None = None

    @property
    def binds(self) -> tuple[Var, ...]:
        """The variables that it brings into scope."""
        return ()


Block = tuple[Stmt, ...]


# Control flow and scalars


@dataclass(frozen=True, slots=True)
class For(Stmt):
    """`var` goes from `start` to `stop` in steps of one; both are read once. It ends early once `done` holds.

    `counter` counts the iterations that this loop has made since the kernel began, over all the times it was entered.
    `stages` is `T.Pipelined`'s. The iterations of a "blocks" loop are whole blocks of the grid, which share nothing.
    Those of a "members" loop belong to one batch, and never meet in a tensor.
    The operations in a loop over "pieces" write different parts of one tile, and together all of it.
    Once loops are pipelined, `carries` holds the tiles whose contents pass from one iteration to a later one.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Block
    stages: int = 0
    kind: Literal["serial", "persistent", "blocks", "members", "pieces"] = "serial"
    done: Expr = FALSE
    counter: Var = field(default_factory=lambda: Var("counter", lo=0))
    carries: tuple[Buffer, ...] = ()

    @property
    def iterations(self) -> Expr:
        return maximum(self.stop - self.start, 0)

    @property
    def binds(self) -> tuple[Var, ...]:
        return self.var, self.counter


def loop_var(name: str, stop: Expr | int, start: Expr | int = ZERO) -> Var:
    """A variable that knows it runs from `start` to just below `stop`."""
    first = index(start).lo
    return Var(name, lo=first, hi=max(index(stop).hi - 1, first))


@dataclass(frozen=True, slots=True)
class While(Stmt):
    condition: Expr
    body: Block


@dataclass(frozen=True, slots=True)
class Break(Stmt):
    pass


@dataclass(frozen=True, slots=True)
class Continue(Stmt):
    pass


@dataclass(frozen=True, slots=True)
class Return(Stmt):
    """Ends this thread's run of the block. The front end turns it into branches."""


@dataclass(frozen=True, slots=True)
class If(Stmt):
    condition: Expr
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True, slots=True)
class Scope(Stmt):
    """The body runs only on `core`."""

    body: Block


@dataclass(frozen=True, slots=True)
class WithVersions(Stmt):
    """In the body, each of these rotating buffers means the given one of its versions."""

    versions: tuple[tuple[Buffer, Expr], ...]
    body: Block


@dataclass(frozen=True, slots=True)
class Let(Stmt):
    """Binds `var`, or declares it if it is mutable, until the end of the block. No variable is bound twice."""

    var: Var
    value: Expr

    @property
    def binds(self) -> tuple[Var, ...]:
        return (self.var,)


@dataclass(frozen=True, slots=True)
class Assign(Stmt):
    var: Var
    value: Expr


@dataclass(frozen=True, slots=True)
class Store(Stmt):
    """Writes one element; `value` has the buffer's type."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True, slots=True)
class Parallel(Stmt):
    """`T.Parallel` as written: a body of scalar statements, each done for every point before the next starts.

    Until threads are in lock step, every thread runs all of a `per_thread` loop, and the points of a `dealt_out` one
    are divided among them. Any other is one operation, which each thread does only if its operands differ by thread.
    """

    vars: tuple[Var, ...]
    extents: tuple[Expr, ...]
    body: Block
    per_thread: bool = False
    dealt_out: bool = False

    @property
    def binds(self) -> tuple[Var, ...]:
        return self.vars


@dataclass(frozen=True, slots=True)
class ThreadBlock(Stmt):
    """A part of a kernel's body that is a thread's program. `indices` are those in use, along `dimensions`."""

    counts: tuple[int, ...]
    dimensions: tuple[int, ...]
    indices: tuple[Var, ...]
    body: Block

    @property
    def binds(self) -> tuple[Var, ...]:
        return self.indices


@dataclass(frozen=True, slots=True)
class Phase(Stmt):
    """One of several `T.Kernel` blocks. Its fields are `Kernel`'s.

    The kernel's body then holds only phases, and `While` loops of them.
    Every block of one phase ends before any block of the next begins.
    """

    grid: tuple[Expr, ...]
    block_vars: tuple[Var, ...]
    body: Block
    vid: Var | None
    vector_cores: int

    @property
    def binds(self) -> tuple[Var, ...]:
        return (*self.block_vars, *([self.vid] if self.vid else []))


@dataclass(frozen=True, slots=True)
class Print(Stmt):
    format: str
    values: tuple[Expr, ...] = ()


@dataclass(frozen=True, slots=True)
class Dump(Stmt):
    """Prints the first `count` elements from the start of `src`."""

    src: Region
    tag: Expr
    count: Expr
    shape: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Stop(Stmt):
    """Ends the launch with an error."""

    reason: str


# Synchronisation, the user's or the compiler's. `note` becomes a comment in the emitted code.


@dataclass(frozen=True, slots=True)
class SetFlag(Stmt):
    src: Pipe
    dst: Pipe
    id: Expr


@dataclass(frozen=True, slots=True)
class WaitFlag(Stmt):
    src: Pipe
    dst: Pipe
    id: Expr
    note: str = ""


@dataclass(frozen=True, slots=True)
class Barrier(Stmt):
    pipe: Pipe
    note: str = ""


@dataclass(frozen=True, slots=True)
class SetCrossFlag(Stmt):
    pipe: Pipe
    id: Expr
    mode: int = 2


@dataclass(frozen=True, slots=True)
class WaitCrossFlag(Stmt):
    """Holds only `pipe`, or with None the whole core."""

    id: Expr
    pipe: Pipe | None = None
    note: str = ""


@dataclass(frozen=True, slots=True)
class SyncAll(Stmt):
    pass


@dataclass(frozen=True, slots=True)
class SyncGrid(Stmt):
    """`T.sync_grid`, at which the front end cuts the kernel into phases."""


class Freedom(Flag):
    """What the author has left to the compiler."""

    NONE = 0
    FLAGS = auto()  # the order between a core's pipes: the kernel has no flags or barriers of its own
    PIPES = auto()  # which pipe does a piece of work
    TILES = auto()  # where tiles lie, and how the Vector cores divide them
    SIZES = auto()  # the sizes of blocks and loop iterations; small problems keep theirs
    MEMORIES = auto()  # which memory a tile is in, so that tiles which overflow one may be cut or moved


@dataclass(frozen=True, slots=True)
class Kernel:
    """A `T.prim_func`: `body` runs once for each point `block_vars` of `grid`.

    With `vid`, both Vector cores of a block run its vector work, and `divided_by` says who divided it between them.
    Without, the body means what it says when run once, on `vector_cores` cores. A block that `holds_cube` takes a Cube
    core even if it has no work for it.

    `symbols` are the sizes in the parameters' shapes, in the
    order of the entry point's arguments. `buffers` are the declared on-chip tiles; `workspaces` are the parameters
    that the caller neither fills nor reads. `shared` are the tensors that the launcher allocates;
    once the kernel is lowered, they are its last parameters.
    """

    name: str
    params: tuple[Buffer | Var, ...]
    symbols: tuple[Var, ...]
    grid: tuple[Expr, ...]
    block_vars: tuple[Var, ...]
    body: Block
    vid: Var | None = None
    vector_cores: int = 2
    buffers: tuple[Buffer, ...] = ()
    workspaces: tuple[Buffer, ...] = ()
    span: Span | None = field(default=None, compare=False)
    shared: tuple[Buffer, ...] = ()
    divided_by: Literal["author", "compiler"] = "author"
    holds_cube: bool = False
    freedom: Freedom = Freedom.NONE
