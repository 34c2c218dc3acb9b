"""Launching on an Ascend card, through `torch_npu`."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.chips import Chip, get_chip


def detected_chip(device: Any = None) -> Chip | None:
    """The card's chip, if the real `torch_npu` has been imported and finds one."""
    if not getattr(sys.modules.get("torch_npu"), "__file__", None):  # our stand-in has no file
        return None
    npu = sys.modules["torch"].npu
    return get_chip(npu.get_device_name(device)) if npu.is_available() else None


def clock_us(launch: Callable[[], Any], repeats: int) -> float:
    """The card's mean time for a launch, after a first one that builds the kernel."""
    npu = sys.modules["torch"].npu
    start, end = npu.Event(enable_timing=True), npu.Event(enable_timing=True)
    launch()
    start.record()
    for _ in range(repeats):
        launch()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1000 / repeats


class CardLibrary:
    """A kernel's source, which bisheng builds at the first launch."""

    def __init__(self, source: str, chip: Chip) -> None:
        self._source, self._chip = source, chip
        self._call: Any = None

    def launch(self, arguments: Sequence[Any], device: Any) -> None:
        """Queue the kernel on the device's current stream. `arguments` are ctypes values."""
        card = detected_chip(device)
        if card and (card.arch != self._chip.arch or card.cube_cores < self._chip.cube_cores):
            raise ValueError(
                f"the kernel is for {self._chip.name}, but {device} is {card.name}; pass chip={card.name!r}"
            )
        if self._call is None:
            from tilewright.deploy.cann import Cann

            self._call = Cann.find().load(self._source, self._chip)
        npu = sys.modules["torch"].npu
        with npu.device(device):
            self._call(*arguments, ctypes.c_void_p(npu.current_stream().npu_stream))
