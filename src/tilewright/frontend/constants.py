"""Reading the arguments of `T.*` functions that must be known when the kernel is built."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from tilewright.errors import CompileError, did_you_mean
from tilewright.frontend.scalars import Scalar, describe, is_bool, to_index
from tilewright.ir import algebra

_AS_CONSTANT = "Make it an argument of the function that defines the kernel, or loop over a Python list of its values."


def to_int(value: Any, what: str) -> int:
    number = algebra.as_int(expr := to_index(value, what))
    if number is None:
        raise CompileError(f"{what} must be a constant, but `{expr}` is known only at run time.", hint=_AS_CONSTANT)
    return number


def to_flag(value: Any, what: str) -> bool:
    """A switch that is set when the kernel is built."""
    if isinstance(value, Scalar):
        return bool(to_int(value, what))
    if not (value is None or isinstance(value, numbers.Integral) or is_bool(value)):
        raise CompileError(f"{what} must be True or False, not {describe(value)}.")
    return bool(value)


def to_choice(value: Any, options: Collection[str], what: str) -> str:
    if isinstance(value, str) and value in options:
        return value
    near = did_you_mean(value, options) if isinstance(value, str) else ""
    raise CompileError(f"The {what} cannot be {describe(value)}.", hint=f"{near}Choose from {', '.join(options)}.")


def to_items(value: Any, what: str, *names: str) -> Sequence[Any]:
    """The entries of a list; with `names`, one for each."""
    is_list = isinstance(value, (list, tuple, range, set, Iterator)) or getattr(value, "ndim", 0) == 1
    items = list(value) if is_list else []
    if not is_list or (names and len(items) != len(names)):
        wanted = f"the list [{', '.join(names)}]" if names else "a list"
        raise CompileError(f"{what} must be {wanted}, not {describe(value)}.")
    return items
