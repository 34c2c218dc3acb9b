"""Loops and branches: the objects that stand in `for` and `with` statements, and the statements that they build."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from tilewright.errors import CompileError, hinting
from tilewright.frontend.builder import current, outside_kernel
from tilewright.frontend.promotion import common_type
from tilewright.frontend.reporting import user_facing
from tilewright.frontend.scalars import Scalar, convert, to_index, to_operand
from tilewright.ir.algebra import ONE, ZERO, ceildiv, const, less, maximum, negate, select
from tilewright.ir.dtypes import INDEX, DType
from tilewright.ir.expr import Const, Expr, Op, Var
from tilewright.ir.stmt import Assign, Block, Break, For, If, Let, Return, Stmt, While, loop_var
from tilewright.ir.visit import bodies, bound_in, walk

# Gives the value for the statement's target. What is emitted while it is open becomes the statement's body.
Opener = Callable[[], AbstractContextManager[Any]]
_AS_RANGE = "A loop takes its stop, or its start and stop; T.serial and `range` may add a step."


@dataclass(frozen=True, slots=True)
class Loop:
    open: Opener
    is_empty: bool = False  # on every run
    values: range | None = None  # of a serial loop with constant bounds, which is unrolled around T.Kernel blocks

    def __repr__(self) -> str:
        return "<a loop>"

    @user_facing
    def __iter__(self) -> Any:
        hint = "Mark a helper that holds it @T.macro. A comprehension, `zip` or `enumerate` takes a plain `range`."
        raise CompileError("This loop must stand directly in a `for` statement of a kernel or a T.macro.", hint=hint)


class ThreadIndex(Scalar):
    """What `T.thread_binding` gives: a number, or in a `for` statement the `loop` of one iteration for each thread."""

    __slots__ = ("loop",)

    def __init__(self, index: Expr, loop: Loop) -> None:
        super().__init__(index)
        self.loop = loop


@dataclass(frozen=True, slots=True)
class Construct:
    open: Opener
    is_conditional: bool = False

    def __repr__(self) -> str:
        return "<a `with` construct>"

    @user_facing
    def __enter__(self, *ignored: Any) -> Any:
        raise outside_kernel()

    __exit__ = __enter__


@contextlib.contextmanager
def loop_body(kind: str = "serial") -> Iterator[list[Stmt]]:
    """`kind` is "serial" for a loop that `break` may leave, and otherwise the loop's name in an error."""
    builder = current()
    builder.epoch += 1  # an earlier iteration may have stored anything
    with builder.block() as body, builder.setting("loops", [*builder.loops, kind]):
        yield body


def leave_loop(stmt: Stmt) -> None:
    builder, keyword = current(), type(stmt).__name__.lower()
    if not builder.loops:
        raise CompileError(f"`{keyword}` is outside any loop.", hint="Put the work that follows under an `if`.")
    if builder.loops[-1] != "serial":
        raise CompileError(f"`{keyword}` cannot be used in {builder.loops[-1]}.", hint="Put the work under an `if`.")
    builder.emit(stmt)


def leave_block() -> None:
    builder = current()
    if "T.Parallel" in builder.loops:
        raise CompileError("A thread cannot return from inside T.Parallel.", hint="Put the work under an `if`.")
    builder.emit(Return())


def may_break(block: Block) -> bool:
    """Whether the loop with this body has a `break` of its own, or a `return`."""
    return _has_break(block) or any(isinstance(stmt, Return) for stmt in walk(block))


def _has_break(block: Block) -> bool:
    inner = (body for stmt in block if not isinstance(stmt, (For, While)) for body in bodies(stmt))
    return any(isinstance(stmt, Break) for stmt in block) or any(map(_has_break, inner))


def counter(stop: Expr, start: Expr = ZERO) -> Var:
    """A loop variable that will take the name of the user's target."""
    var = loop_var("", stop, start)
    current().stops[var] = stop
    return var


