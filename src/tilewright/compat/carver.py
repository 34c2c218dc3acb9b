"""TileLang's tile recommender."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import SimpleNamespace

from tilewright.chips import Chip, get_chip
from tilewright.tune import matmul_tilings


@dataclass(frozen=True)
class Ascend:
    chip: Chip = field(default_factory=get_chip)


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
        return [SimpleNamespace(block=[m, n], rstep=[k]) for m, n, k in (dividing or tiles)[:topk]]
