"""Read each integer that steers a copy or a loop once, as far out of the loops as it can go.

    for k in range(Lengths[b]):                 length = Lengths[b]; first = Starts[b]
        copy(a, A[Starts[b] + k])       ->      for k in range(length):
                                                    copy(a, A[first + k])

The later passes then see fixed values, and the scalar unit loads each of them once.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from tilewright.analysis.bindings import is_steady
from tilewright.ir.buffer import Buffer
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Expr, Load, Var
from tilewright.ir.interface import TileOp
from tilewright.ir.stmt import Block, For, Freedom, If, Kernel, Let, Stmt
from tilewright.ir.visit import bound_in, map_bodies, own_loads, substitute
from tilewright.passes.context import Context


def name_reads(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.SIZES not in kernel.freedom or context.config.unguarded_elements:
        return kernel
    return dataclasses.replace(kernel, body=_named(kernel.body, written_in(kernel.body), {}))


def _named(block: Block, written: set[Buffer], outer: dict[Expr, Var]) -> Block:
    names, result = dict(outer), list[Stmt]()
    for stmt in block:
        if isinstance(stmt, Let) and not stmt.var.mutable and is_steady(stmt.value, written):
            names.setdefault(stmt.value, stmt.var)
        elif reads := [element for element in dict.fromkeys(_reads(stmt)) if is_steady(element, written)]:
            inner = set(bound_in((stmt,)))
            outside = sorted((each for each in reads if inner.isdisjoint(each.variables)), key=lambda e: len(e.loads))
            for element in (each for each in outside if each not in names):
                value = substitute(element, {part: names[part] for part in element.loads if part in names})
                names[element] = Var(element.buffer.name.lower(), element.dtype)
                result.append(Let(names[element], value, span=stmt.span))
            stmt = substitute(stmt, {element: names[element] for element in outside})
        result.append(map_bodies(stmt, lambda body: _named(body, written, names)))
    return _scalars_first(result, written)


def _scalars_first(block: list[Stmt], written: set[Buffer]) -> Block:
    """The block with each steady value bound as soon as its variables are, so that earlier work can depend on it."""
    groups: list[list[Stmt]] = [[]]
    bound: dict[Var, int] = {}
    for stmt in block:
        at = len(groups)
        if isinstance(stmt, Let) and not stmt.var.mutable and is_steady(stmt.value, written):
            at = max((bound.get(var, 0) for var in stmt.value.variables), default=0)
            groups[at].append(dataclasses.replace(stmt, core=None))
        else:
            groups.append([stmt])
        bound.update(dict.fromkeys(stmt.binds, at))
    return tuple(stmt for group in groups for stmt in group)


def _reads(stmt: Stmt) -> Iterator[Load]:
    """The elements that an operation, a branch's condition or a loop reads, the loop's body included."""
    if isinstance(stmt, (TileOp, For, If)):
        yield from own_loads(stmt)
    for inner in stmt.body if isinstance(stmt, For) else ():
        yield from _reads(inner)
