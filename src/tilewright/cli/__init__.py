"""The `tilewright` command."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from tilewright import __version__

# Each is a module here, with `add_arguments(parser)` and `run(arguments) -> int`.
_COMMANDS = {
    "run": "run a Python script with stand-ins for tilelang, torch_npu and the npu device",
    "profile": "run a script or a program from `cc`, and report the modelled time of each launch",
    "cc": "build hand-written Ascend C for the simulator",
    "export": "write a kernel as a C library, with its header, source and CMake project",
    "ge": "write a kernel factory as a custom operator of Graph Engine",
    "doctor": "check the compiler, the CPU, CANN, the card and the cache",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="tilewright", description="Tile kernels in Python, compiled to Ascend C.")
    parser.add_argument("--version", action="version", version=f"tilewright {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = importlib.import_module(f"tilewright.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    try:
        return arguments.run(arguments)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
