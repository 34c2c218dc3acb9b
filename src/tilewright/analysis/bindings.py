"""Named values, written out where they are used."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Iterable

from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.dtypes import INDEX
from tilewright.ir.effects import written_in
from tilewright.ir.expr import MAX_INLINED_DEPTH, Expr, Var
from tilewright.ir.stmt import Assign, Block, Let
from tilewright.ir.visit import Node, bodies, map_bodies, substitute, variables_in, walk


class Bindings:
    """The values of the `Let`s that have been taken in, each in terms of none of the others."""

    def __init__(self) -> None:
        self.values: dict[Var, Expr] = {}

    def expanded(self, node: Node, variables: Iterable[Var]) -> Node:
        """A node that names these variables, with the known ones written out."""
        return substitute(node, {var: self.values[var] for var in variables if var in self.values})

    def take(self, let: Let, accept: Callable[[Expr], bool]) -> bool:
        """Take in a binding if it is immutable, and its value is short enough and passes the test."""
        if let.var.mutable:
            return False
        value = self.expanded(let.value, let.value.variables)
        if value.depth > MAX_INLINED_DEPTH or not accept(value):
            return False
        self.values[let.var] = value
        return True


def inline_lets(block: Block, wanted: Callable[[Expr], bool] = lambda value: True) -> Block:
    """The block with the `wanted` values written out, if what they read does not change before their last use."""
    last_use = {var: at for at, stmt in enumerate(block) for var in variables_in((stmt,))}
    changes: dict[object, list[int]] = {}
    for at, stmt in enumerate(block):
        assigned = (inner.var for inner in walk((stmt,)) if isinstance(inner, Assign))
        for changed in {*assigned, *map(_storage, written_in((stmt,)))}:
            changes.setdefault(changed, []).append(at)

    def can_move(value: Expr, at: int, to: int) -> bool:
        end = to + bool(bodies(block[to]))  # a simple statement reads before it writes
        inputs = (*value.variables, *(_storage(element.buffer.root) for element in value.loads))
        places = (changes[each] for each in inputs if each in changes)
        return wanted(value) and not any(bisect.bisect_left(when, end) > bisect.bisect(when, at) for when in places)

    bindings, result = Bindings(), []
    for at, stmt in enumerate(block):
        if isinstance(stmt, Let) and bindings.take(stmt, functools.partial(can_move, at=at, to=last_use[stmt.var])):
            continue
        expanded = bindings.expanded(stmt, variables_in((stmt,)))
        result.append(map_bodies(expanded, lambda body: inline_lets(body, wanted)))
    return tuple(result)


def _storage(buffer: Buffer) -> object:
    """Pinned tiles may lie over each other, so all those in one memory count as one."""
    return buffer if buffer.address is None else buffer.space


def is_steady(value: Expr, written: set[Buffer]) -> bool:
    """Whether it is an integer that nothing in the kernel can change."""
    inputs = all(each.buffer.space is Space.GM and each.buffer.root not in written for each in value.loads)
    parts = (value, *value.loads)
    is_integer = all(part.dtype is INDEX or (part.dtype.is_integer and part.dtype.bits >= 8) for part in parts)
    return is_integer and inputs and not any(var.mutable for var in value.variables)
