"""`break`, `continue` and `return` as flags, with whatever they would skip under a branch."""

from __future__ import annotations

import dataclasses
import functools

from tilewright.errors import CompileError
from tilewright.ir.algebra import FALSE, TRUE, negate
from tilewright.ir.dtypes import BOOL
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Assign, Block, Break, Continue, For, If, Let, Return, Scope, Stmt, While
from tilewright.ir.visit import map_bodies, rewrite, walk


def has_exit(block: Block, kinds: tuple[type, ...]) -> bool:
    """Whether one of these exits leaves the loop whose body this is."""
    return any(
        isinstance(stmt, kinds) or (isinstance(stmt, If) and has_exit(stmt.then + stmt.otherwise, kinds))
        for stmt in block
    )


def with_exit_flags(block: Block, done: Var, left: Var) -> Block:
    """A loop's body in which `continue` sets `left`, and `break` sets `done` too."""
    for at, stmt in enumerate(block):
        before, rest = block[:at], block[at + 1 :]
        if isinstance(stmt, (Break, Continue)):
            flags = (left, done) if isinstance(stmt, Break) else (left,)
            return (*before, *(Assign(flag, TRUE, span=stmt.span, core=stmt.core) for flag in flags))
        if isinstance(stmt, If) and has_exit((stmt,), (Break, Continue)):
            if stmt.then and isinstance(stmt.then[-1], (Break, Continue)):
                stmt, rest = dataclasses.replace(stmt, otherwise=stmt.otherwise + rest), ()
            after = (If(negate(left), with_exit_flags(rest, done, left), span=stmt.span),) if rest else ()
            return (*before, map_bodies(stmt, lambda body: with_exit_flags(body, done, left)), *after)
    return block


def without_returns(body: Block) -> Block:
    """A kernel's body in which what follows a `return` stands under a branch. In a loop, it is also a `break`."""
    first = next((stmt for stmt in walk(body) if isinstance(stmt, Return)), None)
    if first is None:
        return body
    returned = Var("returned", BOOL, mutable=True)
    body = _returning(body, returned, in_loop=False)
    if any(isinstance(stmt, If) and returned in stmt.condition.variables for stmt in walk(body)):
        return Let(returned, FALSE, span=first.span), *body
    return rewrite(body, lambda stmt: () if isinstance(stmt, Assign) and stmt.var is returned else None)


def _returning(block: Block, returned: Var, in_loop: bool) -> Block:
    result: list[Stmt] = []
    for at, stmt in enumerate(block):
        rest = block[at + 1 :]
        if isinstance(stmt, Return):
            return *result, Assign(returned, TRUE, span=stmt.span), *[Break(span=stmt.span)] * in_loop
        if not any(isinstance(inner, Return) for inner in walk((stmt,))):
            result.append(stmt)
            continue
        if isinstance(stmt, Scope):
            raise CompileError("`return` cannot leave a T.Scope.", stmt.span, "Put what follows under an `if` instead.")
        if isinstance(stmt, If) and not in_loop and stmt.then and isinstance(stmt.then[-1], Return):
            stmt, rest = dataclasses.replace(stmt, otherwise=stmt.otherwise + rest), ()
        is_loop = isinstance(stmt, (For, While))
        result.append(map_bodies(stmt, functools.partial(_returning, returned=returned, in_loop=in_loop or is_loop)))
        if not in_loop:
            return *result, *([If(negate(returned), _returning(rest, returned, False), span=stmt.span)] if rest else [])
        if is_loop:
            result.append(If(returned, (Break(span=stmt.span),), span=stmt.span))
    return tuple(result)
