"""Conditions that a kernel states about its own values."""

from __future__ import annotations

from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current
from tilewright.frontend.scalars import describe, to_condition
from tilewright.ir.algebra import TRUE, negate
from tilewright.ir.buffer import Core
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import If, Scope, Stop

__all__ = ["assume", "device_assert"]


def device_assert(condition: Any, msg: str = "", no_stack_info: bool = False) -> None:
    """Stops the launch with an error, which quotes `msg`, if the condition does not hold."""
    if not isinstance(msg, str):
        raise CompileError(f"The message must be a string, not {describe(msg)}.")
    _stop_unless(to_condition(condition), f"Assertion failed: {msg}" if msg else "Assertion failed")


def assume(cond: Any) -> None:
    """A promise, on which no result depends. One about only sizes and scalar parameters is checked at each launch."""
    builder, holds = current(), to_condition(cond)
    is_about_the_launch = holds.is_pure and holds.variables.isdisjoint(builder.stops) and not builder.loops
    if is_about_the_launch and builder.inside_launch:
        call = builder.span.text[builder.span.start : builder.span.end or None] if builder.span else ""
        _stop_unless(holds, f"Assume: {call.partition('(')[2].removesuffix(')') or holds}")


def _stop_unless(holds: Expr, reason: str) -> None:
    builder = current()
    if holds is not TRUE:
        check = If(negate(holds), (Stop(reason, span=builder.span),), span=builder.span)
        # Only a Vector core can read a tile, so the Cube is left out of a check that may depend on one.
        is_about_the_launch = holds.is_pure and holds.variables.isdisjoint(builder.varying)
        builder.emit(check if builder.scope or is_about_the_launch else Scope((check,), core=Core.VECTOR))
