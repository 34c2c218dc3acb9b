"""`tilewright cc`: build hand-written Ascend C, with its host code, for the simulator."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from tilewright.chips import get_chip
from tilewright.errors import ToolchainError
from tilewright.simulator import build_program


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="Ascend C or C++ sources, one with `main`")
    parser.add_argument("-o", dest="output", type=Path, required=True, metavar="PROGRAM", help="the program to write")
    parser.add_argument("--chip", help="the chip to simulate (default: TILEWRIGHT_CHIP, or A2)")
    parser.add_argument(
        "-I", dest="includes", action="append", default=[], metavar="DIR", help="search DIR for headers"
    )
    parser.add_argument(
        "-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro"
    )
    parser.add_argument(
        "--cce-auto-sync",
        choices=["on", "off"],
        nargs="?",
        const="on",
        default="on",
        help="supply vector barriers and scalar events, as the vendor's compiler does (default: on)",
    )


def run(args: argparse.Namespace) -> int:
    """Build the program, and give the exit code."""
    flags = [*(f"-I{directory}" for directory in args.includes), *(f"-D{macro}" for macro in args.defines)]
    try:
        for file in args.files:
            if not file.is_file():
                raise ValueError(f"{file} is not a file")
            if file.resolve() == args.output.resolve():
                raise ValueError(f"the program would overwrite its source {file}")
        build_program(args.files, args.output, get_chip(args.chip), flags=flags, auto_sync=args.cce_auto_sync == "on")
    except (ToolchainError, ValueError, OSError) as error:
        print(f"tilewright cc: {error}", file=sys.stderr)
        return 1
    return 0
