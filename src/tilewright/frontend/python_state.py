"""Noticing that Python objects have changed.

A run-time loop's body is built once, so it must not change the Python objects around it. A compiled kernel is reused
only while the globals that its function reads are as they were. Both compare fingerprints.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import gc
import io
import operator
import pickle
import sys
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.source import closure_of, find_source, nested_code

_OPAQUE_PACKAGES = ("tilewright", "logging", "threading", "concurrent")
_MAX_CHECKED_OFTEN = 500  # objects; more are checked only when their block ends
_names: weakref.WeakKeyDictionary[FunctionType, tuple[Iterable[str], ...]] = weakref.WeakKeyDictionary()


class Fingerprint:
    """The contents of all that can be reached from a value. The code of installed libraries counts as fixed."""

    def __init__(self, root: Any) -> None:
        self._home = _package(getattr(root, "__module__", None))
        self._objects = [root]  # kept alive, so that no id is used again
        self._marks: list[Any] = []
        places: dict[int, int] = {}
        for value in self._objects:
            if value is None or isinstance(value, (int, float, str, bytes)):
                self._marks.append((type(value), repr(value) if isinstance(value, float) else value))
            elif id(value) in places:
                self._marks.append(places[id(value)])
            else:
                places[id(value)] = len(places)
                mark, parts = self._contents(value)
                self._marks.append((type(value), mark, len(parts)))
                self._objects += parts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and self._marks == other._marks

    def __hash__(self) -> int:
        return len(self._marks)

    def __len__(self) -> int:
        return len(self._marks)

    def _contents(self, value: Any) -> tuple[Any, list[Any]]:
        """What identifies a value apart from its parts, and those parts."""
        if isinstance(value, (ModuleType, CodeType, FrameType, io.IOBase)):
            return id(value), []
        if isinstance(value, Mapping):
            return None, [*value.keys(), *value.values()]
        if isinstance(value, FunctionType):
            return id(value.__code__), _wrapped(value) if self._is_fixed(value) else _read_by(value)
        if isinstance(value, type):
            return id(value), [] if self._is_fixed(value) else [*value.__bases__, *_members(value)]
        return _instance_contents(value)

    def _is_fixed(self, definition: FunctionType | type) -> bool:
        package, module = _package(definition.__module__), sys.modules.get(definition.__module__)
        is_installed = "-packages" in str(getattr(module, "__file__", "")) and package != self._home
        return is_installed or package == "tilewright" or package in sys.stdlib_module_names


def _instance_contents(value: Any) -> tuple[Any, list[Any]]:
    package = _package(type(value).__module__)
    if (wrapped := _wrapped(value)) or package in _OPAQUE_PACKAGES:
        return id(value), wrapped
    if package == "torch" and hasattr(value, "data_ptr"):
        return (id(value), 0 if value.is_inference() else value._version), []
    if package in ("numpy", "random", "array") or isinstance(value, bytearray):  # their state is raw bytes
        with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
            return zlib.crc32(pickle.dumps(value)), []
    return _progress(value) if isinstance(value, Iterator) else id(value), gc.get_referents(value)


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def _wrapped(value: Any) -> list[Any]:
    """The function behind a decorator, a macro or a cache."""
    attributes = getattr(value, "__dict__", {})
    return [attributes["__wrapped__"]] if "__wrapped__" in attributes else []


def _members(kind: type) -> list[Any]:
    return [value for name, value in vars(kind).items() if callable(value) or not name.startswith(("__", "_abc"))]


def _progress(iterator: Iterator[Any]) -> Any:
    frame = getattr(iterator, "gi_frame", None)
    return repr(iterator), operator.length_hint(iterator), frame and frame.f_lasti


def _read_by(function: FunctionType) -> list[Any]:
    """Its defaults, its closure, the globals that it names, and the attributes that it names of modules among them."""
    if function not in _names:
        _names[function] = _names_in(function)
    variables, imports, attributes = _names[function]
    values = [function.__defaults__, function.__kwdefaults__, vars(function), *closure_of(function).values()]
    values += [*map(function.__globals__.get, variables), *map(sys.modules.get, imports)]
    modules: set[ModuleType] = set()
    for value in values:
        if isinstance(value, ModuleType) and value not in modules:
            modules.add(value)
            values += map(vars(value).get, attributes)
    return values


def _names_in(function: FunctionType) -> tuple[Iterable[str], ...]:
    """The globals, imports and attributes that it names. Annotations may leave no trace in the bytecode."""
    steps = [step for code in nested_code(function.__code__) for step in dis.get_instructions(code)]
    variables, imports, attributes = (
        {step.argval for step in steps if step.opname in opnames}
        for opnames in (("LOAD_GLOBAL", "LOAD_NAME"), ("IMPORT_NAME",), ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"))
    )
    with contextlib.suppress(CompileError):
        annotations = (getattr(node, "annotation", None) for node in ast.walk(find_source(function).tree))
        nodes = [node for annotation in filter(None, annotations) for node in ast.walk(annotation)]
        variables.update(node.id for node in nodes if isinstance(node, ast.Name))
        attributes.update(node.attr for node in nodes if isinstance(node, ast.Attribute))
    return variables, imports, attributes


class Watch:
    """The Python objects from outside a run-time loop or branch that its body has used."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._seen: dict[int, tuple[str, Any, Fingerprint]] = {}
        self._size = 0

    def add(self, name: str, value: Any) -> None:
        is_constant = isinstance(value, (int, float, str, ModuleType)) or hasattr(value, "public_name")
        if not is_constant and id(value) not in self._seen:
            before = Fingerprint(value)
            self._seen[id(value)] = name, value, before
            self._size += len(before)

    def check(self, *, at_end: bool = False) -> None:
        for name, value, before in self._seen.values() if at_end or self._size <= _MAX_CHECKED_OFTEN else ():
            if Fingerprint(value) != before:
                raise CompileError(
                    f"Python state that `{name}` holds changes in a run-time {self.kind}, whose body is built once.",
                    hint="Keep the values in a tile or a T.alloc_var, or unroll a loop by running it over a list.",
                )
