"""Remembering the kernels of one function by the arguments that they were built for."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tilewright.frontend.scalars import Scalar

Built = TypeVar("Built")
_REMEMBERED = 256


class Memo(Generic[Built]):
    def __init__(self) -> None:
        self._built: dict[Any, Built] = {}

    def get(self, arguments: Any, build: Callable[[], Built]) -> Built:
        key = _key(arguments)
        if (found := self._built.get(key)) is None:
            found = build()
            if key is not None:  # a new dict, so that other threads never see one that is changing
                self._built = {**dict(list(self._built.items())[1 - _REMEMBERED :]), key: found}
        return found


def _key(value: Any) -> Any:
    """A key that tells 1 from 1.0 and 0.0 from -0.0, or None if something in the value could change unseen."""
    if isinstance(value, (tuple, list, dict)):
        parts = tuple(map(_key, value.items() if isinstance(value, dict) else value))
        return None if None in parts else (type(value), parts)
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and value.__hash__ is not None:
        fields = _key(tuple(getattr(value, field.name) for field in dataclasses.fields(value)))
        return fields and (type(value), fields)
    if isinstance(value, Scalar):
        return value.expr
    if isinstance(value, type):  # two classes can have one name
        return value
    is_plain = value is None or isinstance(value, (int, float, str, bytes)) or type(value).__name__ == "dtype"
    return (type(value), repr(value)) if is_plain else None
