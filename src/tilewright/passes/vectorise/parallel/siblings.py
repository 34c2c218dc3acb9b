"""Accesses of a `T.Parallel` that together cover a stretch of a row, such as even and odd columns, or two halves.

    Y[2 * j] = a                  planes[0, j] = a;   planes[1, j] = b
    Y[2 * j + 1] = b      ->      for p in parallel(2): Y[2 * j + p] = planes[p, j]

Alone, each would be a copy of short or scattered pieces. Together they are one copy of whole rows.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tilewright.ir.algebra import as_int, index, load, terms_of
from tilewright.ir.buffer import Space
from tilewright.ir.conditions import Conditions, guards_of
from tilewright.ir.domains import Domain, is_aligned, new_domain, scratch_for, step_of
from tilewright.ir.effects import accesses
from tilewright.ir.expr import Load, Var
from tilewright.ir.overlap import share_memory
from tilewright.ir.stmt import Let, Parallel, Stmt, Store, loop_var
from tilewright.ir.visit import substitute
from tilewright.transforms.tensor_copies import GuardedElement, irregular, memory_order

_MOST = 8


class Siblings(NamedTuple):
    """`element` is each of `members` in turn as `place` counts. Their places alternate, or follow in runs."""

    element: Load
    place: Var
    members: list[Load]
    alternates: bool

    @property
    def domain(self) -> Domain:
        return {self.place: index(len(self.members))}


def _groups(elements: Iterable[Load], domain: Domain, guards: Conditions) -> Iterator[Siblings]:
    by_start: dict[Load, dict[int, Load]] = {}
    for element in elements:
        offset = terms_of(element.indices[-1])[1]
        start = load(element.buffer, (*element.indices[:-1], element.indices[-1] - offset))
        by_start.setdefault(start, {})[offset] = element
    for found in by_start.values():
        offsets = sorted(found)
        first, count = found[offsets[0]], len(offsets)
        order = memory_order(first, domain)
        if not (1 < count <= _MOST and order) or any(
            not each.variables.isdisjoint(domain) for each in first.loads - {first}
        ):
            continue
        gap, step = offsets[1] - offsets[0], step_of(first.buffer.position(first.indices), order[-1])
        alternates = (gap, step) == (1, count)
        in_runs = (
            step == 1
            and gap == as_int(domain[order[-1]])
            and is_aligned(gap, first.dtype)
            and first.buffer.space is Space.GM
        )
        if offsets != list(range(offsets[0], offsets[-1] + 1, gap)) or not (alternates or in_runs):
            continue
        place = loop_var("place", count)
        element = load(first.buffer, (*first.indices[:-1], first.indices[-1] + place * gap))
        siblings = Siblings(element, place, [found[offset] for offset in offsets], alternates)
        if first.buffer.space is Space.UB or _is_one_copy(siblings, {var: domain[var] for var in order}, guards):
            yield siblings


def _is_one_copy(siblings: Siblings, domain: Domain, guards: Conditions) -> bool:
    access, _ = GuardedElement(domain | siblings.domain, siblings.element, guards, True).over_spans(
        every_point_once=True
    )
    return siblings.place not in access.domain and not irregular(access.tensor, access.domain)


def loaded_together(body: Sequence[Stmt], domain: Domain, guards: Conditions) -> list[Siblings]:
    """The groups of tensors' elements that all points read before the body's first branch, loop or store to them."""
    found: dict[Load, None] = {}
    written: list[Load] = []
    bound = {stmt.var for stmt in body if isinstance(stmt, Let)}
    for stmt in body:
        if not isinstance(stmt, (Let, Store)):
            break
        for part, conditions in guards_of(stmt.value).items():
            if (
                isinstance(part, Load)
                and part.buffer.space is Space.GM
                and not conditions
                and bound.isdisjoint(part.variables)
            ):
                if not any(share_memory(each.buffer, target.buffer) for each in part.loads for target in written):
                    found[part] = None
        written += accesses([stmt])[1]
    return list(_groups(found, domain, guards))


def stored_together(body: Sequence[Stmt], domain: Domain, guards: Conditions) -> list[Stmt]:
    """The body with each group of stores gathered in a tile, and stored where the last of them stood."""
    result = list(body)
    targets = {at: load(stmt.buffer, stmt.indices) for at, stmt in enumerate(body) if type(stmt) is Store}
    bound = {stmt.var for stmt in body if isinstance(stmt, Let)}
    plain = (each for each in targets.values() if each.variables >= domain.keys() and bound.isdisjoint(each.variables))
    for siblings in _groups((each for each in plain if each.buffer.space in (Space.GM, Space.UB)), domain, guards):
        places = [at for at, target in targets.items() if target in siblings.members]
        reads, writes = accesses(body[places[0] + 1 : places[-1] + 1])
        others = [*reads, *(target for target in writes if target not in siblings.members)]
        changed = [siblings.element.buffer, *(each.buffer for each in siblings.element.loads)]
        is_plain = all(isinstance(stmt, Let) or type(stmt) is Store for stmt in body[places[0] : places[-1]])
        if (
            not is_plain
            or len(places) > len(siblings.members)
            or any(share_memory(each.buffer, siblings.element.buffer) for each in others)
        ):
            continue
        if any(
            share_memory(target.buffer, each) for target in writes if target not in siblings.members for each in changed
        ):
            continue
        held = _gathering(siblings, domain)
        for at in places:
            part = substitute(held, {siblings.place: index(siblings.members.index(targets[at]))})
            result[at] = dataclasses.replace(body[at], buffer=part.buffer, indices=part.indices)  # type: ignore[call-arg]
        whole = Store(siblings.element.buffer, siblings.element.indices, held, span=body[places[-1]].span)
        after = Parallel((siblings.place,), (index(len(siblings.members)),), (whole,), span=whole.span)
        return stored_together([*result[: places[-1] + 1], after, *result[places[-1] + 1 :]], domain, guards)
    return result


def _gathering(siblings: Siblings, domain: Domain) -> Load:
    """An element of a new tile: a plane for each member if they alternate, and else rows as the tensor has them."""
    element, name = siblings.element, f"{siblings.element.buffer.name}_parts"
    *rows, column = memory_order(siblings.members[0], domain)
    own = {row: domain[row] for row in rows}
    if siblings.alternates:
        return scratch_for({**siblings.domain, **own, column: domain[column]}, element.dtype, name)
    (lane,) = row = new_domain(domain[column] * len(siblings.members))
    return substitute(scratch_for(own | row, element.dtype, name), {lane: siblings.place * domain[column] + column})
