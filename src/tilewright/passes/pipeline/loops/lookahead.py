"""What a loop must know to load for its own next entry, which comes in the next iteration of the loop around it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Assign, Block, For, If, Let, Stmt
from tilewright.ir.visit import bound_in, head_of, own_loads, own_variables, walk, with_bodies


@dataclass(frozen=True)
class Approach:
    """The way from the top of `outer`'s body down to a loop: scalar statements, and branches with nothing in them.

    It can be followed for any iteration of `outer`, and then gives every variable but the `unknown` ones.
    """

    outer: For
    steps: Block
    branches: frozenset[int]  # the places in `steps` of the branches that the loop stands in
    unknown: frozenset[Var]

    def leading_to(self, body: Block) -> Block:
        for at, stmt in reversed(list(enumerate(self.steps))):
            body = (with_bodies(stmt, (body, ())),) if at in self.branches else (stmt, *body)
        return body


def approaches(outer: For, written: Collection[Buffer]) -> Iterator[tuple[For, Approach]]:
    """Each loop that is entered at most once in an iteration of `outer`, with the way to it."""
    own = set(bound_in(outer.body))

    def is_repeatable(stmt: Stmt, unknown: set[Var]) -> bool:
        return all(
            isinstance(inner, (Let, Assign, For, If))
            and all(each.buffer.space is Space.GM and each.buffer.root not in written for each in own_loads(inner))
            and not any(var in unknown or (var.mutable and var not in own) for var in own_variables(inner))
            for inner in walk((stmt,))
        )

    def visit(
        block: Block, steps: list[Stmt], branches: frozenset[int], unknown: set[Var]
    ) -> Iterator[tuple[For, Approach]]:
        for stmt in block:
            if is_repeatable(stmt, unknown):
                steps.append(stmt)
                continue
            if isinstance(stmt, For):
                yield stmt, Approach(outer, tuple(steps), branches, frozenset(unknown))
            elif isinstance(stmt, If) and not stmt.otherwise and is_repeatable(head_of(stmt), unknown):
                yield from visit(stmt.then, [*steps, head_of(stmt)], branches | {len(steps)}, set(unknown))
            unknown.update(inner.var for inner in walk((stmt,)) if isinstance(inner, (Let, Assign)))

    return visit(outer.body, [], frozenset(), {outer.counter})
