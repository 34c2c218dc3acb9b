"""`tilewright export`: a kernel as a C library."""

from __future__ import annotations

import argparse
import ast
import os
import sys
from typing import Any

import tilewright
import tilewright.compat  # the kernel's file may import tilelang
from tilewright.errors import ToolchainError
from tilewright.frontend.function import PrimFunc
from tilewright.runtime.eager import EagerKernel
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.loading import load_from_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", metavar="FILE.py:FACTORY", help="a jit factory, a prim_func or a kernel")
    parser.add_argument("arguments", nargs="*", metavar="[NAME=]VALUE", help="the factory's arguments")
    parser.add_argument("-o", dest="directory", required=True, metavar="DIR", help="where to write the project")
    parser.add_argument("--name", help="of the header and the library (default: the factory's)")
    parser.add_argument("--chip", help="unless the factory names one (default: TILEWRIGHT_CHIP, then A2)")
    parser.add_argument("--target", choices=("cann", "simulator"), help="default: cann if ASCEND_HOME_PATH is set")


def run(arguments: argparse.Namespace) -> int:
    file, _, factory = arguments.kernel.rpartition(":")
    if arguments.chip:
        os.environ["TILEWRIGHT_CHIP"] = arguments.chip
    try:
        kernel = _kernel(load_from_file(file, factory), arguments.arguments)
        print(kernel.export(arguments.directory, arguments.name or factory, target=arguments.target))
    except (ValueError, TypeError, OSError, ToolchainError) as error:
        print(f"tilewright export: {error}", file=sys.stderr)
        return 1
    return 0


def _kernel(found: Any, words: list[str]) -> Kernel:
    args = [_value(word) for word in words if "=" not in word]
    keywords = {name: _value(text) for name, equals, text in (word.partition("=") for word in words) if equals}
    if not isinstance(found, (Kernel, PrimFunc)):
        found = (found.compile if isinstance(found, EagerKernel) else found)(*args, **keywords)
    elif words:
        raise ValueError("only a factory takes arguments, and this is a kernel already")
    return found if isinstance(found, Kernel) else tilewright.compile(found)


def _value(text: str) -> Any:
    """A Python literal, or else the text itself, so that `dtype=float16` needs no quotes."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
