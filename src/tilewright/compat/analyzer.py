"""`tilelang.tools.Analyzer`: the work that a kernel's text asks for, counted without compiling it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.compat.carver import Ascend
from tilewright.frontend.function import PrimFunc
from tilewright.ir import stmt
from tilewright.ir.algebra import as_int, product
from tilewright.ir.buffer import Space
from tilewright.ir.expr import Expr
from tilewright.ir.tile_ops import Copy, Gemm
from tilewright.ir.visit import bodies

_CUBE_OPERATIONS = 2 * 16**3  # of one core in a cycle, on 16-bit operands


@dataclass(frozen=True)
class AnalysisResult:
    """`estimated_time` is the seconds that those totals take at the chip's peak rates, the two `expected_` figures."""

    total_flops: int
    total_global_bytes: int
    estimated_time: float
    expected_tflops: float
    expected_bandwidth_GBps: float


class Analyzer:
    @staticmethod
    def analysis(fn: PrimFunc, device: Ascend) -> AnalysisResult:
        """Counts the operations of each `T.gemm`, and the bytes of each `T.copy` from or to a tensor."""
        flops = moved = 0
        for each, times in _with_counts(fn.kernel.body, product(fn.kernel.grid)):
            if isinstance(each, Gemm):
                flops += _constant(times * product(each.c.shape) * each.a.shape[0 if each.transpose_a else 1] * 2)
            elif isinstance(each, Copy):
                for tensor, other in ((each.src, each.dst), (each.dst, each.src)):
                    if tensor.buffer.space is Space.GM:
                        moved += tensor.buffer.dtype.size_bytes(_constant(times * int(product(other.shape).hi)))
        chip = device.chip
        cycles = chip.cube_cores * chip.clock_mhz * 1e6
        peak, bandwidth = _CUBE_OPERATIONS * cycles, chip.hbm_rate * cycles
        return AnalysisResult(flops, moved, max(flops / peak, moved / bandwidth), peak / 1e12, bandwidth / 1e9)


def _with_counts(block: stmt.Block, times: Expr) -> Iterator[tuple[stmt.Stmt, Expr]]:
    """Each statement and how often it runs. Both arms of a branch count."""
    for each in block:
        yield each, times
        for body in bodies(each):
            yield from _with_counts(body, times * each.iterations if isinstance(each, stmt.For) else times)


def _constant(count: Expr) -> int:
    if (value := as_int(count)) is None:
        raise ValueError(f"the Analyzer needs constant sizes and loop bounds, but a count is {count}; use estimate()")
    return value
