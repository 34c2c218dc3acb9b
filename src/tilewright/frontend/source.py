"""Finding a function's syntax tree, wherever it was typed."""

from __future__ import annotations
import __future__

import ast
import collections
import contextlib
import dis
import functools
import importlib.util
import inspect
import itertools
import linecache
import os
import re
import sys
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

from tilewright.errors import CompileError, Span
from tilewright.locks import lasting_lock

_MAX_ITEMS_SEARCHED = 64  # of one list or dict
_MAX_CALL_STEPS = 16  # of bytecode, in which a call loads its arguments
_kept: collections.deque[tuple[CodeType, str]] = collections.deque(maxlen=256)
_filtering = lasting_lock()


@dataclass(frozen=True, slots=True)
class Source:
    file: str
    lines: tuple[str, ...]
    tree: ast.FunctionDef
    class_name: str  # of the innermost class around the function, if there is one

    def span(self, node: ast.expr | ast.stmt | ast.arg) -> Span:
        """The node's first line."""
        end = (node.end_col_offset or 0) if node.end_lineno == node.lineno else 0
        return Span.of_bytes(self.file, node.lineno, self.lines[node.lineno - 1], node.col_offset, end)

    def mangled(self, attribute: str) -> str:
        """The name under which Python stores an attribute, which within a class differs for `self.__private`."""
        is_private = attribute.startswith("__") and not attribute.endswith("__") and self.class_name.strip("_")
        return f"_{self.class_name.lstrip('_')}{attribute}" if is_private else attribute


def find_source(function: FunctionType) -> Source:
    code = function.__code__
    key, text = (code.co_name, code.co_firstlineno), _text_of(function)
    lines, functions = _parse(text or "")
    if key in functions:
        return Source(code.co_filename, lines, *functions[key])
    span = Span(code.co_filename, code.co_firstlineno, linecache.getline(code.co_filename, code.co_firstlineno))
    if code.co_name == "<lambda>" or code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CompileError("A kernel or a macro cannot be a lambda, or `async`.", span, "Define it with a plain `def`.")
    if os.path.isfile(code.co_filename):
        message = f"{code.co_filename} no longer holds the source of `{code.co_name}` that Python loaded."
        raise CompileError(message, span, "Reload the module, or start Python again.")
    raise CompileError(
        f"Python has kept no source for `{code.co_name}`, and a kernel is built from its source.",
        span,
        "Define it in a file or a notebook cell. For `exec`, keep the text in a variable while it runs.",
    )


def keep_source(function: Any) -> None:
    """Hold on to the text of a function that has no file, since the kernels in it may be built once it is gone."""
    if isinstance(function, FunctionType) and not linecache.getlines(function.__code__.co_filename):
        if text := _text_of(function):
            _kept.extend((code, text) for code in _nested(function.__code__))


def _text_of(function: FunctionType) -> str | None:
    """The file's text or, for `python -c` and `exec`, a string within reach that compiles to this very function."""
    code = function.__code__
    if kept := next((text for known, text in list(_kept) if known is code), None):
        return kept
    linecache.checkcache(code.co_filename)
    filed = "".join(linecache.getlines(code.co_filename, function.__globals__))
    candidates = (text for text in _strings(function) if code.co_name in text and "def" in text)
    variants = (variant for text in candidates for variant in (text, textwrap.dedent(text), text.strip()))
    for text in itertools.chain([filed], variants):
        if (compiled := _compiled(text, code)) and compiled.replace(co_flags=code.co_flags) == code:
            return text
    return filed if (compiled := _compiled(filed, code)) and _resembles(compiled, code) else None


def _strings(function: FunctionType) -> Iterator[str]:
    """What the callers hold, directly or in a small container, and the Python files that they name."""
    values: list[Any] = [*sys.orig_argv, *function.__globals__.values()]
    frame: FrameType | None = sys._getframe()
    while frame:
        values += [*frame.f_locals.values(), *frame.f_globals.values(), *frame.f_code.co_consts]
        is_the_text = (frame.f_code.co_name, frame.f_code.co_filename) == ("<module>", function.__code__.co_filename)
        frame = frame.f_back
        if frame and is_the_text:  # texts that differ only in annotations compile alike, so the likeliest goes first
            values[:0] = _being_passed(frame)
    values += [
        item
        for value in values
        if type(value) in (list, tuple, dict) and len(value) <= _MAX_ITEMS_SEARCHED
        for item in list(value.values() if type(value) is dict else value)
    ]
    yield from dict.fromkeys(value for value in values if type(value) is str)
    has_no_file = function.__code__.co_filename.startswith("<")
    for value in {id(value): value for value in values}.values():
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            if type(value) is bytes and b"def" in value:
                yield importlib.util.decode_source(value)
            elif has_no_file and issubclass(type(value), (str, os.PathLike)) and str(value).endswith(".py"):
                yield "".join(linecache.updatecache(str(value)))


def _being_passed(frame: FrameType) -> list[Any]:
    """The variables that a frame loaded just before the call that it is in, the last first."""
    steps = [step for step in dis.get_instructions(frame.f_code) if step.offset <= frame.f_lasti][-_MAX_CALL_STEPS:]
    loaded = (step.argval for step in reversed(steps) if step.opname.startswith("LOAD_"))
    names = (name for each in loaded for name in (each if isinstance(each, tuple) else [each]) if isinstance(name, str))
    return [frame.f_locals.get(name, frame.f_globals.get(name, name)) for name in names]


def _compiled(text: str, like: CodeType) -> CodeType | None:
    """The function of that name and line in a text."""
    return _functions(text, like.co_flags & __future__.annotations.compiler_flag).get(
        (like.co_name, like.co_firstlineno)
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Python gave its warnings when it read the text. Two threads in here at once would leave all warnings off."""
    with _filtering, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@functools.lru_cache(maxsize=16)
def _functions(text: str, flags: int) -> dict[tuple[str, int], CodeType]:
    try:
        with _quietly():
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            module = compile(text.removeprefix("\ufeff"), "<kernel>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    return {(code.co_name, code.co_firstlineno): code for code in _nested(module)}


def _nested(outermost: CodeType) -> list[CodeType]:
    found = [outermost]
    for code in found:
        found += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return found


def _resembles(compiled: CodeType, loaded: CodeType) -> bool:
    """Notebooks and import hooks compile a text in their own way, but keep its names, constants and operators."""
    if any(name.startswith("@") for name in loaded.co_varnames):  # pytest has taken its assertions apart
        return True
    return _marks(compiled) <= _marks(loaded)


def _marks(code: CodeType) -> set[Any]:
    kinds = ("LOAD_CONST", "LOAD_SMALL_INT", "BINARY_", "UNARY_", "COMPARE_")
    steps = [step for step in dis.get_instructions(code) if not isinstance(step.argval, CodeType)]
    return {*code.co_names, *((step.opname, step.argrepr) for step in steps if step.opname.startswith(kinds))}


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> tuple[tuple[str, ...], dict[tuple[str, int], tuple[ast.FunctionDef, str]]]:
    """The lines, and each function with its class, by its name and first line, decorators included."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    with _quietly():
        pending: list[tuple[ast.AST, str]] = [(ast.parse(text), "")]
    functions = {}
    for node, owner in pending:
        if isinstance(node, ast.FunctionDef):
            functions[node.name, min([node.lineno, *(part.lineno for part in node.decorator_list)])] = node, owner
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        pending += [(child, owner) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return tuple(text.split("\n")), functions
