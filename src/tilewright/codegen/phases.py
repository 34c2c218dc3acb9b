"""One launch from several kernels that were lowered apart: they run in turn, with every core meeting between them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from tilewright.ir.algebra import equal, less, maximum
from tilewright.ir.buffer import Buffer, Core
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Barrier, Block, If, Kernel, Pipe, Scope, SyncAll, loop_var
from tilewright.ir.visit import buffers_in, substitute


def join_phases(before: Sequence[Kernel], main: Kernel, after: Sequence[Kernel], own_params: int) -> Kernel:
    """Those `before` and `after` have only Vector work, and do not depend on their neighbours on the same side.

    Each has at most as many blocks as there are Cube cores, and the first of `main`'s parameters. Those beyond the
    first `own_params` are the compiler's.
    """
    phases = [main, *before, *after]
    params = list(main.params)
    for phase in reversed(phases):  # a phase that uses a tensor may have given it a cache hint
        used = {buffer.root for buffer in buffers_in(phase.body)}
        params[: len(phase.params)] = [it if it in used else old for it, old in zip(phase.params, params, strict=False)]
    blocks = functools.reduce(maximum, (phase.grid[0] for phase in phases))
    block, vid = loop_var("block", blocks), Var("vid", lo=0, hi=1)
    vector_cores = max(phase.vector_cores for phase in phases)

    def work(phase: Kernel, core: Core) -> Block:
        body = next((scope.body for scope in phase.body if isinstance(scope, Scope) and scope.core is core), ())
        same = {old: new for old, new in zip(phase.params, params, strict=False) if old is not new}
        body = substitute(body, {**same, phase.block_vars[0]: block, **({phase.vid: vid} if phase.vid else {})})
        if body and core is Core.VECTOR and phase.vector_cores < vector_cores:
            body = (If(equal(vid, 0), body),)
        return (
            (If(less(block, phase.grid[0]), body), Barrier(Pipe.ALL, "the next phase has its own plan")) if body else ()
        )

    def program(core: Core) -> Scope:
        first, last = ([stmt for phase in side for stmt in work(phase, core)] for side in (before, after))
        meetings = [(SyncAll(),) if side else () for side in (before, after)]
        return Scope((*first, *meetings[0], *work(main, core), *meetings[1], *last), core=core)

    return dataclasses.replace(
        main,
        params=tuple(params),
        grid=(blocks,),
        block_vars=(block,),
        body=tuple(map(program, Core)),
        vid=vid if vector_cores == 2 else None,
        vector_cores=vector_cores,
        shared=tuple(param for param in params[own_params:] if isinstance(param, Buffer)),
    )
