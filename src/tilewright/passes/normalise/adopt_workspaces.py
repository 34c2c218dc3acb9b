"""Take over the workspace parameters of which each block uses only its own slice.

    copy(acc, scores[cid, :, :])      ->      copy(acc, scores)         now the compiler's, one for each group of cores

The caller never sees a workspace, so no result changes. The transfer between cores can then have several versions,
which a pipeline across the cores needs, and it is small enough to stay in L2.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from tilewright.ir.algebra import as_int, load
from tilewright.ir.buffer import Axis, Buffer, Region, Space
from tilewright.ir.effects import effects_in
from tilewright.ir.expr import Load
from tilewright.ir.stmt import Freedom, Kernel, Store
from tilewright.ir.visit import transform
from tilewright.passes.context import Context


def adopt_workspaces(kernel: Kernel, context: Context) -> Kernel:
    automatic = context.config.auto_cross_core_sync and Freedom.FLAGS in kernel.freedom
    if not (automatic and kernel.workspaces and len(kernel.block_vars) == 1):
        return kernel
    own = Axis(kernel.block_vars[0])
    regions = [effect.region for effect in effects_in(kernel.body)]
    adopted = {
        tensor: Buffer.scratch(
            tensor.name, (int(size.hi) for size in tensor.shape[1:]), tensor.dtype, Space.GM, tensor.span
        )
        for tensor in kernel.workspaces
        if len(tensor.shape) > 1
        and tensor.layout is None
        and all(as_int(size) for size in tensor.shape[1:])
        and all(region.buffer is tensor and region.axes[0] == own for region in regions if region.buffer.root is tensor)
    }

    def rule(node: Any) -> Any:
        if not isinstance(node, (Region, Load, Store)) or node.buffer not in adopted:
            return None
        mine = adopted[node.buffer]
        if isinstance(node, Region):
            return Region(mine, node.axes[1:])
        if isinstance(node, Load):
            return load(mine, node.indices[1:])
        return dataclasses.replace(node, buffer=mine, indices=node.indices[1:])

    return dataclasses.replace(kernel, body=transform(kernel.body, rule)) if adopted else kernel
