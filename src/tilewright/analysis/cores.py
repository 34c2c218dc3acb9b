"""Which cores a kernel uses, and what each of them needs."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.analysis.manual_sync import has_manual_cross_core_sync
from tilewright.chips import Chip
from tilewright.ir.buffer import Core, Space
from tilewright.ir.expr import Const, Var
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import (
    Assign,
    Barrier,
    Block,
    Dump,
    Kernel,
    Let,
    Parallel,
    SetCrossFlag,
    SetFlag,
    Stmt,
    Store,
    WaitFlag,
)
from tilewright.ir.tile_ops import Copy, Gemm, Map
from tilewright.ir.visit import bodies, buffers_in, own_variables, walk
from tilewright.target.pipes import PIPE_OWNERS


def cores_in(block: Iterable[Stmt]) -> set[Core]:
    return {stmt.core for stmt in walk(block) if stmt.core}


def active_cores(kernel: Kernel) -> list[Core]:
    """The kinds of core that the launch has."""
    cores = cores_in(stmt for stmt in walk(kernel.body) if not isinstance(stmt, (Let, Assign)) and not bodies(stmt))
    return [core for core in Core if core in cores] or [Core.VECTOR]


def uses_cube_group(kernel: Kernel) -> bool:
    """Whether each block takes a Cube core, and with it that core's Vector cores."""
    return Core.CUBE in cores_in(kernel.body) or has_manual_cross_core_sync(kernel.body)


def resident_blocks(kernel: Kernel, chip: Chip) -> int:
    """How many blocks the chip runs at once."""
    return chip.cube_cores if uses_cube_group(kernel) or kernel.holds_cube else chip.vector_cores // kernel.vector_cores


def needed_scalars(block: Block, core: Core) -> set[Var]:
    """The variables that one core's work depends on, through values and through control flow."""
    needed: set[Var] = set()
    sources: dict[Var, set[Var]] = {}

    def visit(statements: Block, control: set[Var]) -> None:
        for stmt in statements:
            if isinstance(stmt, (Let, Assign)):
                if stmt.core in (None, core) or isinstance(stmt, Let):
                    sources.setdefault(stmt.var, set()).update(stmt.value.variables, control)
            elif bodies(stmt):
                for body in bodies(stmt):
                    visit(body, control | own_variables(stmt))
            elif stmt.core in (None, core):
                needed.update(own_variables(stmt), control)

    visit(block, set())
    pending = list(needed)
    while pending:
        more = sources.get(pending.pop(), set()) - needed
        needed |= more
        pending += more
    return needed


def owner_of(stmt: Stmt) -> Core | None:
    """The core that a statement's operands tie it to."""
    match stmt:
        case Copy(dst, src):
            return src.buffer.space.core or dst.buffer.space.core
        case Gemm():
            return Core.CUBE
        case Map(_, _, buffer, _, Const()):
            return buffer.space.core
        case TileOp():
            return Core.VECTOR
        case Store(buffer):
            on_chip = buffer.space is not Space.GM or any(b.space is not Space.GM for b in buffers_in((stmt,)))
            return Core.VECTOR if on_chip else None
        case Parallel():
            owners = {buffer.space.core for buffer in buffers_in((stmt,))} - {None}
            return Core.CUBE if owners == {Core.CUBE} else Core.VECTOR if owners else None
        case Dump(src):
            return src.buffer.space.core
        case SetFlag(src_pipe, dst_pipe) | WaitFlag(src_pipe, dst_pipe):
            return PIPE_OWNERS.get(src_pipe) or PIPE_OWNERS.get(dst_pipe)
        case Barrier(pipe) | SetCrossFlag(pipe):
            return PIPE_OWNERS.get(pipe)
    return None
