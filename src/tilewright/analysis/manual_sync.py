"""The author's own flags and barriers."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.ir.stmt import Barrier, SetCrossFlag, SetFlag, Stmt, SyncAll, WaitCrossFlag, WaitFlag
from tilewright.ir.visit import walk

_CROSS_CORE = (SetCrossFlag, WaitCrossFlag, SyncAll)


def has_manual_cross_core_sync(block: Iterable[Stmt]) -> bool:
    return any(isinstance(stmt, _CROSS_CORE) for stmt in walk(block))


def orders_cores_by_hand(block: Iterable[Stmt]) -> bool:
    """Whether the author orders one kind of core against the other, so that program order between them means nothing.

    A grid-wide barrier that both kinds of core reach at one place in the program does not count.
    """
    return any(isinstance(stmt, _CROSS_CORE) and stmt.core for stmt in walk(block))


def has_manual_sync(block: Iterable[Stmt]) -> bool:
    return any(isinstance(stmt, (SetFlag, WaitFlag, Barrier, *_CROSS_CORE)) for stmt in walk(block))
