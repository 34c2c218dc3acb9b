"""The errors and warnings that users see, and the source positions that they point to."""

from __future__ import annotations

import unicodedata
import warnings
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Span:
    """Part of one line of a user's file. Columns count characters of `text`."""

    file: str
    line: int
    text: str = ""
    start: int = 0
    end: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def underlined(self) -> str:
        """The position, then the line with carets under the part meant."""
        code = self.text.strip()
        if not code:
            return f"  at {self}"
        indent = len(self.text) - len(self.text.lstrip())
        start = max(self.start - indent, 0)
        end = self.end - indent if self.end > self.start else len(code)
        return f"  at {self}\n    {code}\n    {' ' * _width(code[:start])}{'^' * max(_width(code[start:end]), 1)}"


def _width(text: str) -> int:
    """Terminal columns, of which a Chinese character takes two."""
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


class CompileError(ValueError):
    """Something is wrong with a kernel: the cause, the user's line, and a way out where there is one."""

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.hint = hint

    def __str__(self) -> str:
        parts = [self.message, self.span.underlined() if self.span else None, self.hint]
        return "\n".join(part for part in parts if part)


class KernelError(RuntimeError):
    """The simulator caught a fault in a running kernel.

    `kind` is "race", "deadlock", "out-of-bounds", "uninitialized" or "illegal-instruction".
    """

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class ToolchainError(RuntimeError):
    """The C++ compiler is missing, or it failed."""


class KernelWarning(UserWarning):
    """A kernel is legal, but likely slower than, or different from, what its author meant."""


def warn(message: str, span: Span | None = None) -> None:
    """Issue a `KernelWarning` that points to the user's line."""
    if span is None:
        warnings.warn(message, KernelWarning, stacklevel=2)
    else:
        warnings.warn_explicit(message, KernelWarning, span.file, span.line)
