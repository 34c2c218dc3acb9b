"""Replaces each `T.Parallel` by operations on whole tiles.

    for i in T.Parallel(256):                  a_tile[:] = A[start : start + 256]    (as far as the guard allows)
        if start + i < n:            becomes   c_tile[i] = a_tile[i] * 2             (a Map)
            C[start + i] = A[start + i] * 2    C[start : start + 256] = c_tile[:]

This file follows the body's locals, branches and loops down to guarded stores; `stores` turns each of those
into Maps and copies.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence

from tilewright.analysis.bindings import inline_lets
from tilewright.analysis.dependence import conflict
from tilewright.errors import Span
from tilewright.ir.algebra import FALSE, ZERO, as_int, cast, ceildiv, index, less, load, negate, op, select
from tilewright.ir.buffer import Buffer, Core, Space
from tilewright.ir.conditions import Conditions, conjuncts, in_range, joined
from tilewright.ir.domains import Domain, even_share, scratch_for, serial_loops, step_of
from tilewright.ir.dtypes import BOOL, INDEX, INT32, INT64
from tilewright.ir.effects import accesses, written_in
from tilewright.ir.expr import MAX_INLINED_DEPTH, Expr, Load, Op, Var
from tilewright.ir.overlap import share_memory
from tilewright.ir.stmt import Assign, Block, For, Freedom, If, Kernel, Let, Parallel, Stmt, Store, loop_var
from tilewright.ir.tile_ops import Map
from tilewright.ir.tiles import provided
from tilewright.ir.visit import (
    bodies,
    bound_in,
    buffers_in,
    map_bodies,
    own_variables,
    rewrite,
    substitute,
    transform,
    variables_in,
    walk,
)
from tilewright.passes.context import Context
from tilewright.passes.vectorise.parallel.common import parted_once, with_named_functions
from tilewright.passes.vectorise.parallel.siblings import loaded_together, stored_together
from tilewright.passes.vectorise.parallel.stores import Stores, stays_on_vector_unit
from tilewright.passes.vectorise.parallel.updates import is_reduction, lower_store, singly

_FEW_ITERATIONS = 16  # below which a loop is left to the scalar unit
_LONGEST_STEP = 2**20  # a larger factor may be meant to wrap, as in a hash
_LONGEST = 2**31  # stands for an extent with no known bound


class _NotElementwise(Exception):
    """The body has no form on whole tiles; the message says why."""


def vectorise(kernel: Kernel, context: Context) -> Kernel:
    # Hand-placed flags count on scalar loops staying on the scalar unit.
    free = Freedom.PIPES in kernel.freedom
    gathers, written = Freedom.PIPES | Freedom.TILES in kernel.freedom, written_in(kernel.body)
    ids = (*kernel.block_vars, *filter(None, [kernel.vid]))

    @functools.cache
    def is_owned(tensor: Buffer) -> bool:
        is_plain = free and not tensor.is_pointed_to and not tensor.strides
        return is_plain and not any(
            conflict(var, kernel.body, others=ids, is_private=lambda other: other is not tensor) for var in ids
        )

    def visit(block: Block) -> list[Stmt]:
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Parallel):
                result += _placed_like(stmt, _lowered(stmt, Stores(context, written, gathers, is_owned)))
            elif (
                free
                and isinstance(stmt, For)
                and (whole := _all_iterations_at_once(stmt, Stores(context, written, gathers, is_owned)))
            ):
                result += _placed_like(stmt, whole)
            else:
                result.append(map_bodies(stmt, visit))
        return result

    return dataclasses.replace(kernel, body=rewrite(visit(kernel.body), singly))


def _placed_like(old: Stmt, new: list[Stmt]) -> Block:
    return rewrite(new, lambda stmt: dataclasses.replace(stmt, span=stmt.span or old.span, core=stmt.core or old.core))


def _all_iterations_at_once(loop: For, stores: Stores) -> list[Stmt] | None:
    """A serial loop of element assignments as if it were a `T.Parallel`, if that is the same and all on tiles."""
    if not _is_element_loop(loop):
        return None
    shared, body = _with_plain_indices((loop.var,), loop.body)
    if any(tile.space not in (Space.UB, Space.GM) for tile in buffers_in(body)) or conflict(loop.var, body):
        return None
    var, trial = loop_var(loop.var.name, loop.iterations), stores.on_trial()
    try:
        whole = _in_strips({var: loop.iterations}, substitute(body, {loop.var: loop.start + var}), trial, loop.span)
    except _NotElementwise:
        return None
    if any(isinstance(stmt, Store) or (isinstance(stmt, Map) and not _suits_vector_unit(stmt)) for stmt in walk(whole)):
        return None
    stores.context.explain(
        "the iterations of this loop are independent, so the vector unit does them all at once", loop.span
    )
    return shared + list(
        rewrite(whole, lambda stmt: dataclasses.replace(stmt, core=None if bodies(stmt) else Core.VECTOR))
    )


def _is_element_loop(loop: For) -> bool:
    """Whether it is a plain loop, of a fair and fixed length, that only assigns elements on the Vector cores."""
    is_plain = loop.kind == "serial" and not loop.stages and loop.done is FALSE
    if not (is_plain and loop.start.is_pure and loop.stop.is_pure and loop.iterations.hi >= _FEW_ITERATIONS):
        return False
    inside = list(walk(loop.body))
    cores = {stmt.core for stmt in inside if isinstance(stmt, Store)}
    return cores == {Core.VECTOR} and all(isinstance(stmt, (Store, Let, Assign, If, For)) for stmt in inside)


def _suits_vector_unit(stmt: Map) -> bool:
    """Whether it writes along rows, with no arithmetic that would fall back to the scalar unit."""
    return stays_on_vector_unit(stmt.value) and any(step_of(stmt.indices[-1], var) == 1 for var in stmt.vars)


def _lowered(loop: Parallel, stores: Stores) -> list[Stmt]:
    lets = [Let(Var.like(extent, "extent"), extent) for extent in loop.extents if not extent.is_pure]
    named = {let.value: let.var for let in lets}
    domain = {var: named.get(extent, extent) for var, extent in zip(loop.vars, loop.extents, strict=True)}
    try:
        shared, body = _with_plain_indices(loop.vars, loop.body)
        return [*lets, *shared, *_in_strips(domain, body, stores, loop.span)]
    except _NotElementwise as reason:
        stores.context.warn(f"this T.Parallel runs one element at a time, which is slow, because {reason}", loop.span)
        return list(rewrite([loop], _as_serial))


def _as_serial(stmt: Stmt) -> list[Stmt] | None:
    if not isinstance(stmt, Parallel):
        return None
    return serial_loops(dict(zip(stmt.vars, stmt.extents, strict=True)), stmt.body)


def _with_plain_indices(variables: Sequence[Var], body: Block) -> tuple[list[Stmt], Block]:
    """Bindings for the elements that all points share, and the body with its index arithmetic open to the algebra.

    That means locals written out, and sums that mix loop variables with int32 values, such as lengths, as indices.
    """
    inner = {*variables, *bound_in(body)}
    reads, writes = accesses(body)
    shared = {
        element: Var(element.buffer.name, element.dtype)
        for element in reads
        if element.dtype.is_integer and all(at.is_pure and at.variables.isdisjoint(inner) for at in element.indices)
        if element.buffer.space is Space.GM or (element.buffer.space is Space.UB and not in_range(element))
        if not any(share_memory(element.buffer, target.buffer) for target in writes)
    }
    body = inline_lets(substitute(body, shared), lambda value: value.is_pure and not value.dtype.is_float)
    return [Let(var, element) for element, var in shared.items()], transform(body, lambda part: _widened(part, inner))


def _widened(part: object, moving: set[Var]) -> Expr | None:
    if not (isinstance(part, Op) and part.args[0].dtype in (INT32, INT64) and part.is_pure):
        return None
    if part.name not in ("lt", "le", "eq", "ne") and (part.name, part.dtype) != ("cast", INDEX):
        return None
    wide = [index(arg) for arg in part.args]
    steps = [step_of(arg, var) for arg in wide for var in moving & part.variables]
    if not all(step is not None and abs(step) < _LONGEST_STEP for step in steps):
        return None
    return wide[0] if part.name == "cast" else op(part.name, *wide)


def _in_strips(domain: Domain, body: Block, stores: Stores, span: Span | None) -> list[Stmt]:
    """The vectorised body, in a loop over strips of its first dimension if its scratch tiles would be too large."""
    context, trial = stores.context, stores.on_trial()
    whole = _Walker(trial).parallel({}, (), domain, body)
    known = set(buffers_in(body))
    needed = sum(tile.size_bytes for tile in buffers_in(whole) if tile not in known and tile.space is Space.UB)
    var = next((var for var, extent in domain.items() if extent.hi > 1), None)
    # Two Vector cores share the rows of an accumulator, unless those are in strips already.
    sharers = 1 + (stores.gathers and any(tile.space is Space.L0C for tile in known))
    if needed <= context.scratch_bytes * sharers or var is None or conflict(var, body, others=domain):
        if needed > _LONGEST:
            raise _NotElementwise("its points depend on each other and are too many for UB")
        context.warnings += trial.context.warnings
        return whole
    extent = domain[var]
    most = int(min(extent.hi, _LONGEST) * context.scratch_bytes // needed)
    size = even_share(extent.hi, most, next(multiple for multiple in (256, 16, 1) if multiple <= max(most, 1)))
    strip, point = loop_var("strip", ceildiv(extent, size)), loop_var(var.name, size)
    position = strip * size + (point if size > 1 else ZERO)
    part = {point if old is var else old: index(size) if old is var else length for old, length in domain.items()}
    guard = () if extent.divisor % size == 0 else (less(position, extent),)
    guarded = tuple(provided(guard, list(substitute(body, {var: position}))))
    return [For(strip, ZERO, ceildiv(extent, size), tuple(_in_strips(part, guarded, stores, span)), stages=2)]


@dataclasses.dataclass(frozen=True, slots=True)
class _Walker:
    """Each method gives what does its statements at those points of `domain` where `guards` hold."""

    stores: Stores

    def parallel(self, domain: Domain, guards: Conditions, more: Domain, body: Sequence[Stmt]) -> list[Stmt]:
        """Domains have constant extents, which a guard cuts down to the real ones."""
        domain, mapping = dict(domain), dict[Var, Expr]()
        for var, extent in more.items():
            if extent.hi <= 0:
                return []
            longest = int(min(extent.hi, _LONGEST))
            point = ZERO if longest == 1 else loop_var(var.name, longest)
            if isinstance(point, Var):
                domain[point] = index(longest)
            guards = joined(guards, conjuncts(less(point, substitute(extent, mapping))))
            mapping[var] = point
        return self.block(domain, guards, substitute(tuple(body), mapping))

    def block(self, domain: Domain, guards: Conditions, body: Sequence[Stmt]) -> list[Stmt]:
        result: list[Stmt] = []
        for siblings in loaded_together(body, domain, guards):
            result += self.stores.stage_together(domain, guards, siblings)
        body = with_named_functions(body)
        rest = stored_together(body if guards else parted_once(body, domain), domain, guards)
        places: dict[Var, list[int]] = {}
        for at, stmt in enumerate(rest):
            for var in variables_in((stmt,)):
                places.setdefault(var, []).append(at)
        for stmt in rest:
            match stmt:
                case Store():
                    new = lower_store(self.stores, domain, guards, stmt)
                case Let():
                    new = self._let(domain, guards, stmt, rest, places[stmt.var])
                case If():
                    new = self._branch(domain, guards, stmt)
                case For() if stmt.done is FALSE:
                    new = self._loop(domain, guards, stmt)
                case Parallel(variables, extents, inner):
                    new = self.parallel(domain, guards, dict(zip(variables, extents, strict=True)), inner)
                case Assign(var):
                    raise _NotElementwise(f"every point assigns to '{var.name}'")
                case _:
                    raise _NotElementwise("its body has more than assignments, branches and counted loops")
            result += _placed_like(stmt, new)
        return result

    def _let(self, domain: Domain, guards: Conditions, let: Let, body: list[Stmt], places: list[int]) -> list[Stmt]:
        """A local is written out at its uses, unless it changes, is very long, or several statements would compute it.

        `places` are those in `body` of the binding and of its users, which are changed where they stand.
        """
        var, value = let.var, let.value
        users = [body[at] for at in places[1:]]
        uses = sum(var in own_variables(stmt) for stmt in walk(_merged(users)))
        costly = value.loads and not isinstance(value, Load) and var.dtype not in (INDEX, BOOL)
        repeats = uses > 1 and costly and not value.variables.isdisjoint(domain)
        if var.mutable or repeats or value.depth > MAX_INLINED_DEPTH:
            own = domain if var.mutable else self._named(domain, value)
            local = scratch_for(own, INT64 if var.dtype is INDEX else var.dtype, var.name)

            def stored(stmt: Stmt) -> Stmt | None:
                if isinstance(stmt, Assign) and stmt.var is var:
                    return Store(local.buffer, local.indices, cast(stmt.value, local.dtype), span=stmt.span)
                return None

            first = self._local(own, domain, guards, local, cast(value, local.dtype), let.span)
            users, value = list(rewrite(users, stored)), cast(local, var.dtype)
        else:
            scope = _merged(body[places[0] + 1 : places[-1] + 1]) if value.loads else []
            first, value = self._kept(domain, guards, value, scope, let.span)
        for at, user in zip(places[1:], users, strict=True):
            body[at] = substitute(user, {var: value})
        return first

    @staticmethod
    def _named(domain: Domain, value: Expr) -> Domain:
        return {var: extent for var, extent in domain.items() if var in value.variables}

    def _local(
        self, own: Domain, domain: Domain, guards: Conditions, local: Load, value: Expr, span: Span | None
    ) -> list[Stmt]:
        """Sets a tile of the compiler's over `own`, a part of `domain`; where the guards fail it may hold anything."""
        known = tuple(guard for guard in guards if all(var in own for var in domain if var in guard.variables))
        return self.stores.lower(own, known, local, value, span, scratch=True)

    def _kept(
        self, domain: Domain, guards: Conditions, value: Expr, scope: Sequence[Stmt], span: Span | None
    ) -> tuple[list[Stmt], Expr]:
        """A value that `scope` uses, with copies of the elements that it would overwrite before it is done."""
        writes = accesses(scope)[1]
        if scope and _ends_in_store(scope[-1]):
            writes.pop()
        first: list[Stmt] = []
        for element in sorted(value.loads, key=lambda element: (-len(element.loads), element.order)):
            if element in value.loads and any(share_memory(element.buffer, target.buffer) for target in writes):
                copy = scratch_for(own := self._named(domain, element), element.dtype, element.buffer.name)
                first += self._local(own, domain, guards, copy, element, span)
                value = substitute(value, {element: copy})
        return first, value

    def _branch(self, domain: Domain, guards: Conditions, stmt: If) -> list[Stmt]:
        if merged := _as_stores(stmt):
            return self.block(domain, guards, merged)
        stmt = _with_spoiler_last(stmt)
        first, condition = self._kept(domain, guards, stmt.condition, [*stmt.then, *stmt.otherwise], stmt.span)
        for holds, body in ((condition, stmt.then), (negate(condition), stmt.otherwise)):
            first += self.block(domain, joined(guards, conjuncts(holds)), body) if holds is not FALSE else []
        return first

    def _loop(self, domain: Domain, guards: Conditions, loop: For) -> list[Stmt]:
        """An inner loop becomes one more dimension if its iterations are independent, and otherwise goes outside."""
        first, start = self._kept(domain, guards, loop.start, [loop], loop.span)
        more, stop = self._kept(domain, guards, loop.stop, [loop], loop.span)
        assigns = any(isinstance(stmt, Assign) and stmt.var not in bound_in(loop.body) for stmt in walk(loop.body))
        is_free = is_reduction(inline_lets(loop.body), loop.var, self.stores.context.config.fast_math)
        if (
            not assigns
            and as_int(stop - start) is not None
            and (is_free or not conflict(loop.var, loop.body, others=domain))
        ):
            var = loop_var(loop.var.name, stop - start)
            return (
                first
                + more
                + self.parallel(domain, guards, {var: stop - start}, substitute(loop.body, {loop.var: start + var}))
            )
        if not (start.variables | stop.variables).isdisjoint(domain):
            if stop.hi - start.lo > 2**16:
                raise _NotElementwise("an inner loop has a different, unbounded length at each point")
            guards = joined(guards, (*conjuncts(negate(less(loop.var, start))), *conjuncts(less(loop.var, stop))))
            start, stop = index(int(start.lo)), index(int(stop.hi))
        self.stores.forget()
        body = tuple(self.block(domain, guards, loop.body))
        self.stores.forget()
        return [*first, *more, dataclasses.replace(loop, start=start, stop=stop, body=body)]


