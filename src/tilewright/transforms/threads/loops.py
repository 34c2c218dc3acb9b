"""Loops and tile operations in the forms that one thread runs: serial loops, and loops over elements."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

from tilewright.analysis.dependence import conflict
from tilewright.errors import CompileError
from tilewright.ir.algebra import (
    ZERO,
    all_of,
    as_int,
    at_most,
    cast,
    const,
    is_zero,
    less,
    load,
    maximum,
    minimum,
    select,
    terms_of,
)
from tilewright.ir.atomics import COMBINERS, Atomic, combined, combiner_of, identity
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.conditions import in_range
from tilewright.ir.domains import new_domain
from tilewright.ir.expr import Expr, Op, Sum, Var
from tilewright.ir.stmt import Assign, Block, Break, Continue, For, If, Let, Parallel, Stmt, Store, While
from tilewright.ir.tile_ops import Copy, Map, Reduce
from tilewright.ir.tiles import branch
from tilewright.ir.visit import bound_in, rewrite, substitute, walk

_SCALAR_STATEMENTS = (Let, Assign, Store, If, For, While, Parallel, Break, Continue)
_SHORT_LOOP = 1024  # iterations that cost less to run under a mask than to ask each time whether any thread is left


def in_turn(loop: Parallel) -> Block:
    """The loop's points one after another."""
    block = loop.body
    for var, size in zip(loop.vars[::-1], loop.extents[::-1], strict=True):
        block = (For(var, ZERO, size, block, span=loop.span),)
    return block


def tile_operations_in_turn(block: Block) -> Block:
    """The block with a serial loop in place of each `T.Parallel` that holds more than scalar statements."""

    def rule(stmt: Stmt) -> Block | None:
        if isinstance(stmt, Parallel) and not all(isinstance(inner, _SCALAR_STATEMENTS) for inner in walk(stmt.body)):
            return in_turn(stmt)
        return None

    return rewrite(block, rule)


def at_once_where_independent(block: Block) -> Block:
    """A thread's loops as `T.Parallel`s where their iterations are independent, and else as serial loops."""
    return rewrite(rewrite(block, lambda stmt: in_turn(stmt) if isinstance(stmt, Parallel) else None), _at_once)


def _at_once(stmt: Stmt) -> Block | None:
    if not isinstance(stmt, For) or as_int(stmt.start) is None or as_int(stmt.stop) is None:
        return None
    carries = {inner.var for inner in walk(stmt.body) if isinstance(inner, Assign)}.difference(bound_in(stmt.body))
    if carries or conflict(stmt.var, stmt.body):
        return None
    (point,) = domain = new_domain(stmt.iterations)
    return (
        Parallel((point,), (domain[point],), substitute(stmt.body, {stmt.var: point + stmt.start}), span=stmt.span),
    )


def with_updates_combined(loop: Parallel, is_shared: Callable[[Buffer], bool]) -> Block:
    """The body of a `T.Parallel` with an atomic for each `+=` or the like in which points share an element."""

    def rule(stmt: Stmt) -> Stmt | None:
        if type(stmt) is not Store or not is_shared(stmt.buffer):
            return None
        target, value = load(stmt.buffer, stmt.indices), stmt.value
        if target not in value.loads or not any(conflict(var, (stmt,), others=loop.vars) for var in loop.vars):
            return None
        if isinstance(value, Op) and value.name in COMBINERS and target in value.args:
            operand = value.args[value.args[0] is target]
            if target not in operand.loads:
                return Atomic(stmt.buffer, stmt.indices, operand, value.name, span=stmt.span)
        if set(loop.vars) <= target.variables:
            return None
        message = "Several points of this T.Parallel update one element, and they are on different threads."
        raise CompileError(message, stmt.span, "Write it as `x += ...`, T.max or T.min, in the type of `x`.")

    return rewrite(loop.body, rule)


