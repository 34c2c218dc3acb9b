"""What a tuned kernel remembers of each configuration that was tried."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Trial:
    """One configuration's modelled time, or the `problem` that ruled it out."""

    config: Mapping[str, Any]
    time_us: float | None = None
    problem: str | None = None
    source: str = field(default="", repr=False)  # a digest of the Ascend C that was timed
    card_us: float | None = None  # between device events, where there is a card
