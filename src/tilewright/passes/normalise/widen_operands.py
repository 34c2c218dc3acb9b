"""Multiply FP8 as float16 on a Cube that lacks it. The products are the same, since float16 holds every FP8 value.

gemm(a, b, acc)   ->   copy(a, a_float16); copy(b, b_float16); gemm(a_float16, b_float16, acc)
"""

from __future__ import annotations

import dataclasses

from tilewright.ir.buffer import Space
from tilewright.ir.dtypes import FLOAT16, FP8
from tilewright.ir.stmt import Block, Kernel, Stmt
from tilewright.ir.tile_ops import Copy, Gemm
from tilewright.ir.tiles import scratch_like
from tilewright.ir.visit import rewrite
from tilewright.passes.context import Context
from tilewright.target.cube import cube_unit


def widen_operands(kernel: Kernel, context: Context) -> Kernel:
    def widened(gemm: Stmt) -> Block | None:
        if not isinstance(gemm, Gemm) or gemm.scales:
            return None
        types = gemm.a.buffer.dtype, gemm.b.buffer.dtype
        if types in cube_unit(context.chip).operands or not set(types) <= set(FP8):
            return None
        context.explain(f"{context.chip.name} cannot multiply FP8, so the operands are widened to float16.", gemm.span)
        a, b = (scratch_like(operand, Space.SHARED, FLOAT16, gemm.span) for operand in (gemm.a, gemm.b))
        return Copy(a, gemm.a, span=gemm.span), Copy(b, gemm.b, span=gemm.span), dataclasses.replace(gemm, a=a, b=b)

    return dataclasses.replace(kernel, body=rewrite(kernel.body, widened))
