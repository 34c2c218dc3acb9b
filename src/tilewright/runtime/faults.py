"""Reporting a fault of the compiler's own as one, with a file from which it can be reproduced."""

from __future__ import annotations

import linecache
import tempfile
import traceback

from tilewright import __version__
from tilewright.chips import Chip
from tilewright.errors import CompileError
from tilewright.ir.printer import format_kernel
from tilewright.ir.stmt import Kernel
from tilewright.ir.visit import walk
from tilewright.passes.context import PassConfig


def own_fault(error: Exception, kernel: Kernel, chip: Chip, config: PassConfig) -> CompileError:
    try:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix="tilewright-fault-", suffix=".txt", delete=False
        ) as file:
            file.write(_report(error, kernel, chip, config))
        hint = f"Please report it with {file.name}, which holds the kernel and its settings."
    except OSError as trouble:
        hint = f"Please report it with the kernel's source; no reproducer could be saved ({trouble})."
    summary = f"{type(error).__name__}: {error}"
    return CompileError(f"Tilewright failed on this kernel. The fault is ours, not yours: {summary}", kernel.span, hint)


def _report(error: Exception, kernel: Kernel, chip: Chip, config: PassConfig) -> str:
    sections = [f"Tilewright {__version__}, {chip.name}, {config}", "".join(traceback.format_exception(error))]
    if start := kernel.span:
        last = max((s.span.line for s in walk(kernel.body) if s.span and s.span.file == start.file), default=0)
        sections.append("".join(linecache.getlines(start.file)[start.line - 1 : last]))
    return "\n\n".join([*sections, format_kernel(kernel)])
