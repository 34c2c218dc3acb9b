"""The values of all threads at once: holding them in tiles, storing them, and passing them between threads."""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import TRUE, ZERO, all_of, const, load, rebuild
from tilewright.ir.atomics import combined, identity, reduction_of
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.conditions import Conditions, conjuncts, joined
from tilewright.ir.domains import map_over, new_domain, serial_loops
from tilewright.ir.dtypes import BOOL, FLOAT32, INDEX, INT32, INT64
from tilewright.ir.expr import Const, Expr, Load, Op, Var
from tilewright.ir.stmt import Block, Let, Stmt, Store
from tilewright.ir.threads import Combine, Shuffle
from tilewright.ir.tile_ops import Map, Reduce
from tilewright.ir.visit import own_loads, substitute
from tilewright.transforms.threads.axis import ThreadAxis
from tilewright.transforms.threads.storage import Storage, restored, stored

_MAX_INLINED_NODES = 48


class ThreadValues:
    """A `mask` says which threads take part. The others get zero in each new tile, so that no tile holds junk."""

    def __init__(self, axis: ThreadAxis, storage: Storage) -> None:
        self._axis, self._storage = axis, storage
        self._steady: set[Buffer] = set()  # tiles that do not change while anything can read them

    def bound(self, let: Let, mask: Conditions) -> Block:
        return self._bound(let.var, self._storage.placed(let.value), mask)

    def _bound(self, var: Var, value: Expr, mask: Conditions) -> Block:
        if var.mutable:
            return self._set(self._storage.declare(var), value, mask)
        first, self._storage.values[var] = self._held(value, mask, var.name)
        return first

    def _held(self, value: Expr, mask: Conditions, name: str) -> tuple[Block, Expr]:
        """What keeps a value as it is now, and how it is then read. Of an index, only its parts are kept."""
        is_short = value.size <= _MAX_INLINED_NODES
        if is_short and self._is_steady(value) and (value.dtype in (INDEX, BOOL) or value.depth <= 1):
            return (), value
        if isinstance(value, Var) and value is not self._axis.thread:
            return (Let(var := Var.like(value, name), value),), var
        if is_short and value.dtype is INDEX and not (isinstance(value, Op) and value.name == "select"):
            held = [self._held(operand, mask, name) for operand in value.operands]
            return tuple(stmt for first, _ in held for stmt in first), rebuild(value, [part for _, part in held])
        place = self._storage.new_place(name, value)
        self._steady.add(place.buffer)
        return self._set(place, value, mask), restored(place, value.dtype)

    def _is_steady(self, value: Expr) -> bool:
        return all(it.buffer in self._steady for it in value.loads) and not any(var.mutable for var in value.variables)

    def _set(self, place: Load, value: Expr, mask: Conditions) -> Block:
        if isinstance(value, Const) or not mask:
            return self._axis.each((), (stored(value, place),))
        return *self._set(place, const(0, place.dtype), ()), *self._axis.each(mask, (stored(value, place),))

    def condition(self, condition: Expr, mask: Conditions) -> tuple[Block, Expr]:
        """A condition as it is now. What it says of thread indices stays open, to become the extents of copies."""
        condition = self._storage.placed(condition)
        changing = sorted((var for var in condition.variables if var.mutable), key=lambda var: var.order)
        lets = tuple(Let(Var.like(var, var.name), var) for var in changing)
        terms = conjuncts(substitute(condition, {let.value: let.var for let in lets}))
        plain = tuple(term for term in terms if not term.loads)
        if len(plain) == len(terms):
            return lets, all_of(*plain)
        on_data = all_of(*(term for term in terms if term.loads))
        place = self._storage.new_place("taken", on_data)
        return (*lets, *self._set(place, on_data, joined(mask, plain))), all_of(*plain, restored(place, BOOL))

    def store(self, store: Store, mask: Conditions) -> Block:
        """All threads read before any of them writes."""
        first: Block = ()
        reads = [it for it in own_loads(store) if it.buffer.root is store.buffer.root]
        if reads and self._axis.may_race((store,)):
            held = [self._held(value, mask, "held") for value in (*store.indices, store.value)]
            *indices, value = (part for _, part in held)
            first = tuple(stmt for block, _ in held for stmt in block)
            store = dataclasses.replace(store, indices=tuple(indices), value=value)
        return *first, *self._axis.each(mask, (store,))

    def any_thread(self, mask: Conditions) -> tuple[Block, Expr]:
        """Whether the mask holds in some thread."""
        if (members := self._axis.members(mask)) is not None:
            return (), const(bool(members), BOOL)
        first, result = self._combined(TRUE, "max", (ZERO, self._axis.thread), (1, self._axis.count), mask)
        return (*first, Let(var := Var("anyone", BOOL), result)), var

    def exchanged(self, stmt: Shuffle | Combine, mask: Conditions) -> Block:
        value = self._storage.placed(stmt.value)
        if isinstance(stmt, Combine):
            first, result = self._combined(value, stmt.combiner, stmt.place, stmt.shape, mask)
            is_uniform = stmt.shape[0] == 1
            return *first, *((Let(stmt.var, result),) if is_uniform else self._bound(stmt.var, result, mask))
        offered = self._storage.new_place("offered", value)
        taken = restored(load(offered.buffer, (self._storage.placed(stmt.source),)), value.dtype)
        return *self._set(offered, value, mask), *self._bound(stmt.var, taken, mask)

    def _combined(
        self, value: Expr, combiner: str, place: tuple[Expr, Expr], shape: tuple[int, int], mask: Conditions
    ) -> tuple[Block, Expr]:
        """Each group's values are a row of one tile, which is then reduced. Truth values are combined as 0 and 1."""
        dtype = (
            FLOAT32 if value.dtype is BOOL or value.dtype.is_float else INT64 if value.dtype is INDEX else value.dtype
        )
        terms = Buffer.scratch("terms", shape, dtype, Space.UB)
        totals = Buffer.scratch("totals", shape[:1], dtype, Space.UB)
        first = [stored(value, load(terms, place))]
        block = self._axis.each(mask, first)
        if mask or shape[0] * shape[1] > self._axis.count:
            neutral = const(combiner == "min", dtype) if value.dtype is BOOL else identity(combiner, dtype)
            block = (_fill(terms, neutral), *block)
        if combiner in ("add", "max", "min") and dtype in (FLOAT32, INT32):
            block += (Reduce(reduction_of(combiner), totals.whole(), terms.whole(), 1),)
        else:
            block += (_fill(totals, identity(combiner, dtype)), *_folded(combiner, totals, terms))
        return block, restored(load(totals, place[:1]), value.dtype)


def _fill(tile: Buffer, value: Expr) -> Map:
    domain = new_domain(*tile.shape)
    return map_over(domain, load(tile, domain), value)


def _folded(combiner: str, totals: Buffer, terms: Buffer) -> list[Stmt]:
    group, member = domain = new_domain(*terms.shape)
    total = combined(combiner, load(totals, (group,)), load(terms, (group, member)))
    return serial_loops(domain, (Store(totals, (group,), total),))
