"""The passes in the order that they run, with the invariants that each one needs and establishes.

An invariant holds from the pass that establishes it to the end.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.ir.stmt import Kernel
from tilewright.passes.context import Context
from tilewright.passes.cube.keep_resident import keep_resident
from tilewright.passes.cube.unit_flag import use_unit_flag
from tilewright.passes.grid.advise import advise
from tilewright.passes.grid.cache_hints import hint_cache
from tilewright.passes.grid.hoist import hoist_beside_matmuls, hoist_invariants
from tilewright.passes.grid.map_blocks import map_blocks
from tilewright.passes.grid.separate_tiles import separate_tiles
from tilewright.passes.layout.defer_transposes import defer_transposes
from tilewright.passes.layout.fold_stores import fold_stores
from tilewright.passes.layout.misaligned import move_misaligned_tiles
from tilewright.passes.layout.views import unify_cube_views
from tilewright.passes.memory.isolate_loads import isolate_loads
from tilewright.passes.memory.plan_memory import plan_memory
from tilewright.passes.memory.resolve_versions import resolve_versions
from tilewright.passes.normalise.adopt_workspaces import adopt_workspaces
from tilewright.passes.normalise.atomics import plan_atomics
from tilewright.passes.normalise.check_types import check_types
from tilewright.passes.normalise.exits import structure_exits
from tilewright.passes.normalise.flag_ids import renumber_flags
from tilewright.passes.normalise.freedom import note_freedom
from tilewright.passes.normalise.freeze_variables import freeze_variables
from tilewright.passes.normalise.nest_loops import nest_loops
from tilewright.passes.normalise.placement import assign_cores, infer_spaces
from tilewright.passes.normalise.promote_scalars import promote_scalars
from tilewright.passes.normalise.single_iterations import unroll_single_iterations
from tilewright.passes.normalise.widen_operands import widen_operands
from tilewright.passes.partition.fold_clears import fold_clears
from tilewright.passes.partition.retag_cores import retag_cores
from tilewright.passes.partition.route_copies import route_copies
from tilewright.passes.partition.shadow_tiles import shadow_tiles
from tilewright.passes.partition.share_rows import share_rows
from tilewright.passes.partition.share_scalars import share_scalars
from tilewright.passes.partition.strip_mine import strip_mine
from tilewright.passes.pipeline.loops import pipeline_loops
from tilewright.passes.pipeline.order_scatters import order_scatters
from tilewright.passes.pipeline.prepare_matmuls import prepare_matmuls
from tilewright.passes.pipeline.stage_operands import stage_operands
from tilewright.passes.schedule.assess_size import assess_size
from tilewright.passes.schedule.batch import batch_blocks, batch_loops
from tilewright.passes.schedule.coarsen_grid import coarsen_grid
from tilewright.passes.schedule.coarsen_loops import coarsen_loops
from tilewright.passes.schedule.fit_tiles import fit_tiles
from tilewright.passes.schedule.load_columns import load_columns
from tilewright.passes.schedule.lower_gathers import lower_gathers
from tilewright.passes.schedule.lower_windows import lower_windows
from tilewright.passes.schedule.name_reads import name_reads
from tilewright.passes.schedule.own_blocks import own_blocks
from tilewright.passes.schedule.realign_loads import realign_loads
from tilewright.passes.schedule.split_blocks import split_blocks
from tilewright.passes.select import select_instructions
from tilewright.passes.sync import insert_sync
from tilewright.passes.vector.float_reductions import reduce_in_floats
from tilewright.passes.vector.fuse_maps import fuse_maps
from tilewright.passes.vector.hand_to_l1 import hand_to_l1
from tilewright.passes.vector.land_in_ub import land_in_ub
from tilewright.passes.vector.pad_rows import pad_rows
from tilewright.passes.vector.reciprocals import use_reciprocals
from tilewright.passes.vector.scalars import legalise_scalars
from tilewright.passes.vector.subnormals import keep_subnormals
from tilewright.passes.vectorise.forward_tables import forward_tables
from tilewright.passes.vectorise.fuse_rows import fuse_rows
from tilewright.passes.vectorise.guards import simplify_guards
from tilewright.passes.vectorise.parallel import vectorise
from tilewright.passes.vectorise.spill_arrays import spill_arrays
from tilewright.passes.verify import Invariant as Has


@dataclass(frozen=True, slots=True)
class Pass:
    run: Callable[[Kernel, Context], Kernel]
    needs: Has = Has.NONE
    establishes: Has = Has.NONE

    @property
    def name(self) -> str:
        return self.run.__name__


# These run once, on the whole kernel.
NORMALISING = (
    Pass(widen_operands),
    Pass(infer_spaces, establishes=Has.PLACED),
    Pass(assign_cores, Has.PLACED, Has.UNSCOPED),
    Pass(check_types),
    Pass(renumber_flags),
    Pass(note_freedom, Has.UNSCOPED),
    Pass(plan_atomics, Has.UNSCOPED),  # while a wait is still a `while` loop
    Pass(structure_exits, establishes=Has.COUNTED_LOOPS),
    Pass(unroll_single_iterations, Has.COUNTED_LOOPS),
    Pass(nest_loops, Has.COUNTED_LOOPS),
    Pass(promote_scalars, Has.UNSCOPED),
    Pass(freeze_variables, Has.COUNTED_LOOPS),
    Pass(adopt_workspaces),
)

# These run on each phase of the kernel, and most kernels have only one.
LOWERING = (
    # vectorise
    Pass(spill_arrays),
    Pass(vectorise, Has.COUNTED_LOOPS, Has.VECTORISED),
    Pass(fuse_rows, Has.VECTORISED),
    Pass(forward_tables, Has.VECTORISED),
    Pass(simplify_guards, Has.VECTORISED),
    # layout
    Pass(unify_cube_views, Has.VECTORISED),
    Pass(fold_stores, Has.VECTORISED),
    Pass(defer_transposes),
    Pass(move_misaligned_tiles, Has.VECTORISED, Has.ONE_SHAPE),
    # schedule
    Pass(fit_tiles, Has.ONE_SHAPE),
    Pass(assess_size, Has.VECTORISED),
    Pass(coarsen_grid),
    Pass(batch_blocks),
    Pass(split_blocks),
    Pass(realign_loads),  # before coarsen_loops, which must leave room in UB for what passes through it
    Pass(hoist_beside_matmuls),
    Pass(coarsen_loops),  # after coarsen_grid, which has the first claim on memory
    Pass(batch_loops),
    Pass(own_blocks),
    Pass(lower_windows, Has.ONE_SHAPE),  # once the tiles have their final sizes
    Pass(lower_gathers),
    Pass(load_columns),
    Pass(name_reads),  # coarsening has written them out
    # partition
    Pass(shadow_tiles, Has.ONE_SHAPE, Has.UNSHARED),
    Pass(fold_clears, Has.UNSHARED),
    Pass(route_copies, Has.UNSHARED, Has.ROUTED),
    Pass(retag_cores, Has.ROUTED, Has.ON_OWN_CORE),
    Pass(share_rows, Has.ON_OWN_CORE),
    Pass(share_scalars, Has.ON_OWN_CORE),
    Pass(strip_mine, Has.ON_OWN_CORE),  # after share_rows: what must fit is one core's half
    # vector
    Pass(use_reciprocals),
    Pass(fuse_maps),
    Pass(reduce_in_floats),
    Pass(legalise_scalars, Has.ON_OWN_CORE | Has.COUNTED_LOOPS, Has.PLAIN_SCALARS),
    Pass(keep_subnormals),
    Pass(pad_rows),
    Pass(land_in_ub, Has.ROUTED),  # once it is known which rows each Vector core takes, and when
    Pass(hand_to_l1, Has.ROUTED),
    # grid
    Pass(advise),
    Pass(hint_cache),
    Pass(map_blocks, Has.ON_OWN_CORE, Has.FLAT_GRID),
    Pass(hoist_invariants, Has.FLAT_GRID),
    Pass(separate_tiles),
    # cube
    Pass(use_unit_flag, Has.ROUTED),  # before pipeline_loops, while it is plain which matmul comes last
    Pass(keep_resident, Has.FLAT_GRID),
    # pipeline
    Pass(pipeline_loops, Has.FLAT_GRID | Has.COUNTED_LOOPS),  # the loop over blocks is pipelined too
    Pass(order_scatters),
    Pass(prepare_matmuls, Has.UNSHARED),
    Pass(stage_operands, Has.ROUTED, Has.STAGED),  # last, since L0 rotates with the loops as they finally are
    # select
    Pass(select_instructions, Has.STAGED | Has.ROUTED | Has.ON_OWN_CORE | Has.PLAIN_SCALARS, Has.SELECTED),
    # memory
    Pass(resolve_versions, Has.SELECTED, Has.PLAIN_ADDRESSES),
    Pass(isolate_loads, Has.SELECTED, Has.LOADS_APART),
    Pass(plan_memory, Has.PLAIN_ADDRESSES, Has.ADDRESSED),
    # sync
    Pass(insert_sync, Has.ADDRESSED | Has.LOADS_APART | Has.FLAT_GRID, Has.FLAGS_PAIRED),
)
