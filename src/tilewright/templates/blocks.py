"""The pieces that templates are built from. Each is used inside a kernel, and expands to plain tile operations."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import tilewright.language as T


@dataclass(frozen=True, eq=False)
class GlobalView:
    """A matrix within a tensor in global memory.

    `leading` indexes the tensor's earlier axes. Element (row, column) is `strides` times that from `origin`, and with
    `transposed` the tensor holds the matrix column by column. Tiles are loaded as the tensor holds them.
    """

    tensor: Any
    leading: tuple[Any, ...] = ()
    origin: tuple[Any, Any] = (0, 0)
    transposed: bool = False
    strides: tuple[int, int] = (1, 1)

    def shifted(self, row: Any, column: Any) -> GlobalView:
        """The view that starts at that element of this one."""
        origin = (self.origin[0] + row * self.strides[0], self.origin[1] + column * self.strides[1])
        return dataclasses.replace(self, origin=origin)

    def stored(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        """A row and a column, or a height and a width, in the tensor's own order."""
        return (pair[1], pair[0]) if self.transposed else pair

    def box(self, rows: Any, columns: Any) -> Any:
        """The tensor's region that holds the view's first rows and columns."""
        sides = zip(self.origin, (rows, columns), self.strides, strict=True)
        down, across = (slice(start, start + count * step, step) for start, count, step in sides)
        return self.tensor[(*self.leading, *self.stored((down, across)))]


@dataclass(frozen=True, eq=False)
class Staging:
    """An operand on chip: a tile, and whether it holds the operand transposed."""

    tile: Any
    transposed: bool = False

    @staticmethod
    def of(view: GlobalView, rows: int, columns: Any) -> Staging:
        """The first rows and columns of a view, loaded into a new tile. What lies beyond the tensor is zero."""
        return Staging(_loaded(view, rows, columns), view.transposed)

    def part(self, dimension: int, start: Any, size: int) -> Staging:
        """Some of the operand's rows (0) or columns (1)."""
        cut = (slice(start, start + size), slice(None))
        return Staging(self.tile[cut[:: -1 if dimension != self.transposed else 1]], self.transposed)


@T.macro
def _loaded(view: GlobalView, rows: int, columns: int) -> Any:
    staged = T.alloc_shared(view.stored((rows, columns)), view.tensor.dtype)
    T.copy(view.box(rows, columns), staged)
    return staged


@T.macro
def working_tile(rows: int, columns: int, dtype: Any = "float32") -> Any:
    """A tile for element-wise work. The compiler shares its rows between the Vector cores."""
    work = T.alloc_fragment((rows, columns), dtype)
    return work


@T.macro
def transfer_pipeline(steps: Any, stages: int, body: Any) -> None:
    """Calls `body(step)` for each step, with the loads of `stages - 1` steps running ahead of the work on them."""
    for step in T.Pipelined(steps, num_stages=stages):
        body(step)
