"""Copies that stand for a GM element at every point of a `T.Parallel`, under the conditions that guard it."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from tilewright.ir.algebra import (
    ZERO,
    all_of,
    at_most,
    flatten,
    index,
    less,
    load,
    maximum,
    minimum,
    op,
    product,
    select,
    terms_of,
    unflatten,
)
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.conditions import Conditions, implies, in_range, joined, limits_of
from tilewright.ir.domains import Domain, fresh_map, has_whole_blocks, region_of, serial_loops, split_index, step_of
from tilewright.ir.dtypes import INDEX
from tilewright.ir.expr import Expr, Load, Op, Var
from tilewright.ir.stmt import Stmt, Store, loop_var
from tilewright.ir.tile_ops import Copy
from tilewright.ir.tiles import provided
from tilewright.ir.visit import substitute


@dataclass(frozen=True, slots=True)
class Limits:
    """Conditions sorted by what they say: those of no variable, each variable's range, and the others."""

    fixed: Conditions
    first: dict[Var, Expr]
    stop: dict[Var, Expr]
    others: Conditions

    @classmethod
    def of(cls, domain: Domain, conditions: Conditions) -> Limits:
        first, stop = dict.fromkeys(domain, ZERO), dict(domain)
        fixed, others = [], []
        for condition in conditions:
            named = [var for var in domain if var in condition.variables]
            limits = limits_of(condition, named[0]) if len(named) == 1 else None
            if not named:
                fixed.append(condition)
            elif limits is None:
                others.append(condition)
            else:
                first[named[0]] = maximum(first[named[0]], limits[0] or ZERO)
                stop[named[0]] = minimum(stop[named[0]], limits[1] or domain[named[0]])
        return cls(tuple(fixed), first, stop, tuple(others))

    @property
    def counts(self) -> Domain:
        return {var: maximum(stop - self.first[var], 0) for var, stop in self.stop.items()}

    @property
    def shifts(self) -> dict[Var, Expr]:
        """The old variables in terms of those that count from their first value."""
        return {var: var + first for var, first in self.first.items() if first is not ZERO}


def memory_order(element: Load, domain: Domain) -> list[Var]:
    """The variables that an element names, the one that takes it furthest in memory first."""

    def rank(var: Var) -> tuple[int, float]:
        axis = next(axis for axis, at in enumerate(element.indices) if var in at.variables)
        return axis, -abs(step_of(element.indices[axis], var) or math.inf)

    return sorted((var for var in domain if var in element.variables), key=rank)


def irregular(element: Load, domain: Domain) -> list[Var]:
    """The variables that keep an element from sweeping a region; of those on one axis, all but the innermost."""
    found = []
    order = memory_order(element, domain)
    for var in order:
        indices = [at for at in element.indices if var in at.variables]
        inner = order[order.index(var) + 1 :]
        if len(indices) > 1 or (step_of(indices[0], var) or 0) <= 0 or not indices[0].variables.isdisjoint(inner):
            found.append(var)
    return found


