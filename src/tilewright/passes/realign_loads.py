"""Let the Vector cores fetch an operand whose rows are misaligned in GM.

    copy(a, A[...])      ->      copy(a_ub, A[...]); copy(a, a_ub)

On arch 2201 the conversion to fractals is several times slower on rows at odd addresses; a plain copy into UB hardly
is. So each tile goes through UB to aligned workspace, from where the Cube core loads it at full speed.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import as_int
from tilewright.ir.buffer import Core, Space
from tilewright.ir.stmt import Copy, For, Gemm, Kernel, Stmt
from tilewright.ir.tiles import scratch_like
from tilewright.ir.visit import map_bodies, rewrite, walk
from tilewright.passes.context import Context
from tilewright.passes.freedom import may_reschedule
from tilewright.passes.select.cube.transfers import Transfer
from tilewright.passes.select.cube.unit import cube_unit

_LEAST_ROWS = 64  # fewer cost less than the detour


def realign_loads(kernel: Kernel, context: Context) -> Kernel:
    if context.thrift > 0 or not may_reschedule(kernel, context):
        return kernel
    alignment = cube_unit(context.chip).fast_row_bytes
    statements = list(walk(kernel.body))
    rows = {row.buffer for stmt in statements if isinstance(stmt, Gemm) for row in (stmt.sparse_index,) if row}

    def detour(stmt: Stmt) -> tuple[Stmt, ...] | None:
        if not (isinstance(stmt, Copy) and _is_misaligned(stmt, alignment)) or stmt.dst.buffer in rows:
            return None
        context.explain(
            f"The rows of {stmt.src.buffer.name} are misaligned, so the Vector cores fetch them.", stmt.span
        )
        tile = scratch_like(stmt.dst, Space.UB, span=stmt.span)
        return dataclasses.replace(stmt, dst=tile, core=Core.VECTOR), Copy(
            stmt.dst, tile, span=stmt.span, core=Core.VECTOR
        )

    def in_loops(stmt: Stmt) -> Stmt | None:
        return map_bodies(stmt, lambda body: rewrite(body, detour)) if isinstance(stmt, For) else None

    body = rewrite(kernel.body, in_loops)
    return kernel if body == kernel.body else dataclasses.replace(kernel, body=body, vid=None)


def _is_misaligned(load: Copy, alignment: int) -> bool:
    """Whether a load takes a whole L1 tile of many rows, which are aligned in the tile and not in the tensor."""
    tile, tensor = load.dst.buffer, load.src.buffer
    if (tensor.space, tile.space) != (Space.GM, Space.L1) or tensor.layout == "zN" or tile.dtype.bits < 8:
        return False
    move = Transfer.of(load)
    pitch = as_int(move.src.stride(move.src.row_axis))
    whole = load.dst == tile.whole() and not load.transpose and move.rows.hi >= _LEAST_ROWS
    gains = pitch is not None and tensor.dtype.size_bytes(pitch) % alignment != 0
    return whole and gains and tile.dtype.size_bytes(tile.dims[-1]) % alignment == 0
