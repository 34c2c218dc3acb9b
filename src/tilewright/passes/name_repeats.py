"""Give a name to each clamp, and each long expression, that a block would otherwise spell out more than once.

    if 0 < min(n - k * 64, 64):                     left = min(n - k * 64, 64)
        copy(a, A, min(n - k * 64, 64))     ->      if 0 < left: copy(a, A, left)

It is for the reader, and it keeps the text from doubling with each level of a shared expression.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tilewright.ir.dtypes import INDEX
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.instr import Instr, Operand, Struct
from tilewright.ir.stmt import Block, Kernel, Let, Stmt
from tilewright.ir.visit import bodies, bound_in, map_bodies, parts, substitute, walk
from tilewright.passes.context import Context

_LONG = 24  # nodes, written out as a tree


def name_repeats(kernel: Kernel, context: Context) -> Kernel:
    per_core = (map_bodies(scope, lambda body: _named(body, {})) for scope in kernel.body)
    return dataclasses.replace(kernel, body=tuple(per_core))


def _emitted(node: Any) -> Iterator[Expr]:
    """The expressions that appear in a statement's own text."""
    if isinstance(node, Expr):
        yield node
    elif isinstance(node, Operand):
        yield node.offset
    elif isinstance(node, (Instr, Struct)):
        for arg in node.args if isinstance(node, Instr) else (value for _, _, value in node.fields):
            yield from _emitted(arg)
    elif isinstance(node, Stmt):
        yield from (part for part in parts(node) if isinstance(part, Expr))


def _named(block: Block, sizes: dict[Expr, int]) -> Block:
    uses: Counter[Expr] = Counter()
    first: dict[Expr, int] = {}  # operands come before their users

    def count(value: Expr, at: int) -> None:
        uses[value] += 1
        if uses[value] == 1:
            for operand in value.operands:
                count(operand, at)
            sizes[value] = 1 + sum(sizes[operand] for operand in value.operands)
            first[value] = at

    for at, stmt in enumerate(block):
        for value in (value for inner in walk((stmt,)) for value in _emitted(inner)):
            count(value, at)
    inside = {var for stmt in block if bodies(stmt) for var in bound_in((stmt,))}
    repeated = [
        value
        for value in first
        if uses[value] > 1
        and (sizes[value] > _LONG or (isinstance(value, Op) and value.name in ("min", "max") and value.dtype is INDEX))
        and value.is_pure
        and inside.isdisjoint(value.variables)
    ]
    names: dict[Any, Var] = {}
    bindings: dict[int, list[Stmt]] = {}
    for value in repeated:
        spelt = substitute(value, names)
        names[value] = var = Var.like(value, "extent" if value.dtype is INDEX else "common")
        bindings.setdefault(first[value], []).append(Let(var, spelt, span=block[first[value]].span))
    result: list[Stmt] = []
    for at, stmt in enumerate(substitute(block, names)):
        result += [*bindings.get(at, ()), map_bodies(stmt, lambda body: _named(body, sizes))]
    return tuple(result)
