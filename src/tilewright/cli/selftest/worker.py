"""The self-test's child process. It reports each step before taking it, so that a crash or a hang can be placed."""

from __future__ import annotations

import importlib
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from tilewright import __version__
from tilewright.cli.selftest.cases import CASES, Case
from tilewright.deploy.cann import Cann
from tilewright.deploy.card import card_name, clock_us, require_supported_card
from tilewright.errors import ToolchainError
from tilewright.profile import recording
from tilewright.simulator import toolchain_report

Steps = Iterator[dict[str, Any]]  # what there is to report, piece by piece

_TIMED_LAUNCHES = 10
_TOLERANCE = 2e-3  # of the largest value: two roundings to float16


def serve(connection: Connection, work: Callable[..., Iterator[Steps]], *args: Any) -> None:
    """Sends what each piece of work reports, and then None. It stops after the first that fails."""
    os.setpgid(0, 0)
    try:
        for steps in work(*args):
            for news in steps:
                connection.send(news)
            connection.send(None)
    except Exception as error:
        connection.send({"error": f"{type(error).__name__}: {error}"})
        connection.send(None)


def _torch() -> Any:
    torch = importlib.import_module("torch")
    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    importlib.import_module("torch_npu")
    return torch


def describe_machine() -> Iterator[Steps]:
    yield _versions()


def _versions() -> Steps:
    torch = _torch()
    if (name := card_name()) is None:
        raise RuntimeError("torch_npu finds no card")
    yield {"card": name, "tilewright": __version__, "python": platform.python_version(), "host": platform.platform()}
    yield {"torch": str(torch.__version__), "torch_npu": str(importlib.import_module("torch_npu").__version__)}
    yield {"host_compiler": toolchain_report().version}
    cann = Cann.find()
    yield {"cann": str(cann.release or "unknown"), "bisheng": _bisheng_version(cann)}
    chip = require_supported_card(None)
    yield {"chip": chip.name}
    cann.require_chip(chip)


def _bisheng_version(cann: Cann) -> str:
    try:
        return cann.bisheng.run(["--version"], "tell its version").strip().partition("\n")[0]
    except ToolchainError:
        return "unknown"


def run_cases(names: Sequence[str], chip: str) -> Iterator[Steps]:
    os.environ["TILEWRIGHT_CHIP"] = chip
    torch = _torch()
    for name in names:
        yield _run_case(torch, CASES[name])


def _run_case(torch: Any, case: Case) -> Steps:
    yield {"step": "compile"}
    function = case.build()
    inputs = [torch.from_numpy(array) for array in case.inputs(np.random.default_rng(0))]
    yield {"step": "build and run on the card"}
    on_card = [tensor.npu() for tensor in inputs]
    got = _values(function(*on_card))
    yield {"step": "run on the simulator"}
    with recording() as launches:
        wanted = _values(function(*inputs))
    yield {"step": "compare", "modelled_us": sum(launch.time_us for launch in launches)}
    yield from _compare(got, wanted)
    if case.waits:
        return
    yield {"step": "capture and replay a graph"}
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        replayed = function(*on_card)
    graph.replay()
    yield from _compare(_values(replayed), wanted, "graph_difference")
    yield {"step": "time"}
    yield {"card_us": clock_us(lambda: function(*on_card), _TIMED_LAUNCHES)}


def _values(result: Any) -> list[np.ndarray]:
    parts = result if isinstance(result, (tuple, list)) else [result]
    return [np.asarray(part.cpu() if hasattr(part, "cpu") else part).astype(np.float64) for part in parts]


def _compare(got: list[np.ndarray], wanted: list[np.ndarray], field: str = "difference") -> Steps:
    """The largest difference as a share of the largest value. A NaN counts as 1."""
    shares = [np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in zip(got, wanted, strict=True)]
    difference = float(np.nan_to_num(shares, nan=1.0, posinf=1.0).max())
    yield {field: difference}
    if difference > _TOLERANCE:
        raise ValueError(f"the card's values differ from the simulator's by {difference:.2g} of the largest")
