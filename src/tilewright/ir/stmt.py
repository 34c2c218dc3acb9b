"""Statements: control flow, which both IRs share, and the operations of the tile IR.

A kernel means its statements done one after another. The reference interpreter is the definition of that.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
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


Block = tuple[Stmt, ...]


# Control flow and scalars


@dataclass(frozen=True, slots=True)
class For(Stmt):
    """`var` goes from `start` to `stop` in steps of one; both are read once. It ends early once `done` holds.

    `turn` counts the trips that this loop has made since the kernel began, over all the times it was entered.
    `stages` is `T.Pipelined`'s. The trips of a "blocks" loop are whole blocks of the grid, which share nothing.
    Once loops are pipelined, `carries` holds the tiles whose contents pass from one trip to a later one.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Block
    stages: int = 0
    kind: Literal["serial", "persistent", "blocks"] = "serial"
    done: Expr = FALSE
    turn: Var = field(default_factory=lambda: Var("turn", lo=0))
    carries: tuple[Buffer, ...] = ()

    @property
    def trips(self) -> Expr:
        return maximum(self.stop - self.start, 0)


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
class If(Stmt):
    condition: Expr
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True, slots=True)
class Scope(Stmt):
    """The body runs only on `core`."""

    body: Block


@dataclass(frozen=True, slots=True)
class InSlots(Stmt):
    """In the body, each of these rotating buffers means the given one of its slots."""

    slots: tuple[tuple[Buffer, Expr], ...]
    body: Block


@dataclass(frozen=True, slots=True)
class Let(Stmt):
    """Binds `var`, or declares it if it is mutable, until the end of the block. No variable is bound twice."""

    var: Var
    value: Expr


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


# Tile operations


@dataclass(frozen=True, slots=True)
class Parallel(Stmt):
    """`T.Parallel` as written: a body of scalar statements, each done for every point before the next starts."""

    vars: tuple[Var, ...]
    extents: tuple[Expr, ...]
    body: Block


@dataclass(frozen=True, slots=True)
class Map(Stmt):
    """`buffer[indices] = value` at every point of the box `extents`, on chip, with all reads before any write.

    Arithmetic, fills, casts, broadcasts, transposes and copies within UB are all this one operation.
    """

    vars: tuple[Var, ...]
    extents: tuple[Expr, ...]
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True, slots=True)
class Copy(Stmt):
    """Moves a box between two regions of equal rank, converting to the destination's type as "cast_rint" does.

    Along each dimension it moves the smaller of the two extents, cut short where a GM tensor's axis ends.
    What is left of an on-chip destination region is set to `pad`, or holds anything if `pad` is None.
    `transpose` swaps the source's last two dimensions. Values are multiplied by `scale` (one number, or a region with
    one float32 for each column), then clipped at zero if `relu`; `atomic` adds to GM instead of overwriting it.
    A `chained` copy is the one that the `Handover` of the products before it speaks of.
    A `halved` one gives each of the two Vector cores its half of an accumulator's rows, and `dst` is such a half.
    """

    dst: Region
    src: Region
    pad: Expr | None = None
    transpose: bool = False
    relu: bool = False
    atomic: bool = False
    scale: Expr | Region | None = None
    chained: bool = False
    halved: bool = False


@dataclass(frozen=True, slots=True)
class Handover:
    """A promise that one copy takes the first `rows` and `columns` of an accumulator, and nothing else reads it.

    `last` holds for the product that comes last before that copy.
    """

    rows: Expr
    columns: Expr
    last: Expr


@dataclass(frozen=True, slots=True)
class Gemm(Stmt):
    """`c += a @ b` on regions of rank 2. Where `init` holds, `c` starts from zero, or from the row `bias`.

    With `sparse_index`, `b` holds only two of every four values along K, and that region says which.
    With `scales`, each 32 values along K of `a` and of `b` are multiplied by one element of [M, K/32] and [N, K/32].
    """

    c: Region
    a: Region
    b: Region
    transpose_a: bool = False
    transpose_b: bool = False
    init: Expr = FALSE
    bias: Region | None = None
    sparse_index: Region | None = None
    scales: tuple[Region, ...] = ()
    handover: Handover | None = None


@dataclass(frozen=True, slots=True)
class Reduce(Stmt):
    """Reduces dimension `axis` of `src`; `dst` has the shape that remains. `merge` takes in the old `dst` too."""

    op: Literal["sum", "max", "min"]
    dst: Region
    src: Region
    axis: int
    merge: bool = False


@dataclass(frozen=True, slots=True)
class TileCall(Stmt):
    """An operation of `tile_calls.TILE_CALLS`, which sees its UB operands as dense bytes: sorts, packed masks, ...

    It may leave part of an output as it was.
    """

    name: str
    outputs: tuple[Region, ...]
    inputs: tuple[Region, ...]
    params: tuple[Expr | str, ...] = ()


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
class Kernel:
    """A `T.prim_func`: `body` runs once for each point `block_vars` of `grid`.

    With `vid`, both Vector cores of a block run its vector work and the author divides it. Without, the body means
    what it says when run once, on `vector_cores` cores. `symbols` are the sizes in the parameters' shapes, in the
    order of the entry point's arguments. `buffers` are the declared on-chip tiles; `workspaces` are the parameters
    that the caller neither fills nor reads. `shared` are the last parameters, which the launcher allocates.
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
