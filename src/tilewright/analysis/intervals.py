"""When something that can be handed on, such as some bytes or a flag id, is taken."""

from __future__ import annotations

import bisect

Interval = tuple[int, int]  # both ends belong to it


class IntervalSet:
    def __init__(self) -> None:
        self._taken: list[Interval] = []  # in order, and apart

    def _meeting(self, interval: Interval) -> slice:
        first, last = interval
        start = bisect.bisect_left(self._taken, (first,))
        start -= start > 0 and self._taken[start - 1][1] >= first
        return slice(start, bisect.bisect_left(self._taken, (last + 1,), start))

    def is_free(self, interval: Interval) -> bool:
        meeting = self._meeting(interval)
        return meeting.start == meeting.stop

    def take(self, interval: Interval) -> None:
        meeting = self._meeting(interval)
        firsts, lasts = zip(interval, *self._taken[meeting], strict=True)
        self._taken[meeting] = [(min(firsts), max(lasts))]

    def give_back(self, interval: Interval) -> None:
        """Undo the taking of an interval that was free."""
        del self._taken[self._meeting(interval)]
