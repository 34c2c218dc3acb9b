"""Fuse a Map into the one that uses its result, where the two then take fewer instructions.

    out[i, j] *= decay[i]
    copy(part, workspace)             ->      copy(part, workspace)
    out[i, j] += part[i, j]                   out[i, j] = out[i, j] * decay[i] + part[i, j]

Every operation still rounds to its type, so the values are the same.
"""

from __future__ import annotations

import dataclasses

from tilewright.analysis.liveness import Liveness
from tilewright.ir.buffer import Space
from tilewright.ir.domains import target_of
from tilewright.ir.dtypes import FLOAT32
from tilewright.ir.effects import operands_of, own_effects
from tilewright.ir.expr import Op
from tilewright.ir.interface import TileOp
from tilewright.ir.overlap import share_memory
from tilewright.ir.stmt import Block, Freedom, Kernel, Stmt
from tilewright.ir.tile_ops import Map
from tilewright.ir.visit import map_bodies, own_loads, subexpressions, substitute
from tilewright.passes.budgets import Allowance
from tilewright.passes.context import Context

_FURTHEST = 64  # statements from a producer to its consumer


def fuse_maps(kernel: Kernel, context: Context) -> Kernel:
    if Freedom.PIPES not in kernel.freedom:
        return kernel
    liveness = Liveness(kernel)

    def visit(block: Block) -> list[Stmt]:
        result: list[Stmt | None] = [map_bodies(stmt, visit) for stmt in block]
        for at in reversed(range(len(block))):
            producer = block[at]
            if not (isinstance(producer, Map) and _saves_an_instruction(producer) and result[at] is producer):
                continue
            later = _first_reader(producer, result, at + 1)
            is_dead = later is not None and producer.buffer.root not in liveness.live_after(block[later])
            fused = None if later is None else _fused(producer, result[later], is_dead)
            if later is not None and fused and context.may_spend(Allowance.FUSION, Space.UB):
                result[at], result[later] = None, fused
                context.explain("this is fused with the statement that uses its result", producer.span)
        return [stmt for stmt in result if stmt]

    return dataclasses.replace(kernel, body=tuple(visit(kernel.body)))


def _saves_an_instruction(stmt: Map) -> bool:
    """Whether it is a float32 multiplication, the one thing that another instruction can take in."""
    value = stmt.value
    is_plain = stmt.buffer.space is Space.UB and stmt.buffer.address is None
    return is_plain and isinstance(value, Op) and value.name == "mul" and value.dtype is FLOAT32


def _first_reader(producer: Map, block: list[Stmt | None], start: int) -> int | None:
    """Where the producer's tile is next used, if nothing has changed its sources by then."""
    sources = [element.buffer for element in own_loads(producer)]
    for at in range(start, min(start + _FURTHEST, len(block))):
        stmt = block[at]
        if stmt is None:
            continue
        if not isinstance(stmt, TileOp):
            return None
        effects = own_effects(stmt)
        if any(effect.buffer is producer.buffer.root for effect in effects):
            return at
        if any(effect.writes and share_memory(effect.buffer, source) for effect in effects for source in sources):
            return None
    return None


def _fused(producer: Map, consumer: Stmt | None, is_dead: bool) -> Map | None:
    """The consumer with the producer's value in it, if that is one term of a sum and is needed no more."""
    if not isinstance(consumer, Map) or consumer.extents != producer.extents or not operands_of(producer)[-1].exact:
        return None
    renamed = dict(zip(producer.vars, consumer.vars, strict=True))
    result, value = substitute((target_of(producer), producer.value), renamed)
    reads = [element for element in own_loads(consumer) if element.buffer.root is producer.buffer.root]
    users = [part for part in subexpressions(consumer.value) if result in part.operands]
    is_one_term = len(users) == 1 and isinstance(users[0], Op) and users[0].name == "add"
    if reads != [result] or not is_one_term or not result.variables.issuperset(consumer.vars):
        return None
    if not (is_dead or target_of(consumer) is result):
        return None
    return dataclasses.replace(consumer, value=substitute(consumer.value, {result: value}))
