"""Choose each loop's lags and its tiles' slots, within the memory there is."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import dataclass, field

from tilewright.ir.algebra import FALSE
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.effects import effects_in, written_in
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Copy, For, Kernel, Let
from tilewright.ir.visit import buffers_in, walk
from tilewright.passes.capacity import Occupancy, capacity, live_ranges
from tilewright.passes.context import Context
from tilewright.passes.cores import has_manual_sync
from tilewright.passes.freedom import places_all_flags
from tilewright.passes.liveness import Liveness
from tilewright.passes.pipeline.stages import Body, Unit, users_of

MAX_SLOTS = 8  # a cross-core flag counts to 15, and there are six event ids for each pair of pipes
_MAX_CORES_APART = 3
_BYTES_IN_FLIGHT = 32 * 1024  # 64 requests of 512 bytes


@dataclass
class Plan:
    """`lags` is by the id of each unit's statement. `crossing` tiles are filled in one stage and used in a later one.

    With `runs_on`, the loop's last trips load for its first trips in the next trip of the loop around it.
    """

    lags: dict[int, int]
    rotating: list[Buffer]
    crossing: list[Buffer] = field(default_factory=list)
    runs_on: bool = False


class Planner:
    """Plans loops from the inside out; `slots` collects how many copies each tile has by then."""

    def __init__(self, kernel: Kernel, liveness: Liveness, context: Context) -> None:
        self._kernel, self._liveness, self._context = kernel, liveness, context
        self._written = written_in(kernel.body)
        self._rotating: dict[int, list[Buffer]] = {}
        self._manual = not places_all_flags(kernel, context)
        self._pinned = any(buffer.root.address is not None for buffer in buffers_in(kernel.body))
        self._uses = Counter(effect.buffer for effect in effects_in(kernel.body))
        loops = [stmt for stmt in walk(kernel.body) if isinstance(stmt, For)]
        self._outer = {id(inner): loop for loop in loops for inner in loop.body}
        self._replayed: dict[int, set[Var] | None] = {}
        self.slots: dict[Buffer, int] = {}

    @functools.cached_property
    def _memories(self) -> dict[Space, Occupancy]:
        ranges = live_ranges(self._kernel.body, self._liveness.carried)
        return {space: Occupancy(ranges, space) for space in {tile.space for tile in ranges if tile.space.core}}

    def plan(self, loop: For) -> Plan | None:
        context = self._context
        asked = loop.stages > 1
        free = loop.stages == 0 and context.thrift == 0 and not self._manual and not self._pinned
        unasked = free and (context.config.reschedule or loop.kind != "serial")
        if not (asked or unasked) or (loop.trips.hi <= 1 and not asked) or (asked and not self._may_reorder(loop)):
            return None
        stages = min(loop.stages, MAX_SLOTS) if asked else 2
        body = Body(loop, self._written)
        inside = {tile for inner in walk(loop.body) for tile in self._rotating.get(id(inner), ())}
        private = {
            tile: None
            for tile in (effect.buffer for effect in effects_in(loop.body))
            if (tile.space is not Space.GM or tile.is_workspace)
            and tile.address is None
            and tile not in inside
            and self._liveness.is_private(tile, loop)
        }
        lagged = (
            (not inside or (asked and body.is_mixed)) and not self._pinned and loop.done is FALSE and loop.trips.is_pure
        )
        loads = body.loads(private)
        apart = min(stages - 1, _MAX_CORES_APART) if lagged and body.is_mixed and context.thrift < 3 else 0
        required = asked and not body.is_mixed and (context.thrift < 3 or _fills(loads, Space.L1))
        leads = [stages - 1] if required else [2, 1] if _is_light(loads) and not body.is_mixed else [1]
        attempts = [*((apart, loads if lagged else [], lead) for lead in leads), (apart, [], 1), (0, [], 1)]
        for cores_apart, early, lead in attempts:
            body.assign_lags(private, cores_apart, early, lead)
            needed = self._crossing(body.units, private)
            if required:
                needed.update((tile, max(needed.get(tile, 1), stages)) for unit in loads for tile in _tiles(unit))
            if required or self._fits(needed) or (asked and not early and context.thrift < 2):
                break
        self._grant(needed)
        rotating = [*needed, *self._spares(loop, list(private), needed, stages)]
        if asked:
            self._review(loop, rotating, inside)
        self._rotating[id(loop)] = rotating
        plan = Plan({id(unit.stmt): unit.lag for unit in body.units}, rotating, list(needed))
        plan.runs_on = context.config.reschedule and context.thrift == 0 and self._can_run_on(loop, body, loads)
        return plan if rotating or any(plan.lags.values()) else None

    def _review(self, loop: For, rotating: list[Buffer], inside: set[Buffer]) -> None:
        """Say what came of the stages that the author asked for."""
        if rotating:
            slots = ", ".join(f"`{tile.name}` x{self.slots[tile]}" for tile in rotating)
            self._context.explain(f"the loop is pipelined, with {slots}", loop.span)
            if self._context.config.advise and 1 < loop.trips.hi < loop.stages:
                trips = int(loop.trips.hi)
                message = f"this loop makes {trips} trips, so {loop.stages} stages only add waits; {trips} would do"
                self._context.warn(message, loop.span)
        elif not inside and loop.trips.hi > 1:
            carried = [tile.name for tile in self._liveness.carried(loop) & written_in(loop.body)]
            if self._context.thrift:
                reason = "there is no room for a second copy of its tiles"
            elif carried:
                reason = f"each trip needs `{min(carried)}` from the one before, and no copy can go ahead"
            else:
                reason = "no tile is both filled and used within one trip"
            self._context.warn(f"this loop's stages cannot overlap: {reason}", loop.span)

    def _may_reorder(self, loop: For) -> bool:
        """A loop that its author synchronises stays as written; so does every loop when nothing else would."""
        return self._context.config.auto_sync and not has_manual_sync(loop.body)

    def _crossing(self, units: list[Unit], private: dict[Buffer, None]) -> dict[Buffer, int]:
        """The tiles that a later stage takes over from an earlier one, and how many trips' worth are then in flight."""
        needed: dict[Buffer, int] = {}
        users = users_of(units)
        for lag in sorted({unit.lag for unit in units})[1:]:
            for tile in self._liveness.flow(unit.stmt for unit in units if unit.lag == lag).exposed:
                first = min((unit.lag for unit in users.get(tile, ()) if tile in unit.writes), default=lag)
                if tile in private and first < lag:
                    lags = [unit.lag for unit in users[tile]]
                    needed[tile] = max(lags) - min(lags) + 1
        return needed

    def _spares(self, loop: For, private: list[Buffer], needed: dict[Buffer, int], stages: int) -> list[Buffer]:
        """Give further slots to the tiles that one pipe fills while another empties them: those loaded first."""
        copies = [stmt for stmt in walk(loop.body) if isinstance(stmt, Copy) and _moves_between_memories(stmt)]
        filled, emptied = ({getattr(copy, side).buffer.root for copy in copies} for side in ("dst", "src"))
        added = []
        for tile in sorted(private, key=lambda tile: (tile not in filled, tile.size_bytes)):
            if tile.is_workspace:
                wanted = min(needed.get(tile, 1) + stages - 1, MAX_SLOTS)
            elif tile.space is Space.UB:
                wanted = max(needed.get(tile, 1), 1 + (tile in filled)) + (tile in emptied)
            else:
                wanted = 2 if tile in filled or tile in emptied else 1
            room = tile.is_workspace or (self._context.thrift == 0 and self._fits({tile: wanted}))
            if wanted > needed.get(tile, 1) and room:
                self._grant({tile: wanted})
                added += [] if tile in needed else [tile]
        return added

    def _grant(self, slots: dict[Buffer, int]) -> None:
        self.slots.update({tile: max(count, self.slots.get(tile, 1)) for tile, count in slots.items()})
        for memory in self._memories.values() if slots else ():
            memory.grant(slots)

    def _fits(self, slots: dict[Buffer, int]) -> bool:
        more = {tile: count for tile, count in slots.items() if count > self.slots.get(tile, 1) and tile.space.core}
        if more and self._context.thrift > 0:
            return False
        for space in {tile.space for tile in more}:
            spare = self._context.reserve_bytes if space is Space.UB else 0
            if self._memories[space].peak(more) + spare > capacity(self._context.chip, space):
                return False
        return True

    def _can_run_on(self, loop: For, body: Body, loads: list[Unit]) -> bool:
        """Whether the early loads can be made for the next trip of the loop around this one."""
        outer = self._outer.get(id(loop))
        early = [unit for unit in body.units if unit.lag == 0]
        if outer is None or outer.stages > 1 or outer.done is not FALSE or not outer.trips.is_pure or self._manual:
            return False
        if len({unit.lag for unit in body.units}) != 2 or not set(loads).issuperset(early):
            return False
        named, own = self._replayed_in(outer), Counter(effect.buffer for effect in effects_in((loop,)))
        only_here = all(own[tile] == self._uses[tile] for unit in early for tile in _tiles(unit))
        inputs_only = all(r not in self._written and isinstance(r, Buffer) for unit in early for r in unit.reads)
        steady = named is not None and named.isdisjoint(loop.start.variables | loop.stop.variables)
        return steady and inputs_only and only_here

    def _replayed_in(self, loop: For) -> set[Var] | None:
        """The variables that each trip binds; None unless they can all be worked out for any trip."""
        if id(loop) not in self._replayed:
            fixed = any(isinstance(unit.stmt, Let) for unit in Body(loop, self._written).units)
            named = {loop.var, *(stmt.var for stmt in loop.body if isinstance(stmt, Let))}
            self._replayed[id(loop)] = None if fixed else named
        return self._replayed[id(loop)]


def _tiles(unit: Unit) -> list[Buffer]:
    return sorted((tile for tile in unit.writes if isinstance(tile, Buffer)), key=lambda tile: tile.serial)


def _is_light(loads: list[Unit]) -> bool:
    """Whether one trip's loads are too few bytes to keep the path from HBM busy by themselves."""
    return sum(tile.size_bytes for unit in loads for tile in _tiles(unit)) < _BYTES_IN_FLIGHT


def _fills(loads: list[Unit], space: Space) -> bool:
    return any(tile.space is space for unit in loads for tile in _tiles(unit))


def _moves_between_memories(copy: Copy) -> bool:
    return copy.dst.buffer.space is not copy.src.buffer.space
