"""Matmuls whose accumulator lives in UB: each is made in L0C, and added to it.

    s[i, j] = mask(i, j)                  gemm(q, k, product, init=True); gemm(q2, k2, product)
    gemm(q, k, s)               ->        copy(s, product)
    gemm(q2, k2, s)                       s[i, j] = mask(i, j) + s[i, j]

Matmuls that follow each other make one transfer. A first value that is only an expression is added afterwards, and so
needs no tile of its own.
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.algebra import FALSE, TRUE, is_zero, load, select
from tilewright.ir.buffer import Region, Space
from tilewright.ir.domains import target_of
from tilewright.ir.effects import operands_of, own_effects
from tilewright.ir.expr import Const, Expr, Op
from tilewright.ir.overlap import share_memory
from tilewright.ir.stmt import Block, Stmt
from tilewright.ir.tile_ops import Copy, Gemm, Map
from tilewright.ir.tiles import branch, elementwise, scratch_like
from tilewright.ir.visit import map_bodies, own_loads


def accumulated_in_ub(block: Block) -> Block:
    result: list[Stmt] = []
    at = 0
    while at < len(block):
        first = block[at]
        at += 1
        if not (isinstance(first, Gemm) and first.c.buffer.space is Space.UB):
            result.append(map_bodies(first, accumulated_in_ub))
            continue
        chain = [first]
        while at < len(block) and isinstance(later := block[at], Gemm) and _continues(later, first.c):
            chain.append(later)
            at += 1
        start = _take_start(result, first.c) if first.init is FALSE else None
        result += _added(chain, start)
    return tuple(result)


def _continues(gemm: Gemm, total: Region) -> bool:
    return gemm.c == total and gemm.init is FALSE and not any(own_loads(gemm))


def _take_start(before: list[Stmt], total: Region) -> Map | None:
    """Remove and give the Map that sets the accumulator, if only loads of operands stand between it and the matmul."""
    for at in reversed(range(len(before))):
        stmt = before[at]
        if isinstance(stmt, Map) and stmt.indices == stmt.vars and operands_of(stmt)[-1].region == total:
            reads_itself = any(share_memory(element.buffer, total.buffer) for element in own_loads(stmt))
            if reads_itself or not operands_of(stmt)[-1].exact:
                return None
            del before[at]
            return stmt
        is_load = isinstance(stmt, Copy) and (stmt.src.buffer.space, stmt.dst.buffer.space) == (Space.GM, Space.L1)
        if not is_load or any(effect.buffer.space is Space.UB for effect in own_effects(stmt)):
            return None
    return None


def _added(chain: list[Gemm], start: Map | None) -> Block:
    first, total, span = chain[0], chain[0].c, chain[0].span
    product, term = (scratch_like(total, space, span=span) for space in (Space.L0C, Space.UB))

    def made(bias: Region | None) -> Block:
        rest = (dataclasses.replace(gemm, c=product) for gemm in chain[1:])
        return dataclasses.replace(first, c=product, init=TRUE, bias=bias), *rest

    if start:
        value = _plus(start.value, target_of(start))
        finish = () if value is target_of(start) else (dataclasses.replace(start, value=value),)
        return *made(None), Copy(total, product, span=span), *finish
    add = elementwise(total, lambda at: load(total.buffer, total.element(at)) + load(term.buffer, at), span)
    anew = (*made(first.bias), Copy(total, product, span=span))
    return branch(first.init, anew, (*made(None), Copy(term, product, span=span), add), span)


def _plus(start: Expr, product: Expr) -> Expr:
    """A mask of constants is added side by side, so that tiles which it leaves alone cost nothing."""
    if isinstance(start, Op) and start.name == "select" and all(isinstance(arg, Const) for arg in start.args[1:]):
        return select(start.args[0], *(_plus(arg, product) for arg in start.args[1:]))
    return product if is_zero(start) else start + product
