"""Remembering the kernels of one function by the arguments that they were built for."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tilewright.frontend.python_state import Fingerprint
from tilewright.frontend.scalars import Scalar

Built = TypeVar("Built")
_REMEMBERED = 256


class Memo(Generic[Built]):
    """Everything is forgotten when a global, or anything else that the function can read, has changed."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._built: dict[Any, Built] = {}
        self._state: Fingerprint | None = None  # after the last build, so that its own side effects do not count

    def get(self, arguments: Any, build: Callable[[], Built]) -> Built:
        key = _key(arguments)
        built = self._built if Fingerprint(self._function) == self._state else {}
        if (found := built.get(key)) is None:
            found = build()
            kept = dict(list(built.items())[1 - _REMEMBERED :])  # a new dict, since other threads may be reading
            self._built, self._state = kept if key is None else {**kept, key: found}, Fingerprint(self._function)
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
    if isinstance(value, type):  # two classes can have one name, and their attributes can change
        return value, Fingerprint(value)
    is_plain = value is None or isinstance(value, (int, float, str, bytes)) or type(value).__name__ == "dtype"
    return (type(value), repr(value)) if is_plain else None
