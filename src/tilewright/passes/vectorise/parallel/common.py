"""What several stores of a `T.Parallel` would each work out, at some cost, is worked out once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tilewright.ir.buffer import Space
from tilewright.ir.conditions import guards_of, in_range
from tilewright.ir.domains import Domain, scratch_for, step_of
from tilewright.ir.effects import accesses
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.overlap import share_memory
from tilewright.ir.stmt import Let, Parallel, Stmt, Store
from tilewright.ir.visit import bound_in, own_loads, substitute
from tilewright.transforms.arithmetic.expand import on_scalar_unit
from tilewright.transforms.tensor_copies import memory_order

_LONGEST_STEP = 8
_MOST_STATEMENTS = 64


def with_named_functions(body: Sequence[Stmt]) -> list[Stmt]:
    """The body with a name for each call of a function, such as `cos(angle)`, that several of its stores make."""
    places: dict[Expr, list[int]] = {}
    for at, stmt in enumerate(body if len(body) <= _MOST_STATEMENTS else ()):
        for part, guards in guards_of(stmt.value).items() if type(stmt) is Store else ():
            is_call = isinstance(part, Op) and part.dtype.is_float and not on_scalar_unit(part)
            if is_call and not guards and not any(var.mutable for var in part.variables):
                places.setdefault(part, []).append(at)
    for part in sorted(places, key=lambda part: (-part.size, part.order)):
        first, last = places[part][0], places[part][-1]
        changed = accesses(body[first:last])[1]
        if first < last and not any(share_memory(a.buffer, b.buffer) for a in part.loads for b in changed):
            let = Let(Var("shared", part.dtype), part, span=body[first].span)
            users = (substitute(stmt, {part: let.var}) if at in places[part] else stmt for at, stmt in enumerate(body))
            result = list(users)
            return with_named_functions([*result[:first], let, *result[first:]])
    return list(body)


def parted_once(body: Sequence[Stmt], domain: Domain) -> list[Stmt]:
    """The body with each strided element of a tile that several of its stores read taken out of its row first."""
    stores = [stmt for stmt in body if type(stmt) is Store]
    if len(stores) < 2 or not all(isinstance(stmt, (Let, Store, Parallel)) for stmt in body):
        return list(body)
    written, inner = accesses(body)[1], set(bound_in(body))
    first: list[Stmt] = []
    for element, count in Counter(each for store in stores for each in own_loads(store)).items():
        is_strided = any(1 < (step_of(element.indices[-1], var) or 0) <= _LONGEST_STEP for var in domain)
        is_plain = element.buffer.space is Space.UB and element.loads == {element} and not in_range(element)
        is_kept = inner.isdisjoint(element.variables) and not any(
            share_memory(element.buffer, each.buffer) for each in written
        )
        if count > 1 and is_strided and is_plain and is_kept:
            part = scratch_for({var: domain[var] for var in memory_order(element, domain)}, element.dtype, "part")
            first.append(Store(part.buffer, part.indices, element, span=stores[0].span))
            body = substitute(tuple(body), {element: part})
    return [*first, *body]
