"""Loops and branches: what the parser needs of the objects that stand in `for` and `with` statements."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tilewright.errors import CompileError, hinting
from tilewright.frontend.builder import current, outside_kernel
from tilewright.frontend.reporting import user_facing
from tilewright.frontend.scalars import Scalar, to_index
from tilewright.ir.algebra import ONE, ZERO, ceildiv, less, maximum, select
from tilewright.ir.expr import Expr, Var
from tilewright.ir.stmt import Block, Break, For, If, Stmt, While, loop_var
from tilewright.ir.visit import bodies

Body = Callable[[Any], None]  # builds the user's block, given the value for its target
_AS_RANGE = "A loop takes its stop, or its start and stop; T.serial and `range` may add a step."


@dataclass(frozen=True, slots=True)
class Loop:
    build: Callable[[Body], None]

    def __repr__(self) -> str:
        return "<a loop>"

    @user_facing
    def __iter__(self) -> Any:
        hint = "Mark a helper that holds it @T.macro. A comprehension, `zip` or `enumerate` takes a plain `range`."
        raise CompileError("This loop must stand directly in a `for` statement of a kernel or a T.macro.", hint=hint)


@dataclass(frozen=True, slots=True)
class Construct:
    build: Callable[[Body], None]

    def __repr__(self) -> str:
        return "<a `with` construct>"

    @user_facing
    def __enter__(self, *ignored: Any) -> Any:
        raise outside_kernel()

    __exit__ = __enter__


@contextlib.contextmanager
def inside_loop(kind: str) -> Iterator[None]:
    """`kind` is "serial" for a loop that `break` may leave, and otherwise the loop's name in an error."""
    loops = current().loops
    loops.append(kind)
    yield
    loops.pop()


def leave_loop(stmt: Stmt) -> None:
    builder, keyword = current(), type(stmt).__name__.lower()
    if not builder.loops:
        raise CompileError(f"`{keyword}` is outside any loop.", hint="Put the work that follows under an `if`.")
    if builder.loops[-1] != "serial":
        raise CompileError(f"`{keyword}` cannot be used in {builder.loops[-1]}.", hint="Put the work under an `if`.")
    builder.emit(stmt)


def may_break(block: Block) -> bool:
    """Whether the loop with this body has a `break` of its own."""
    inner = (body for stmt in block if not isinstance(stmt, (For, While)) for body in bodies(stmt))
    return any(isinstance(stmt, Break) for stmt in block) or any(map(may_break, inner))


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

    def build(body: Body) -> None:
        if (bounds[2].lo > 0 and (bounds[1] - bounds[0]).hi <= 0) or (
            bounds[2].hi < 0 and (bounds[1] - bounds[0]).lo >= 0
        ):
            return
        builder = current()
        first, last, stride = (builder.snapshot(bound, "bound") for bound in bounds)
        if stride is ONE:
            value: Expr = (var := counter(last, first))
        else:
            up, down = ceildiv(last - first, maximum(stride, 1)), ceildiv(first - last, maximum(-stride, 1))
            last = select(less(0, stride), up, down)
            value, first = first + (var := counter(last)) * stride, ZERO
        with builder.block() as block, inside_loop("serial"):
            body(Scalar(value))
        var.name = var.name or "i"
        builder.emit(For(var, first, last, tuple(block), stages))

    return Loop(build)


def branch(condition: Expr, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
    builder = current()
    with builder.block() as taken:
        then()
    with builder.block() as other:
        otherwise()
    if taken or other:
        builder.emit(If(condition, tuple(taken), tuple(other)))
