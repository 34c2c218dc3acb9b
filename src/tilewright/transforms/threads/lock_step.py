"""Each statement of a thread's program as done by all threads at once, with a mask for those that take another way."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from tilewright.errors import CompileError
from tilewright.ir.algebra import (
    FALSE,
    TRUE,
    ZERO,
    all_of,
    as_int,
    ceildiv,
    const,
    less,
    maximum,
    negate,
    product,
    unflatten,
)
from tilewright.ir.atomics import Atomic
from tilewright.ir.conditions import Conditions, conjuncts, joined
from tilewright.ir.dtypes import BOOL
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import (
    Assign,
    Block,
    Break,
    Continue,
    For,
    If,
    Let,
    Parallel,
    Print,
    Stmt,
    Stop,
    Store,
    While,
    loop_var,
)
from tilewright.ir.threads import Combine, Local, Shuffle, SyncThreads
from tilewright.ir.tiles import branch
from tilewright.ir.visit import bodies, bound_in, map_bodies, parts, rewrite, substitute, walk
from tilewright.transforms.exits import has_exit, with_exit_flags
from tilewright.transforms.threads.axis import ThreadAxis, only_value
from tilewright.transforms.threads.divergence import Divergence
from tilewright.transforms.threads.loops import (
    as_element_loops,
    at_once_where_independent,
    below,
    extreme,
    in_turn,
    with_updates_combined,
)
from tilewright.transforms.threads.storage import Storage
from tilewright.transforms.threads.values import ThreadValues

_MOST_POINTS = 16 * 1024  # of the threads times the iterations that are done as one operation
_MOST_ITERATIONS = 2**62
_ELEMENT_WISE = (Let, Assign, Store, If, For, Parallel)
_SEQUENTIAL = (*_ELEMENT_WISE, While, Break, Continue, Print, Stop, Atomic, SyncThreads)


@dataclass(frozen=True, slots=True)
class Mask:
    """The threads that run a statement. Nothing that its conditions read changes while it is in use."""

    conditions: Conditions = ()
    has_members: bool = True  # it is known to hold for some thread


class LockStep:
    """Each method gives what does its statement in the threads of a mask."""

    def __init__(self, axis: ThreadAxis, body: Block) -> None:
        self._axis, self._divergence = axis, Divergence(body, axis.thread)
        self.storage = Storage(axis, body, self._divergence.varying)
        self._values = ThreadValues(axis, self.storage)

    def block(self, block: Block, mask: Mask) -> Block:
        result: list[Stmt] = []
        for at, stmt in enumerate(block):
            if not mask.has_members and self._needs_a_thread(stmt):
                first, anyone = self._values.any_thread(mask.conditions)
                rest = branch(anyone, self.block(block[at:], Mask(mask.conditions)))
                return *result, *_at_line_of(stmt, (*first, *rest))
            result += _at_line_of(stmt, self._statement(stmt, mask))
        return tuple(result)

    def _needs_a_thread(self, stmt: Stmt) -> bool:
        """Whether a statement holds work that is done once for all threads, and must not be done for none."""
        if isinstance(stmt, Parallel) and self._divergence.is_collective(stmt):
            return True
        if isinstance(stmt, (SyncThreads, Atomic, Combine)) or self._divergence.is_divergent(stmt):
            return False
        if not isinstance(stmt, (Let, If, For, Parallel)):
            return True
        reads = any(part.loads for part in parts(stmt) if isinstance(part, Expr))
        return reads or any(self._needs_a_thread(inner) for body in bodies(stmt) for inner in body)

    def _statement(self, stmt: Stmt, mask: Mask) -> Block:
        if isinstance(stmt, Parallel):
            return self._parallel(stmt, mask)
        if isinstance(stmt, (Shuffle, Combine)):
            return self._values.exchanged(stmt, mask.conditions)
        if not bodies(stmt):
            is_own = self._divergence.names_varying(stmt) or isinstance(stmt, Atomic)
            return self._in_each_thread(stmt, mask) if is_own else (stmt,)
        if not self._divergence.is_divergent(stmt):
            return self._as_one_operation(stmt, mask) or (map_bodies(stmt, lambda body: self.block(body, mask)),)
        if isinstance(stmt, If):
            return self._branch(stmt, mask)
        assert isinstance(stmt, (For, While))
        return self._counted_loop(stmt, mask) if isinstance(stmt, For) else self._while(stmt, mask)

    def _in_each_thread(self, stmt: Stmt, mask: Mask) -> Block:
        match stmt:
            case Let():
                return self._values.bound(stmt, mask.conditions)
            case Assign() | Store():
                (store,) = self.storage.placed_block((stmt,))
                assert isinstance(store, Store)
                return self._values.store(store, mask.conditions)
            case Print():
                thread = loop_var("thread", self._axis.count)
                body = branch(all_of(*mask.conditions), (self.storage.placed(stmt),))
                return (For(thread, ZERO, const(self._axis.count), substitute(body, {self._axis.thread: thread})),)
            case Local():  # no thread outside the mask can see it
                return self.block(as_element_loops(stmt), Mask())
        return self.block(as_element_loops(stmt), mask)

    # Branches

    def _branch(self, stmt: If, mask: Mask) -> Block:
        if all(any(isinstance(inner, SyncThreads) for inner in walk(arm)) for arm in bodies(stmt)):
            message = (
                "Threads take different arms of this branch and wait for each other in both, which lock step cannot do."
            )
            raise CompileError(message, stmt.span, "End the branch before T.sync_threads, and begin another after it.")
        first, condition = self._values.condition(stmt.condition, mask.conditions)
        for holds, arm in ((condition, stmt.then), (negate(condition), stmt.otherwise)):
            first += self._arm(arm, joined(mask.conditions, conjuncts(holds))) if arm and holds is not FALSE else ()
        return first

    def _arm(self, arm: Block, conditions: Conditions) -> Block:
        thread = only_value(self._axis.thread, conditions)
        if thread is not None and all(type(inner) in _SEQUENTIAL for inner in walk(arm)):
            body = substitute(self.storage.placed_block(arm), {self._axis.thread: thread})
            body = rewrite(body, lambda it: in_turn(it) if isinstance(it, Parallel) and it.per_thread else None)
            return (If(substitute(all_of(*conditions), {self._axis.thread: thread}), body),)
        return self.block(arm, Mask(conditions, has_members=False))

    # Loops

    def _parallel(self, loop: Parallel, mask: Mask) -> Block:
        if self._divergence.is_collective(loop):
            return at_once_where_independent((loop,)) if loop.per_thread else (loop,)
        if self._divergence.is_distributed(loop):
            return self.block(self._distributed(loop, mask), mask)
        return self._as_one_operation(loop, mask) or self.block(in_turn(loop), mask)

    def _distributed(self, loop: Parallel, mask: Mask) -> Block:
        """The loop with its points dealt out in turn to the threads, or to that range of them which runs it."""
        known = tuple(it for it in mask.conditions if it.variables == {self._axis.thread} and not it.loads)
        members = self._axis.members(known)
        if members is None or (members and members[-1] - members[0] >= len(members)):
            message = "This T.Parallel uses values of single threads, but only some scattered threads run it."
            raise CompileError(
                message, loop.span, "Write it as a serial loop in which each thread picks its own points."
            )
        if not members:
            return ()
        total = product(maximum(extent, 0) for extent in loop.extents)
        wave = loop_var("wave", waves := ceildiv(total, len(members)))
        point = wave * len(members) + self._axis.thread - members[0]
        body = with_updates_combined(loop, lambda tile: tile.root not in self._divergence.varying)
        body = substitute(body, dict(zip(loop.vars, unflatten(point, loop.extents), strict=True)))
        guarded = body if total.divisor % len(members) == 0 else branch(less(point, total), body)
        return (For(wave, ZERO, waves, guarded, span=loop.span),)

    def _as_one_operation(self, loop: Stmt, mask: Mask) -> Block:
        """A short loop in which the threads do not meet, with its iterations as further axes. Otherwise nothing."""
        inside = list(walk((loop,)))
        if isinstance(loop, If) or not all(type(stmt) in _ELEMENT_WISE for stmt in inside):
            return ()
        own = {*bound_in((loop,)), *self.storage.places}
        is_closed = all(stmt.var in own for stmt in inside if isinstance(stmt, Assign))
        is_collective = any(isinstance(it, Parallel) and not it.per_thread and it is not loop for it in inside)
        if not is_closed or is_collective or not any(map(self._divergence.names_varying, inside)):
            return ()
        if _iterations((loop,)) * self._axis.count > _MOST_POINTS:
            return ()
        body = self.storage.placed_block((loop,))
        if self._axis.may_race(body, in_order=not any(isinstance(stmt, For) for stmt in inside)):
            return ()
        return self._axis.each(mask.conditions, at_once_where_independent(body))

    def _counted_loop(self, loop: For, mask: Mask) -> Block:
        """As many iterations as any thread makes, in each of which those that have more to make take part."""
        count = self.storage.placed(loop.stop - loop.start)
        most = extreme(count, self._axis.thread)
        step = loop_var(loop.var.name, most or const(min(count.hi, _MOST_ITERATIONS)))
        body, goes_on = substitute(loop.body, {loop.var: loop.start + step}), below(step, loop.stop - loop.start)
        if most and not has_exit(body, (Break, Continue)):
            return self.block((For(step, ZERO, most, branch(goes_on, body, span=loop.span), loop.stages),), mask)
        return self._until_all_are_done(For(step, ZERO, most or const(step.hi + 1), body, stages=1), goes_on, mask)

    def _while(self, loop: While, mask: Mask) -> Block:
        return self._until_all_are_done(While(TRUE, loop.body), loop.condition, mask)

    def _until_all_are_done(self, loop: For | While, goes_on: Expr, mask: Mask) -> Block:
        """A loop that ends once `goes_on` fails, or has failed, in every thread that has not left by a `break`."""
        done, left = Var("done", BOOL, mutable=True), Var("left", BOOL, mutable=True)
        self._divergence.varying.update((done, left))
        before = self.block((Let(done, FALSE),), mask)
        asking = self.block((Assign(done, negate(all_of(negate(done), goes_on))),), mask)
        holding, running = self._values.condition(negate(done), mask.conditions)
        conditions = joined(mask.conditions, (running,))
        counting, anyone = self._values.any_thread(conditions)
        flagged = (Let(left, FALSE), *with_exit_flags(loop.body, done, left))
        body = self.block(flagged if has_exit(loop.body, (Break, Continue)) else loop.body, Mask(conditions))
        return *before, dataclasses.replace(
            loop, body=(*asking, *holding, *counting, If(negate(anyone), (Break(),)), *body)
        )


def _iterations(block: Block) -> float:
    """The most times that any statement of a block runs. It is infinite if a loop's bounds are not constant."""
    counts = [1.0]
    for stmt in block:
        sizes = (stmt.start, stmt.stop) if isinstance(stmt, For) else getattr(stmt, "extents", ())
        own = stmt.iterations.hi if isinstance(stmt, For) else product(sizes).hi
        own = own if all(as_int(size) is not None for size in sizes) else math.inf
        counts += [own * _iterations(body) for body in bodies(stmt)]
    return max(counts)


def _at_line_of(user: Stmt, block: Block) -> Block:
    """Statements that have a line keep it, along with all that is inside them."""
    return tuple(
        stmt if stmt.span else dataclasses.replace(map_bodies(stmt, lambda it: _at_line_of(user, it)), span=user.span)
        for stmt in block
    )
