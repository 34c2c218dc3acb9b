"""Faults of the passes and of the code that they emit, and what it takes to reproduce them."""

from __future__ import annotations

import linecache
import re

from tilewright.chips import Chip
from tilewright.errors import ToolchainError
from tilewright.frontend.reporting import save_reproducer
from tilewright.ir.printer import format_kernel
from tilewright.ir.stmt import Kernel
from tilewright.ir.visit import walk


def blamed(error: ToolchainError, kernel: Kernel, chip: Chip, source: str) -> ToolchainError:
    """A complaint about a line of the emitted code is no fault of the user's, and says so."""
    if not re.search(r"^kernel\.cpp:\d+:.*(error|required from here)", str(error), re.MULTILINE):
        return error
    report = save_reproducer(error, evidence(kernel, chip, source))
    return ToolchainError(f"{error}\nTilewright wrote that code, so the fault is ours, not yours. {report}")


def evidence(kernel: Kernel, chip: Chip, settings: object) -> list[str]:
    """The settings, the source and the IR. Of text that is in no file, only the lines that made statements are kept."""
    quoted: dict[str, dict[int, str]] = {}
    for span in filter(None, (kernel.span, *(stmt.span for stmt in walk(kernel.body)))):
        quoted.setdefault(span.file, {})[span.line] = f"{span.text}\n"
    sources = [
        "".join(linecache.getlines(file)[min(lines) - 1 : max(lines)] or map(lines.__getitem__, sorted(lines)))
        for file, lines in quoted.items()
    ]
    return [f"{chip.name}\n{settings}", *sources, format_kernel(kernel)]