@dataclass(frozen=True, slots=True)
class GuardedElement:
    """A GM element at those points of `domain` where `conditions` hold."""

    domain: Domain
    tensor: Load
    conditions: Conditions
    joins_rows: bool = False  # rows shorter than a block are taken as one run, wherever it then lies in UB

    @property
    def starts_late(self) -> bool:
        """Whether a copy has to leave out some first points. It skips rows before the tensor's first by itself."""
        edges = tuple(at_most(0, at) for at in self.tensor.indices[:-1])
        conditions = joined(self.conditions, in_range(self.tensor))
        return bool(Limits.of(self.domain, tuple(each for each in conditions if not implies(edges, (each,)))).shifts)

    def over_spans(self, every_point_once: bool, with_gaps: bool = False) -> tuple[GuardedElement, dict[Var, Expr]]:
        """The access with each tangled index, such as `i * 64 + j`, `n - i` or `i // 2`, as a variable of its own.

        Also gives those variables in terms of the old ones. A store must reach each element of the span exactly once.
        `with_gaps` lets a load take in the elements between those of a strided row, which is far quicker.
        """
        access, meanings = self._flat(), {}
        for axis in range(len(access.tensor.indices)):
            if found := access._over_span(axis, every_point_once, with_gaps):
                access, span, meaning = found
                meanings[span] = meaning
        return access, meanings

    def _over_span(self, axis: int, every_point_once: bool, with_gaps: bool) -> tuple[GuardedElement, Var, Expr] | None:
        """The same for one index: the new element, its new variable, and what that stands for."""
        indices = self.tensor.indices
        moving = split_index(indices[axis], self.domain)[0]
        named = [var for var in self.domain if var in moving.variables]
        rest, is_last = (*indices[:axis], *indices[axis + 1 :]), axis == len(indices) - 1
        strided = with_gaps and is_last and len(named) == 1 and (step_of(moving, named[0]) or 0) > 1
        is_own = not moving.loads and all(other.variables.isdisjoint(named) for other in rest)
        if not (is_own and (strided or _is_tangled(moving, named, is_last))):
            return None
        size, points = moving.hi - moving.lo + 1, product(self.domain[var] for var in named).hi
        if not (_is_dense(moving, named, self.domain) if every_point_once else size <= 4 * points):
            return None
        return self._with_span(axis, moving, named, keeps_all=every_point_once or strided)

    def _with_span(
        self, axis: int, moving: Expr, named: list[Var], keeps_all: bool
    ) -> tuple[GuardedElement, Var, Expr] | None:
        """With `keeps_all`, every condition must be one that the new variable can express."""
        first, size = int(moving.lo), int(moving.hi - moving.lo + 1)
        span, indices = loop_var("span", size), list(self.tensor.indices)
        conditions = [_in_terms_of(condition, moving, span + first) for condition in self.conditions]
        if len(named) > 1 and not first and _is_dense(moving, named, self.domain):  # the outermost is a quotient
            step, outermost = max(((step_of(moving, var) or 0, var) for var in named), key=lambda pair: pair[0])
            quotients = [substitute(condition, {outermost: span // step}) for condition in conditions]
            conditions = [
                new if not new.loads and limits_of(new, span) else old
                for old, new in zip(conditions, quotients, strict=True)
            ]
        kept = tuple(condition for condition in conditions if condition.variables.isdisjoint(named))
        if keeps_all and len(kept) < len(conditions):
            return None
        domain = {**{var: extent for var, extent in self.domain.items() if var not in named}, span: index(size)}
        indices[axis] += span + first - moving
        return GuardedElement(domain, load(self.tensor.buffer, indices), kept), span, moving - first

    @property
    def has_tiny_rows(self) -> bool:
        """Whether it runs through whole rows that are no longer than a block, of which a copy should make one."""
        *outer, last = self.tensor.indices
        size, rows = self.tensor.buffer.shape[-1], [var for var in self.domain if outer and var in outer[-1].variables]
        is_whole = isinstance(last, Var) and self.domain.get(last) is size and size.hi < self.tensor.dtype.per_block
        is_plain = not self.tensor.buffer.is_pointed_to and self.tensor.dtype.bits >= 8
        return is_plain and is_whole and len(rows) == 1 and step_of(outer[-1], rows[0]) == 1

    def _flat(self) -> GuardedElement:
        """`a[k // n, k % n]` as element `k` of a flat view."""
        tensor = self.tensor.buffer
        if tensor.strides:
            return self
        if self.joins_rows and self.has_tiny_rows:
            shape, (*outer, row, column) = (*tensor.shape[:-2], product(tensor.shape[-2:])), self.tensor.indices
            joined_rows = Buffer(tensor.name, shape, tensor.dtype, Space.GM, tensor.span, base=tensor.root)
            return dataclasses.replace(self, tensor=load(joined_rows, [*outer, row * tensor.shape[-1] + column]))
        position, last = flatten(self.tensor.indices, tensor.shape), self.tensor.indices[-1]
        trailing = zip(self.tensor.indices[1:], tensor.shape[1:], strict=True)
        if (
            isinstance(last, Op)
            and last.name == "floormod"
            and self.tensor.indices == unflatten(last.args[0], tensor.shape)
        ):
            position = last.args[0]  # which the algebra cannot see when the sizes are symbolic
        elif len(tensor.shape) == 1 or not all(at.lo >= 0 and (size - at).lo > 0 for at, size in trailing):
            return self
        if all(step_of(at, var) is not None for at in self.tensor.indices for var in self.domain):
            return self
        if any(step_of(position, var) is None for var in self.domain):
            return self
        view = Buffer(tensor.name, (product(tensor.shape),), tensor.dtype, Space.GM, tensor.span, base=tensor.root)
        return dataclasses.replace(self, tensor=load(view, [position]))


def _is_tangled(moving: Expr, named: list[Var], is_last: bool) -> bool:
    """Whether an index has several variables, runs backwards, or along a row takes no constant step."""
    if len(named) != 1:
        return bool(named)
    step = step_of(moving, named[0])
    return is_last if step is None else step < 0


def _is_dense(moving: Expr, named: list[Var], domain: Domain) -> bool:
    reach = 1.0
    for step, extent in sorted((abs(step_of(moving, var) or 0), domain[var].hi) for var in named):
        if step != reach:
            return False
        reach *= extent
    return True


def _in_terms_of(condition: Expr, old: Expr, new: Expr) -> Expr:
    """A comparison of indices with the sum `old` replaced, if it holds that sum."""
    if isinstance(condition, Op) and condition.name in ("lt", "le", "eq", "ne") and condition.args[0].dtype is INDEX:
        gap = condition.args[0] - condition.args[1]
        term, scale = next(iter(terms_of(old)[0].items()))
        times = terms_of(gap)[0].get(term, 0) // scale
        if (gap - old * times).variables.isdisjoint(old.variables):
            return op(condition.name, gap + (new - old) * times, 0)
    return condition


@dataclass(frozen=True, slots=True)
class TensorCopy:
    """Moves an access to or from `tile`. On the way in, points left out are set to `pad`, or to anything if None."""

    tile: Load
    inward: bool
    pad: Expr | None = None
    relu: bool = False

    def is_one_copy(self, access: GuardedElement) -> bool:
        domain = access.domain
        if (
            irregular(access.tensor, domain)
            or irregular(self.tile, domain)
            or Limits.of(domain, access.conditions).others
        ):
            return False
        ours, theirs = memory_order(self.tile, domain), memory_order(access.tensor, domain)
        return len(theirs) == len(domain) and ours in (theirs, [*theirs[:-2], *theirs[:-3:-1]])

    def statements(self, access: GuardedElement) -> list[Stmt]:
        """Copies as large as can be. The variables that a copy cannot sweep become loops around it."""
        domain, tensor = access.domain, access.tensor
        conditions = joined(access.conditions, in_range(tensor))
        limits = Limits.of(domain, conditions)
        order = memory_order(tensor, domain)
        in_conditions = [
            min((var for var in domain if var in other.variables), key=order.index) for other in limits.others
        ]
        looped = [var for var in order if var in irregular(tensor, domain) or var in in_conditions]
        if len(looped) == len(domain):
            return serial_loops(domain, self._one_element(tensor, conditions))
        if looped:
            inner = GuardedElement(
                {var: extent for var, extent in domain.items() if var not in looped}, tensor, conditions
            )
            return serial_loops({var: domain[var] for var in looped}, self.statements(inner))
        fill: list[Stmt] = [] if self.pad is None else [fresh_map(domain, self.tile, self.pad)]
        if not access.starts_late:
            unshifted = dataclasses.replace(limits, first=dict.fromkeys(domain, ZERO))
            return provided(limits.fixed, [self._copy(access, unshifted, self.pad)], fill)
        unshifted = dataclasses.replace(limits, first=dict.fromkeys(domain, ZERO))
        from_start = tuple(at_most(first, 0) for first in limits.first.values())
        late = self._copy(access, limits, None)
        if self.inward and has_whole_blocks(region_of(self.tile, domain)) and fill:
            late = dataclasses.replace(late, beside=self.pad)
        shifted = [*fill, *provided((*limits.fixed, *(less(0, n) for n in limits.counts.values())), [late])]
        return provided((*limits.fixed, *from_start), [self._copy(access, unshifted, self.pad)], shifted)

    def _one_element(self, tensor: Load, conditions: Conditions) -> list[Stmt]:
        if not self.inward:
            return provided(conditions, [Store(tensor.buffer, tensor.indices, self.tile)])
        return [Store(self.tile.buffer, self.tile.indices, select(all_of(*conditions), tensor, self.pad or 0))]

    def _copy(self, access: GuardedElement, limits: Limits, pad: Expr | None) -> Copy:
        tensor, tile = substitute((access.tensor, self.tile), limits.shifts)
        counts = limits.counts
        if not limits.shifts:  # a copy stops at the end of the tensor by itself
            own = in_range(access.tensor)
            counts = Limits.of(
                access.domain, tuple(guard for guard in access.conditions if not implies(own, (guard,)))
            ).stop
            counts = {var: maximum(count, 0) for var, count in counts.items()}
        tensor_region, tile_region = (
            region_of(tensor, counts),
            region_of(tile, limits.counts if limits.shifts else access.domain),
        )
        transpose = memory_order(tensor, access.domain) != memory_order(tile, access.domain)
        if self.inward:
            return Copy(tile_region, tensor_region, pad, transpose)
        return Copy(tensor_region, tile_region, None, transpose, self.relu)
