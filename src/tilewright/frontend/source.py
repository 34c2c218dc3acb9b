"""A function's syntax tree, and the names around it."""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from tilewright.errors import CompileError, Span
from tilewright.ir.room import deep_recursion
from tilewright.locks import lasting_lock

_filtering = lasting_lock()  # `catch_warnings` in two threads at once would leave all warnings off


@dataclass(frozen=True, slots=True)
class Source:
    file: str
    lines: list[str]
    tree: ast.FunctionDef
    class_name: str  # of the innermost class around the function, if there is one
    local_names: frozenset[str]  # those that it assigns

    def span(self, node: ast.expr | ast.stmt | ast.arg) -> Span:
        """The node's first line."""
        end = (node.end_col_offset or 0) if node.end_lineno == node.lineno else 0
        return Span.of_bytes(self.file, node.lineno, self.lines[node.lineno - 1], node.col_offset, end)

    def mangled(self, attribute: str) -> str:
        """The name under which Python stores an attribute, which within a class differs for `self.__private`."""
        is_private = attribute.startswith("__") and not attribute.endswith("__") and self.class_name.strip("_")
        return f"_{self.class_name.lstrip('_')}{attribute}" if is_private else attribute


@deep_recursion
def find_source(function: FunctionType) -> Source:
    """The text that Python has for the function, provided that it still compiles to the code that was loaded."""
    code, file = function.__code__, function.__code__.co_filename
    linecache.checkcache(file)
    text = "".join(linecache.getlines(file, function.__globals__))
    if not text and sys.argv[:1] == ["-c"] and file == "<string>":
        text = sys.orig_argv[-len(sys.argv)]
    span = Span(file, code.co_firstlineno, linecache.getline(file, code.co_firstlineno))
    if code.co_name == "<lambda>" or code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CompileError("A kernel or a macro cannot be a lambda, or `async`.", span, "Define it with a plain `def`.")
    if not text:
        message = f"Python has kept no source for `{code.co_name}`, and a kernel is built from its source."
        raise CompileError(message, span, "Define it in a file or a notebook cell, or use tilewright.language.builder.")
    if source := _verified(text, file, code):
        return source
    message = f"{file} no longer holds the source of `{code.co_name}` that Python loaded."
    raise CompileError(message, span, "Reload the module, or start Python again.")


@functools.lru_cache(maxsize=256)
def _verified(text: str, file: str, code: CodeType) -> Source | None:
    """A notebook compiles each statement of a cell alone, which can give other bytecode than the whole text does."""
    module, functions = _parse(text)
    if (found := functions.get((code.co_name, code.co_firstlineno))) is None:
        return None
    source = Source(file, text.split("\n"), *found, frozenset(_assigned(found[0])))
    if any(name.startswith("@") for name in code.co_varnames):  # pytest has rewritten its assertions
        return source
    outermost = next(stmt for stmt in module.body if (stmt.end_lineno or 0) >= source.tree.lineno)
    future = code.co_flags & __future__.annotations.compiler_flag
    compiled = (each for unit in (module, outermost) for each in _compiled(unit, future))
    namesakes = (each for each in compiled if each.co_firstlineno == code.co_firstlineno)
    return source if any(each.replace(co_flags=code.co_flags) == code for each in namesakes) else None


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> tuple[ast.Module, dict[tuple[str, int], tuple[ast.FunctionDef, str]]]:
    """The tree, and each function with its class, by its name and first line, decorators included."""
    module = _compile(text, ast.PyCF_ONLY_AST) or ast.Module([], [])
    functions = {}
    pending: list[tuple[ast.AST, str]] = [(module, "")]
    for node, owner in pending:
        if isinstance(node, ast.FunctionDef):
            functions[node.name, min([node.lineno, *(part.lineno for part in node.decorator_list)])] = node, owner
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        pending += [(child, owner) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return module, functions


@functools.lru_cache(maxsize=16)
def _compiled(unit: ast.Module | ast.stmt, flags: int) -> list[CodeType]:
    code = _compile(unit if isinstance(unit, ast.Module) else ast.Module([unit], []), flags)
    return nested_code(code) if code else []


def _compile(unit: str | ast.Module, flags: int) -> Any:
    """Python gave its warnings when it first read the text. One that is being edited may not compile."""
    with _filtering, warnings.catch_warnings(), contextlib.suppress(SyntaxError):
        warnings.simplefilter("ignore")
        return compile(unit, "<kernel>", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _assigned(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.expr) or isinstance(node, (ast.Tuple, ast.List)):
        for child in ast.iter_child_nodes(node):
            yield from _assigned(child)


def nested_code(outermost: CodeType) -> list[CodeType]:
    found = [outermost]
    for code in found:
        found += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return found


def closure_of(function: FunctionType) -> dict[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            cells[name] = cell.cell_contents
    return cells
