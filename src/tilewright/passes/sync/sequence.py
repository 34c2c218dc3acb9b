"""A block as one flat sequence, in which a branch without an else is only two marks around its statements.

Flags can then stand between any two statements, even of a pipeline stage that the first and last iterations skip.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.ir.stmt import Block, If, Stmt
from tilewright.ir.visit import head_of


@dataclass(frozen=True, slots=True)
class End(Stmt):
    """Closes the nearest open `If`."""


class Guard(NamedTuple):
    """The places of an `If` and of its `End`."""

    opening: int
    closing: int

    def holds(self, other: Guard) -> bool:
        return self.opening <= other.opening and other.closing <= self.closing


class Sequence:
    """`guards` has, for each statement, the branches around it from the outermost in."""

    def __init__(self, block: Block) -> None:
        self.statements: list[Stmt] = []
        self.branches: dict[int, Guard] = {}
        self._openings: list[tuple[int, ...]] = []
        self._append(block, ())
        self.guards = [tuple(self.branches[at] for at in openings) for openings in self._openings]

    def __len__(self) -> int:
        return len(self.statements)

    def _append(self, block: Block, around: tuple[int, ...]) -> None:
        for stmt in block:
            at, opens = len(self), isinstance(stmt, If) and not stmt.otherwise
            self.statements.append(head_of(stmt) if opens else stmt)
            self._openings.append(around)
            if isinstance(stmt, If) and opens:
                self._append(stmt.then, (*around, at))
                self.branches[at] = Guard(at, len(self))
                self.statements.append(End(span=stmt.span))
                self._openings.append(around)

    def innermost(self, at: int) -> Guard | None:
        return self.guards[at][-1] if self.guards[at] else None

    def shared(self, first: int, second: int) -> list[Guard]:
        """The branches around both statements, from the outermost in."""
        return [guard for guard in self.guards[first] if guard in self.guards[second]]
