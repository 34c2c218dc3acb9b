"""Decide how each atomic update is kept safe from other cores.

A store can add, or keep the greater or the lesser, in most types, and gives nothing back. Any other update is a read
and a write, which nothing on the chip can make one step. If blocks may meet at such an update, they take turns:

    for block in grid(n): body      ->      for _ in grid(1):
                                                for block in serial(n): body
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.dependence import conflict
from tilewright.errors import CompileError
from tilewright.ir.algebra import ONE, ZERO, is_zero, less, product
from tilewright.ir.atomics import Atomic
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.domains import serial_loops
from tilewright.ir.effects import own_effects, written_in
from tilewright.ir.expr import Load, Var
from tilewright.ir.stmt import Assign, Block, Break, If, Kernel, Let, Stmt, Stop, Store, SyncAll, While, loop_var
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import own_loads, own_variables, rewrite, walk
from tilewright.passes.context import Context
from tilewright.target.vector import copies_atomically


def plan_atomics(kernel: Kernel, context: Context) -> Kernel:
    atomics = [stmt for stmt in walk(kernel.body) if isinstance(stmt, Atomic)]
    if not atomics:
        return kernel
    stepwise = {stmt.buffer.root: stmt for stmt in atomics if stmt.buffer.space is Space.GM and not _is_a_store(stmt)}
    if tensor := _contended(kernel, set(stepwise)):
        kernel = _in_turn(kernel, stepwise[tensor], context)
    is_alone = product(kernel.grid).hi <= 1 and not kernel.vid
    mixed = _used_in_several_ways(kernel.body)

    def planned(stmt: Stmt) -> Stmt | None:
        if not isinstance(stmt, Atomic):
            return None
        if stmt.buffer.space is not Space.GM:
            return _as_plain_access(stmt) or dataclasses.replace(stmt, shared_with="nobody")
        if _is_a_store(stmt):
            return dataclasses.replace(stmt, shared_with="anyone" if stmt.buffer.root in mixed else "peers")
        return _as_plain_access(stmt) or dataclasses.replace(stmt, shared_with="nobody" if is_alone else "others")

    return dataclasses.replace(kernel, body=rewrite(kernel.body, planned))


def _is_a_store(stmt: Atomic) -> bool:
    return stmt.previous is None and copies_atomically(stmt.combine, stmt.buffer.dtype)


def _as_plain_access(stmt: Atomic) -> Stmt | None:
    if stmt.combine == "store":
        return Store(stmt.buffer, stmt.indices, stmt.value, span=stmt.span, core=stmt.core)
    match stmt.combine, stmt.previous:
        case "load", Var() as var:
            return Assign(var, stmt.target, span=stmt.span)
        case "load", Load(tile, indices):
            return Store(tile, indices, stmt.target, span=stmt.span, core=stmt.core)
    return None


def _contended(kernel: Kernel, tensors: set[Buffer]) -> Buffer | None:
    """One of the tensors in which two cores may touch the same element, and not both to read it."""

    def unprotected(stmt: Stmt) -> Stmt | None:
        if isinstance(stmt, Atomic):
            return _as_plain_access(stmt) or Store(stmt.buffer, stmt.indices, stmt.value)
        return None

    body, ids = rewrite(kernel.body, unprotected), (*kernel.block_vars, *filter(None, [kernel.vid]))
    found = (conflict(var, body, others=ids, is_private=lambda buffer: buffer not in tensors) for var in ids)
    return next(filter(None, found), None) if tensors else None


def _used_in_several_ways(body: Block) -> set[Buffer]:
    """The buffers that see anything but atomic updates of one kind."""
    ways: dict[Buffer, set[str | None]] = {}
    for stmt in walk(body):
        combiner = stmt.combine if isinstance(stmt, (Atomic, Copy)) else None
        written = written_in([stmt]) if combiner else set()
        for effect in own_effects(stmt):
            ways.setdefault(effect.buffer, set()).add(combiner if effect.buffer in written else None)
        for element in own_loads(stmt):
            ways.setdefault(element.buffer.root, set()).add(None)
    return {buffer for buffer, found in ways.items() if len(found) > 1}


def _in_turn(kernel: Kernel, cause: Atomic, context: Context) -> Kernel:
    """The kernel as one block that does the work of all, in the order of their numbers."""
    problem = f"{context.chip.name} cannot do this update of `{cause.buffer.name}` in one step, so blocks take turns"
    if kernel.vid or any(isinstance(stmt, SyncAll) for stmt in walk(kernel.body)):
        raise CompileError(
            f"{problem}, which those of a kernel with `vid` or a grid-wide barrier cannot",
            cause.span,
            "Give each core its own elements, or use an add, max or min of up to 32 bits with no previous value.",
        )
    context.warn(f"{problem} on one core, which is slow", cause.span)
    blocks = dict(zip(kernel.block_vars[::-1], kernel.grid[::-1], strict=True))
    body = serial_loops(blocks, rewrite(kernel.body, _without_endless_wait))
    return dataclasses.replace(
        kernel, grid=(ONE,), block_vars=(loop_var("block", 1),), body=tuple(body), vector_cores=1
    )


def _without_endless_wait(stmt: Stmt) -> list[Stmt] | None:
    """A loop that only watches memory ends at once or never, since no later block runs meanwhile."""
    if not (isinstance(stmt, While) and _only_watches(stmt.body)):
        return None
    rounds = Var("rounds", mutable=True)
    stop = Stop("it waits for a later block, but the blocks of this kernel take turns on one core", span=stmt.span)
    check = If(less(1, rounds), (stop, Break()), span=stmt.span), Assign(rounds, rounds + 1)
    return [Let(rounds, ZERO, span=stmt.span), dataclasses.replace(stmt, body=(*check, *stmt.body))]


def _only_watches(body: Block) -> bool:
    """Whether the body changes no memory, and gives its variables the same values each time."""
    assigned = {stmt.var for stmt in body if isinstance(stmt, Assign)}

    def makes_no_progress(stmt: Stmt) -> bool:
        match stmt:
            case Atomic(_, _, value, combine):
                is_idle = combine == "load" or (combine == "add" and is_zero(value))
                return is_idle and assigned.isdisjoint(own_variables(stmt))
            case Let(_, value) | Assign(_, value):
                return assigned.isdisjoint(value.variables)
            case If(_, then, otherwise):
                return all(isinstance(inner, Break) for inner in (*then, *otherwise))
        return False

    return all(map(makes_no_progress, body))
