"""The passes, in the order that they run."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.ir.stmt import Kernel
from tilewright.passes import cores, place
from tilewright.passes.adopt_workspaces import adopt_workspaces
from tilewright.passes.advise import advise
from tilewright.passes.awkward_tiles import move_awkward_tiles
from tilewright.passes.cache_hints import hint_cache
from tilewright.passes.check_types import check_types
from tilewright.passes.context import Context
from tilewright.passes.cube_views import unify_cube_views
from tilewright.passes.defer_transposes import defer_transposes
from tilewright.passes.exits import structure_exits
from tilewright.passes.fold_clears import fold_clears
from tilewright.passes.fold_stores import fold_stores
from tilewright.passes.fuse_products import fuse_products
from tilewright.passes.fuse_rows import fuse_rows
from tilewright.passes.hand_over import hand_over
from tilewright.passes.keep_resident import keep_resident
from tilewright.passes.land_in_ub import land_in_ub
from tilewright.passes.map_blocks import map_blocks
from tilewright.passes.merge_blocks import merge_blocks
from tilewright.passes.merge_steps import merge_steps
from tilewright.passes.mirror_tiles import mirror_tiles
from tilewright.passes.name_repeats import name_repeats
from tilewright.passes.pad_rows import pad_rows
from tilewright.passes.pipeline import pipeline_loops
from tilewright.passes.plan_memory import plan_memory
from tilewright.passes.realign_loads import realign_loads
from tilewright.passes.reciprocals import use_reciprocals
from tilewright.passes.resolve_slots import resolve_slots
from tilewright.passes.route_copies import route_copies
from tilewright.passes.scalars import legalise_scalars
from tilewright.passes.select import select_instructions
from tilewright.passes.share_rows import share_rows
from tilewright.passes.share_scalars import share_scalars
from tilewright.passes.split_blocks import split_blocks
from tilewright.passes.split_cores import isolate_loads, split_cores
from tilewright.passes.stage_operands import stage_operands
from tilewright.passes.strip_mine import strip_mine
from tilewright.passes.subnormals import keep_subnormals
from tilewright.passes.sync import insert_sync
from tilewright.passes.vectorise import vectorise

Pass = Callable[[Kernel, Context], Kernel]


def infer_spaces(kernel: Kernel, context: Context) -> Kernel:
    return place.infer_spaces(kernel)


def assign_cores(kernel: Kernel, context: Context) -> Kernel:
    return cores.assign_cores(kernel)


def retag_cores(kernel: Kernel, context: Context) -> Kernel:
    return cores.retag_cores(kernel)


PASSES: tuple[Pass, ...] = (
    # These two settle what the kernel means, and the reference interpreter starts from their result.
    infer_spaces,
    assign_cores,
    # Tile IR
    check_types,
    structure_exits,
    adopt_workspaces,
    vectorise,
    fuse_rows,
    unify_cube_views,
    fold_stores,
    defer_transposes,
    move_awkward_tiles,
    merge_blocks,
    split_blocks,
    realign_loads,  # before merge_steps, which must leave room in UB for what passes through it
    merge_steps,  # after merge_blocks, which has the first claim on memory
    mirror_tiles,
    fold_clears,  # after mirror_tiles, which decides whether an accumulator stays in L0C
    route_copies,
    retag_cores,
    share_rows,
    share_scalars,
    strip_mine,  # after share_rows: what must fit is one core's half
    use_reciprocals,
    fuse_products,
    legalise_scalars,
    keep_subnormals,
    pad_rows,
    advise,
    hint_cache,
    land_in_ub,  # once it is known which rows each Vector core takes, and when
    map_blocks,
    hand_over,  # before pipeline_loops, while it is plain which product comes last
    keep_resident,
    pipeline_loops,  # after map_blocks, so that one block overlaps the next
    stage_operands,  # after pipeline_loops, since L0 rotates with the loops as they finally are
    # Instruction IR
    select_instructions,
    resolve_slots,
    isolate_loads,
    plan_memory,
    insert_sync,  # after plan_memory: hazards are on physical bytes
    split_cores,  # after insert_sync, which needs both cores' work in one order
    name_repeats,
)
