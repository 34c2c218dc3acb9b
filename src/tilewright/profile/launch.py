"""The `Profile` of one launch."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from tilewright.profile import reports
from tilewright.profile.advice import bottleneck
from tilewright.profile.summary import summary
from tilewright.profile.timing import LaunchTiming

# The instructions and waits of the first block's cores that a timeline holds one by one.
TRACE_EVENTS = 40_000


class Work(NamedTuple):
    """What a launch does for a model: the module's path, and the Cube operations and bytes that no kernel can avoid."""

    module: str
    operations: int
    size_bytes: int


class Profile(LaunchTiming):
    """One launch's modelled time. Print it for a summary, or `save` a report. Shares are of `time_us`.

    `result` is what the kernel returned, if it ran with data.
    """

    result: Any = None
    work: Work | None = None  # if it is a part of a compiled model

    def __repr__(self) -> str:
        return f"<Profile of {self.name} on {self.chip.name}: {self.time_us:.2f} us, modelled>"

    def __str__(self) -> str:
        return summary(self)

    @property
    def bottleneck(self) -> str:
        """One sentence on what limits the kernel, where, and what to try."""
        return bottleneck(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a report: a page that stands alone if `path` ends in .html, or a Chrome trace for Perfetto in .json."""
        reports.save([self], path)
