"""A function of several `T.Kernel` blocks as one kernel, and as one kernel for each block again."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tilewright.ir.algebra import ONE
from tilewright.ir.stmt import Kernel, Phase, loop_var
from tilewright.ir.visit import buffers_in


def in_sequence(kernels: Sequence[Kernel]) -> Kernel:
    """The kernel that runs these, which have the same parameters, one after another."""
    if len(kernels) == 1:
        return kernels[0]
    return dataclasses.replace(
        kernels[0],
        grid=(ONE,),
        block_vars=(loop_var("launch", 1),),
        body=tuple(Phase(it.grid, it.block_vars, it.body, it.vid, it.vector_cores, span=it.span) for it in kernels),
        vid=None,
        buffers=tuple(dict.fromkeys(tile for kernel in kernels for tile in kernel.buffers)),
        shared=tuple(dict.fromkeys(tensor for kernel in kernels for tensor in kernel.shared)),
    )


def phases_of(kernel: Kernel) -> list[Kernel]:
    """A workspace that several phases use is no phase's own."""
    phases = [stmt for stmt in kernel.body if isinstance(stmt, Phase)]
    named = [{buffer.root for buffer in buffers_in(phase.body)} for phase in phases]
    workspaces = tuple(tensor for tensor in kernel.workspaces if sum(tensor in each for each in named) == 1)
    return [
        dataclasses.replace(
            kernel,
            grid=phase.grid,
            block_vars=phase.block_vars,
            body=phase.body,
            vid=phase.vid,
            vector_cores=phase.vector_cores,
            buffers=tuple(tile for tile in kernel.buffers if tile in own),
            workspaces=workspaces,
        )
        for phase, own in zip(phases, named, strict=True)
    ] or [kernel]