def serial_loop(start: Any, stop: Any = None, step: Any = None, *, stages: int = 0) -> Loop:
    """A loop with the arguments of `range`."""
    if stop is None:
        start, stop = 0, start
    with hinting(_AS_RANGE):
        bounds = [to_index(bound, "A loop's bound") for bound in (start, stop, 1 if step is None else step)]
    if bounds[2] is ZERO:
        raise CompileError("A loop's step cannot be 0.", hint=_AS_RANGE)

    @contextlib.contextmanager
    def open_loop() -> Iterator[Scalar]:
        builder = current()
        first, last, stride = (builder.snapshot(bound, "bound") for bound in bounds)
        if stride is ONE:
            value: Expr = (var := counter(last, first))
        else:
            last = _iterations(first, last, stride)
            value, first = first + (var := counter(last)) * stride, ZERO
        with loop_body() as body:
            yield Scalar(value)
        var.name = var.name or "i"
        builder.emit(For(var, first, last, tuple(body), stages))

    known = [bound.value for bound in bounds if isinstance(bound, Const)]
    return Loop(open_loop, _iterations(*bounds).hi <= 0, range(*known) if len(known) == len(bounds) else None)


def _iterations(first: Expr, last: Expr, stride: Expr) -> Expr:
    up, down = ceildiv(last - first, maximum(stride, 1)), ceildiv(first - last, maximum(-stride, 1))
    return select(less(0, stride), up, down)


def at_end_of_arm(value: Any) -> Any:
    """A number that will next be used at the end of the open block, with nothing stored in between."""
    return Scalar(value.expr, is_fixed=True) if isinstance(value, Scalar) else value


class Branch:
    """A run-time `if`. Build its two arms, then merge the numbers that come out of them, then close it."""

    def __init__(self, condition: Expr) -> None:
        self._builder, self._condition = current(), condition
        self._arms: list[list[Stmt]] = []
        self._bound: set[Var] = set()  # in the arms
        self._results: list[Let] = []

    @contextlib.contextmanager
    def arm(self) -> Iterator[None]:
        """The arm where the condition holds, and on the second call the other."""
        builder, known = self._builder, negate(self._condition) if self._arms else self._condition
        with builder.block() as block, builder.setting("positive", builder.positive + self._proved_positive(known)):
            yield
        self._arms.append(block)
        self._bound.update(bound_in(block))

    @property
    def is_empty(self) -> bool:
        return not any(self._arms)

    def merge(self, name: str, a: Any, b: Any) -> Scalar:
        """The number that is `a` after the first arm and `b` after the second."""
        builder, dtype = self._builder, common_type("select", [to_operand(a), to_operand(b)])
        values = convert(a, dtype), convert(b, dtype)
        is_local = not self._bound.isdisjoint(values[0].variables | values[1].variables)
        if not is_local and all(part.is_pure for part in (self._condition, *values)):
            return Scalar(select(self._condition, *values))
        var = self._variable(name, dtype, *values)
        if any(map(builder.widening.may_wrap, values)):
            builder.widening.define(var, self._variable(name, INDEX, *map(builder.widening.index, values)))
        return Scalar(var)

    def close(self) -> None:
        if not self.is_empty:
            self._builder.emit(If(self._condition, *map(tuple, self._arms)))
        self._builder.statements.extend(self._results)

    def _variable(self, name: str, dtype: DType, a: Expr, b: Expr) -> Var:
        """An immutable variable that takes its value, after the branch, from one that the arms assign."""
        builder, changing = self._builder, Var(name, dtype, mutable=True)
        builder.statements.append(Let(changing, const(0, dtype), span=builder.span))
        for arm, value in zip(self._arms, (a, b), strict=True):
            arm.append(Assign(changing, value, span=builder.span))
        result = Var(name, dtype, min(a.lo, b.lo), max(a.hi, b.hi))
        self._results.append(Let(result, changing, span=builder.span))
        builder.optional.update((changing, result))
        if any(map(builder.varies, (self._condition, a, b))):
            builder.varying.add(result)
        return result

    def _proved_positive(self, condition: Expr) -> list[Expr]:
        match condition:
            case Op("and", (a, b)):
                return self._proved_positive(a) + self._proved_positive(b)
            case Op("lt" | "le" as name, (a, b)) if a.dtype.kind == "int" and condition.is_pure:
                widening = self._builder.widening
                if not (widening.may_wrap(a) or widening.may_wrap(b)):
                    return [widening.index(b) - widening.index(a) + int(name == "le")]
        return []
