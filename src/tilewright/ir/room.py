"""Set Python up for work on a long kernel, for as long as that work lasts."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator

_MORE_FRAMES = 4000  # what the deepest blocks and expressions that the front end allows can take


class _Room:
    """The settings are the whole process's, so the first thread in makes them and the last one out undoes them."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._undo = contextlib.ExitStack()

    def enter(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._undo.callback(sys.setrecursionlimit, limit := sys.getrecursionlimit())
                sys.setrecursionlimit(limit + _MORE_FRAMES)
                if gc.isenabled():
                    self._undo.callback(gc.enable)
                    gc.disable()

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo.close()


_room = _Room()


@contextlib.contextmanager
def room_to_work() -> Iterator[None]:
    """Allow deeper recursion, and pause the cycle collector, whose sweeps of a large IR cost much and free little."""
    _room.enter()
    try:
        yield
    finally:
        _room.leave()
