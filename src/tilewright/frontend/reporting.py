"""How an error reaches the user: at their line, without our frames, and saying so where the fault is ours."""

from __future__ import annotations

import functools
import inspect
import itertools
import linecache
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from types import FrameType, TracebackType
from typing import Any, TypeVar, cast

import tilewright
from tilewright.errors import CompileError, Span
from tilewright.frontend.builder import is_building

Function = TypeVar("Function", bound=Callable[..., Any])

_BUILDERS = ("tilewright.frontend.", "tilewright.language", "tilewright.ir.")
# These apply Python's own operators to the user's values, so what Python raises in them is no fault of ours.
_INTERPRETERS = tuple(f"tilewright.frontend.{name}" for name in ("evaluator", "parser", "macros", "reporting", "calls"))


def user_facing(function: Function) -> Function:
    """An entry point whose refusals point to the user's line, and show only the user's frames."""

    @functools.wraps(function)
    def entry(*args: Any, **keywords: Any) -> Any:
        try:
            return function(*args, **keywords)
        except Exception as error:
            needs_frames = not isinstance(error, (TypeError, ValueError)) and _origin(error).startswith("tilewright.")
            if needs_frames or is_building():  # in a kernel, the parser knows the place better
                raise
            if isinstance(error, CompileError):
                error.span, error.__suppress_context__ = error.span or span_of(calling_frame()), True
            error.__traceback__ = _users_frames(error.__traceback__)
            if sys.version_info < (3, 11):  # where a bare `raise` puts the old frames back
                raise error
            raise

    return cast(Function, entry)


def calling_frame() -> FrameType:
    """The innermost frame that is not the front end's, the runtime's or a stand-in's."""
    frame = sys._getframe()
    while frame.f_back and _module(frame).startswith((*_BUILDERS, "tilewright.runtime.", "tilewright.compat.")):
        frame = frame.f_back
    return frame


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def span_of(frame: FrameType) -> Span:
    code, line = frame.f_code, frame.f_lineno
    positions: Iterable[Any] = getattr(code, "co_positions", tuple)()  # from Python 3.11 on
    first, last, start, end = next(itertools.islice(positions, frame.f_lasti // 2, None), (None,) * 4)
    text = linecache.getline(code.co_filename, line, frame.f_globals).rstrip("\r\n")
    return Span.of_bytes(code.co_filename, line, text, start or 0, (end or 0) if first == last else 0)


def _is_library(frame: FrameType) -> bool:
    package = _module(frame).partition(".")[0]
    return package in sys.stdlib_module_names or package == "numpy"


def _users_frames(trace: TracebackType | None) -> TracebackType | None:
    frames = []
    while trace:
        frames.append(trace)
        trace = trace.tb_next
    for each in reversed(frames):
        if not (_module(each.tb_frame).startswith("tilewright.") or _is_library(each.tb_frame)):
            trace = TracebackType(trace, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return trace


def _origin(error: Exception) -> str:
    """The innermost module of an error's traceback, Python's libraries aside."""
    return [_module(frame) for frame, _ in traceback.walk_tb(error.__traceback__) if not _is_library(frame)][-1]


def arose_in_builders(error: Exception) -> bool:
    """Whether an error comes from the code that builds the IR, as against Python that the user wrote."""
    return _origin(error).startswith(_BUILDERS) and _origin(error) not in _INTERPRETERS


def own_fault(error: Exception, span: Span | None, evidence: Iterable[str]) -> CompileError:
    """A fault of the compiler's own as one."""
    message = f"Tilewright failed on this kernel. The fault is ours, not yours: {type(error).__name__}: {error}"
    return CompileError(message, span, save_reproducer(error, evidence))


def save_reproducer(error: Exception, evidence: Iterable[str]) -> str:
    """Write a file from which a fault can be reproduced, and say how to report it."""
    version = f"Tilewright {tilewright.__version__} on Python {sys.version.split()[0]}"
    try:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", errors="replace", prefix="tilewright-fault-", suffix=".txt", delete=False
        ) as file:
            file.write("\n\n".join([version, "".join(traceback.format_exception(error)), *evidence]))
        return f"Please report it with {file.name}, which holds the kernel and its settings."
    except OSError as trouble:
        return f"Please report it with the kernel's source; no reproducer could be saved ({trouble})."


def usage(name: str, function: Callable[..., Any]) -> str:
    """A function's name and parameters, as the manual lists them."""
    signature = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return f"{name}{signature.replace(parameters=plain, return_annotation=signature.empty)}"
