"""`tilewright ge`: a kernel factory as a custom operator of Graph Engine."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from tilewright.errors import CompileError, ToolchainError
from tilewright.ge.write import write_package


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", metavar="FILE.py:FACTORY", help="a jit factory with out_idx and symbolic sizes")
    parser.add_argument("-o", dest="directory", required=True, type=Path, metavar="DIR", help="where to write it")
    parser.add_argument("--op", required=True, metavar="NAME", help="the operator's type in a graph")
    parser.add_argument(
        "--mode", choices=("online", "precompiled"), default="online", help="compile with the graph (default), or now"
    )
    parser.add_argument("--chip", help="unless the factory names one (default: TILEWRIGHT_CHIP, then A2)")
    parser.add_argument("--dtype", action="append", default=[], metavar="D", help="a value of the factory's dtype")
    parser.add_argument(
        "--size", action="append", default=[], type=_size, metavar="SYMBOL=N", help="a size that run.sh tries"
    )


def run(arguments: argparse.Namespace) -> int:
    file, _, factory = arguments.kernel.rpartition(":")
    if arguments.chip:
        os.environ["TILEWRIGHT_CHIP"] = arguments.chip
    sizes: dict[str, list[float]] = {}
    for name, value in arguments.size:
        sizes.setdefault(name, []).append(value)
    online = arguments.mode == "online"
    try:
        write_package(
            file, factory, arguments.directory, op=arguments.op, online=online, dtypes=arguments.dtype, sizes=sizes
        )
    except (ValueError, TypeError, OSError, CompileError, ToolchainError) as error:
        print(f"tilewright ge: {error}", file=sys.stderr)
        return 1
    print(f"{arguments.directory / 'run.sh'} builds {arguments.op} and checks its values")
    return 0


def _size(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name, int(value) if value.lstrip("-").isdigit() else float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected SYMBOL=N, such as M=1024, not {text!r}") from None
