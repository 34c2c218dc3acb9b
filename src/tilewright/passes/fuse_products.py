"""Joins a multiplication of a tile with the addition that follows it, so that one fused instruction does both.

out[i, j] *= decay[i]
copy(handoff, part)             becomes     copy(handoff, part)
out[i, j] += part[i, j]                     out[i, j] = out[i, j] * decay[i] + part[i, j]
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.buffer import Space
from tilewright.ir.dtypes import FLOAT32
from tilewright.ir.effects import own_effects
from tilewright.ir.expr import Expr, Load, Op
from tilewright.ir.stmt import Block, Copy, Gemm, Kernel, Map, Reduce, Stmt
from tilewright.ir.visit import map_bodies, substitute
from tilewright.passes.boxes import share_memory, target_of
from tilewright.passes.context import Context
from tilewright.passes.freedom import may_rearrange


def fuse_products(kernel: Kernel, context: Context) -> Kernel:
    if context.thrift >= 2:  # a product that waits for its sum keeps its operands alive meanwhile
        return kernel
    if not may_rearrange(kernel, context):
        return kernel

    def visit(block: Block) -> list[Stmt]:
        result = [map_bodies(stmt, visit) for stmt in block]
        for at in reversed(range(len(result))):
            product = result[at]
            if (
                isinstance(product, Map)
                and _is_simple(product, "mul")
                and (found := _sum_after(product, result[at + 1 :]))
            ):
                result[at + 1 + found[0]] = found[1]
                del result[at]
                context.explain("this product is fused with the sum that follows it", product.span)
        return result

    return dataclasses.replace(kernel, body=tuple(visit(kernel.body)))


def _is_simple(stmt: Map, name: str) -> bool:
    """Whether the Map updates its tile in place by one operation, whose other operand needs no computing."""
    value, target = stmt.value, target_of(stmt)
    if not (isinstance(value, Op) and value.name == name and value.dtype is FLOAT32 and stmt.buffer.space is Space.UB):
        return False
    others = [arg for arg in value.args if arg is not target]
    return len(others) == 1 and _is_apart(others[0], stmt)


def _is_apart(operand: Expr, stmt: Map) -> bool:
    ready = isinstance(operand, Load) or operand.variables.isdisjoint(stmt.vars)
    return ready and not any(share_memory(element.buffer, stmt.buffer) for element in operand.loads)


def _sum_after(product: Map, rest: list[Stmt]) -> tuple[int, Map] | None:
    """Where the product is next used, and that statement with the product inside it, if it is such a sum."""
    read = [element.buffer for element in product.value.loads]
    for at, stmt in enumerate(rest):
        if not isinstance(stmt, (Map, Copy, Gemm, Reduce)):
            return None
        if isinstance(stmt, Map) and stmt.extents == product.extents and _is_simple(stmt, "add"):
            target, value = substitute(
                (target_of(product), product.value), dict(zip(product.vars, stmt.vars, strict=True))
            )
            if target is target_of(stmt):
                (addend,) = (arg for arg in stmt.value.operands if arg is not target)
                return at, dataclasses.replace(stmt, value=value + addend)
        for effect in own_effects(stmt):
            if any(share_memory(effect.buffer, buffer) for buffer in (read if effect.writes else [product.buffer])):
                return None
    return None
