"""The errors and warnings that users see, and the source positions that they point to."""

from __future__ import annotations

import contextlib
import difflib
import sys
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

# What may stand between a line of the user's and a warning about it.
_GO_BETWEENS = ("tilewright", "torch", "contextlib", "functools")


@dataclass(frozen=True, slots=True)
class Span:
    """Part of one line of a user's file. Columns count characters of `text`."""

    file: str
    line: int
    text: str = ""
    start: int = 0
    end: int = 0

    @classmethod
    def of_bytes(cls, file: str, line: int, text: str, start: int, end: int) -> Span:
        """From columns as Python counts them, in bytes of UTF-8."""
        if not text.isascii():
            start, end = (len(text.encode()[:column].decode(errors="ignore")) for column in (start, end))
        return cls(file, line, text, start, end)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def underlined(self, role: str = "at") -> str:
        """The position, then the line with carets under the part meant."""
        code = self.text.strip().replace("\t", " ")
        if not code:
            return f"  {role} {self}"
        indent = len(self.text) - len(self.text.lstrip())
        start = max(self.start - indent, 0)
        end = self.end - indent if self.end > self.start else len(code)
        carets = " " * _width(code[:start]) + "^" * max(_width(code[start:end]), 1)
        return f"  {role} {self}\n    {code}\n    {carets}"


def _width(text: str) -> int:
    """Terminal columns, of which a Chinese character takes two and a combining accent none."""
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text if not unicodedata.combining(char))


def did_you_mean(word: str, known: Iterable[str], quote: str = "`", likeness: float = 0.6) -> str:
    """A question, and a space after it, if one of the known words is close to this one."""
    spellings = {each.lower(): each for each in sorted(known) if each != word}
    near = difflib.get_close_matches(word.lower(), spellings, n=1, cutoff=likeness)
    return f"Did you mean {quote}{spellings[near[0]]}{quote}? " if near else ""


class CompileError(ValueError):
    """Something is wrong with a kernel: the cause, the user's line, and a way out where there is one.

    If that line is in a macro, `callers` has the calls that led to it, innermost first.
    """

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.hint = hint
        self.callers: list[Span] = []

    def __str__(self) -> str:
        callers = (span.underlined("called from") for span in self.callers)
        parts = [self.message, self.span.underlined() if self.span else None, *callers, self.hint]
        return "\n".join(part for part in parts if part)


@contextlib.contextmanager
def hinting(hint: str) -> Iterator[None]:
    """The way out for a refusal that has none of its own."""
    try:
        yield
    except CompileError as error:
        error.hint = error.hint or hint
        raise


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
    """Issue a `KernelWarning` that points to the user's line: the span, or else their innermost call."""
    if span is None:
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _GO_BETWEENS:
            frame, level = frame.f_back, level + 1
        warnings.warn(message, KernelWarning, stacklevel=level)
    else:
        warnings.warn_explicit(message, KernelWarning, span.file, span.line)
