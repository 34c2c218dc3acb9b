"""Give each of the author's flag ids that the chip lacks a free one.

    set_flag(MTE2, V, 0); set_flag(MTE2, V, 9)   ->   set_flag(MTE2, V, 0); set_flag(MTE2, V, 1)

Each pair of pipes has its own event ids, and the flags between cores share one set.
"""

from __future__ import annotations

import dataclasses

from tilewright.errors import CompileError
from tilewright.ir.algebra import op, select
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Kernel, Pipe, SetCrossFlag, SetFlag, Stmt, WaitCrossFlag, WaitFlag
from tilewright.ir.visit import bodies, rewrite, walk
from tilewright.passes.context import Context
from tilewright.target.pipes import PRESENT_CROSS_CORE_IDS, PRESENT_EVENT_IDS

Flag = SetFlag | WaitFlag | SetCrossFlag | WaitCrossFlag
_MOST_VALUES = 16  # an id that may have more is left as it is, for the simulator to check


def renumber_flags(kernel: Kernel, context: Context) -> Kernel:
    groups: dict[tuple[Pipe, Pipe] | None, list[Flag]] = {}
    for stmt in walk(kernel.body):
        if isinstance(stmt, Flag):
            groups.setdefault((stmt.src, stmt.dst) if isinstance(stmt, SetFlag | WaitFlag) else None, []).append(stmt)
    renumbered: dict[Stmt, Stmt] = {}
    for pipes, flags in groups.items():
        for old, new in _replacements(flags, pipes, context).items():
            for flag in (flag for flag in flags if old in _values(flag.id)):
                current = renumbered.get(flag, flag)
                assert isinstance(current, Flag)
                renumbered[flag] = dataclasses.replace(current, id=select(op("eq", flag.id, old), new, current.id))
    if not renumbered:
        return kernel
    return dataclasses.replace(kernel, body=rewrite(kernel.body, lambda s: None if bodies(s) else renumbered.get(s)))


def _values(number: Expr) -> range:
    return range(int(number.lo), int(number.hi) + 1) if number.hi - number.lo < _MOST_VALUES else range(0)


def _replacements(flags: list[Flag], pipes: tuple[Pipe, Pipe] | None, context: Context) -> dict[int, int]:
    """A free id for each one that the chip lacks, among the flags between those pipes or else between cores."""
    present = PRESENT_EVENT_IDS if pipes else PRESENT_CROSS_CORE_IDS
    kind = f"event id %d from {pipes[0].name} to {pipes[1].name}" if pipes else "cross-core id %d"
    lacking = {number: flag for flag in reversed(flags) for number in _values(flag.id) if number >= present}
    free = [number for number in range(present) if not any(flag.id.lo <= number <= flag.id.hi for flag in flags)]
    if len(free) >= len(lacking):
        replacements = dict(zip(sorted(lacking), free, strict=False))
        for old, new in replacements.items():
            context.warn(f"The chip has no {kind % old}, so the free id {new} takes its place.", lacking[old].span)
        return replacements
    if certain := next((flag for flag in flags if flag.id.lo >= present), None):
        message = f"The chip has no {kind % certain.id.lo}, and too few of its ids 0 to {present - 1} are free."
        raise CompileError(message, certain.span, "Use an id again once it has been waited for.")
    return {}
