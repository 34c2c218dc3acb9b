"""Calls to the language's functions: one that does not fit is explained under the name that the user knows."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter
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
    hint = f"It is called as {usage(name, function)}."
    named = _names(parameters, Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    unknown = [word for word in keywords if word not in named]
    if unknown and not _names(parameters, Parameter.VAR_KEYWORD):
        return CompileError(f"{name} has no parameter `{unknown[0]}`.", hint=did_you_mean(unknown[0], named) + hint)
    problem = _miscounted(parameters, len(args), keywords)
    return CompileError(f"{name} {problem}.", hint=hint) if problem else None


def _names(parameters: Collection[Parameter], *kinds: object) -> list[str]:
    return [each.name for each in parameters if each.kind in kinds]


def _miscounted(parameters: Collection[Parameter], count: int, keywords: Collection[str]) -> str | None:
    """What is wrong with `count` positional arguments and these keywords: too many, one given twice, or too few."""
    positional = _names(parameters, Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    if count > len(positional) and not _names(parameters, Parameter.VAR_POSITIONAL):
        return (
            f"takes at most {len(positional)} argument{'s' * (len(positional) != 1)} by position, but is given {count}"
        )
    if twice := [word for word in keywords if word in positional[:count]]:
        return f"is given `{twice[0]}` twice, by position and by name"
    unfilled = {*positional[count:], *_names(parameters, Parameter.KEYWORD_ONLY)}.difference(keywords)
    missing = [f"`{each.name}`" for each in parameters if each.name in unfilled and each.default is each.empty]
    return f"needs a value for {' and '.join(missing)}" if missing else None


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
