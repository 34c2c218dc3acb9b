"""Let the Vector cores fetch an operand whose rows are misaligned in GM.

    copy(a, A[...])      ->      copy(a_ub, A[...]); copy(a, a_ub)

On arch 2201 the conversion to fractals is several times slower on rows at odd addresses; a plain copy into UB hardly
is. So each tile goes through UB to aligned workspace, from where the Cube core loads it at full speed.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import as_int
from tilewright.ir.buffer import Core, Space
from tilewright.ir.stmt import For, Freedom, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Gemm
from tilewright.ir.tiles import scratch_like
from tilewright.ir.visit import map_bodies, rewrite, walk
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context
from tilewright.target.cube import cube_unit
from tilewright.target.matrix_copies import MatrixCopy


def realign_loads(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.SIZES not in kernel.freedom:
        return kernel
    alignment = cube_unit(context.chip).fast_row_bytes
    least_rows = context.config.thresholds.realigned_rows
    statements = list(walk(kernel.body))
    rows = {row.buffer for stmt in statements if isinstance(stmt, Gemm) for row in (stmt.sparse_index,) if row}

    def detour(stmt: Stmt) -> tuple[Stmt, ...] | None:
        if not (isinstance(stmt, Copy) and _is_misaligned(stmt, alignment, least_rows)) or stmt.dst.buffer in rows:
            return None
        if not context.may_spend(Allowance.STAGING, Space.UB):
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

    return dataclasses.replace(kernel, body=rewrite(kernel.body, in_loops))


def _is_misaligned(load: Copy, alignment: int, least_rows: int) -> bool:
    """Whether a load takes a whole L1 tile of many rows, which are aligned in the tile and not in the tensor."""
    tile, tensor = load.dst.buffer, load.src.buffer
    if (tensor.space, tile.space) != (Space.GM, Space.L1) or tensor.layout == "zN" or tile.dtype.bits < 8:
        return False
    if tensor.windows:  # its rows are not the ones that are read
        return False
    move = MatrixCopy.of(load)
    pitch = as_int(move.src.stride(move.src.row_axis))
    whole = load.dst == tile.whole() and not load.transpose and move.rows.hi >= least_rows
    gains = pitch is not None and tensor.dtype.size_bytes(pitch) % alignment != 0
    return whole and gains and tile.dtype.size_bytes(tile.dims[-1]) % alignment == 0
