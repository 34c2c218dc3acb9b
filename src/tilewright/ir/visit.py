"""Walking and rewriting the IR without naming every kind of node."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from tilewright.ir.algebra import load, rebuild
from tilewright.ir.buffer import Buffer
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.stmt import Block, For, If, Kernel, Parallel, Phase, Scope, Stmt, ThreadBlock, While, WithVersions

Node = TypeVar("Node")
Fact = TypeVar("Fact")

_BODIES = {
    If: ("then", "otherwise"),
    **dict.fromkeys((For, While, Scope, WithVersions, Parallel, Phase, ThreadBlock), ("body",)),
}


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


def once_per_statement(analysis: Callable[[Stmt], Fact]) -> Callable[[Stmt], Fact]:
    """Keep an analysis's result with the statement, which most passes hand on as it is. Nobody may change it."""

    @functools.wraps(analysis)
    def noted(stmt: Stmt) -> Fact:
        notes = getattr(stmt, "notes", None)
        if notes is None:
            object.__setattr__(stmt, "notes", notes := {})
        if analysis not in notes:
            notes[analysis] = analysis(stmt)
        return notes[analysis]

    return noted


_FIELDS: dict[type, tuple[str, ...]] = {}


def _fields(kind: type) -> tuple[str, ...]:
    if kind not in _FIELDS:
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        _FIELDS[kind] = tuple(field.name for field in fields if field.name not in ("span", "core"))
    return _FIELDS[kind]


class _Named(NamedTuple):
    parts: tuple[Expr | Buffer, ...]
    variables: frozenset[Var]
    loads: tuple[Load, ...]
    buffers: tuple[Buffer, ...]


@once_per_statement
def _named(stmt: Stmt) -> _Named:
    inside = _BODIES.get(type(stmt), ())
    found = _collect([getattr(stmt, name) for name in _fields(type(stmt)) if name not in inside], [])
    values = [part for part in found if isinstance(part, Expr)]
    loads = sorted({element for value in values for element in value.loads}, key=lambda element: element.order)
    buffers = [part for part in found if isinstance(part, Buffer)] + [element.buffer for element in loads]
    variables: frozenset[Var] = frozenset().union(*[value.variables for value in values])
    return _Named(tuple(found), variables, tuple(loads), tuple(dict.fromkeys(buffers)))


def _collect(nodes: Iterable[Any], found: list[Expr | Buffer]) -> list[Expr | Buffer]:
    for node in nodes:
        if isinstance(node, (Expr, Buffer)):
            found.append(node)
        elif isinstance(node, tuple):
            _collect(node, found)
        elif (names := _fields(type(node))) and not isinstance(node, Stmt):
            _collect([getattr(node, name) for name in names], found)
    return found


def parts(node: Any) -> Iterator[Expr | Buffer]:
    """The outermost expressions and the buffers that a node names itself, leaving out statements inside it."""
    return iter(_named(node).parts if isinstance(node, Stmt) else _collect((node,), []))


def own_variables(stmt: Stmt) -> set[Var]:
    """The variables that a statement itself names, bound by it or not."""
    return set(_named(stmt).variables)


def own_loads(stmt: Stmt) -> list[Load]:
    """The elements that a statement's own expressions read, in a stable order."""
    return list(_named(stmt).loads)


def own_buffers(stmt: Stmt) -> list[Buffer]:
    """The buffers that a statement itself names, each once."""
    return list(_named(stmt).buffers)


def buffers_in(block: Iterable[Stmt]) -> list[Buffer]:
    """Every buffer named in a block, in order of first mention."""
    return list(dict.fromkeys(buffer for stmt in walk(block) for buffer in _named(stmt).buffers))


def viewed_in(block: Iterable[Stmt]) -> set[Buffer]:
    """The buffers whose bytes a block also sees through a view."""
    return {buffer.root for buffer in buffers_in(block) if buffer.base is not None}


def variables_in(block: Iterable[Stmt]) -> set[Var]:
    return {var for stmt in walk(block) for var in _named(stmt).variables}


def bound_in(block: Iterable[Stmt]) -> list[Var]:
    """The variables that statements of a block bind."""
    return [var for stmt in walk(block) for var in stmt.binds]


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
    return _Rebuilder(rule, given or {}, only_variables=False).visit(node)


def substitute(node: Node, mapping: Mapping[Any, Any]) -> Node:
    """Replace variables, other expressions and buffers wherever they stand. A view follows the buffer it shares."""
    if not mapping:
        return node

    def rebased(part: Any) -> Buffer | None:
        if isinstance(part, Buffer) and part.base and (base := mapping.get(part.base) or rebased(part.base)):
            return dataclasses.replace(part, base=base, space=base.space)
        return None

    # A long mapping is not looked through, as callers apply such a one to each statement in turn.
    only_variables = len(mapping) <= 8 and all(isinstance(key, Var) for key in mapping)
    return _Rebuilder(rebased, mapping, only_variables).visit(node)


class _Rebuilder:
    """With `only_variables`, whatever names none of the given variables is kept without a look inside."""

    def __init__(self, rule: Callable[[Any], Any], given: Mapping[Any, Any], only_variables: bool) -> None:
        self._rule, self._given, self._only_variables = rule, given, only_variables
        self._done: dict[Expr | Buffer, Any] = {}

    def visit(self, old: Any) -> Any:
        if isinstance(old, (Expr, Buffer)):
            if old in self._given:
                return self._given[old]
            if self._only_variables and (isinstance(old, Buffer) or old.variables.isdisjoint(self._given)):
                return old
            if old not in self._done:
                new = old if isinstance(old, Buffer) else self._rebuilt(old)
                settled = isinstance(new, Var) and new is not old  # simplified to a part that the rule has made
                self._done[old] = new if settled else self._rule(new) or new
            return self._done[old]
        if isinstance(old, tuple):
            items = tuple([self.visit(item) for item in old])
            return old if all(map(operator.is_, old, items)) else items
        names = _fields(type(old))
        if not names:
            return old
        changed = {}
        for name in names:
            if (new := self.visit(child := getattr(old, name))) is not child:
                changed[name] = new
        new = dataclasses.replace(old, **changed) if changed else old
        return self._rule(new) or new

    def _rebuilt(self, old: Expr) -> Expr:
        before = old.operands
        operands = before and self.visit(before)
        if isinstance(old, Load) and (buffer := self.visit(old.buffer)) is not old.buffer:
            return load(buffer, operands)
        return old if operands is before else rebuild(old, operands)


def fresh_copy(block: Block) -> Block:
    """The block with new variables for those that it binds, so that it can stand beside the original."""
    fresh = {var: Var(var.name, var.dtype, var.lo, var.hi, var.divisor, mutable=var.mutable) for var in bound_in(block)}
    return substitute(block, fresh)


def with_tiles(kernel: Kernel, body: Block, tiles: Mapping[Buffer, Buffer]) -> Kernel:
    """The kernel with another body, in which these tiles stand for declared ones."""
    return dataclasses.replace(kernel, body=body, buffers=tuple(tiles.get(tile, tile) for tile in kernel.buffers))
