"""One block's matmul, for use inside any kernel."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import tilewright.language as T
from tilewright.ir.buffer import SPARSE_DEPTH, SPARSE_INDEX_BYTES
from tilewright.templates.blocks import GlobalView, Staging, transfer_pipeline
from tilewright.templates.policies import DatatypePolicy, MatMulPolicy

Operand = GlobalView | Staging


@dataclass(frozen=True)
class BlockMatmul:
    """Multiplies `policy.m` rows by `policy.n` columns. An operand is a `GlobalView`, or a `Staging` on chip."""

    policy: MatMulPolicy = field(default_factory=MatMulPolicy)
    datatype: DatatypePolicy = field(default_factory=DatatypePolicy)

    @T.macro
    def accumulator(self) -> Any:
        acc = T.alloc_fragment((self.policy.m, self.policy.n), self.datatype.accumulator)
        return acc

    def multiply(
        self, acc: Any, a: Operand, b: Operand, depth: Any = None, *, bias: Any = None, index: GlobalView | None = None
    ) -> None:
        """`acc += a @ b` over `depth` along K, by default one tile's. With the row `bias`, `acc` starts from that.

        For a sparse policy, `b` views the packed values and `index` their index, from this block's first column.
        """
        if depth is None:
            self._step(acc, a, b, 0, bias, index)
        else:
            steps = T.ceildiv(depth, self.policy.k)
            transfer_pipeline(steps, self.policy.stages, lambda step: self._step(acc, a, b, step, bias, index))

    @T.macro
    def _step(self, acc: Any, a: Operand, b: Operand, step: Any, bias: Any, index: GlobalView | None) -> None:
        m, n, k = self.policy.m, self.policy.n, self.policy.k
        starts = step == 0 if bias is not None else False
        left = a.part(1, step * k, k) if isinstance(a, Staging) else Staging.of(a.shifted(0, step * k), m, k)
        if index is not None and isinstance(b, GlobalView):
            values = Staging.of(b.shifted(step * k // 2, 0), k // 2, n)
            where = Staging.of(index.shifted(step * k // SPARSE_DEPTH, 0), k // SPARSE_DEPTH, n * SPARSE_INDEX_BYTES)
            T.gemm_sp(left.tile, values.tile, where.tile, acc, init=starts, bias=bias)
        else:
            right = b.part(0, step * k, k) if isinstance(b, Staging) else Staging.of(b.shifted(step * k, 0), k, n)
            self._in_l0_steps(acc, left, right, starts, bias)

    @T.macro
    def _in_l0_steps(self, acc: Any, left: Staging, right: Staging, starts: Any, bias: Any) -> None:
        k, depth = self.policy.k, self.policy.l0_k or self.policy.k
        if depth == k:
            T.gemm(left.tile, right.tile, acc, left.transposed, right.transposed, init=starts, bias=bias)
        else:
            for at in _positions(k // depth) if self.policy.unroll else T.serial(k // depth):
                x, y = left.part(1, at * depth, depth), right.part(0, at * depth, depth)
                T.gemm(x.tile, y.tile, acc, x.transposed, y.transposed, init=starts and at == 0, bias=bias)


def _positions(count: int) -> list[int]:
    """A list, because the front end unrolls a loop over a list and keeps one over a `range`."""
    return list(range(count))
