"""Give each `T.alloc_shared` and `T.alloc_fragment` tile the memory level that its uses need."""

from __future__ import annotations

import dataclasses

from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.dtypes import UINT64
from tilewright.ir.effects import own_effects
from tilewright.ir.stmt import Copy, Gemm, Kernel
from tilewright.ir.visit import buffers_in, substitute, walk

_UNDECIDED = (Space.SHARED, Space.FRAGMENT)


def infer_spaces(kernel: Kernel) -> Kernel:
    """An accumulator goes to L0C, a matmul operand to L1, or to L0A or L0B if it is a fragment loaded from there.

    Everything else goes to UB. A tile that both kinds of core use gets its Cube level here, and `mirror_tiles` adds
    a copy in UB.
    """
    statements = list(walk(kernel.body))
    gemms = [stmt for stmt in statements if isinstance(stmt, Gemm)]
    copies = [stmt for stmt in statements if isinstance(stmt, Copy)]
    spaces: dict[Buffer, Space] = {gemm.c.buffer.root: Space.L0C for gemm in gemms}
    computed = {
        effect.buffer
        for stmt in statements
        for effect in own_effects(stmt)
        if not isinstance(stmt, Gemm)
        and not (isinstance(stmt, Copy) and effect.writes and stmt.src.buffer.space in (Space.SHARED, Space.L1))
    }
    for gemm in gemms:
        for operand, level in ((gemm.a.buffer.root, Space.L0A), (gemm.b.buffer.root, Space.L0B)):
            loaded = operand.space is Space.FRAGMENT and operand not in computed
            earlier = spaces.setdefault(operand, level if loaded else Space.L1)
            if earlier in (Space.L0A, Space.L0B) and earlier is not level:
                spaces[operand] = Space.L1
        for side_input in filter(None, (gemm.bias, gemm.sparse_index, *gemm.scales)):
            spaces.setdefault(side_input.buffer.root, Space.L1)

    def space_of(buffer: Buffer) -> Space:
        return spaces.get(buffer, Space.UB) if buffer.space in _UNDECIDED else buffer.space

    for copy in copies:
        if isinstance(copy.scale, Region) and copy.scale.buffer.dtype is UINT64:  # Fixpipe's own form of a scale
            spaces.setdefault(copy.scale.buffer.root, Space.L1)
        if space_of(copy.dst.buffer.root) in (Space.L0A, Space.L0B):
            spaces.setdefault(copy.src.buffer.root, Space.L1)
    roots = dict.fromkeys(buffer.root for buffer in (*kernel.buffers, *buffers_in(kernel.body)))
    return substitute(
        kernel, {root: dataclasses.replace(root, space=space_of(root)) for root in roots if root.space in _UNDECIDED}
    )
