"""`tilewright doctor`: what this machine has, and what to do about anything missing."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from tilewright import __version__, cache
from tilewright.chips import Chip, get_chip
from tilewright.chips.releases import (
    FIRST_WITH_GRAPH_ENGINE_OPERATORS,
    NEWEST_CHECKED,
    OLDEST_FOR_ARCH,
)
from tilewright.deploy.cann import Cann
from tilewright.errors import ToolchainError
from tilewright.simulator import toolchain_report

Finding = tuple[str, str, bool]  # the subject, what was found, and whether kernels can run with that


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--selftest", action="store_true", help="run every example and operator on a card")
    parser.add_argument("--report", type=Path, default=Path("tilewright-selftest.json"), help="the self-test's report")
    parser.add_argument(
        "--only", action="append", default=[], metavar="WORD", help="run the cases with this in their names"
    )
    parser.add_argument("--timeout", type=_seconds, default=600, help="seconds that a step of a case may take (600)")
    parser.epilog = "The exit code is 1 if kernels cannot run here."


def run(arguments: argparse.Namespace) -> int:
    if arguments.selftest:
        from tilewright.cli.selftest import selftest

        return selftest(arguments.report, arguments.only, arguments.timeout)
    findings = list(_findings())
    for subject, text, is_sound in findings:
        print(f"{'ok     ' if is_sound else 'PROBLEM'} {subject:<13}{text}")
    return 0 if all(is_sound for _, _, is_sound in findings) else 1


def _findings() -> Iterator[Finding]:
    tools = toolchain_report()
    yield "Tilewright", f"{__version__}, on Python {platform.python_version()}", True
    yield "C++ compiler", tools.problem or f"{tools.compiler}: {tools.version}", not tools.problem
    yield (
        "CPU",
        f"{tools.machine}, {tools.cpus} usable, with {', '.join(tools.cpu_features) or 'no vector units'}",
        True,
    )
    chip = get_chip("A2")
    try:
        chip = get_chip()
        yield "Chip", f"{chip.name}, with {chip.cube_cores} Cube and {chip.vector_cores} Vector cores", True
    except ValueError as error:
        yield "Chip", f"TILEWRIGHT_CHIP: {error}", False
    yield _cache()
    try:
        yield "PyTorch", importlib.metadata.version("torch"), True
    except importlib.metadata.PackageNotFoundError:
        yield "PyTorch", "not installed; only scripts that use it need `pip install torch`", True
    yield _cann(chip)
    cards = len(list(Path("/dev").glob("davinci[0-9]*")))
    yield "Ascend card", f"{cards or 'none'} found; arrays in host memory run on the simulator", True


def _cann(chip: Chip) -> Finding:
    try:
        cann = Cann.find()
    except ToolchainError as error:
        return "CANN", f"not needed by the simulator; {error}", True
    try:
        cann.require_chip(chip)
    except ToolchainError as error:
        return "CANN", str(error), False
    if cann.release is None:
        oldest = OLDEST_FOR_ARCH[chip.arch]
        return "CANN", f"{cann.home} does not name its release; {chip.name} needs {oldest} or later", True
    notes = []
    if cann.release < FIRST_WITH_GRAPH_ENGINE_OPERATORS:
        notes.append(f"a Graph Engine operator needs {FIRST_WITH_GRAPH_ENGINE_OPERATORS}")
    if cann.release > NEWEST_CHECKED:
        notes.append(f"the emitted code was checked against releases up to {NEWEST_CHECKED}")
    return "CANN", "; ".join([f"{cann.release}, with {cann.bisheng.command[0]}", *notes]), True


def _seconds(text: str) -> float:
    if not 0 < float(text) <= 1e6:
        raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")
    return float(text)


def _cache() -> Finding:
    folder = cache.cache_dir()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        return "Cache", f"{folder} cannot be written; set TILEWRIGHT_CACHE_DIR to a folder that can", False
    return "Cache", f"{folder}, {cache.size() / 2**20:.0f} MiB", True
