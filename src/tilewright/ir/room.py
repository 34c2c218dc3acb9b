"""Set Python up for work on a large kernel, for as long as that work lasts."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator

from tilewright.locks import lasting_lock

_MORE_FRAMES = 4000  # what the deepest blocks and expressions that the front end allows can take


class _Setting(contextlib.ContextDecorator):
    """It is the whole process's, so the first thread in makes it and the last one out undoes it."""

    def __init__(self, change: Callable[[], Iterator[None]]) -> None:
        self._change, self._undo = contextlib.contextmanager(change), contextlib.ExitStack()
        self._lock, self._users = lasting_lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._undo.enter_context(self._change())

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo.close()


@_Setting
def deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _MORE_FRAMES)
    yield
    sys.setrecursionlimit(limit)


@_Setting
def collector_paused() -> Iterator[None]:
    """The cycle collector's sweeps of a large IR cost much and free little."""
    was_on = gc.isenabled()
    gc.disable()
    yield
    if was_on:
        gc.enable()
