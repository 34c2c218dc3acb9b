"""Launching on an Ascend card, through `torch_npu`."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tilewright.chips import Chip, chip_of_card

if TYPE_CHECKING:
    from tilewright.codegen import Source


def card_name(device: Any = None) -> str | None:
    """What the card calls itself, if the real `torch_npu` has been imported and finds one."""
    if not getattr(sys.modules.get("torch_npu"), "__file__", None):  # the stand-in of `tilewright run` has no file
        return None
    npu = sys.modules["torch"].npu
    return npu.get_device_name(device) if npu.is_available() else None


def detected_chip(device: Any = None) -> Chip | None:
    """The card's chip, if there is a card and Tilewright compiles for it."""
    name = card_name(device)
    return chip_of_card(name) if name else None


def require_supported_card(device: Any) -> Chip:
    """The device's chip. Raises `ValueError` for a card that Tilewright does not compile for."""
    if card := detected_chip(device):
        return card
    raise ValueError(
        f"{device or 'the card'} is {card_name(device)}, but Tilewright compiles only for the Ascend 910B1 to 910B4 "
        "(A2), 910C (A3) and 950; tensors on the CPU run on the simulator"
    )


def require_suitable_card(chip: Chip, device: Any) -> None:
    """Raises `ValueError` unless the device has the chip's architecture and at least its cores."""
    card = require_supported_card(device)
    if card.arch != chip.arch or card.cube_cores < chip.cube_cores:
        raise ValueError(f"the kernel is for {chip.name}, but {device} is {card.name}; pass chip={card.name!r}")


def clock_us(launch: Callable[[], Any], repeats: int) -> float:
    """The card's mean time for a launch, between two device events.

    The launches are captured in a graph and replayed, so that the card never waits for Python between them.
    """
    npu = sys.modules["torch"].npu
    launch()  # builds the kernel
    graph = npu.NPUGraph()
    with npu.graph(graph):
        for _ in range(repeats):
            launch()
    start, end = npu.Event(enable_timing=True), npu.Event(enable_timing=True)
    graph.replay()  # warms the card, and keeps it busy while the timed replay is enqueued
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1000 / repeats


class CardLibrary:
    """A kernel as bisheng built it. `argument_types` are the ctypes of its parameters and then its symbolic sizes."""

    def __init__(self, source: Source, chip: Chip, argument_types: Sequence[Any], size_types: Sequence[Any]) -> None:
        from tilewright.deploy.cann import Cann

        library = Cann.find().load(source, chip)
        self.workspace_size = library[f"{source.name}_workspace_size"]
        self.workspace_size.argtypes, self.workspace_size.restype = size_types, ctypes.c_size_t
        self._launch = library[f"{source.name}_launch"]
        self._launch.argtypes = [*argument_types, ctypes.c_void_p, ctypes.c_void_p]
        self._torch = sys.modules["torch"]

    def launch(self, arguments: Sequence[Any], workspace_bytes: int, device: Any) -> int:
        """Enqueues the kernel on the device's current stream, and gives the launcher's status.

        Torch's allocator reuses a freed block only for later work on the same stream, and keeps a block of a captured
        graph for that graph, so the workspace can be dropped at once.
        """
        torch = self._torch
        if torch.npu.current_device() != device.index:
            with torch.npu.device(device):
                return self.launch(arguments, workspace_bytes, device)
        stream = torch.npu.current_stream()
        if not workspace_bytes:
            return self._launch(*arguments, None, stream.npu_stream)
        workspace = torch.empty(workspace_bytes, dtype=torch.uint8, device=device)
        return self._launch(*arguments, workspace.data_ptr(), stream.npu_stream)
