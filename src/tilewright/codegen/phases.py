"""One launch from several kernels that were lowered apart: they run in turn, with every core meeting between them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from tilewright.ir.algebra import FALSE, ONE, ZERO, const, equal, less, maximum, negate
from tilewright.ir.buffer import Buffer, Core
from tilewright.ir.dtypes import BOOL
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Expr, Var
from tilewright.ir.instr import Instr, Operand
from tilewright.ir.interface import Use
from tilewright.ir.phases import Rounds
from tilewright.ir.stmt import Assign, Barrier, Block, For, If, Kernel, Let, Pipe, Scope, Stmt, SyncAll, loop_var
from tilewright.ir.visit import buffers_in, own_loads, substitute, walk
from tilewright.target import instructions as isa

Plan = Sequence[list[Kernel] | Rounds[list[Kernel]]]
_MOST_ROUNDS = 2**62


def join_phases(steps: Plan, own_params: int) -> Kernel:
    """The phases within one step do not depend on each other.

    Each has at most as many blocks as there are Cube cores, and the first of the launch's parameters. Those beyond the
    first `own_params` are the launcher's to allocate.
    """
    phases = list(_phases_in(steps))
    params = _parameters(phases)
    shared = tuple(param for param in params[own_params:] if isinstance(param, Buffer))
    if len(phases) == 1:
        return dataclasses.replace(phases[0], shared=shared)
    blocks = functools.reduce(maximum, (phase.grid[0] for phase in phases))
    block, vid = loop_var("block", blocks), Var("vid", lo=0, hi=1)
    vector_cores = max(phase.vector_cores for phase in phases)
    written = {params[at] for phase in phases for at in _places(phase, written_in(phase.body))}

    def work(phase: Kernel, core: Core) -> Block:
        body = next((scope.body for scope in phase.body if isinstance(scope, Scope) and scope.core is core), ())
        same = {old: new for old, new in zip(phase.params, params, strict=False) if old is not new}
        body = substitute(body, {**same, phase.block_vars[0]: block, **({phase.vid: vid} if phase.vid else {})})
        if body and core is Core.VECTOR and phase.vector_cores < vector_cores:
            body = (If(equal(vid, 0), body),)
        body = (*_cache_emptied(body, written), *body) if phase is not phases[0] else body
        return (
            (If(less(block, phase.grid[0]), body), Barrier(Pipe.ALL, "the next phase has its own plan")) if body else ()
        )

    def in_turn(plan: Plan, core: Core) -> Iterator[Stmt]:
        """Each step ends with a barrier."""
        for step in plan:
            if isinstance(step, Rounds):
                yield from _repeated(step.condition, tuple(in_turn(step.body, core)), written)
            else:
                yield from (*(stmt for phase in step for stmt in work(phase, core)), SyncAll())

    def program(core: Core) -> Scope:
        return Scope(tuple(in_turn(steps, core))[:-1], core=core)

    return dataclasses.replace(
        phases[0],
        params=tuple(params),
        grid=(blocks,),
        block_vars=(block,),
        body=tuple(map(program, Core)),
        vid=vid if vector_cores == 2 else None,
        vector_cores=vector_cores,
        shared=shared,
    )


def _phases_in(plan: Plan) -> Iterator[Kernel]:
    for step in plan:
        yield from _phases_in(step.body) if isinstance(step, Rounds) else step


def _repeated(condition: Expr, body: Block, written: set[Buffer | Var]) -> Block:
    done = Var("done", BOOL, mutable=True)
    asking = Assign(done, negate(condition))
    ask = (*_cache_emptied((asking,), written), asking)
    return (
        Let(done, FALSE),
        *ask,
        For(loop_var("round", _MOST_ROUNDS), ZERO, const(_MOST_ROUNDS), (*body, *ask), done=done),
    )


def _parameters(phases: Sequence[Kernel]) -> list[Buffer | Var]:
    """A phase that only reads a tensor may have given it a cache hint, which stands unless another writes it."""
    params = list(max(phases, key=lambda phase: len(phase.params)).params)
    named = [(phase, {buffer.root for buffer in buffers_in(phase.body)}) for phase in reversed(phases)]
    for phase, tensors in (*named, *((phase, written_in(phase.body)) for phase in phases)):
        for at in _places(phase, tensors):
            params[at] = phase.params[at]
    return params


def _places(phase: Kernel, tensors: set[Buffer]) -> list[int]:
    return [at for at, param in enumerate(phase.params) if param in tensors]


def _cache_emptied(body: Block, written: set[Buffer | Var]) -> Block:
    """The scalar unit's cache may still hold, from an earlier phase, elements that other cores have changed since."""
    for stmt in walk(body):
        for element in own_loads(stmt):
            if element.buffer.root in written:
                line = Operand(element.buffer, element.dtype, Use.READ, ZERO, ONE)
                modes = ("AscendC::CacheLine::ENTIRE_DATA_CACHE", "AscendC::DcciDst::CACHELINE_OUT")
                return (Instr(isa.FLUSH, (line,), (element.dtype.c_name, *modes), span=stmt.span),)
    return ()
