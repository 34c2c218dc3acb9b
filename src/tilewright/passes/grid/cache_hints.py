"""Keep inputs that are read only once out of L2, when the kernel's tensors would not fit there anyway.

Such an input gains nothing from the cache, and would push out the results and the operands that do. Where the sizes are
symbolic, the kernel decides when it starts.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cores import cores_in
from tilewright.ir.algebra import FALSE, TRUE, ZERO, all_of, less, product
from tilewright.ir.buffer import Buffer, Core, Region, Space
from tilewright.ir.domains import step_of
from tilewright.ir.effects import own_effects
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, For, Freedom, Kernel, Let
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import bodies, own_loads, substitute
from tilewright.passes.context import Context

_LEAST_RUN_BYTES = 256  # a shorter run wastes most of a request to HBM, and its neighbours want the same line
_LEAST_SHARE = 32  # an input smaller than this share of L2 pushes out too little to matter


def hint_cache(kernel: Kernel, context: Context) -> Kernel:
    tensors = [param for param in kernel.params if isinstance(param, Buffer) and not param.is_pointed_to]
    overflows = less(context.chip.l2_bytes, sum(map(_size_bytes, tensors), ZERO))
    if Freedom.PIPES not in kernel.freedom or overflows is FALSE:
        return kernel
    once, streamed = _read_once(kernel), {}
    for tensor in (tensor for tensor in tensors if once.get(tensor)):
        when = all_of(overflows, less(context.chip.l2_bytes // _LEAST_SHARE, _size_bytes(tensor)))
        if when is not FALSE:
            streamed[tensor] = dataclasses.replace(tensor, bypasses_l2=when)
            condition = "" if when is TRUE else " if the tensors do not fit there"
            context.explain(f"`{tensor.name}` is read once, so it bypasses L2{condition}", tensor.span)
    return substitute(kernel, streamed)


def _size_bytes(tensor: Buffer) -> Expr:
    return product(tensor.shape) * tensor.dtype.bits // 8


def _read_once(kernel: Kernel) -> dict[Buffer, bool]:
    """For each tensor, whether one copy is its only use, and takes another long part in each block and iteration."""
    once: dict[Buffer, bool] = {}
    origins: dict[Var, set[Var]] = {}
    has_cube = Core.CUBE in cores_in(kernel.body)

    def behind(*values: Expr) -> set[Var]:
        return {origin for value in values for var in value.variables for origin in (var, *origins.get(var, ()))}

    def visit(block: Block, moving: set[Var]) -> None:
        for stmt in block:
            for effect in own_effects(stmt):
                if effect.buffer.space is Space.GM:
                    readers = moving | {kernel.vid} if kernel.vid and stmt.core is Core.VECTOR else moving
                    streams = isinstance(stmt, Copy) and not effect.writes and readers <= behind(*effect.region.starts)
                    is_long = _run_bytes(effect.region) >= _LEAST_RUN_BYTES
                    once[effect.buffer] = (
                        streams and is_long and not _slides(effect.region, moving) and effect.buffer not in once
                    )
            if isinstance(stmt, (Let, For)):
                origins[stmt.var] = behind(stmt.value if isinstance(stmt, Let) else stmt.start)
                if has_cube and own_loads(stmt) and origins[stmt.var] <= set(kernel.block_vars):
                    origins[stmt.var] = set()  # such as an expert's number, which other blocks may look up too
            for body in bodies(stmt):
                visit(body, moving | {stmt.var} if isinstance(stmt, For) and stmt.iterations.hi > 1 else moving)

    visit(kernel.body, {var for var, size in zip(kernel.block_vars, kernel.grid, strict=True) if size.hi > 1})
    return once


def _slides(region: Region, moving: set[Var]) -> bool:
    """Whether one of the variables moves a region by less than its size, as the taps of a filter do."""
    steps = ((step_of(axis.start, var), axis.extent) for axis in region.axes for var in moving)
    return any(step and extent and abs(step) < extent.hi for step, extent in steps)


def _run_bytes(region: Region) -> float:
    """The most bytes of a region that follow each other."""
    count = 1.0
    for axis, step in reversed(list(zip(region.axes, region.buffer.steps, strict=True))):
        if axis.extent is not None and step.hi * axis.step == count:
            count *= axis.extent.hi
    return count * region.buffer.dtype.bits / 8
