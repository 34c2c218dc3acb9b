"""Break each copy into steps that the chip has a path for.

    copy(acc, scores)      ->      copy(acc, workspace)         on the Cube
                                   copy(workspace, scores)      on the Vector cores, just before `scores` is used

Tiles pass between a Cube and its Vector cores only through GM. Each group of cores has its own workspace for that, so
it grows with the cores and not with the problem. The flags come later, from the hazards on the workspace.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter

from tilewright.analysis.liveness import Liveness
from tilewright.analysis.manual_sync import has_manual_sync
from tilewright.analysis.tiles import filled_from_ub
from tilewright.errors import CompileError
from tilewright.ir.algebra import ONE, ZERO, cast, const, load, op
from tilewright.ir.buffer import Buffer, Region, Space
from tilewright.ir.dtypes import BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2, FLOAT16, FLOAT32, INT8, UINT8, DType
from tilewright.ir.effects import effects_in
from tilewright.ir.expr import Const, Expr, Var
from tilewright.ir.overlap import widen_region
from tilewright.ir.stmt import Block, Kernel, Stmt
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import elementwise, scratch_like
from tilewright.ir.visit import map_bodies, parts, substitute
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context
from tilewright.target.routes import fixpipe_can, l1_load_can, l1_load_obstacle
from tilewright.transforms.shadows import Shadow, for_each_tile

_L0 = (Space.L0A, Space.L0B)
_EXACT_PADDING = {
    **dict.fromkeys((FLOAT16, BFLOAT16), (0, math.inf)),
    **dict.fromkeys((INT8, UINT8, FLOAT8_E4M3, FLOAT8_E5M2), (0,)),
}


def route_copies(kernel: Kernel, context: Context) -> Kernel:
    router = _Router(context, kernel.vid, not has_manual_sync(kernel.body))
    apart = _written_by_both_in_turn(kernel)
    kernel = dataclasses.replace(kernel, body=router.routed(kernel.body))
    kernel = for_each_tile(kernel, [it for it in filled_from_ub(kernel.body) if it not in apart], _through_workspace)
    router.keep_ub_to_l1 = False
    return dataclasses.replace(kernel, body=router.routed(kernel.body))


def _written_by_both_in_turn(kernel: Kernel) -> set[Buffer]:
    """The L1 tiles whose pieces must not meet in one workspace, where the author divides the Vector work.

    A load that is routed through UB runs on both Vector cores, and nothing orders it after the other core's pieces.
    """
    if not kernel.vid:
        return set()
    writes = Counter(e.buffer for e in effects_in(kernel.body) if e.writes and e.buffer.space is Space.L1)
    return {tile for tile, count in writes.items() if count > 1} - set(filled_from_ub(kernel.body))


def _workspace(buffer: Buffer, dtype: DType) -> Buffer:
    return Buffer.scratch(f"{buffer.name}_transfer", buffer.dims, dtype, Space.GM, buffer.span)


def _through_workspace(kernel: Kernel, buffer: Buffer) -> Block:
    workspace = _workspace(buffer, buffer.dtype)

    def writes(stmt: Stmt) -> bool:
        return isinstance(stmt, Copy) and stmt.dst.buffer is buffer

    def rename(stmt: Stmt) -> Block:
        return (substitute(stmt, {buffer: workspace}) if writes(stmt) else stmt,)

    transfer = Copy(buffer.whole(), workspace.whole(), span=buffer.span)
    return Shadow(buffer, Liveness(kernel), lambda stmt: not writes(stmt), rename, transfer).apply(kernel.body)


@dataclasses.dataclass
class _Router:
    context: Context
    vid: Var | None
    may_stage: bool  # a conversion on the way to or from UB may get a tile of its own, which can be double-buffered
    keep_ub_to_l1: bool = True

    def routed(self, block: Block) -> Block:
        result: list[Stmt] = []
        late: list[
            Copy
        ] = []  # loads of cross-core transfers, held back so that the Vector cores do not wait before they must
        for original in block:
            for stmt in self._steps(original) if isinstance(original, Copy) else (map_bodies(original, self.routed),):
                if late:
                    touched = {effect.buffer for effect in effects_in((stmt,))}
                    result += [copy for copy in late if copy.dst.buffer.root in touched]
                    late = [copy for copy in late if copy.dst.buffer.root not in touched]
                if isinstance(stmt, Copy) and stmt is not original and _can_wait(stmt):
                    late.append(stmt)
                else:
                    result.append(stmt)
        return (*result, *late)

    def _steps(self, copy: Copy) -> Block:
        split = self._split(copy)
        if split is None:
            return (copy,)
        return tuple(step for part in split for step in (self._steps(part) if isinstance(part, Copy) else (part,)))

    def _split(self, copy: Copy) -> Block | None:
        """Simpler statements that do the copy, or None if it is one step already."""
        src, dst = copy.src.buffer.space, copy.dst.buffer.space
        if src in _L0:
            message = f"`{copy.src.buffer.name}` is in {src.value}, which only a matmul can read"
            hint = "L0A holds a left operand and L0B a right one. For any other use, allocate it with T.alloc_shared."
            raise CompileError(message, copy.span, hint)
        if src is Space.L0C:
            if dst is Space.UB:
                return self._from_accumulator(copy)
            is_direct = dst in (Space.GM, Space.L1) and fixpipe_can(copy, self.context.chip)
            return None if is_direct else _via(copy, Space.UB)
        if src is Space.L1:
            return None
        if copy.relu or copy.scale is not None:
            return _scaled_on_vector(copy)
        if dst in _L0:
            return _via(copy, Space.L1)
        return self._from_tensor(copy) if src is Space.GM else self._from_ub(copy)

    def _from_tensor(self, copy: Copy) -> Block | None:
        dst = copy.dst.buffer.space
        if dst is Space.GM or (dst is Space.L1 and not l1_load_can(copy, self.context.chip)):
            return _via(copy, Space.UB)
        if dst is Space.UB and _widens_plainly(copy) and self._stages():
            raw = scratch_like(copy.dst, Space.UB, copy.src.buffer.dtype, copy.span)
            pad = const(copy.pad.value, raw.buffer.dtype) if isinstance(copy.pad, Const) else None
            return dataclasses.replace(copy, dst=raw, pad=pad), Copy(copy.dst, raw, span=copy.span)
        return None

    def _from_ub(self, copy: Copy) -> Block | None:
        dst, converts = copy.dst.buffer, copy.src.buffer.dtype is not copy.dst.buffer.dtype
        if converts and dst.space is not Space.UB and dst.dtype.bits >= 8 and self._stages():
            return _via(copy, Space.UB)
        return self._to_operand(copy) if dst.space is Space.L1 and not self.keep_ub_to_l1 else None

    def _stages(self) -> bool:
        return self.may_stage and self.context.may_spend(Allowance.STAGING, Space.UB)

    def _from_accumulator(self, copy: Copy) -> Block:
        both_halves = widen_region(copy.src, [self.vid] if self.vid else [])
        narrowed = self.context.config.half_handoffs and copy.dst.buffer.dtype is copy.src.buffer.dtype is FLOAT32
        workspace = _workspace(copy.src.buffer, FLOAT16 if narrowed else copy.dst.buffer.dtype)
        store = Copy(Region(workspace, both_halves.axes), both_halves, relu=copy.relu, scale=copy.scale, span=copy.span)
        fetch = dataclasses.replace(copy, relu=False, scale=None)
        if not fixpipe_can(store, self.context.chip) or (isinstance(copy.scale, Region) and both_halves != copy.src):
            workspace = _workspace(copy.src.buffer, copy.src.buffer.dtype)
            store, fetch = Copy(Region(workspace, both_halves.axes), both_halves, span=copy.span), copy
        if not fixpipe_can(
            store, self.context.chip
        ):  # steps, or a first column inside a fractal: the Vector cores pick
            axes = (*both_halves.axes[:-2], *workspace.whole().axes[-2:])
            store = Copy(Region(workspace, axes), Region(copy.src.buffer, axes), span=copy.span)
        return store, dataclasses.replace(fetch, src=Region(workspace, copy.src.axes))

    def _to_operand(self, copy: Copy) -> Block:
        staged = Region(_workspace(copy.dst.buffer, copy.dst.buffer.dtype), copy.dst.axes)
        fetch = Copy(copy.dst, staged, span=copy.span)
        fetches = [substitute(fetch, {self.vid: half}) for half in (ZERO, ONE)] if self.vid else [fetch]
        for obstacle in filter(None, map(l1_load_obstacle, fetches)):
            raise obstacle.error(copy.span)
        return dataclasses.replace(copy, dst=staged), *dict.fromkeys(fetches)


def _widens_plainly(copy: Copy) -> bool:
    """Whether a load converts from a short type that can hold its padding exactly."""
    source, pad = copy.src.buffer.dtype, copy.pad
    held = _EXACT_PADDING.get(source, ())
    exact = pad is None or (isinstance(pad, Const) and abs(pad.value) in held)
    return source is not copy.dst.buffer.dtype and bool(held) and exact


def _can_wait(copy: Copy) -> bool:
    handed = copy.dst.buffer.space is Space.UB and copy.src.buffer.is_workspace
    return handed and all(part.is_pure for part in parts(copy) if isinstance(part, Expr))


def _via(copy: Copy, space: Space) -> Block:
    """The copy in two steps. The first converts and pads, so that the second is a plain move."""
    bounded = copy.dst.buffer.space is not Space.GM or copy.src.buffer.space is Space.GM or copy.transpose
    tile = scratch_like(copy.dst if bounded else copy.src, space, copy.dst.buffer.dtype, copy.span)
    if copy.dst.buffer.space is Space.GM and copy.pad is None:  # nothing may be stored beyond what the source has
        tile = _cut_to(tile, copy)
    second = Copy(copy.dst, tile, combine=copy.combine, span=copy.span, core=copy.core)
    return dataclasses.replace(copy, dst=tile, combine=None), second


def _cut_to(tile: Region, copy: Copy) -> Region:
    """`tile` cut to the part that the copy's source fills."""
    src = copy.src
    extents = [
        op("max", op("min", extent, (src.buffer.shape[at] - src.axes[at].start - 1) // src.axes[at].step + 1), 0)
        if src.buffer.space is Space.GM
        else extent
        for at, extent in zip(src.kept, src.shape, strict=True)
    ]
    for dimension, at in enumerate(copy.source_axes):
        tile = tile.part(dimension, 0, op("min", extents[at], tile.shape[dimension]))
    return tile


def _scaled_on_vector(copy: Copy) -> Block:
    """Scaling and ReLU as element-wise work, for a copy that Fixpipe does not make."""
    if copy.dst.buffer.space is Space.GM and copy.pad is not None:
        return _via(copy, Space.UB)
    span, scale = copy.span, copy.scale
    raw, done = (
        _cut_to(scratch_like(copy.dst, Space.UB, dtype, span), copy)
        for dtype in (copy.src.buffer.dtype, copy.dst.buffer.dtype)
    )
    steps: list[Stmt] = [
        Copy(raw, copy.src, copy.pad and const(0, raw.buffer.dtype), transpose=copy.transpose, span=span)
    ]
    if isinstance(scale, Region):
        given, scale = scale, scratch_like(scale, Space.UB, span=span)
        steps.append(Copy(scale, given, span=span))

    def value_at(position: tuple[Expr, ...]) -> Expr:
        value: Expr = load(raw.buffer, raw.element(position))
        if isinstance(scale, Region):
            column = (ZERO,) * (len(scale.shape) - 1) + position[-1:]
            value = cast(value, FLOAT32) * load(scale.buffer, scale.element(column))
        elif scale is not None:
            value = cast(value, FLOAT32) * cast(scale, FLOAT32)
        if copy.relu:
            value = op("max", value, const(0, value.dtype))
        return value if value.dtype is done.buffer.dtype else cast(value, done.buffer.dtype, "cast_rint")

    last = Copy(copy.dst, done, copy.pad, combine=copy.combine, span=span, core=copy.core)
    return *steps, elementwise(done, value_at, span), last
