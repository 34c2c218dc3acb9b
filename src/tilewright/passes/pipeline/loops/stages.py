"""Each statement's stage offset: how many iterations it runs behind the first, as far as dependences allow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tilewright.analysis.cores import cores_in
from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.effects import effects_in
from tilewright.ir.expr import Const, Expr, Var
from tilewright.ir.stmt import Assign, Block, Dump, For, If, Let, Print, Stmt, Stop
from tilewright.ir.tile_ops import Copy, Map
from tilewright.ir.visit import variables_in, walk
from tilewright.target.pipes import MAX_VERSIONS

_MOST_TRANSFERS = 32  # each is tried on the whole body
Resource = Buffer | Var | type[Print]


@dataclass(eq=False)
class Unit:
    """A statement that moves as a whole. `depth` counts the transfers between cores on the way to it."""

    stmt: Stmt
    reads: set[Resource]
    writes: set[Resource]
    cores: set[Core]
    depth: int = 0
    offset: int = 0


class Body:
    """A loop's body as units. Scalars that can be rematerialised, and branches on them, are not units."""

    def __init__(self, loop: For, written: Collection[Buffer]) -> None:
        self._written = written
        self._fixed: set[Var] = set()  # bound in the body to something that cannot be worked out again
        self.units = list(self._units(loop.body))
        self._are_blocks = loop.kind == "blocks"

    def _is_rematerialisable(self, value: Expr) -> bool:
        invariant = all(e.buffer.space is Space.GM and e.buffer.root not in self._written for e in value.loads)
        return invariant and not any(var.mutable or var in self._fixed for var in value.variables)

    def _units(self, block: Block) -> Iterator[Unit]:
        for stmt in block:
            if self.is_transparent(stmt):
                yield from self._units(stmt.then if isinstance(stmt, If) else ())
            else:
                yield self._unit(stmt)

    def is_transparent(self, stmt: Stmt) -> bool:
        """Whether a statement is a binding or a branch that every stage can repeat for its own iteration."""
        if isinstance(stmt, Let):
            return not stmt.var.mutable and self._is_rematerialisable(stmt.value)
        return isinstance(stmt, If) and not stmt.otherwise and self._is_rematerialisable(stmt.condition)

    def _unit(self, stmt: Stmt) -> Unit:
        effects = list(effects_in((stmt,)))
        reads: set[Resource] = {effect.buffer for effect in effects if not effect.writes}
        writes: set[Resource] = {effect.buffer for effect in effects if effect.writes}
        reads.update(var for var in variables_in((stmt,)) if var.mutable or var in self._fixed)
        for inner in walk((stmt,)):
            if isinstance(inner, Assign) or (isinstance(inner, Let) and inner is stmt):
                self._fixed.add(inner.var)
                writes.add(inner.var)
            elif isinstance(inner, (Print, Dump, Stop)):
                writes.add(Print)
        return Unit(stmt, reads, writes, cores_in((stmt,)))

    @property
    def is_mixed(self) -> bool:
        return len({core for unit in self.units for core in unit.cores}) == 2

    def loads(self, private: Collection[Buffer]) -> list[Unit]:
        """The units that only bring the kernel's inputs into private tiles, and wait for nothing else."""
        users = users_of(self.units)
        writers = Counter(resource for unit in self.units for resource in unit.writes)  # other than those found
        found: dict[Unit, None] = {}
        for unit in self.units:
            leaves = _leaves(unit)
            fetches = any(map(_fetches, leaves)) and all(_fetches(leaf) or _pads(leaf) for leaf in leaves)
            own = all(tile in private and (users[tile][0] is unit or users[tile][0] in found) for tile in unit.writes)
            waits = any(writers[each] and not self._comes_first(unit, each, users[each]) for each in unit.reads)
            if fetches and own and not waits:
                found[unit] = None
                writers.subtract(unit.writes)
        return list(found)

    def _is_each_blocks_own(self, resource: Resource) -> bool:
        """Whether it is a tensor in a loop over Vector blocks, which never meet there."""
        is_tensor = isinstance(resource, Buffer) and resource.space is Space.GM and not resource.is_workspace
        return self._are_blocks and is_tensor and not self.is_mixed

    def _comes_first(self, unit: Unit, resource: Resource, users: list[Unit]) -> bool:
        """Whether a unit reads its block's part of a tensor before that block changes it."""
        return self._is_each_blocks_own(resource) and all(
            resource not in user.writes for user in users[: users.index(unit) + 1]
        )

    def assign_offsets(
        self, private: Collection[Buffer], cores_apart: int, early: Collection[Unit], lead: int, decoupled: bool = False
    ) -> None:
        """A core that gets work back from the other runs `cores_apart` behind; the `early` loads go `lead` ahead.

        Several chains of transfers would still make the cores take turns. If `decoupled`, each transfer ends a stage.
        """
        transfers = self._measure_depths()
        ahead = set(early)
        for unit in self.units:
            unit.offset = unit.depth // 2 * cores_apart + (0 if unit in ahead else lead)
        users = users_of(self.units)
        changing = {r: units for r, units in users.items() if any(r in unit.writes for unit in units)}
        apart = {resource for resource in changing if resource in private or self._is_each_blocks_own(resource)}

        def settle() -> None:
            while sum(_raise_offsets(resource, units, resource in apart) for resource, units in changing.items()):
                pass

        settle()
        directions = Counter(frozenset(sender.cores) for sender, _ in transfers if sender not in ahead)
        is_tangled = decoupled and len(directions) == 2 and min(directions.values()) > 1
        for sender, receiver in transfers[:_MOST_TRANSFERS] if is_tangled else ():
            if receiver.offset <= (sent := sender.offset) and receiver not in ahead:
                before, receiver.offset = [unit.offset for unit in self.units], sent + 1
                settle()
                if sender.offset > sent or max(unit.offset for unit in self.units) >= MAX_VERSIONS - 1:  # a recurrence
                    for unit, offset in zip(self.units, before, strict=True):
                        unit.offset = offset
        least = min((unit.offset for unit in self.units), default=0)
        for unit in self.units:
            unit.offset -= least

    def _measure_depths(self) -> list[tuple[Unit, Unit]]:
        """Also gives the two ends of each transfer between the cores."""
        writer: dict[Resource, Unit] = {}
        places = {unit: at for at, unit in enumerate(self.units)}
        consumers: dict[Unit, list[Unit]] = {unit: [] for unit in self.units}
        transfers: list[tuple[Unit, Unit]] = []
        for unit in self.units:
            earlier = (writer[resource] for resource in unit.writes if resource in writer)  # it may write only a part
            unit.depth = max((source.depth for source in earlier if source.cores == unit.cores), default=0)
            for source in sorted({writer[each] for each in unit.reads if each in writer}, key=places.__getitem__):
                crosses = bool(source.cores and unit.cores and source.cores != unit.cores)
                unit.depth = max(unit.depth, source.depth + crosses)
                consumers[source].append(unit)
                if crosses:
                    transfers.append((source, unit))
            writer.update(dict.fromkeys(unit.writes, unit))
        handed = {sender for sender, _ in transfers}
        for unit in reversed(self.units):  # what depends on no cross-core transfer is done just before it is needed
            if unit.depth == 0 and unit not in handed and consumers[unit]:
                unit.depth = min(consumer.depth for consumer in consumers[unit])
        return transfers


