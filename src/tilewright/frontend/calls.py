"""Calls to the language's functions: one that does not fit is explained under the name that the user knows."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from tilewright.errors import CompileError, did_you_mean
from tilewright.frontend.reporting import Function, usage, user_facing


def misfit(
    name: str, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> CompileError | None:
    """Why the arguments do not match the function's parameters, if they do not."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # some built-in functions do not tell
        return None
    kinds = {each.kind for each in parameters}
    positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    named = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    required = [each.name for each in parameters if each.default is each.empty and each.name in (*positional, *named)]
    given, hint = positional[: len(args)], f"It is called as {usage(name, function)}."
    if inspect.Parameter.VAR_KEYWORD not in kinds and (unknown := [word for word in keywords if word not in named]):
        return CompileError(f"{name} has no parameter `{unknown[0]}`.", hint=did_you_mean(unknown[0], named) + hint)
    if inspect.Parameter.VAR_POSITIONAL not in kinds and len(args) > len(positional):
        most = f"{len(positional)} argument{'s' * (len(positional) != 1)}"
        return CompileError(f"{name} takes at most {most} by position, but is given {len(args)}.", hint=hint)
    if twice := [word for word in keywords if word in given]:
        return CompileError(f"{name} is given `{twice[0]}` twice, by position and by name.", hint=hint)
    if missing := [f"`{word}`" for word in required if word not in (*given, *keywords)]:
        return CompileError(f"{name} needs a value for {' and '.join(missing)}.", hint=hint)
    return None


def published(name: str, function: Function) -> Function:
    """The function as users call it. A refusal with no way out of its own is given the function's usage."""

    @user_facing
    @functools.wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        try:
            return function(*args, **keywords)
        except TypeError as error:
            raise misfit(name, function, args, keywords) or error from None
        except CompileError as error:
            if not (error.hint or error.span):
                summary = " ".join((function.__doc__ or "").partition("\n\n")[0].split())
                error.hint = f"It is called as {usage(name, function)}. {summary}".strip()
            raise

    checked.__dict__.update(public_name=name, unpublished=function)
    return cast(Function, checked)


def publish(names: dict[str, Any], prefix: str, home: str = "") -> None:
    """Replace each public function that comes from `home` among a module's names. Synonyms stay one function."""
    done: dict[Any, Any] = {}
    for name, value in names.items():
        if inspect.isfunction(value) and value.__module__.startswith(home) and not name.startswith("_"):
            names[name] = done.setdefault(value, published(prefix + name, getattr(value, "unpublished", value)))
