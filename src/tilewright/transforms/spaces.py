"""Give each `T.alloc_shared` and `T.alloc_fragment` tile the memory level that its uses need."""

from __future__ import annotations

import dataclasses

from tilewright.ir.buffer import FRACTAL_ROWS, Buffer, Region, Space
from tilewright.ir.dtypes import UINT64
from tilewright.ir.effects import Effect, own_effects
from tilewright.ir.stmt import Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Gemm
from tilewright.ir.visit import buffers_in, substitute, walk

_UNDECIDED = (Space.SHARED, Space.FRAGMENT)


def infer_spaces(kernel: Kernel) -> Kernel:
    """An accumulator goes to L0C, a matmul operand to L1, or to L0A or L0B if it is a fragment loaded from there.

    Everything else goes to UB. A tile that both kinds of core use gets its Cube level here, and `shadow_tiles` adds
    a copy in UB.
    """
    statements = list(walk(kernel.body))
    copies = [stmt for stmt in statements if isinstance(stmt, Copy)]
    spaces = _spaces_for_matmuls(statements)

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


def _spaces_for_matmuls(statements: list[Stmt]) -> dict[Buffer, Space]:
    gemms = [stmt for stmt in statements if isinstance(stmt, Gemm)]
    spaces: dict[Buffer, Space] = {gemm.c.buffer.root: Space.L0C for gemm in gemms}
    computed = {effect.buffer for stmt in statements for effect in _uses_outside_l0(stmt)}
    for gemm in gemms:
        for part, level, transposed in ((gemm.a, Space.L0A, gemm.transpose_a), (gemm.b, Space.L0B, gemm.transpose_b)):
            operand = part.buffer.root
            loaded = operand.space is Space.FRAGMENT and operand not in computed
            level = level if loaded and not transposed and _starts_on_a_fractal(part) else Space.L1
            if spaces.setdefault(operand, level) not in (level, Space.L0C):
                spaces[operand] = Space.L1
        for side_input in filter(None, (gemm.bias, gemm.sparse_index, *gemm.scales)):
            spaces.setdefault(side_input.buffer.root, Space.L1)
    return spaces


def _uses_outside_l0(stmt: Stmt) -> list[Effect]:
    """The effects that a tile in L0A or L0B could not take."""
    is_load = isinstance(stmt, Copy) and _is_plain_load(stmt)
    return [] if isinstance(stmt, Gemm) else [each for each in own_effects(stmt) if not (is_load and each.writes)]


def _is_plain_load(copy: Copy) -> bool:
    """Whether the copy is one that could go from L1 into L0A or L0B."""
    unchanged = copy.src.buffer.dtype is copy.dst.buffer.dtype and not copy.relu and copy.scale is None
    return unchanged and copy.src.buffer.space in (Space.SHARED, Space.L1) and _starts_on_a_fractal(copy.dst)


def _starts_on_a_fractal(region: Region) -> bool:
    side = min(FRACTAL_ROWS, region.buffer.dtype.per_block)
    return all(axis.step == 1 and axis.start.divisor % side == 0 for axis in region.axes[-2:])