def as_element_loops(stmt: Stmt) -> Block:
    """A tile operation that each thread does for itself."""
    match stmt:
        case Map(points, extents, buffer, indices, value):
            block: Block = (Parallel(points, extents, (Store(buffer, indices, value),), per_thread=True),)
        case Copy(relu=False, scale=None):
            block = _copying(stmt)
        case Reduce():
            block = _reducing(stmt)
        case _:
            message = "This operation is done once for the whole block, but its operands differ from thread to thread."
            raise CompileError(
                message, stmt.span, "Give it shared tiles or fragments, at positions that all threads share."
            )
    return rewrite(block, lambda inner: dataclasses.replace(inner, span=stmt.span))


def _each_point(shape: tuple[Expr, ...], body: Callable[[tuple[Var, ...]], Block]) -> Block:
    points = tuple(domain := new_domain(*shape))
    return (Parallel(points, tuple(domain.values()), body(points), per_thread=True),) if points else body(())


def _copying(copy: Copy) -> Block:
    dst, src = copy.dst, copy.src

    def moved(points: tuple[Var, ...]) -> Block:
        position = [points[at] for at in copy.source_axes]
        source = load(src.buffer, src.element(position))
        value = source if source.dtype is dst.buffer.dtype else cast(source, dst.buffer.dtype, "cast_rint")
        present = all_of(*map(less, position, src.shape))
        if src.buffer.space is Space.GM and not is_zero(copy.pad):  # outside a tensor, a read gives zero by itself
            present = all_of(present, *in_range(source))
        if copy.combine:
            return branch(present, (Atomic(dst.buffer, dst.element(points), value, copy.combine),))
        if copy.pad is None:
            return branch(present, (Store(dst.buffer, dst.element(points), value),))
        return (Store(dst.buffer, dst.element(points), select(present, value, copy.pad)),)

    return _each_point(dst.shape, moved)


def _reducing(reduce: Reduce) -> Block:
    dst, src, combiner = reduce.dst, reduce.src, combiner_of(reduce.op)
    (along,) = new_domain(src.shape[reduce.axis])

    def reduced(points: tuple[Var, ...]) -> Block:
        target = load(dst.buffer, dst.element(points))
        term = load(src.buffer, src.element((*points[: reduce.axis], along, *points[reduce.axis :])))
        first = () if reduce.merge else (Store(dst.buffer, target.indices, identity(combiner, target.dtype)),)
        step = Store(dst.buffer, target.indices, combined(combiner, target, cast(term, target.dtype)))
        return *first, For(along, ZERO, src.shape[reduce.axis], (step,))

    return _each_point(dst.shape, reduced)


def extreme(value: Expr, thread: Var, sign: int = 1) -> Expr | None:
    """A bound of an index over all threads: from above, or with a `sign` of -1 from below. None if none is good."""
    if thread not in value.variables:
        return value
    match value:
        case Sum(terms, constant):
            bounds = [extreme(term, thread, sign if scale > 0 else -sign) for term, scale in terms]
            if all(bounds):
                return sum((it * scale for it, (_, scale) in zip(bounds, terms, strict=True) if it), const(constant))
        case Op("floordiv", (a, b)) if b.lo > 0 and thread not in b.variables and (bound := extreme(a, thread, sign)):
            return bound // b
        case Op("min" | "max" as name, args):
            found = [bound for arg in args if (bound := extreme(arg, thread, sign))]
            if len(found) == len(args) or (found and (name == "min") == (sign > 0)):
                return functools.reduce(minimum if name == "min" else maximum, found)
    limit = value.hi if sign > 0 else value.lo
    return const(limit) if abs(limit) <= _SHORT_LOOP else None


def below(counter: Expr, stop: Expr) -> Expr:
    """`counter < stop`, without the division by which a loop with a step counts its iterations."""
    slack = stop - counter - 1
    for term, scale in terms_of(slack)[0].items():
        if scale == 1 and isinstance(term, Op) and term.name == "floordiv" and term.args[1].lo > 0:
            return at_most((term - slack) * term.args[1], term.args[0])
    return less(counter, stop)
