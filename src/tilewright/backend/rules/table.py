"""The table of rules. A rule takes the `Tasks` and an operator's own arguments, and gives its result as values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])

# By the operator's name, with no overload.
RULES: dict[str, Callable[..., Any]] = {}
VIEWS: set[str] = set()


def qualified(names: str) -> list[str]:
    return [name if "::" in name else f"aten::{name}" for name in names.split()]


def rule(names: str, *, is_view: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(qualified(names), function))
        VIEWS.update(qualified(names) if is_view else ())
        return function

    return register


def axis(dim: int, rank: int) -> int:
    """As in PyTorch, a single number counts as having one axis."""
    return dim % max(rank, 1)


def axes(dims: int | Sequence[int] | None, rank: int) -> list[int]:
    """No axes stands for all."""
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    return [dim % rank for dim in listed] if rank else []


def type_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
