"""TileLang's tile recommender."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import tilewright.language as T
from tilewright.chips import Chip, get_chip
from tilewright.frontend.function import PrimFunc
from tilewright.tune import matmul_tilings


@dataclass(frozen=True)
class Ascend:
    chip: Chip = field(default_factory=get_chip)


def in_place_of_gpu(target: Any = None) -> Ascend:
    """What a script gets when it asks for its GPU's description."""
    return Ascend()


class NoRasterization:
    """The plan of every hint, since the compiler orders blocks itself."""


@dataclass
class MatmulTemplate:
    """Recommends matmul tiles that fit the chip."""

    M: int
    N: int
    K: int
    trans_A: bool = False
    trans_B: bool = False
    in_dtype: str = "float16"
    out_dtype: str = "float16"
    accum_dtype: str = "float32"
    arch: Ascend = field(default_factory=Ascend)

    def with_arch(self, arch: Ascend) -> MatmulTemplate:
        self.arch = arch
        return self

    def recommend_hints(self, topk: int = 10) -> list[SimpleNamespace]:
        """The most promising tiles; only those that divide the problem if any do, as TileLang's kernels assume."""
        sizes = (self.M, self.N, self.K)
        tiles = [tuple(tile.values()) for tile in matmul_tilings(*sizes, self.in_dtype, self.arch.chip, limit=1000)]
        dividing = [tile for tile in tiles if all(size % side == 0 for size, side in zip(sizes, tile, strict=True))]
        return [_hint(*tile) for tile in (dividing or tiles)[:topk]]

    def equivalent_function(self) -> PrimFunc:
        """The matmul as a kernel, in the first of the recommended tiles."""
        best = self.recommend_hints(1)[0]
        (m, n), (k,) = best.block, best.rstep
        a_order, b_order = (-1 if self.trans_A else 1), (-1 if self.trans_B else 1)

        @T.prim_func
        def matmul(
            A: T.Tensor((self.M, self.K)[::a_order], self.in_dtype),  # type: ignore[valid-type]
            B: T.Tensor((self.K, self.N)[::b_order], self.in_dtype),  # type: ignore[valid-type]
            C: T.Tensor((self.M, self.N), self.out_dtype),  # type: ignore[valid-type]
        ) -> None:
            with T.Kernel(T.ceildiv(self.M, m), T.ceildiv(self.N, n)) as (row, column):
                a = T.alloc_shared((m, k)[::a_order], self.in_dtype)
                b = T.alloc_shared((k, n)[::b_order], self.in_dtype)
                c = T.alloc_fragment((m, n), self.accum_dtype)
                T.clear(c)
                for step in T.Pipelined(T.ceildiv(self.K, k), num_stages=2):
                    T.copy(A[(row * m, step * k)[::a_order]], a)
                    T.copy(B[(step * k, column * n)[::b_order]], b)
                    T.gemm(a, b, c, self.trans_A, self.trans_B)
                T.copy(c, C[row * m, column * n])

        return matmul


def _hint(m: int, n: int, k: int) -> SimpleNamespace:
    """Scripts work `threads` out from `warp`, which here gives four warps."""
    plan = {"warp": [m // 2, n // 2], "pipeline_stage": 2, "rasterization_plan": NoRasterization}
    return SimpleNamespace(block=[m, n], rstep=[k], **plan)
