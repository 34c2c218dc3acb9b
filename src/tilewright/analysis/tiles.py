"""How a kernel uses the Cube's tiles."""

from __future__ import annotations

from tilewright.ir.algebra import ONE, ZERO, is_zero
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.effects import effects_in, operands_of, own_effects
from tilewright.ir.expr import Const
from tilewright.ir.stmt import Block, Dump, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Gemm, Map
from tilewright.ir.visit import walk


def is_clear(stmt: Stmt) -> bool:
    """Whether a statement zeroes whole matrices of an accumulator, which the Cube can do itself."""
    if not (isinstance(stmt, Map) and is_zero(stmt.value) and stmt.buffer.space is Space.L0C):
        return False
    effect = own_effects(stmt)[-1]
    matrices = all(
        a.start is ZERO and (a.extent or ONE) is size
        for a, size in zip(effect.region.axes[-2:], stmt.buffer.shape[-2:], strict=True)
    )
    return effect.exact and matrices


def needs_vector_core(stmt: Stmt, buffer: Buffer) -> bool:
    """Whether this use of a tile in the Cube's memory is one that only a Vector core can make."""
    match stmt:
        case Copy(dst, src) if buffer in (dst.buffer.root, src.buffer.root):
            if buffer.space is Space.L1 and src.buffer.root is buffer:
                return dst.buffer.space not in (Space.L0A, Space.L0B, Space.BT)
            return buffer.space is Space.L0C and dst.buffer.root is buffer
        case Copy():
            return all(operand.region.buffer.root is not buffer for operand in operands_of(stmt))
        case Map(_, _, target, _, Const()) if target.root is buffer:
            return not (buffer.space is Space.L1 or is_clear(stmt))
    return not isinstance(stmt, (Gemm, Dump))


def rest_is_unobserved(gemm: Gemm, dimension: int, kernel: Kernel) -> bool:
    """Whether the kernel uses the accumulator's rows (0) or columns (1) only as far as this matmul goes."""
    tile, at = gemm.c.buffer, dimension - 2
    axis = gemm.c.axes[at]
    if axis.start is not ZERO or axis.extent is None or not axis.extent.is_pure:
        return False
    if axis.extent is tile.shape[at]:
        return True
    uses = [effect.region for effect in effects_in(kernel.body) if effect.buffer is tile.root]
    # An accumulation whose extent changes on the way could come back to what an earlier part has spoilt.
    return not axis.extent.variables & gemm.init.variables and all(
        use.buffer is tile and (use.axes[at].start + (use.axes[at].extent or 1) - axis.extent).hi <= 0 for use in uses
    )


def is_ub_to_l1(stmt: Stmt) -> bool:
    return isinstance(stmt, Copy) and (stmt.src.buffer.space, stmt.dst.buffer.space) == (Space.UB, Space.L1)


def filled_from_ub(block: Block) -> list[Buffer]:
    """The L1 tiles that only Vector cores write: however many pieces they come in, one load can fetch them."""
    only: dict[Buffer, bool] = {}
    for stmt in walk(block):
        for effect in own_effects(stmt):
            if effect.writes and effect.buffer.space is Space.L1:
                plain = is_ub_to_l1(stmt) and effect.region.buffer.base is None
                only[effect.buffer] = only.get(effect.buffer, True) and plain
    return [buffer for buffer, holds in only.items() if holds]
