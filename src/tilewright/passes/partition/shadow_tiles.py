"""Give each tile that both kinds of core use a second copy, in UB.

    gemm(a, b, acc)                 gemm(a, b, acc)
    acc[i, j] = f(acc[i, j])   ->   copy(acc, acc_ub); acc_ub[i, j] = f(acc_ub[i, j])
    copy(acc, C)                    copy(acc_ub, C)

Nothing leads from UB to L0C. So an accumulator that is changed element-wise and then accumulated into again lives in
UB, and each matmul is added to it there. A matmul operand that the Vector cores compute is made in UB and moved to L1.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.cores import needed_scalars
from tilewright.analysis.liveness import Liveness
from tilewright.analysis.tiles import needs_vector_core
from tilewright.errors import CompileError
from tilewright.ir.algebra import TRUE, const
from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.effects import own_effects, written_in
from tilewright.ir.overlap import contains
from tilewright.ir.stmt import Assign, Block, Dump, For, Freedom, If, Kernel, Let, Stmt
from tilewright.ir.tile_ops import Copy, Gemm
from tilewright.ir.tiles import branch, scratch_like
from tilewright.ir.visit import bodies, own_buffers, rewrite, substitute, viewed_in, walk
from tilewright.passes.context import Context
from tilewright.target.routes import l1_load_can
from tilewright.transforms.accumulate import accumulated_in_ub
from tilewright.transforms.shadows import Shadow, for_each_tile


def shadow_tiles(kernel: Kernel, context: Context) -> Kernel:
    kernel = dataclasses.replace(kernel, body=rewrite(kernel.body, _operands_in_l1))
    shared = {
        effect.buffer: stmt
        for stmt in walk(kernel.body)
        for effect in own_effects(stmt)
        if effect.buffer.space.core and effect.buffer.space is not Space.UB and needs_vector_core(stmt, effect.buffer)
    }

    def shadowed(kernel: Kernel, buffer: Buffer) -> Block:
        if buffer.space not in (Space.L0C, Space.L1):
            raise CompileError(
                f"`{buffer.name}` is in {buffer.space.value}, so only the Cube can use it",
                shared[buffer].span,
                "Do element-wise work on a `T.alloc_shared` tile, and pass that to the matmul.",
            )
        if kernel.vid and buffer.space is Space.L1 and _is_written_by_halves(buffer, kernel):
            raise CompileError(
                f"the Vector cores each change a part of `{buffer.name}` in place, but neither can read L1",
                shared[buffer].span,
                "Work on a tile in UB, and copy each core's part to L1.",
            )
        shadow = Buffer.scratch(f"{buffer.name}_ub", buffer.dims, buffer.dtype, Space.UB, buffer.span)
        add_shadow = _shadow_accumulator if buffer.space is Space.L0C else _shadow_operand
        return add_shadow(kernel, buffer, shadow, context)

    kernel = for_each_tile(kernel, shared, shadowed)
    return dataclasses.replace(kernel, body=accumulated_in_ub(kernel.body))


def _is_written_by_halves(tile: Buffer, kernel: Kernel) -> bool:
    writers = rewrite(
        kernel.body, lambda s: None if bodies(s) or isinstance(s, (Let, Assign)) or tile in written_in((s,)) else ()
    )
    return kernel.vid in needed_scalars(writers, Core.VECTOR)


def _operands_in_l1(gemm: Stmt) -> Block | None:
    if not isinstance(gemm, Gemm):
        return None
    a, b = (
        operand if operand.buffer.space in (Space.L1, level) else scratch_like(operand, Space.L1, span=gemm.span)
        for operand, level in ((gemm.a, Space.L0A), (gemm.b, Space.L0B))
    )
    copies = (Copy(new, old, span=gemm.span) for new, old in ((a, gemm.a), (b, gemm.b)) if new is not old)
    if gemm.bias is None or gemm.bias.buffer.space not in (Space.GM, Space.UB):
        return (*copies, dataclasses.replace(gemm, a=a, b=b))
    bias = scratch_like(gemm.bias, Space.L1, span=gemm.span)
    fetch = branch(gemm.init, (Copy(bias, gemm.bias, const(0, bias.buffer.dtype), span=gemm.span),), span=gemm.span)
    return (*copies, *fetch, dataclasses.replace(gemm, a=a, b=b, bias=bias))


def _shadow_operand(kernel: Kernel, buffer: Buffer, shadow: Buffer, context: Context) -> Block:
    def reads_on_cube(stmt: Stmt) -> bool:
        return not needs_vector_core(stmt, buffer) and not any(
            e.writes and e.buffer is buffer for e in own_effects(stmt)
        )

    def rename(stmt: Stmt) -> Block:
        return (stmt if reads_on_cube(stmt) else substitute(stmt, {buffer: shadow}),)

    def in_both(stmt: Stmt) -> Block | None:
        if not any(effect.buffer is buffer for effect in own_effects(stmt)):
            return None
        return (stmt, substitute(stmt, {buffer: shadow})) if stmt in writers else rename(stmt)

    # Loading an input twice moves less than passing it on, and neither core waits for the other.
    writers = [stmt for stmt in walk(kernel.body) if any(e.writes and e.buffer is buffer for e in own_effects(stmt))]
    loads = [stmt for stmt in writers if isinstance(stmt, Copy) and stmt.src.buffer.space is Space.GM]
    is_read_by_heads = any(bodies(stmt) and buffer in own_buffers(stmt) for stmt in walk(kernel.body))
    if loads == writers and all(l1_load_can(load, context.chip) for load in loads) and not is_read_by_heads:
        if Freedom.SIZES in kernel.freedom and buffer not in viewed_in(kernel.body):
            return rewrite(kernel.body, in_both)
    transfer = Copy(buffer.whole(), shadow.whole(), span=buffer.span)
    return Shadow(buffer, Liveness(kernel), reads_on_cube, rename, transfer).apply(kernel.body)


def _shadow_accumulator(kernel: Kernel, buffer: Buffer, shadow: Buffer, context: Context) -> Block:
    liveness = Liveness(kernel)
    changed = _after_changes(kernel.body, buffer, liveness)
    gemms = [stmt for stmt in walk(kernel.body) if isinstance(stmt, Gemm) and stmt.c.buffer.root is buffer]
    accumulates = any(id(gemm) in changed and gemm.init is not TRUE for gemm in gemms)
    if accumulates or any(not contains(gemm.c, buffer.whole()) for gemm in gemms):
        context.explain(f"`{buffer.name}` lives in UB: it is accumulated into after element-wise work", buffer.span)
        return substitute(kernel.body, {buffer: shadow})

    def uses_twin(stmt: Stmt) -> bool:
        return needs_vector_core(stmt, buffer) or (isinstance(stmt, (Copy, Dump)) and id(stmt) in changed)

    def rename(stmt: Stmt) -> Block:
        return (substitute(stmt, {buffer: shadow}) if uses_twin(stmt) else stmt,)

    transfer = Copy(shadow.whole(), buffer.whole(), span=buffer.span)
    return Shadow(buffer, liveness, uses_twin, rename, transfer, lambda s: id(s) not in changed).apply(kernel.body)


def _after_changes(body: Block, buffer: Buffer, liveness: Liveness) -> set[int]:
    """The ids of the statements that an element-wise change to the accumulator may reach."""
    reached: set[int] = set()
    known: dict[tuple[int, bool], bool] = {}

    def reaches_end(block: Block, changed: bool) -> bool:
        for stmt in block:
            if (key := (id(stmt), changed)) not in known:
                known[key] = passes(stmt, changed)
            changed = known[key]
        return changed

    def passes(stmt: Stmt, changed: bool) -> bool:
        flow = liveness.of(stmt)
        if buffer not in flow.exposed and (flow.covers(buffer.whole()) or buffer not in liveness.live_after(stmt)):
            changed = False
        if changed:
            reached.add(id(stmt))
        ends = [reaches_end(inner, changed) for inner in bodies(stmt)]
        if isinstance(stmt, For):
            if ends[0] and not changed:
                reaches_end(stmt.body, True)
            return changed or ends[0]
        if isinstance(stmt, If):
            return any(ends)
        writes = any(effect.writes and effect.buffer is buffer for effect in own_effects(stmt))
        return needs_vector_core(stmt, buffer) if writes else changed

    reaches_end(body, False)
    return reached
