"""Divide rows by multiplying with a reciprocal, where that can change no more than the last bit of what is stored.

    x[i, j] = x[i, j] / total[i]      ->      x[i, j] = x[i, j] * (1 / total[i])
    copy(Y_float16, x)                        copy(Y_float16, x)

That takes a third of the time, but the float32 result can be a unit off in its last place, and the reciprocal of a
subnormal number overflows. So it needs two proofs: the quotient is only scaled and then stored in 16 bits, and the
divisor is never subnormal. `"tilewright.fast_math"` waives both.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

from tilewright.analysis.liveness import Liveness
from tilewright.analysis.magnitudes import Magnitudes
from tilewright.ir.buffer import Buffer, Space
from tilewright.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32
from tilewright.ir.effects import effects_in, own_effects, written_in
from tilewright.ir.expr import Const, Expr, Op
from tilewright.ir.stmt import Block, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Map
from tilewright.ir.visit import bodies, map_bodies, subexpressions, substitute, viewed_in
from tilewright.passes.context import Context
from tilewright.target.vector import LARGE, vector_unit

_HALVES = (FLOAT16, BFLOAT16)


def use_reciprocals(kernel: Kernel, context: Context) -> Kernel:
    if not (context.config.reschedule or context.config.fast_math):
        return kernel
    liveness = Liveness(kernel)
    hidden = viewed_in(kernel.body) | liveness.aliased()
    read = {effect.buffer for effect in effects_in(kernel.body) if not effect.writes}

    def visit(block: Block, outer: Magnitudes) -> Iterator[Stmt]:
        known = outer.copy()
        for at, stmt in enumerate(block):
            if bodies(stmt):
                known.forget(written_in((stmt,)))
                yield map_bodies(stmt, lambda body: visit(body, known))
                continue
            quotients = _row_quotients(stmt)
            if quotients and not context.config.fast_math:
                assert isinstance(stmt, Map)
                harmless = _ends_in_16_bits(stmt, block[at + 1 :], liveness, hidden, read)
                scaled = _factors(stmt.value) if harmless else []
                quotients = [each for each in quotients if each in scaled and known.is_normal(each.args[1])]
            if quotients:
                context.explain("This division is done as a multiplication by the reciprocal.", stmt.span)
            yield substitute(stmt, {quotient: _as_product(quotient, context) for quotient in quotients})
            known.note(stmt, hidden)

    return dataclasses.replace(kernel, body=tuple(visit(kernel.body, Magnitudes())))


def _row_quotients(stmt: Stmt) -> list[Op]:
    """The float32 divisions of a large Map whose divisor is the same all along a row."""
    if not isinstance(stmt, Map) or math.prod(extent.hi for extent in stmt.extents) < LARGE:
        return []
    along = stmt.indices[-1].variables.intersection(stmt.vars)
    divisions = (part for part in subexpressions(stmt.value) if isinstance(part, Op) and part.name == "div")
    return [
        part
        for part in divisions
        if part.dtype is FLOAT32 and along & part.args[0].variables and not along & part.args[1].variables
    ]


def _as_product(quotient: Op, context: Context) -> Expr:
    top, bottom = quotient.args
    if isinstance(bottom, Const):
        return top * (1 / bottom.value) if 2**-126 <= abs(bottom.value) <= 2**126 else quotient
    # The reciprocal of a huge number is subnormal, which some chips' Div gives as zero.
    return top * (4 / bottom * 0.25 if vector_unit(context.chip).flushes_subnormals else 1 / bottom)


def _factors(value: Expr) -> list[Expr]:
    """The float32 parts that a value is a product of, before any rounding to 16 bits. Each occurs nowhere else."""
    if isinstance(value, Op) and value.name in ("cast", "cast_rint") and value.dtype in _HALVES:
        value = value.args[0]
    factors, pending = [], [value]
    for part in pending:
        if isinstance(part, Op) and part.name == "mul" and part.dtype is FLOAT32:
            pending += part.args
        else:
            factors.append(part)
    inner = {inside for factor in factors for inside in subexpressions(factor)[:-1]}
    return [factor for factor in factors if factor not in inner]


def _ends_in_16_bits(stmt: Map, rest: Block, liveness: Liveness, hidden: set[Buffer], read: set[Buffer]) -> bool:
    """Whether the statements that follow do nothing with a Map's result but scale it and store it as a 16-bit float."""
    carriers = {stmt.buffer}
    last: Stmt = stmt
    for later in rest:
        carriers = {tile for tile in carriers if tile in liveness.live_after(last)}
        last = later
        sources = [effect.buffer for effect in effects_in((later,)) if not effect.writes and effect.buffer in carriers]
        if not sources:
            continue
        if carriers & hidden or not _passes_on(later, carriers):
            return False
        target = own_effects(later)[-1].buffer
        if target.space is not Space.GM:
            carriers.add(target)
        elif target.dtype not in _HALVES or target in read:
            return False
    return not any(tile in hidden or tile in liveness.live_after(last) for tile in carriers)


def _passes_on(stmt: Stmt, carriers: set[Buffer]) -> bool:
    """Whether a statement only moves the values in these tiles, or multiplies them while they are still float32."""
    if isinstance(stmt, Copy):
        return stmt.scale is None and not stmt.combine and stmt.dst.buffer.dtype in (FLOAT32, *_HALVES)
    if not isinstance(stmt, Map):
        return False
    carried = {element for element in stmt.value.loads if element.buffer in carriers}
    return all(element.dtype is FLOAT32 for element in carried) and carried <= set(_factors(stmt.value))
