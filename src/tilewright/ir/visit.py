"""Walking and rewriting the IR without naming every kind of node."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from tilewright.ir.algebra import load, rebuild
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.stmt import Block, For, If, InSlots, Let, Map, Parallel, Scope, Stmt, While

Node = TypeVar("Node")

_BODIES = {If: ("then", "otherwise"), **dict.fromkeys((For, While, Scope, InSlots, Parallel), ("body",))}


def bodies(stmt: Stmt) -> tuple[Block, ...]:
    """The blocks directly inside a statement."""
    return tuple(getattr(stmt, name) for name in _BODIES.get(type(stmt), ()))


def walk(block: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement, in program order, each before those inside it."""
    for stmt in block:
        yield stmt
        for name in _BODIES.get(type(stmt), ()):
            yield from walk(getattr(stmt, name))


def with_bodies(stmt: Stmt, blocks: Iterable[Iterable[Stmt]]) -> Stmt:
    """The statement with other blocks inside it."""
    changed: dict[str, Any] = dict(zip(_BODIES.get(type(stmt), ()), map(tuple, blocks), strict=True))
    return dataclasses.replace(stmt, **changed) if changed else stmt


def map_bodies(stmt: Stmt, change: Callable[[Block], Iterable[Stmt]]) -> Stmt:
    """The statement with `change` applied to each block directly inside it."""
    return with_bodies(stmt, map(change, bodies(stmt))) if type(stmt) in _BODIES else stmt


def head_of(stmt: Stmt) -> Stmt:
    """The statement with nothing inside it."""
    return map_bodies(stmt, lambda _: ())


def rewrite(block: Iterable[Stmt], rule: Callable[[Stmt], Stmt | Iterable[Stmt] | None]) -> Block:
    """Replace each statement, innermost first, by what `rule` gives; None keeps it."""
    result: list[Stmt] = []
    for stmt in block:
        stmt = map_bodies(stmt, lambda body: rewrite(body, rule))
        new = rule(stmt)
        result.extend((stmt,) if new is None else (new,) if isinstance(new, Stmt) else new)
    return tuple(result)


_FIELDS: dict[type, tuple[str, ...]] = {}


def _fields(kind: type) -> tuple[str, ...]:
    if kind not in _FIELDS:
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        _FIELDS[kind] = tuple(field.name for field in fields if field.name not in ("span", "core"))
    return _FIELDS[kind]


def parts(node: Any) -> Iterator[Expr | Buffer]:
    """The outermost expressions and the buffers that a node names itself, leaving out statements inside it."""
    for child in node if isinstance(node, tuple) else (getattr(node, name) for name in _fields(type(node))):
        if isinstance(child, (Expr, Buffer)):
            yield child
        elif not isinstance(child, Stmt):
            yield from parts(child)


def own_variables(stmt: Stmt) -> set[Var]:
    """The variables that a statement itself names, bound by it or not."""
    return {var for part in parts(stmt) if isinstance(part, Expr) for var in part.variables}


def own_loads(stmt: Stmt) -> list[Load]:
    """The elements that a statement's own expressions read, in a stable order."""
    found = {element for part in parts(stmt) if isinstance(part, Expr) for element in part.loads}
    return sorted(found, key=lambda element: element.order)


def own_buffers(stmt: Stmt) -> list[Buffer]:
    """The buffers that a statement itself names, each once."""
    named = [part for part in parts(stmt) if isinstance(part, Buffer)]
    return list(dict.fromkeys(named + [element.buffer for element in own_loads(stmt)]))


def buffers_in(block: Iterable[Stmt]) -> list[Buffer]:
    """Every buffer named in a block, in order of first mention."""
    return list(dict.fromkeys(buffer for stmt in walk(block) for buffer in own_buffers(stmt)))


def variables_in(block: Iterable[Stmt]) -> set[Var]:
    return {var for stmt in walk(block) for var in own_variables(stmt)}


def bound_in(block: Iterable[Stmt]) -> list[Var]:
    """The variables that statements of a block bind."""
    found: list[Var] = []
    for stmt in walk(block):
        if isinstance(stmt, For):
            found += (stmt.var, stmt.turn)
        elif isinstance(stmt, Let):
            found.append(stmt.var)
        elif isinstance(stmt, (Map, Parallel)):
            found += stmt.vars
    return found


def subexpressions(value: Expr) -> list[Expr]:
    """Each distinct part of an expression, operands before their users."""
    seen: dict[Expr, None] = {}

    def visit(part: Expr) -> None:
        if part not in seen:
            for operand in part.operands:
                visit(operand)
            seen[part] = None

    visit(value)
    return list(seen)


def transform(node: Node, rule: Callable[[Any], Any], given: Mapping[Any, Any] | None = None) -> Node:
    """Rebuild anything from the leaves up. `rule` sees each expression, buffer, region and node; None keeps it.

    What `given` maps is replaced as it stands, and the replacement is not looked at again.
    """
    memo: dict[Expr | Buffer, Any] = {}

    def visit(old: Any) -> Any:
        if isinstance(old, tuple):
            items = tuple(map(visit, old))
            return old if all(a is b for a, b in zip(old, items, strict=True)) else items
        if isinstance(old, (Expr, Buffer)):
            if given and old in given:
                return given[old]
            if old not in memo:
                new = old if isinstance(old, Buffer) else rebuilt(old)
                settled = isinstance(new, Var) and new is not old  # simplified to a part that the rule has made
                memo[old] = new if settled else rule(new) or new
            return memo[old]
        names = _fields(type(old))
        if not names:
            return old
        changed = {name: new for name in names if (new := visit(getattr(old, name))) is not getattr(old, name)}
        new = dataclasses.replace(old, **changed) if changed else old
        return rule(new) or new

    def rebuilt(old: Expr) -> Expr:
        operands = visit(before := old.operands)
        if isinstance(old, Load) and (buffer := visit(old.buffer)) is not old.buffer:
            return load(buffer, operands)
        return old if operands is before else rebuild(old, operands)

    return visit(node)


def substitute(node: Node, mapping: Mapping[Any, Any]) -> Node:
    """Replace variables, other expressions and buffers wherever they stand. A view follows the buffer it shares."""
    if not mapping:
        return node

    def rebased(part: Any) -> Buffer | None:
        if isinstance(part, Buffer) and part.base and (base := mapping.get(part.base) or rebased(part.base)):
            return dataclasses.replace(part, base=base, space=base.space)
        return None

    return transform(node, rebased, mapping)


def fresh_copy(block: Block) -> Block:
    """The block with new variables for those that it binds, so that it can stand beside the original."""
    fresh = {var: Var(var.name, var.dtype, var.lo, var.hi, var.divisor, mutable=var.mutable) for var in bound_in(block)}
    return substitute(block, fresh)
