"""What every pass is given beside the kernel: the chip, the user's switches, a budget, and a place for its remarks."""

from __future__ import annotations

from dataclasses import dataclass, field

from tilewright.chips import Chip
from tilewright.errors import Span
from tilewright.ir.buffer import Space
from tilewright.passes.budgets import Allowance, Budget, Item
from tilewright.passes.config import PassConfig
from tilewright.target.memories import capacity

# How often a pass may try something out on the whole kernel. Without a limit, its time would grow quadratically.
MAX_TRIALS = 16
_UB_MARGIN_BYTES = 8 * 1024


@dataclass(frozen=True, slots=True)
class Remark:
    message: str
    span: Span | None = None


@dataclass(slots=True)
class Context:
    """One run of one pass. What it asks of the budget is noted, so that it is run again if the answer changes."""

    chip: Chip
    config: PassConfig = field(default_factory=PassConfig)
    budget: Budget = field(default_factory=Budget)
    used: set[Item] = field(default_factory=set)
    exhausted: set[Allowance] = field(default_factory=set)  # cutting these back further would change nothing
    warnings: list[Remark] = field(default_factory=list)
    decisions: list[Remark] = field(default_factory=list)  # what was done or declined, and why

    def may_spend(self, allowance: Allowance, space: Space) -> bool:
        """Ask only when there is something to spend memory on."""
        self.used.add((allowance, space))
        return self.budget.allows(allowance, space)

    def cutbacks(self, allowance: Allowance, space: Space) -> int:
        """How many times an allowance has been cut back."""
        self.used.add((allowance, space))
        return self.budget.cutbacks(allowance, space)

    @property
    def scratch_bytes(self) -> int:
        """The UB that the temporaries of one operation may take. Larger work goes in strips."""
        self.used.add((Allowance.TEMPORARIES, Space.UB))
        return self.budget.scratch_bytes

    @property
    def reserve_bytes(self) -> int:
        """The UB that is kept back for temporaries when tiles are given extra versions."""
        self.used.add((Allowance.TEMPORARIES, Space.UB))
        return self.budget.reserve_bytes

    def room_to_grow(self, space: Space, vector_cores: int) -> int:
        """The bytes of a memory that a block's coarsened tiles may take, if so many Vector cores share them."""
        room = capacity(self.chip, space)
        if space is Space.UB:
            room = (room - _UB_MARGIN_BYTES - self.scratch_bytes // 2) * vector_cores
        if not self.may_spend(Allowance.COARSENING, space):
            return 0
        return room if self.may_spend(Allowance.FULL_COARSENING, space) else room // 2

    def warn(self, message: str, span: Span | None) -> None:
        self.warnings.append(Remark(message, span))

    def explain(self, message: str, span: Span | None) -> None:
        self.decisions.append(Remark(message, span))
