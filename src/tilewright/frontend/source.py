"""Finding a function's syntax tree, wherever it was typed."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType

from tilewright.errors import CompileError, Span


@dataclass(frozen=True, slots=True)
class Source:
    file: str
    lines: tuple[str, ...]
    tree: ast.FunctionDef

    def span(self, node: ast.expr | ast.stmt | ast.arg) -> Span:
        """The node's first line. The parser counts columns in bytes, and a span in characters."""
        text = self.lines[node.lineno - 1]
        start, end = node.col_offset, (node.end_col_offset or 0) if node.end_lineno == node.lineno else 0
        if not text.isascii():
            start, end = (len(text.encode()[:column].decode(errors="ignore")) for column in (start, end))
        return Span(self.file, node.lineno, text, start, end)


def find_source(function: FunctionType) -> Source:
    code = function.__code__
    for text in _texts(function):
        lines, functions = _parse(text)
        if tree := functions.get((code.co_name, code.co_firstlineno)):
            return Source(code.co_filename, lines, tree)
    raise CompileError(
        f"Python has kept no source for `{code.co_name}`, and a kernel is built from its source.",
        Span(code.co_filename, code.co_firstlineno),
        "Define it with `def` in a file or a notebook cell.",
    )


def _texts(function: FunctionType) -> Iterator[str]:
    """The file's text or, for `python -c` and `exec`, the strings within reach that compile to this very function."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    if lines := linecache.getlines(code.co_filename, function.__globals__):
        yield "".join(lines)
    candidates = [*sys.orig_argv, *function.__globals__.values()]
    frame: FrameType | None = sys._getframe()
    while frame:
        candidates += [*frame.f_locals.values(), *frame.f_globals.values(), *frame.f_code.co_consts]
        frame = frame.f_back
    for text in candidates:
        if isinstance(text, str) and f"def {code.co_name}" in text and _compiles_to(text, code):
            yield text


def _compiles_to(text: str, wanted: CodeType) -> bool:
    try:
        pending = [compile(text, wanted.co_filename, "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return False
    for code in pending:
        if code.replace(co_flags=wanted.co_flags) == wanted:
            return True
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return False


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> tuple[tuple[str, ...], dict[tuple[str, int], ast.FunctionDef]]:
    """The lines, and each function by its name and first line, decorators included."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave them when it read the file
            pending: list[ast.AST] = [ast.parse(text)]
    except SyntaxError:
        return (), {}
    functions = {}
    for node in pending:
        if isinstance(node, ast.FunctionDef):
            functions[node.name, min([node.lineno, *(part.lineno for part in node.decorator_list)])] = node
        pending += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return tuple(text.split("\n")), functions
