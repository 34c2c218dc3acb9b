"""Keep inputs that are read only once out of L2, when the kernel's tensors would not fit there anyway.

Such an input gains nothing from the cache, and would push out the results and the operands that do.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import product
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.effects import own_effects
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Block, For, Freedom, Kernel
from tilewright.ir.tile_ops import Copy
from tilewright.ir.visit import bodies, substitute
from tilewright.passes.context import Context


def hint_cache(kernel: Kernel, context: Context) -> Kernel:
    tensors = [param for param in kernel.params if isinstance(param, Buffer)]
    least_bytes = sum(product(tensor.shape).lo * tensor.dtype.bits / 8 for tensor in tensors)
    scheduled = Freedom.PIPES in kernel.freedom
    if not scheduled or least_bytes <= context.chip.l2_bytes:
        return kernel
    once: dict[Buffer, bool] = {}

    def visit(block: Block, moving: set[Var]) -> None:
        for stmt in block:
            for effect in own_effects(stmt):
                if effect.buffer.space is Space.GM:
                    position = {var for start in effect.region.starts for var in start.variables}
                    streams = isinstance(stmt, Copy) and not effect.writes and moving <= position
                    once[effect.buffer] = streams and effect.buffer not in once
            for body in bodies(stmt):
                visit(body, moving | {stmt.var} if isinstance(stmt, For) and stmt.iterations.hi > 1 else moving)

    visit(kernel.body, {var for var, size in zip(kernel.block_vars, kernel.grid, strict=True) if size.hi > 1})
    streamed = {tensor: dataclasses.replace(tensor, bypasses_l2=True) for tensor in tensors if once.get(tensor)}
    for tensor in streamed:
        context.explain(f"`{tensor.name}` is read once, so it bypasses L2", tensor.span)
    return substitute(kernel, streamed)
