"""A function of several `T.Kernel` blocks as one kernel, and as one kernel for each block again."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from tilewright.ir.algebra import ONE
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Block, Kernel, Phase, Stmt, While, loop_var
from tilewright.ir.visit import buffers_in, walk

Item = TypeVar("Item")


@dataclass(frozen=True)
class Rounds(Generic[Item]):
    """Phases that run again and again while the condition holds. In a kernel's body this is a `While`."""

    condition: Expr
    body: list[Item | Rounds[Item]]


def in_sequence(plan: Sequence[Kernel | Rounds[Kernel]]) -> Kernel:
    """The kernel that runs these, which have the same parameters, one after another."""
    kernels: list[Kernel] = []

    def statement(it: Kernel | Rounds[Kernel]) -> Stmt:
        if isinstance(it, Rounds):
            return While(it.condition, tuple(map(statement, it.body)))
        kernels.append(it)
        return Phase(it.grid, it.block_vars, it.body, it.vid, it.vector_cores, span=it.span)

    body = tuple(map(statement, plan))
    if len(kernels) == 1:
        return kernels[0]
    return dataclasses.replace(
        kernels[0],
        grid=(ONE,),
        block_vars=(loop_var("launch", 1),),
        body=body,
        vid=None,
        buffers=tuple(dict.fromkeys(tile for kernel in kernels for tile in kernel.buffers)),
        shared=tuple(dict.fromkeys(tensor for kernel in kernels for tensor in kernel.shared)),
    )


def planned(kernel: Kernel, items: Sequence[Sequence[Item]]) -> list[Item | Rounds[Item]]:
    """The items that stand for each of `phases_of(kernel)`, within the kernel's loops of phases."""
    remaining = iter(items)

    def plan(block: Block) -> Iterator[Item | Rounds[Item]]:
        for stmt in block:
            yield from [Rounds(stmt.condition, list(plan(stmt.body)))] if isinstance(stmt, While) else next(remaining)

    return list(plan(kernel.body) if len(items) > 1 else items[0])


def phases_of(kernel: Kernel) -> list[Kernel]:
    """A workspace that several phases use is no phase's own."""
    phases = [stmt for stmt in walk(kernel.body) if isinstance(stmt, Phase)]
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
