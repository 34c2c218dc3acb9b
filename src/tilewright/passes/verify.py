"""The verifier: what every kernel must satisfy, and the invariants that passes establish for those after them.

It runs after each pass if `TILEWRIGHT_VERIFY` is 1, as it is in the tests and the fuzzers.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from enum import Flag, auto

from tilewright.analysis.cores import owner_of
from tilewright.analysis.tiles import needs_vector_core
from tilewright.ir.buffer import Core, Space
from tilewright.ir.effects import own_effects
from tilewright.ir.expr import Var
from tilewright.ir.instr import Instr
from tilewright.ir.interface import TileOp
from tilewright.ir.printer import format_statement
from tilewright.ir.stmt import (
    Assign,
    Block,
    Break,
    Continue,
    For,
    Freedom,
    Kernel,
    Let,
    Parallel,
    Scope,
    SetCrossFlag,
    SetFlag,
    Stmt,
    Store,
    WaitCrossFlag,
    WaitFlag,
    While,
    WithVersions,
)
from tilewright.ir.tile_ops import Copy, Fixpipe, Gemm, Handover, Map
from tilewright.ir.visit import (
    bodies,
    bound_in,
    head_of,
    once_per_statement,
    own_buffers,
    own_loads,
    own_variables,
    subexpressions,
    walk,
)
from tilewright.target.fractals import is_foreign
from tilewright.target.routes import COPY_PATHS
from tilewright.transforms.arithmetic.expand import on_scalar_unit


class Invariant(Flag):
    NONE = 0
    PLACED = auto()
    UNSCOPED = auto()
    COUNTED_LOOPS = auto()
    VECTORISED = auto()
    ONE_SHAPE = auto()
    UNSHARED = auto()
    ROUTED = auto()
    ON_OWN_CORE = auto()
    PLAIN_SCALARS = auto()
    FLAT_GRID = auto()
    STAGED = auto()
    SELECTED = auto()
    PLAIN_ADDRESSES = auto()
    LOADS_APART = auto()
    ADDRESSED = auto()
    FLAGS_PAIRED = auto()


def _has_a_route(stmt: Stmt) -> bool:
    """Selection refuses a copy out of L1 that has no path, with its reason."""
    if not isinstance(stmt, Copy) or isinstance(stmt, (Fixpipe, Handover)):
        return True
    src, dst = stmt.src.buffer.space, stmt.dst.buffer.space
    return src is Space.L1 or dst in COPY_PATHS.get(src, ())


def _has_plain_scalars(stmt: Stmt) -> bool:
    values = [stmt.value] if isinstance(stmt, (Let, Assign, Store)) else []
    return all(on_scalar_unit(part) for value in values for part in subexpressions(value))


def _keeps_to_one_core(stmt: Stmt) -> bool:
    tiles = [] if isinstance(stmt, Instr) else [effect.buffer for effect in own_effects(stmt)]
    return not any(tile.space.core is Core.CUBE and needs_vector_core(stmt, tile) for tile in tiles)


def _is_on_own_core(stmt: Stmt) -> bool:
    return not isinstance(stmt, TileOp) or owner_of(stmt) in (None, stmt.core)


def _has_one_shape(stmt: Stmt) -> bool:
    operands = [each.region.buffer for each in stmt.operands()] if isinstance(stmt, (Gemm, Copy)) else []
    return not any(is_foreign(tile) and tile.root.declared for tile in operands)


def _is_staged(stmt: Stmt) -> bool:
    return not isinstance(stmt, Gemm) or Space.L1 not in (stmt.a.buffer.space, stmt.b.buffer.space)


def _is_addressed(stmt: Stmt) -> bool:
    read = (element.buffer for element in own_loads(stmt))
    tiles = read if isinstance(stmt, For) else own_buffers(stmt)
    return all(tile.space is Space.GM or tile.root.address is not None for tile in tiles)


def _is_not(*kinds: type) -> Callable[[Stmt], bool]:
    return lambda stmt: not isinstance(stmt, kinds)


# What each invariant promises, and the test of it on one statement.
_OF_STATEMENTS: dict[Invariant, tuple[str, Callable[[Stmt], bool]]] = {
    Invariant.PLACED: (
        "every tile has a memory",
        lambda stmt: all(tile.space not in (Space.SHARED, Space.FRAGMENT) for tile in own_buffers(stmt)),
    ),
    Invariant.UNSCOPED: ("no scope is left", _is_not(Scope)),
    Invariant.COUNTED_LOOPS: ("every loop is counted, and runs its body to the end", _is_not(While, Break, Continue)),
    Invariant.VECTORISED: ("no T.Parallel is left", _is_not(Parallel)),
    Invariant.ONE_SHAPE: ("the Cube sees each of its tiles in one shape", _has_one_shape),
    Invariant.UNSHARED: ("no Vector work names a tile of the Cube's", _keeps_to_one_core),
    Invariant.ROUTED: ("the chip has a path for every copy", _has_a_route),
    Invariant.ON_OWN_CORE: ("every operation is on the core that owns its tiles", _is_on_own_core),
    Invariant.PLAIN_SCALARS: ("scalars use only what the scalar unit has", _has_plain_scalars),
    Invariant.STAGED: ("no matmul takes an operand from L1", _is_staged),
    Invariant.SELECTED: ("no tile operation is left", _is_not(TileOp)),
    Invariant.PLAIN_ADDRESSES: ("the choice of a version is part of each address", _is_not(WithVersions)),
    Invariant.LOADS_APART: (
        "only bindings and stores read single elements",
        lambda stmt: isinstance(stmt, (Let, Assign, Store)) or not own_loads(stmt),
    ),
    Invariant.ADDRESSED: ("every tile has an address", _is_addressed),
}


def first_fault(kernel: Kernel, invariants: Invariant) -> str | None:
    """What is wrong with a kernel that should be well formed and have these invariants, if anything is."""
    statements = list(walk(kernel.body))
    counters = (stmt.counter for stmt in statements if isinstance(stmt, For))
    given = (*kernel.params, *kernel.symbols, *kernel.block_vars, kernel.vid, *counters)
    faults = itertools.chain(
        _unbound(kernel.body, {var for var in given if isinstance(var, Var)}),
        ((fault, stmt) for stmt in statements if (fault := _malformed(stmt))),
        (
            (promise, stmt)
            for invariant, (promise, holds) in _OF_STATEMENTS.items()
            if invariant in invariants
            for stmt in itertools.filterfalse(holds, statements)
        ),
        _unpaired(statements) if Invariant.FLAGS_PAIRED in invariants and Freedom.FLAGS in kernel.freedom else (),
    )
    for promise, stmt in faults:
        return f"{promise}, but not at `{format_statement(stmt)}`"
    if Invariant.FLAT_GRID in invariants and len(kernel.grid) != 1:
        return f"the grid has one dimension, but it has {len(kernel.grid)}"
    return None


def _unbound(block: Block, bound: set[Var]) -> Iterator[tuple[str, Stmt]]:
    """`bound` is put back as it was."""
    added = []
    for stmt in block:
        own = [var for var in bound_in((head_of(stmt),)) if var not in bound]
        if free := own_variables(stmt) - bound - set(own):
            yield f"`{min(var.name for var in free)}` is bound where it is used", stmt
        if isinstance(stmt, Let) and not own:
            yield f"`{stmt.var.name}` is bound only once", stmt
        bound.update(own)
        for body in bodies(stmt):
            yield from _unbound(body, bound)
        if isinstance(stmt, Let):
            added += own
        else:
            bound.difference_update(own)
    bound.difference_update(added)


@once_per_statement
def _malformed(stmt: Stmt) -> str | None:
    if any(len(effect.region.axes) != len(effect.region.buffer.shape) for effect in own_effects(stmt)):
        return "a region has one entry for each axis of its buffer"
    if isinstance(stmt, (Store, Map)) and stmt.value.dtype is not stmt.buffer.dtype:
        return "a stored value has its buffer's type"
    if isinstance(stmt, (Let, Assign)) and stmt.value.dtype is not stmt.var.dtype:
        return "a variable's value has its type"
    if isinstance(stmt, Assign) and not stmt.var.mutable:
        return "only a mutable variable is assigned to"
    if isinstance(stmt, TileOp) and any(len(each.axes) != len(each.region.kept) for each in stmt.operands()):
        return "an operand has the rank that its operation expects"
    return None


def _unpaired(statements: list[Stmt]) -> Iterator[tuple[str, Stmt]]:
    def link(flag: Stmt) -> object:
        if isinstance(flag, (SetFlag, WaitFlag)):
            return flag.core, flag.src, flag.dst
        return (flag.core is Core.CUBE) == isinstance(flag, SetCrossFlag)

    sets = [stmt for stmt in statements if isinstance(stmt, (SetFlag, SetCrossFlag))]
    waits = [stmt for stmt in statements if isinstance(stmt, (WaitFlag, WaitCrossFlag))]
    paired = set(map(link, sets)) & set(map(link, waits))
    return (("every flag is both set and waited for", flag) for flag in sets + waits if link(flag) not in paired)
