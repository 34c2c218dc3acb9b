"""Functions whose bodies are built in place at each call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from tilewright.errors import CompileError
from tilewright.frontend.builder import current
from tilewright.frontend.calls import misfit
from tilewright.frontend.parser import Parser
from tilewright.frontend.references import Ref, reference_to
from tilewright.frontend.reporting import user_facing
from tilewright.frontend.scalars import Variable
from tilewright.frontend.scopes import Scopes
from tilewright.frontend.source import find_source


class Macro:
    """Its body follows the rules of a kernel's. Its arguments are values, but for those annotated `T.Ref`."""

    def __init__(self, function: FunctionType) -> None:
        self.__wrapped__ = function
        self.__name__, self.__doc__ = function.__name__, function.__doc__
        self._source = find_source(function)
        self._signature = inspect.signature(function)
        self._references = {name for name, kind in function.__annotations__.items() if _is_reference(kind)}

    def __repr__(self) -> str:
        return f"<a macro, `{self.__name__}`>"

    def __get__(self, owner: Any, kind: Any = None) -> Callable[..., Any]:
        return self if owner is None else functools.partial(self, owner)

    @user_facing
    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        builder = current()
        try:
            arguments = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise misfit(self.__name__, self.__wrapped__, args, keywords) or error from None
        arguments.apply_defaults()
        span, scopes = builder.span, Scopes(self.__wrapped__, builder)
        for name, value in arguments.arguments.items():
            value = value.read() if isinstance(value, Variable) else value
            scopes.bind(name, reference_to(value, name) if name in self._references else value, span)
        try:
            result = Parser(self._source, scopes, builder).function_body()
        except CompileError as error:
            error.callers += [span] if span and span not in error.callers else []
            raise
        builder.span = span
        return result


def _is_reference(annotation: Any) -> bool:
    """A postponed annotation is still text."""
    return annotation is Ref or (isinstance(annotation, str) and annotation.strip("'\"").rpartition(".")[2] == "Ref")
