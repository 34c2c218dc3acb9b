"""Leave out the tests and clamps that the branches around a statement have already settled.

    if 64 <= min(n, 64):                        if 64 <= min(n, 64):
        rows = min(n, 64)               ->          copy(a, A, 64)
        if 0 < rows: copy(a, A, rows)

Each edge of a copy is guarded without regard to the others, and the scalar unit pays for every test. An element of a
tensor that nothing writes is also read only once. This runs after flags are placed, so it changes no order.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from tilewright.ir.algebra import FALSE, TRUE, ZERO, all_of, any_of, at_most, negate, op, rebuild
from tilewright.ir.buffer import ADDRESS_SPACE, Buffer, Space
from tilewright.ir.conditions import Conditions, conjuncts, implies
from tilewright.ir.dtypes import BOOL, INDEX
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Const, Expr, Op, Var
from tilewright.ir.stmt import Block, For, If, Kernel, Let, Stmt
from tilewright.ir.visit import bodies, head_of, parts, substitute, walk, with_bodies

_MOST_FACTS = 12
_LARGEST = 200  # nodes of an expression that is looked into


def use_known_conditions(kernel: Kernel) -> Kernel:
    body = tuple(_block(kernel.body, _Knowledge((), {}, written_in(kernel.body))))
    never_counted = dict.fromkeys(_counters(kernel.body) - _counters(body), ZERO)
    return dataclasses.replace(kernel, body=substitute(body, never_counted))


def _counters(block: Block) -> set[Var]:
    return {stmt.counter for stmt in walk(block) if isinstance(stmt, For)}


class _Knowledge:
    """`facts` hold here, and `named` pairs each index variable with its value, and each read with its variable."""

    def __init__(self, facts: Conditions, named: dict[Expr, Expr], written: set[Buffer]) -> None:
        self._facts, self._named, self._written = facts[-_MOST_FACTS:], dict(named), written
        self._simplified: dict[Expr, Expr] = {}

    def given(self, condition: Expr = TRUE) -> _Knowledge:
        facts = [fact for fact in conjuncts(condition) if fact.is_pure and fact.size <= _LARGEST]
        return _Knowledge((*self._facts, *facts), self._named, self._written)

    def note(self, stmt: Let) -> None:
        var, value = stmt.var, stmt.value
        if var.mutable or any(each.mutable for each in value.variables):
            return
        read = {element.buffer.root for element in value.loads}
        if not read and var.dtype is INDEX:
            self._named[var] = value
        elif read and ADDRESS_SPACE not in read | self._written and all(map(self._is_constant, read)):
            self._named[value] = var
            self._simplified.clear()

    def _is_constant(self, buffer: Buffer) -> bool:
        return buffer.space is Space.GM and buffer not in self._written

    def simplified(self, value: Expr) -> Expr:
        if value not in self._simplified:
            operands = [self.simplified(operand) for operand in value.operands]
            new = value if tuple(operands) == value.operands else rebuild(value, operands)
            self._simplified[value] = self._settled(new)
        return self._simplified[value]

    def _settled(self, value: Expr) -> Expr:
        if (known := self._named.get(value)) and (isinstance(known, Const) or value.loads):
            return known
        if isinstance(known, Op) and known.name == "select" and isinstance(chosen := self.simplified(known), Const):
            return chosen
        if not isinstance(value, Op) or not value.is_pure:
            return value
        if value.name in ("min", "max") and value.dtype is INDEX and self._facts:
            for a, b in (value.args, value.args[::-1]):
                if self._holds(at_most(a, b)):
                    return a if value.name == "min" else b
        if value.name in ("lt", "le", "eq", "ne") and value.args[0].dtype is INDEX:
            value = self._without_choice(value)
        if value.dtype is BOOL and self._facts:
            return TRUE if self._holds(value) else FALSE if self._holds(negate(value)) else value
        return value

    def _holds(self, condition: Expr) -> bool:
        spelt = [self._named.get(operand, operand) for operand in condition.operands]
        for each in {condition, rebuild(condition, spelt)}:
            facts = tuple(fact for fact in self._facts if not fact.variables.isdisjoint(each.variables))
            if facts and implies(facts, conjuncts(each)):
                return True
        return False

    def _without_choice(self, test: Op) -> Expr:
        """`64 <= (c ? 64 : 0)` is `c`."""
        for at, side in enumerate(self._named.get(arg, arg) for arg in test.args):
            if isinstance(side, Op) and side.name == "select":
                condition, *choices = side.args
                then, otherwise = (op(test.name, *test.args[:at], each, *test.args[at + 1 :]) for each in choices)
                if isinstance(then, Const) and isinstance(otherwise, Const):
                    return any_of(all_of(condition, then), all_of(negate(condition), otherwise))
        return test


def _with_own_names(block: Block) -> Block:
    """Two branches may bind the same variable, which one block may not."""
    bound = (stmt.var for stmt in block if isinstance(stmt, Let))
    return substitute(block, {v: Var(v.name, v.dtype, v.lo, v.hi, v.divisor, mutable=v.mutable) for v in bound})


def _block(block: Block, knowledge: _Knowledge) -> Iterator[Stmt]:
    for stmt in block:
        values = (part for part in parts(stmt) if isinstance(part, Expr) and part.size <= _LARGEST)
        bound = stmt.var if isinstance(stmt, Let) else None
        changes: dict[Any, Expr] = {
            old: new for old in values if old is not bound and (new := knowledge.simplified(old)) is not old
        }
        head: Any = substitute(head_of(stmt), changes)
        if isinstance(stmt, If) and head.condition in (TRUE, FALSE):
            yield from _block(_with_own_names(stmt.then if head.condition is TRUE else stmt.otherwise), knowledge)
        elif isinstance(stmt, If):
            sides = (stmt.then, head.condition), (stmt.otherwise, negate(head.condition))
            yield with_bodies(head, [_block(body, knowledge.given(condition)) for body, condition in sides])
        else:
            if isinstance(head, Let):
                knowledge.note(head)
            yield with_bodies(head, [_block(body, knowledge.given()) for body in bodies(stmt)])
