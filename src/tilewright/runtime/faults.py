"""What it takes to reproduce a fault of the passes."""

from __future__ import annotations

import linecache

from tilewright.chips import Chip
from tilewright.ir.printer import format_kernel
from tilewright.ir.stmt import Kernel
from tilewright.ir.visit import walk
from tilewright.passes.context import PassConfig


def evidence(kernel: Kernel, chip: Chip, config: PassConfig) -> list[str]:
    """The settings, the source and the IR. Of text that is in no file, only the lines that made statements are kept."""
    quoted: dict[str, dict[int, str]] = {}
    for span in filter(None, (kernel.span, *(stmt.span for stmt in walk(kernel.body)))):
        quoted.setdefault(span.file, {})[span.line] = f"{span.text}\n"
    sources = [
        "".join(linecache.getlines(file)[min(lines) - 1 : max(lines)] or map(lines.__getitem__, sorted(lines)))
        for file, lines in quoted.items()
    ]
    return [f"{chip.name}, {config}", *sources, format_kernel(kernel)]