def users_of(units: list[Unit]) -> dict[Resource, list[Unit]]:
    users: dict[Resource, list[Unit]] = {}
    for unit in units:
        for resource in unit.reads | unit.writes:
            users.setdefault(resource, []).append(unit)
    return users


def _leaves(unit: Unit) -> list[Stmt]:
    return [stmt for stmt in walk((unit.stmt,)) if not isinstance(stmt, (If, For, Let))]


def _fetches(stmt: Stmt) -> bool:
    """Whether a statement is a load from GM, or passes a tile on to the other core through workspace."""
    return isinstance(stmt, Copy) and (stmt.src.buffer.space is Space.GM or stmt.dst.buffer.is_workspace)


def _pads(stmt: Stmt) -> bool:
    return isinstance(stmt, Map) and isinstance(stmt.value, Const)


def _raise_offsets(resource: Resource, users: list[Unit], rotates: bool) -> bool:
    """Keep the uses of one thing in order; unless each iteration has its own, they all stay in one stage."""
    before = [unit.offset for unit in users]
    after_writes = after_all = 0 if rotates else max(before)
    for unit in users:
        unit.offset = max(unit.offset, after_all if resource in unit.writes else after_writes)
        after_all = max(after_all, unit.offset)
        if resource in unit.writes:
            after_writes = unit.offset
    return before != [unit.offset for unit in users]
