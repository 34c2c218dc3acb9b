"""Which releases of CANN, the vendor's toolkit, can build what."""

from __future__ import annotations

from typing import NamedTuple


class Release(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


OLDEST_FOR_ARCH = {2201: Release(8, 5), 3510: Release(9, 0)}
NEWEST_CHECKED = Release(9, 1)

FIRST_WITH_SCHEDULE_MODE = Release(9, 1)
FIRST_WITH_GRAPH_ENGINE_OPERATORS = Release(9, 1)
