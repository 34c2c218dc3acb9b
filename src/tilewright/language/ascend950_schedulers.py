"""The 950 dialect's tile schedulers, which hand the tiles of a product to persistent blocks.

Each tile goes to exactly one block, in bands of `group_m` rows. `xor_n` and `snake`, which reorder a band, are hints.
"""

from __future__ import annotations

from typing import Any

import tilewright.language as T
from tilewright.frontend.scalars import Scalar, to_index
from tilewright.language.objects import BaseTileScheduler
from tilewright.language.structure import banded

__all__ = [
    "AscendBatchedTileScheduler",
    "AscendKGroupedTileScheduler",
    "AscendMGroupedTileScheduler",
    "AscendTileScheduler",
]
_SCALE_PAIR = 64  # the elements along K that two block scales cover


class AscendTileScheduler(BaseTileScheduler):
    """Gives a block every `num_cores`-th tile of one product."""

    def __init__(
        self,
        *,
        block_m: Any,
        block_n: Any,
        num_cores: Any,
        shape_m: Any,
        shape_n: Any,
        group_m: int = 4,
        xor_n: bool = True,
        snake: bool = True,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(stateful)
        self._tile, self._size, self._cores, self._band = (block_m, block_n), (shape_m, shape_n), num_cores, group_m
        self._rows, self._columns = T.ceildiv(shape_m, block_m), T.ceildiv(shape_n, block_n)
        self._total_tiles = self._per_product = self._rows * self._columns

    def coord(self, block_idx: Any) -> tuple[Scalar, Scalar]:
        """The row and the column of a tile."""
        return self._place(block_idx, self._rows)

    def _place(self, tile: Any, rows: Any) -> tuple[Scalar, Scalar]:
        _, column, row = banded(*map(to_index, (tile, self._columns, rows, self._band)))
        return Scalar(row), Scalar(column)

    def _go_to(self, row: Any, column: Any) -> None:
        self._m_idx.assign(row)
        self._n_idx.assign(column)

    def update_current_idx(self, linear_idx: Any) -> None:
        self._go_to(*self.coord(linear_idx % self._per_product))

    def next_block(self) -> None:
        self.next_tile(self._cores)

    def get_actual_m(self, m_block_idx: Any) -> Any:
        return T.min(self._size[0] - m_block_idx * self._tile[0], self._tile[0])

    def get_actual_n(self, n_block_idx: Any) -> Any:
        return T.min(self._size[1] - n_block_idx * self._tile[1], self._tile[1])

    def tile(self) -> tuple[Any, Any, Any, Any]:
        """The first row and column of the current tile, and how many of each lie inside the product."""
        row, column = self.m_idx, self.n_idx
        return row * self._tile[0], column * self._tile[1], self.get_actual_m(row), self.get_actual_n(column)


class AscendBatchedTileScheduler(AscendTileScheduler):
    """The same for `num_groups` products of one size."""

    def __init__(self, *, num_groups: Any, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._total_tiles = self._per_product * num_groups

    def batch(self) -> Any:
        return self.linear_idx // self._per_product

    get_batch_idx = batch


class _GroupedScheduler(AscendTileScheduler):
    """`grouped_layout` holds each group's end. The next group begins at the following multiple of `alignment`."""

    def __init__(self, *, grouped_layout: Any, num_groups: Any, alignment: int = 256, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._ends, self._groups, self._alignment = grouped_layout, num_groups, alignment
        if keywords.get("stateful", True):
            self._group, self._begin, self._length, self._passed = (T.alloc_var("int32") for _ in range(4))

    def _tiles_in_group(self) -> Any:
        return T.if_then_else(self._length[0] > 0, self._per_product, 0)

    def init(self, linear_init: Any) -> None:
        for variable in (self._group, self._begin, self._passed):
            variable.assign(0)
        self._length.assign(self._ends[0])
        super().init(linear_init)

    @T.macro
    def _within_group(self, tile: Any) -> Any:
        """Moves on to the group that holds a tile, and gives the tile's number there."""
        while self.valid() and tile >= self._passed[0] + self._tiles_in_group():
            self._passed[0] += self._tiles_in_group()
            self._begin[0] = T.ceildiv(self._ends[self._group[0]], self._alignment) * self._alignment
            self._group[0] += 1
            self._length[0] = T.max(self._ends[self._group[0]] - self._begin[0], 0)
        return tile - self._passed[0]

    def valid(self) -> Scalar:
        return self._group[0] < self._groups

    def get_group_idx(self) -> Any:
        return self._group[0]


class AscendMGroupedTileScheduler(_GroupedScheduler):
    """For groups of rows. Every tile is whole, so the rows up to the next group must exist."""

    def _group_rows(self) -> Any:
        return T.ceildiv(self._length[0], self._tile[0])

    def _tiles_in_group(self) -> Any:
        return self._group_rows() * self._columns

    def update_current_idx(self, linear_idx: Any) -> None:
        row, column = self._place(self._within_group(linear_idx), self._group_rows())
        self._go_to(self._begin[0] // self._tile[0] + row, column)

    def get_actual_m(self, m_block_idx: Any) -> Any:
        return self._tile[0]

    def group(self) -> Any:
        return self.get_group_idx()


class AscendKGroupedTileScheduler(_GroupedScheduler):
    """For groups along K, each of which gives a whole product. An empty group has no tiles."""

    def __init__(self, *, shape_k: Any, **keywords: Any) -> None:
        super().__init__(**keywords)

    def update_current_idx(self, linear_idx: Any) -> None:
        self._go_to(*self.coord(self._within_group(linear_idx)))

    def get_k_idx_base(self) -> Any:
        return self._begin[0]

    def get_shape_k(self) -> Any:
        return self._length[0]

    def get_sf_idx_base(self) -> Any:
        return self._begin[0] // _SCALE_PAIR

    def group(self) -> tuple[Any, Any, Any, Any]:
        """The group's number, its start and length along K, and its first pair of block scales."""
        return self.get_group_idx(), self.get_k_idx_base(), self.get_shape_k(), self.get_sf_idx_base()
