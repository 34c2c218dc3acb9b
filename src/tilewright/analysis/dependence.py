"""Whether the instances of a block, one for each value of a variable, may touch the same bytes.

That decides whether they can run at once, in another order or on different cores. Two instances are compared through
their effects: one at any value, and one any positive distance on. An index that is read from memory stands for an
unknown, which is the same in both if nothing can change it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from tilewright.analysis.bindings import Bindings
from tilewright.ir.algebra import FALSE, ONE, TRUE, all_of, const, negate
from tilewright.ir.atomics import COMBINERS, Atomic
from tilewright.ir.buffer import Buffer, Region
from tilewright.ir.domains import target_of
from tilewright.ir.effects import own_effects, point, written_in
from tilewright.ir.expr import Expr, Var
from tilewright.ir.overlap import any_may_overlap, share_memory
from tilewright.ir.stmt import Assign, If, Let, Stmt
from tilewright.ir.tile_ops import Copy, Map
from tilewright.ir.visit import bodies, bound_in, own_loads, own_variables, substitute, walk


class _Access(NamedTuple):
    region: Region
    kind: str  # "read", "write", or the combiner of an atomic update
    guard: Expr  # a condition on the variable alone, without which it does not happen


def conflict(
    var: Var,
    body: Sequence[Stmt],
    *,
    others: Collection[Var] = (),
    is_private: Callable[[Buffer], bool] = lambda buffer: False,
    ignores: Callable[[Stmt], bool] = lambda stmt: False,
    in_order: bool = False,
) -> Buffer | None:
    """A buffer in which the instance for one value of `var` may write what that for another touches, if there is one.

    The `others` may differ between the two as well. Each instance has its own copy of a buffer that `is_private`.
    If each statement's instances stay `in_order`, a buffer's only access does not conflict with itself.
    """
    if var.lo >= var.hi:
        return None
    instances = _Instances(var, body, others)
    by_buffer: dict[Buffer, list[_Access]] = {}
    for access in instances.accesses(ignores):
        by_buffer.setdefault(access.region.buffer.root, []).append(access)
    pinned = [buffer for buffer in by_buffer if buffer.address is not None]
    for buffer, found in by_buffer.items():
        if all(access.kind == "read" for access in found) or is_private(buffer):
            continue
        if buffer.address is not None and any(other is not buffer and share_memory(other, buffer) for other in pinned):
            return buffer
        if not (in_order and len(found) == 1) and instances.meet(found):
            return buffer
    return None


class _Instances:
    def __init__(self, var: Var, body: Sequence[Stmt], others: Collection[Var]) -> None:
        self._var, self._body, self._written = var, body, written_in(body)
        assigned = (stmt.var for stmt in walk(body) if isinstance(stmt, Assign))
        self._inner = {*others, *bound_in(body), *assigned} - {var}
        self._inner -= self._found_alike({var, *others})
        self._bindings = Bindings()
        self._unknowns: dict[object, Var] = {}
        self._unshared: set[Var] = set()
        first = const(var.lo) if var.hi - var.lo == 1 else Var(var.name, lo=var.lo, hi=var.hi - 1)
        self._values = first, first + (ONE if var.hi - var.lo == 1 else Var("distance", lo=1, hi=var.hi - var.lo))

    def _found_alike(self, differing: set[Var]) -> set[Var]:
        """The results of searches, such as for a block's group of rows, that every instance makes in the same way."""
        assignments = [stmt for stmt in walk(self._body) if isinstance(stmt, Assign)]
        if not assignments:
            return set()
        differing = differing | ({stmt.var for stmt in assignments} - {*bound_in(self._body)})

        def differs(stmt: Stmt) -> bool:
            reads_written = any(element.buffer.root in self._written for element in own_loads(stmt))
            return reads_written or not differing.isdisjoint(own_variables(stmt))

        for outer in self._body:
            inside = list(walk([outer]))
            changed = {*bound_in([outer]), *(stmt.var for stmt in inside if isinstance(stmt, Assign))}
            differing |= changed if any(map(differs, inside)) else set()
        return {stmt.var for stmt in self._body if isinstance(stmt, Let) and not stmt.var.mutable} - differing

    def accesses(self, ignores: Callable[[Stmt], bool]) -> Iterator[_Access]:
        def visit(block: Sequence[Stmt], guard: Expr) -> Iterator[_Access]:
            for stmt in block:
                if not ignores(stmt):
                    yield from (_Access(region, kind, guard) for region, kind in _touched(stmt))
                if isinstance(stmt, Let):
                    self._bindings.take(stmt, self._is_repeatable)
                for at, body in enumerate(bodies(stmt)):
                    if isinstance(stmt, If) and stmt.condition.variables == {self._var} and not stmt.condition.loads:
                        yield from visit(body, all_of(guard, negate(stmt.condition) if at else stmt.condition))
                    else:
                        yield from visit(body, guard)

        return visit(self._body, TRUE)

    def meet(self, accesses: list[_Access]) -> bool:
        """Whether these accesses to one buffer may meet between the two instances."""
        sides: tuple[dict[str, set[Region]], ...] = ({}, {})
        for region, kind, guard in set(accesses):
            for side, value in enumerate(self._values):
                if guard is TRUE or substitute(guard, {self._var: value}) is not FALSE:
                    sides[side].setdefault(kind, set()).add(self._as_seen_by(side, region))
        return any(
            any_may_overlap(first, second, self._unshared)
            for kind, first in sides[0].items()
            for other, second in sides[1].items()
            if kind == "write" or kind != other
        )

    def _is_repeatable(self, value: Expr) -> bool:
        """Whether a value is the same wherever in one instance it is worked out."""
        changes = any(var.mutable and var in self._inner for var in value.variables)
        return not changes and all(element.buffer.root not in self._written for element in value.loads)

    def _as_seen_by(self, side: int, region: Region) -> Region:
        """The region in terms of one instance's own variables, with nothing impure left in it."""
        region = self._bindings.expanded(region, _variables(region))
        varying = self._inner | {self._var} if any(value.loads for value in _values(region)) else self._inner
        mapping: dict[Expr, Expr] = {self._var: self._values[side]}
        named = {part for value in _values(region) for part in (*value.variables, *value.loads)} - {self._var}
        for place, part in enumerate(sorted(named, key=lambda part: part.order)):
            if not (self._is_repeatable(part) and varying.isdisjoint(part.variables)):
                # Like variables of like loops get one unknown, so that a long body has few distinct regions.
                key = (side, place, part.dtype, part.lo, part.hi, part.divisor)
                mapping[part] = unknown = self._unknown(key, part)
                self._unshared.add(unknown)
            elif not part.is_pure:
                mapping[part] = self._unknown(part, part)
        return substitute(region, mapping)

    def _unknown(self, key: object, like: Expr) -> Var:
        if key not in self._unknowns:
            self._unknowns[key] = Var.like(like, "unknown")
        return self._unknowns[key]


def _touched(stmt: Stmt) -> list[tuple[Region, str]]:
    """A Map's accesses are taken point by point, which is exact for any index."""
    if isinstance(stmt, Map):
        return [*((point(element), "read") for element in own_loads(stmt)), (point(target_of(stmt)), "write")]
    if isinstance(stmt, Atomic) and stmt.combine in COMBINERS and stmt.previous is None:
        return [*((point(element), "read") for element in own_loads(stmt)), (point(stmt.target), stmt.combine)]
    combined = stmt.dst if isinstance(stmt, Copy) and stmt.combine else None
    return [
        (effect.region, getattr(stmt, "combine", "") if effect.region is combined else ("read", "write")[effect.writes])
        for effect in own_effects(stmt)
    ]


def _values(region: Region) -> list[Expr]:
    return [value for axis in region.axes for value in (axis.start, axis.extent) if value is not None]


def _variables(region: Region) -> set[Var]:
    return {var for value in _values(region) for var in value.variables}
