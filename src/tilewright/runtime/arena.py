"""The memory behind a call's pointers as one array, which is how the reference interpreter sees it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tilewright.errors import KernelError
from tilewright.ir.buffer import round_up
from tilewright.runtime.arrays import Array
from tilewright.runtime.pointers import bytes_at

_ALIGNMENT = 64
_POISON = 0xFF


class Arena:
    """Copies of the arrays, between margins of poison as long as the longest tensor. Null leads into the first."""

    def __init__(self, arrays: Iterable[Array], margin: int) -> None:
        self._spans: list[tuple[int, int, int]] = []  # the first address, the end, and the first place here
        end = round_up(margin + 1, _ALIGNMENT)
        for first, stop in _merged(sorted((array.address, array.address + array.size_bytes) for array in arrays)):
            self._spans.append((first, stop, place := end + first % _ALIGNMENT))
            end = round_up(place + stop - first + margin + 1, _ALIGNMENT)
        self.bytes = np.full(end, _POISON, np.uint8)
        for first, stop, place in self._spans:
            self.bytes[place : place + stop - first] = bytes_at(first, stop)
        self._before = self.bytes.copy()

    def translated(self, addresses: Any) -> Any:
        """Addresses in the arrays become places here. Other numbers stay."""
        places = np.array(addresses)
        for first, stop, place in self._spans:
            places[(first <= addresses) & (addresses < stop)] -= first - place
        return places[()]

    def write_back(self) -> None:
        changed = self.bytes != self._before
        for first, stop, place in self._spans:
            part = slice(place, place + stop - first)
            np.copyto(bytes_at(first, stop), self.bytes[part], where=changed[part])
            changed[part] = False
        if changed.any():
            raise KernelError(
                "out-of-bounds", "the kernel writes through a pointer, outside the array that it leads to"
            )


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for first, stop in spans:
        if merged and first < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], stop)
        elif first < stop:
            merged.append((first, stop))
    return merged
