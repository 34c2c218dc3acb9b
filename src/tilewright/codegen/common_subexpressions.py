"""Give a name to each clamp, and each long expression, that a block would otherwise spell out more than once.

    if 0 < min(n - k * 64, 64):                     left = min(n - k * 64, 64)
        copy(a, A, min(n - k * 64, 64))     ->      if 0 < left: copy(a, A, left)

It is for the reader, and it keeps the text from doubling with each level of a shared expression.
Very large expressions are cut into named pieces first: a C++ compiler allows brackets only 256 deep.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tilewright.ir.algebra import TRUE, all_of, rebuild, select
from tilewright.ir.conditions import guards_of
from tilewright.ir.dtypes import INDEX
from tilewright.ir.expr import Expr, Op, Var
from tilewright.ir.instr import Instr, Operand, Struct
from tilewright.ir.stmt import Block, For, Kernel, Let, Stmt
from tilewright.ir.visit import (
    bodies,
    bound_in,
    head_of,
    map_bodies,
    parts,
    rewrite,
    subexpressions,
    substitute,
    walk,
    with_bodies,
)

_LONG = 24  # nodes, written out as a tree
_LARGEST_PIECE, _DEEPEST_PIECE = 1000, 32


def name_common_subexpressions(kernel: Kernel) -> Kernel:
    per_core = (map_bodies(scope, _named) for scope in rewrite(kernel.body, _in_pieces))
    return dataclasses.replace(kernel, body=tuple(per_core))


def _in_pieces(stmt: Stmt) -> Block | None:
    """The statement after bindings for its pieces. One that reads memory does so only where it is needed."""
    large = [] if isinstance(stmt, For) else [value for value in _emitted(stmt) if _is_too_large(value)]
    bindings: list[Stmt] = []
    names: dict[Any, Var] = {}
    for value in dict.fromkeys(large):
        guards, short = guards_of(value), dict[Expr, Expr]()
        for part in subexpressions(value):
            short[part] = rebuild(part, [short[operand] for operand in part.operands])
            if part is value or _is_too_large(short[part]):
                needed = all_of(*(substitute(guard, short) for guard in guards[part])) if part.loads else TRUE
                piece = select(needed, short[part], 0)
                short[part] = var = Var.like(piece, "piece")
                bindings.append(Let(var, piece, span=stmt.span))
        names[value] = var
    return (*bindings, with_bodies(substitute(head_of(stmt), names), bodies(stmt))) if large else None


def _is_too_large(value: Expr) -> bool:
    return value.size > _LARGEST_PIECE or value.depth > _DEEPEST_PIECE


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


def _named(block: Block) -> Block:
    uses: Counter[Expr] = Counter()
    first: dict[Expr, int] = {}  # operands come before their users

    def count(value: Expr, at: int) -> None:
        uses[value] += 1
        if uses[value] == 1:
            for operand in value.operands:
                count(operand, at)
            first[value] = at

    for at, stmt in enumerate(block):
        for value in (value for inner in walk((stmt,)) for value in _emitted(inner)):
            count(value, at)
    inside = {var for stmt in block if bodies(stmt) for var in bound_in((stmt,))}
    repeated = [
        value
        for value in first
        if uses[value] > 1
        and (value.size > _LONG or (isinstance(value, Op) and value.name in ("min", "max") and value.dtype is INDEX))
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
        result += [*bindings.get(at, ()), map_bodies(stmt, _named)]
    return tuple(result)
