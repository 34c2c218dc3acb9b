"""`tilewright run`: Python, with the stand-ins in place."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
import traceback
from pathlib import Path

import tilewright
from tilewright.errors import CompileError, KernelError, ToolchainError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "tilewright run SCRIPT [ARGS]\n       tilewright run -m MODULE [ARGS]"
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")


def run(arguments: argparse.Namespace) -> int:
    words = [*(arguments.module or []), *arguments.script]
    if not words or (arguments.module is None and not os.path.exists(words[0])):
        print(f"tilewright run: {f'there is no file {words[0]}' if words else 'name a script'}", file=sys.stderr)
        return 2
    from tilewright import compat

    children = Path(compat.__file__).with_name("children")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(children), os.environ.get("PYTHONPATH"))))
    sys.argv = words
    sys.path.insert(0, os.getcwd() if arguments.module else str(Path(words[0]).resolve().parent))
    try:
        if arguments.module:
            runpy.run_module(words[0], run_name="__main__", alter_sys=True)
        else:
            script = os.path.abspath(words[0])
            runpy.run_path(script, run_name="__main__")
    except (CompileError, KernelError, ToolchainError) as error:
        _report(error)
        return 1
    return 0


def _report(error: Exception) -> None:
    """The traceback, with the user's frames alone."""
    home = str(Path(tilewright.__file__).parent) + os.sep
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(home) and "runpy" not in frame.filename]
    print("Traceback (most recent call last):", file=sys.stderr)
    print(*traceback.format_list(own), f"{type(error).__name__}: {error}", sep="", file=sys.stderr)