def _with_spoiler_last(stmt: If) -> If:
    """A branch in which the one store that changes its condition comes last, if the others do not mind."""
    if stmt.otherwise or not all(type(inner) is Store for inner in stmt.then):
        return stmt
    for at, inner in enumerate(stmt.then):
        (reads, (target,)), (later_reads, later) = accesses([inner]), accesses(stmt.then[at + 1 :])
        if any(share_memory(element.buffer, target.buffer) for element in stmt.condition.loads):
            pairs = (*((target, each) for each in (*later_reads, *later)), *itertools.product(reads, later))
            if any(share_memory(a.buffer, b.buffer) for a, b in pairs):
                return stmt
            return dataclasses.replace(stmt, then=(*stmt.then[:at], *stmt.then[at + 1 :], inner))
    return stmt


def _ends_in_store(stmt: Stmt) -> bool:
    """Whether the last thing that the statement does is its last store, done once."""
    if isinstance(stmt, If):
        last = [*stmt.then, *stmt.otherwise][-1:]
        return any(map(_ends_in_store, last))
    return type(stmt) is Store


def _merged(block: Sequence[Stmt]) -> list[Stmt]:
    merged: list[Stmt] = []
    for stmt in block:
        merged += (isinstance(stmt, If) and _as_stores(stmt)) or (stmt,)
    return merged


def _as_stores(stmt: If) -> list[Store] | None:
    """A branch whose two sides store to the same elements, as stores of a choice between their values."""
    merged = [inline_lets(tuple(_merged(body))) for body in (stmt.then, stmt.otherwise)]
    sides = [[inner for inner in side if type(inner) is Store] for side in merged]
    if list(map(len, sides)) != list(map(len, merged)):
        return None
    others = {load(store.buffer, store.indices): store.value for store in sides[1]}
    targets = [load(store.buffer, store.indices) for store in sides[0]]
    if (
        not targets
        or len({*(target.buffer.root for target in targets)}) != len(sides[1])
        or {*targets} != others.keys()
    ):
        return None
    reads = [*accesses(sides[0] + sides[1])[0], *stmt.condition.loads]
    if len(targets) > 1 and any(share_memory(element.buffer, target.buffer) for element in reads for target in targets):
        return None
    return [
        dataclasses.replace(store, value=select(stmt.condition, store.value, others[target]))
        for store, target in zip(sides[0], targets, strict=True)
    ]
