"""What the compiler may spend on-chip memory on, and the order in which it gives those things up.

A first attempt spends freely. When a memory overflows, that memory alone goes one step down its ladder.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from tilewright.errors import CompileError
from tilewright.ir.buffer import Buffer, Space


class Allowance(Enum):
    """Something that buys speed with memory. The value names it in `kernel.explain()`."""

    TEMPORARIES = "large temporaries"
    TABLES = "tables of positions, which are now made where they are used"
    APART = "bytes of their own for the tiles that a loop copies"
    STAGING = "tiles that only make copies faster"
    UNCUT_TILES = "whole tiles of its own, which now go in strips"
    EXTRA_VERSIONS = "double buffering that the kernel does not ask for"
    FULL_COARSENING = "half of the coarsening"
    COARSENING = "all coarsening"
    OWN_BLOCKS = "giving each Vector core blocks of its own"
    FUSION = "fusion, which keeps operands alive"
    SKEW = "overlap between the Cube and the Vector cores"
    STAGES = "the stages that the kernel asks for"
    MARGINS = "margins behind operands"
    # These change the tiles that the author declared. Each can be cut back several times, and its pass says how.
    DECLARED_STAGES = "some of the declared stages"
    WHOLE_BLOCKS = "whole blocks"
    ACCUMULATORS = "keeping every accumulator in L0C"
    ARRAYS = "keeping every array in UB"


DECLARED = (Allowance.DECLARED_STAGES, Allowance.WHOLE_BLOCKS, Allowance.ACCUMULATORS, Allowance.ARRAYS)
Item = tuple[Allowance, Space]


class _Step(NamedTuple):
    gives_up: Allowance | None  # None only makes the temporaries smaller
    scratch_kib: int = 0  # of UB, that one operation's temporaries may take; larger work goes in strips
    reserve_kib: int = 0  # of UB, that is kept back for temporaries when tiles are given extra versions


# What is given up leaves room, so the temporaries may grow again after it.
_UB_LADDER = (
    _Step(None, 64, 8),
    _Step(Allowance.APART, 64, 8),
    _Step(None, 32, 32),
    _Step(None, 16, 24),
    _Step(Allowance.UNCUT_TILES, 16, 24),
    _Step(Allowance.TABLES, 16, 24),
    _Step(Allowance.EXTRA_VERSIONS, 32),
    _Step(Allowance.STAGING, 32),
    _Step(Allowance.FULL_COARSENING, 32),
    _Step(None, 16),
    _Step(Allowance.COARSENING, 16),
    _Step(Allowance.OWN_BLOCKS, 16),
    _Step(Allowance.FUSION, 16),
    _Step(Allowance.SKEW, 16),
    _Step(None, 4),
    _Step(Allowance.STAGES, 16),
    _Step(None, 4),
    _Step(None, 1),
    *(step for _ in range(3) for step in (_Step(Allowance.WHOLE_BLOCKS, 16), _Step(None, 1))),
    *(step for _ in range(4) for step in (_Step(Allowance.ARRAYS, 16), _Step(None, 1))),
)
_CUBE_LADDER = (
    _Step(None),
    _Step(Allowance.STAGING),
    _Step(Allowance.EXTRA_VERSIONS),
    _Step(Allowance.FULL_COARSENING),
    _Step(Allowance.COARSENING),
    _Step(Allowance.SKEW),
    *[_Step(Allowance.DECLARED_STAGES)] * 2,
    *[_Step(Allowance.WHOLE_BLOCKS)] * 3,
    *[_Step(Allowance.ACCUMULATORS)] * 4,
    _Step(Allowance.MARGINS),  # last, since without them the kernel is right only where its parts turn out aligned
)


def _ladder(space: Space) -> tuple[_Step, ...]:
    return _UB_LADDER if space is Space.UB else _CUBE_LADDER


@dataclass(frozen=True, slots=True)
class Budget:
    """`steps` says how far down its ladder each memory has gone."""

    steps: Mapping[Space, int] = field(default_factory=dict)

    @property
    def scratch_bytes(self) -> int:
        return _UB_LADDER[self.steps.get(Space.UB, 0)].scratch_kib * 1024

    @property
    def reserve_bytes(self) -> int:
        return _UB_LADDER[self.steps.get(Space.UB, 0)].reserve_kib * 1024

    def allows(self, allowance: Allowance, space: Space) -> bool:
        return not self.cutbacks(allowance, space)

    def cutbacks(self, allowance: Allowance, space: Space) -> int:
        return sum(step.gives_up is allowance for step in _ladder(space)[: self.steps.get(space, 0) + 1])

    @property
    def keeps_declared_tiles(self) -> bool:
        return all(self.allows(allowance, space) for allowance in DECLARED for space in self.steps)

    def relaxed(self, space: Space, used: Collection[Item]) -> Budget | None:
        """The next budget that gives up something that was `used` in this memory, or None if nothing is left."""
        ladder = _ladder(space)
        for at in range(self.steps.get(space, 0) + 1, len(ladder)):
            if (ladder[at].gives_up or Allowance.TEMPORARIES, space) in used:
                return Budget({**self.steps, space: at})
        return None

    def differs(self, other: Budget, item: Item) -> bool:
        if item[0] is Allowance.TEMPORARIES:
            return (self.scratch_bytes, self.reserve_bytes) != (other.scratch_bytes, other.reserve_bytes)
        return self.cutbacks(*item) != other.cutbacks(*item)


class DoesNotFit(CompileError):
    """A memory overflows. Lowering may succeed if it is asked to spend less."""

    def __init__(self, space: Space, message: str, culprit: Buffer, hint: str) -> None:
        super().__init__(message, culprit.span, hint)
        self.space = space
