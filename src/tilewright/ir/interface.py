"""What the passes know of a tile operation: its iteration axes, and how each operand is indexed by them.

Effects, liveness, dependence, splitting and coarsening all work from this alone.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, Flag
from typing import Any, ClassVar

from tilewright.ir.algebra import TRUE
from tilewright.ir.buffer import Region
from tilewright.ir.expr import Expr
from tilewright.ir.stmt import Stmt


class Use(Flag):
    READ = 1
    WRITE = 2
    UPDATE = 3


class AxisKind(Enum):
    PARALLEL = "parallel"  # its positions are independent
    REDUCTION = "reduction"  # its positions are combined into one result
    SCAN = "scan"  # each position's result takes in the positions before it


@dataclass(frozen=True, slots=True)
class TileOperand:
    """A region that an operation touches, which it holds in its field `name`.

    `axes` is the indexing map. For each dimension of the region it has the iteration axis that runs along it, or None
    if there is no single one. `ratios` has the dimension's elements for each position, where that is not 1.
    A read happens only `when` that holds. An `exact` write leaves nothing of the region's old contents.
    """

    name: str
    region: Region
    axes: tuple[int | None, ...]
    use: Use = Use.READ
    exact: bool = False
    when: Expr = TRUE
    ratios: tuple[float, ...] = ()

    @classmethod
    def opaque(cls, name: str, region: Region, use: Use = Use.READ) -> TileOperand:
        """An operand of which any element may matter at any point."""
        return cls(name, region, (None,) * len(region.kept), use)

    def ratio(self, dimension: int) -> float:
        return self.ratios[dimension] if self.ratios else 1


@dataclass(frozen=True, slots=True)
class TileOp(Stmt):
    """Work on whole regions. A new kind defines `axis_kinds` and `operands`, and inherits the rest if it can."""

    # Whether two of them in a row, into one result, round as one with a longer reduction axis does.
    reduces_in_order: ClassVar[bool] = False

    def axis_kinds(self) -> tuple[AxisKind, ...]:
        raise TypeError(f"{type(self).__name__} does not say what its axes are")

    def operands(self) -> tuple[TileOperand, ...]:
        """The sources, then the results."""
        raise TypeError(f"{type(self).__name__} does not say what its operands are")

    def with_regions(self, regions: Iterable[Region]) -> TileOp:
        """The operation on other regions, given in the order of `operands`."""
        changed: dict[str, Any] = {}
        for operand, region in zip(self.operands(), regions, strict=True):
            is_listed = isinstance(getattr(self, operand.name), tuple)
            changed[operand.name] = (*changed.get(operand.name, ()), region) if is_listed else region
        return dataclasses.replace(self, **changed)

    def part(self, axis: int, first: Expr, extent: Callable[[Expr], Expr]) -> TileOp:
        """The operation from position `first` of a parallel axis on. `extent` makes each new extent of the old one."""

        def cut(operand: TileOperand) -> Region:
            region = operand.region
            for dimension in (at for at, own in enumerate(operand.axes) if own == axis):
                region = region.part(dimension, first, extent(region.shape[dimension]))
            return region

        return self.with_regions(map(cut, self.operands()))

    def with_new_axis(self, at: int) -> TileOp | None:
        """The operation ready for regions that have gained a parallel axis there, or None if it cannot take them."""
        return None
