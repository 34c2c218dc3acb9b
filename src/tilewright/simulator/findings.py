"""Wording the core's findings in the user's terms."""

from __future__ import annotations

import re
from typing import Protocol

# The core leaves a line number, or a line number, a memory and an offset, between these two characters.
_MARK = re.compile(r"\x01(\d+)(?: (\w+) (\d+))?\x02")


class SourceNames(Protocol):
    """What the lines and on-chip bytes of emitted Ascend C were in the program that the user wrote."""

    def line(self, cpp_line: int) -> str | None:
        """The user's position and text for a line of the emitted source."""

    def buffer(self, cpp_line: int, memory: str, offset: int) -> str | None:
        """The user's name for a byte of "UB", "L1", "L0A", "L0B", "L0C", "BT" or "FB", as that line uses it."""


def word(message: str, source: str, names: SourceNames | None) -> str:
    """The message with its marks replaced by positions and buffer names."""
    lines = source.split("\n")

    def replace(mark: re.Match[str]) -> str:
        number, memory = int(mark[1]), mark[2]
        if memory:
            name = names.buffer(number, memory, int(mark[3])) if names else None
            return f"{name} ({memory} byte {mark[3]})" if name else f"{memory} byte {mark[3]}"
        if position := names.line(number) if names else None:
            return f"{position.strip()}\n      (line {number} of the Ascend C)"
        return "\n      ".join(
            [f"line {number} of the Ascend C", *(line.strip() for line in lines[number - 1 : number])]
        )

    return _MARK.sub(replace, message)
