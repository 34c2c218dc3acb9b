"""Choose the stage offset of each statement of a loop, and the versions of its tiles, within the memory there is."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilewright.analysis.lifetimes import Occupancy, live_ranges
from tilewright.analysis.liveness import Liveness
from tilewright.analysis.manual_sync import has_manual_sync
from tilewright.ir.algebra import FALSE
from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.effects import effects_in, written_in
from tilewright.ir.expr import Op, Var
from tilewright.ir.stmt import For, Freedom, Kernel
from tilewright.ir.tile_ops import Copy, Map
from tilewright.ir.visit import buffers_in, head_of, variables_in, walk
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context
from tilewright.passes.pipeline.loops.lookahead import Approach, approaches
from tilewright.passes.pipeline.loops.sparse import Selection
from tilewright.passes.pipeline.loops.stages import Body, Resource, Unit, users_of
from tilewright.target.memories import capacity
from tilewright.target.pipes import MAX_VERSIONS

_MAX_CORES_APART = 3
_BYTES_IN_FLIGHT = 32 * 1024  # 64 requests of 512 bytes


@dataclass(frozen=True)
class LoopSchedule:
    """`offsets` has the stage offset of each unit of the `body`, in order.

    The `rotating` tiles have several versions. The `crossing` ones are filled in one stage and used in a later one.
    With `prefetches_across`, the last iterations load for the first ones of the next time that the loop is entered.
    """

    body: Body
    offsets: tuple[int, ...]
    rotating: list[Buffer]
    crossing: list[Buffer]
    prefetches_across: Approach | None

    @property
    def lead(self) -> int:
        """The iterations by which the first stage is ahead of the second."""
        return min(filter(None, self.offsets))

    @property
    def prefetched(self) -> set[Buffer]:
        first = (unit for unit, offset in zip(self.body.units, self.offsets, strict=True) if not offset)
        return {tile for unit in first for tile in _tiles(unit) if tile in self.crossing}


class Planner:
    """Plans loops from the inside out; `versions` collects how many copies each tile has by then."""

    def __init__(self, kernel: Kernel, liveness: Liveness, context: Context) -> None:
        self._kernel, self._liveness, self._context = kernel, liveness, context
        self._written = written_in(kernel.body)
        self._rotating: dict[Var, list[Buffer]] = {}
        self._manual = Freedom.FLAGS not in kernel.freedom
        self._pinned = any(buffer.root.address is not None for buffer in buffers_in(kernel.body))
        self._uses = Counter(effect.buffer for effect in effects_in(kernel.body))
        self.versions: dict[Buffer, int] = {}

    @functools.cached_property
    def _memories(self) -> dict[Space, Occupancy]:
        ranges = live_ranges(self._kernel.body, self._liveness.carried)
        return {space: Occupancy(ranges, space) for space in {tile.space for tile in ranges if tile.space.core}}

    def plan(self, loop: For) -> LoopSchedule | None:
        asked = loop.stages > 1
        if not (self._may_reorder(loop) if asked else self._may_volunteer(loop)):
            return None
        stages = min(loop.stages, MAX_VERSIONS) if asked else 2
        body = Body(loop, self._written)
        inner_loops = (stmt for stmt in walk(loop.body) if isinstance(stmt, For))
        inside = {tile for inner in inner_loops for tile in self._rotating.get(inner.var, ())}
        private = {tile: None for tile in self._private_tiles(loop) if tile not in inside}
        loads = body.loads(private)
        has_fixed_length = loop.done is FALSE and loop.iterations.is_pure
        may_skew = has_fixed_length and not self._pinned and (not inside or (asked and body.is_mixed))
        needed = self._place_in_stages(body, private, loads, stages if asked else 0, may_skew)
        if has_fixed_length and inside and not asked and not self._pinned:
            needed = self._around_inner_loop(body, private, loads)
        self._grant(needed)
        rotating = self._rotating[loop.var] = [
            *needed,
            *self._extra_versions(loop, body, list(private), needed, stages),
        ]
        if asked:
            self._review(loop, rotating, inside)
        offsets = tuple(unit.offset for unit in body.units)
        if not rotating and not any(offsets):
            return None
        return LoopSchedule(body, offsets, rotating, list(needed), self._prefetch_across(loop, body, loads))

    def _may_volunteer(self, loop: For) -> bool:
        """Whether to overlap the iterations of a loop that says nothing of stages."""
        is_free = loop.stages == 0 and not self._manual and not self._pinned
        return is_free and loop.iterations.hi > 1 and (self._context.config.reschedule or loop.kind != "serial")

    def _private_tiles(self, loop: For) -> Iterator[Buffer]:
        """The tiles and workspaces of which each iteration could have its own version."""
        written = written_in(loop.body)
        for tile in dict.fromkeys(effect.buffer for effect in effects_in(loop.body)):
            is_ours = tile in written and (tile.space is not Space.GM or tile.is_workspace)
            if is_ours and tile.address is None and self._liveness.is_private(tile, loop):
                yield tile

    def _place_in_stages(
        self, body: Body, private: dict[Buffer, None], loads: list[Unit], asked: int, may_skew: bool
    ) -> dict[Buffer, int]:
        """Give the units the widest offsets whose tiles fit. The result is the versions that those tiles need."""
        may_spend, early = self._context.may_spend, loads if may_skew else []
        if asked and not body.is_mixed and (_fills(loads, Space.L1) or may_spend(Allowance.STAGES, Space.UB)):
            deeper = {tile: asked + 1 for unit in early for tile in _tiles(unit)}
            is_free = Freedom.SIZES in self._kernel.freedom and asked == 2 and not _fills(loads, Space.L1)
            asked += bool(is_free and early and _is_light(loads) and self._fits(deeper))
            body.assign_offsets(private, 0, early, asked - 1)
            needed = self._crossing(body.units, private)
            return needed | {tile: max(needed.get(tile, 1), asked) for unit in loads for tile in _tiles(unit)}
        cores_apart = 0
        if may_skew and body.is_mixed and may_spend(Allowance.STAGES, Space.UB):
            cores_apart = min(max(asked - 1, 1), _MAX_CORES_APART)
        if cores_apart and Freedom.SIZES in self._kernel.freedom:
            # One iteration seldom covers the trip to the other core and back.
            body.assign_offsets(private, 1, early, 1, decoupled=True)
            if max(unit.offset for unit in body.units) <= 2:
                body.assign_offsets(private, max(cores_apart, 2), early, 1)
            if max(unit.offset for unit in body.units) > 2 and self._fits(
                needed := self._crossing(body.units, private)
            ):
                return needed
        leads = [2, 1] if _is_light(loads) and not body.is_mixed else [1]
        inputs = [unit for unit in early if self._written.isdisjoint(unit.reads)]
        choices = [
            (cores_apart, ahead, lead)
            for ahead in (early, inputs)[: 1 + (0 < len(inputs) < len(early))]
            for lead in leads
        ]
        for apart, ahead, lead in [*choices, (cores_apart, [], 1), (0, [], 1)]:
            body.assign_offsets(private, apart, ahead, lead)
            needed = self._crossing(body.units, private)
            if self._fits(needed):
                break
            # The estimate is cautious, so what the author asked for is tried even if it seems not to fit.
            if asked and not ahead and self._may_spend_on(needed, Allowance.SKEW):
                break
        return needed

    def _around_inner_loop(self, body: Body, private: dict[Buffer, None], loads: list[Unit]) -> dict[Buffer, int]:
        """Keep what comes before and after an inner loop of both cores from holding up its next entry.

        Loads for the Cube go an iteration ahead. Vector work on the results goes one behind, if it takes over only
        workspace.
        """
        epilogue = list(itertools.takewhile(lambda unit: unit.cores == {Core.VECTOR}, reversed(body.units)))
        operands = [unit for unit in loads if all(tile.space is Space.L1 for tile in _tiles(unit))]
        feeds = any(len(unit.cores) == 2 for unit in body.units)
        splits = [[unit for unit in body.units if unit not in epilogue], operands] if feeds else []
        for early in (*splits, body.units):
            body.assign_offsets(private, 0, early, 1)
            needed = self._crossing(body.units, private)
            is_cheap = all(tile.is_workspace or tile.space is Space.L1 for tile in needed) and self._fits(needed)
            if is_cheap and early and not any(unit.offset for unit in early):
                break
        return needed

    def _review(self, loop: For, rotating: list[Buffer], inside: set[Buffer]) -> None:
        """Say what came of the stages that the author asked for."""
        if rotating:
            versions = ", ".join(f"`{tile.name}` x{self.versions[tile]}" for tile in rotating)
            self._context.explain(f"the loop is pipelined, with {versions}", loop.span)
            if self._context.config.advise and 1 < loop.iterations.hi < loop.stages:
                count = int(loop.iterations.hi)
                message = f"this loop has {count} iterations, so {loop.stages} stages only add waits; {count} would do"
                self._context.warn(message, loop.span)
        elif not inside and loop.iterations.hi > 1 and not any(tile.windows for tile in buffers_in(loop.body)):
            carried = [tile.name for tile in self._liveness.carried(loop) & written_in(loop.body)]
            if self._context.budget.steps:
                reason = "there is no room for a second copy of its tiles"
            elif carried:
                reason = f"each iteration needs `{min(carried)}` from the one before, and no copy can go ahead"
            else:
                reason = "no tile is both filled and used within one iteration"
            self._context.warn(f"this loop's stages cannot overlap: {reason}", loop.span)

    def _may_reorder(self, loop: For) -> bool:
        """A loop that its author synchronises stays as written; so does every loop when nothing else would."""
        return self._context.config.auto_sync and not has_manual_sync(loop.body)

    def _crossing(self, units: list[Unit], private: dict[Buffer, None]) -> dict[Buffer, int]:
        """The tiles that a later stage takes over from an earlier one, with the versions that each then needs."""
        needed: dict[Buffer, int] = {}
        users = users_of(units)
        for offset in sorted({unit.offset for unit in units})[1:]:
            for tile in self._liveness.flow(unit.stmt for unit in units if unit.offset == offset).exposed:
                first = min((unit.offset for unit in users.get(tile, ()) if tile in unit.writes), default=offset)
                if tile in private and first < offset:
                    offsets = [unit.offset for unit in users[tile]]
                    needed[tile] = max(offsets) - min(offsets) + 1
        return needed

    def _extra_versions(
        self, loop: For, body: Body, private: list[Buffer], needed: dict[Buffer, int], stages: int
    ) -> list[Buffer]:
        """Give further versions to the tiles that one pipe fills while another empties them: those loaded first."""
        copies = [stmt for stmt in walk(loop.body) if isinstance(stmt, Copy) and _moves_between_memories(stmt)]
        filled, emptied = ({getattr(copy, side).buffer.root for copy in copies} for side in ("dst", "src"))
        reserve = 0
        if body.is_mixed and Freedom.SIZES in self._kernel.freedom and Space.UB in self._memories:
            if self._context.may_spend(Allowance.APART, Space.UB):
                self._memories[Space.UB].grant({tile: 1 for tile in private if tile in filled})
                reserve = _mask_bytes(loop)
        added = []
        for tile in sorted(private, key=lambda tile: (tile not in filled, tile.size_bytes)):
            if tile.is_workspace:
                wanted = min(needed.get(tile, 1) + stages, MAX_VERSIONS)
            elif tile.space is Space.UB:
                wanted = max(needed.get(tile, 1), 1 + (tile in filled)) + (tile in emptied)
            elif tile.space is Space.L1 and tile in needed and body.is_mixed:
                wanted = min(needed[tile] + 1, MAX_VERSIONS)  # so that its load need not wait for the last stage
            else:
                wanted = 2 if tile in filled or tile in emptied else 1
            if wanted > needed.get(tile, 1) and self._fits({tile: wanted}, reserve):
                self._grant({tile: wanted})
                added += [] if tile in needed else [tile]
        return added

    def _grant(self, versions: dict[Buffer, int]) -> None:
        self.versions.update({tile: max(count, self.versions.get(tile, 1)) for tile, count in versions.items()})
        for memory in self._memories.values() if versions else ():
            memory.grant(versions)

    def _fits(self, versions: dict[Buffer, int], temporaries: int = 0) -> bool:
        more = {
            tile: count for tile, count in versions.items() if count > self.versions.get(tile, 1) and tile.space.core
        }
        for space in {tile.space for tile in more}:
            if not self._context.may_spend(Allowance.EXTRA_VERSIONS, space):
                return False
            reserve = self._context.reserve_bytes + temporaries if space is Space.UB else 0
            if self._memories[space].peak(more) + reserve > capacity(self._context.chip, space):
                return False
        return True

    def _prefetch_across(self, loop: For, body: Body, loads: list[Unit]) -> Approach | None:
        """The way to the loop's next entry, if the early loads can be made for that."""
        early = [unit for unit in body.units if unit.offset == 0]
        is_load_then_work = len({unit.offset for unit in body.units}) >= 2 and set(loads).issuperset(early)
        if Freedom.PIPES not in self._kernel.freedom or not is_load_then_work or Selection.of(loop, body):
            return None
        approach = self._approaches.get(loop.var)
        scalars = [head_of(stmt) for stmt in walk(loop.body) if body.is_transparent(stmt)]
        named = variables_in([head_of(loop), *scalars, *(unit.stmt for unit in early)])
        if approach is None or not approach.unknown.isdisjoint(named):
            return None
        own = Counter(effect.buffer for effect in effects_in((loop,)))
        passed_on = {tile for unit in early for tile in unit.writes}
        return approach if all(self._can_load_ahead(unit, own, passed_on) for unit in early) else None

    @functools.cached_property
    def _approaches(self) -> dict[Var, Approach]:
        loops = (stmt for stmt in walk(self._kernel.body) if isinstance(stmt, For))
        outers = (loop for loop in loops if loop.stages <= 1 and loop.done is FALSE and loop.iterations.is_pure)
        return {inner.var: approach for outer in outers for inner, approach in approaches(outer, self._written)}

    def _can_load_ahead(self, unit: Unit, own: Counter[Buffer], passed_on: set[Resource]) -> bool:
        """Whether a unit reads only inputs and what is `passed_on`, into tiles whose only uses are the loop's `own`."""
        only_here = all(own[tile] == self._uses[tile] for tile in _tiles(unit))
        inputs_only = all(isinstance(read, Buffer) and read not in self._written for read in unit.reads - passed_on)
        return only_here and inputs_only and self._may_spend_on(_tiles(unit), Allowance.EXTRA_VERSIONS)

    def _may_spend_on(self, tiles: Iterable[Buffer], allowance: Allowance) -> bool:
        return all(self._context.may_spend(allowance, tile.space) for tile in tiles if tile.space.core)


def _tiles(unit: Unit) -> list[Buffer]:
    return sorted((tile for tile in unit.writes if isinstance(tile, Buffer)), key=lambda tile: tile.serial)


def _mask_bytes(loop: For) -> int:
    """What the loop's largest choice between values takes for the numbers that it compares."""
    maps = (stmt for stmt in walk(loop.body) if isinstance(stmt, Map) and stmt.buffer.space is Space.UB)
    choices = (stmt for stmt in maps if isinstance(stmt.value, Op) and stmt.value.name == "select")
    return max((stmt.buffer.size_bytes for stmt in choices), default=0)


def _is_light(loads: list[Unit]) -> bool:
    """Whether one iteration's loads are too few bytes to keep the path from HBM busy by themselves."""
    return sum(tile.size_bytes for unit in loads for tile in _tiles(unit)) < _BYTES_IN_FLIGHT


def _fills(loads: list[Unit], space: Space) -> bool:
    return any(tile.space is space for unit in loads for tile in _tiles(unit))


def _moves_between_memories(copy: Copy) -> bool:
    return copy.dst.buffer.space is not copy.src.buffer.space
