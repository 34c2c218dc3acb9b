"""Compiling a kernel's text, quickly where it will run only once."""

import contextlib
import functools
import linecache
import subprocess
import warnings
from unittest import mock

import tilewright
from tilewright import cache
from tilewright.simulator import library, toolchain

_HEADER = "kernel_operator.h"


def build(source, **options):
    """The kernel `main` of some source text."""
    name = f"<kernel {cache.key(source)[:8]}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tilewright.KernelWarning)
        exec(compile(source, name, "exec"), namespace := {})
        return tilewright.compile(namespace["main"], **options)


@functools.cache
def _precompiled_header(flags):
    """The folder that holds it. g++ takes it in place of the header that it precedes, and any other ignores it."""
    compiler = toolchain.find_compiler()

    def precompile(folder):
        words = ["-x", "c++-header", toolchain.INCLUDE / _HEADER, "-o", folder / f"{_HEADER}.gch"]
        subprocess.run([*compiler.command, *flags, *words], check=True)

    return cache.entry("kernels", cache.key(_HEADER, toolchain.core_key(compiler), *flags), precompile, always=True)


@contextlib.contextmanager
def unoptimised():
    """Meanwhile kernels are built at -O0, on a precompiled header."""
    usual = library.kernel_flags

    def quick(chip):
        flags = (*usual(chip), "-O0")
        return [f"-I{_precompiled_header(flags)}", *flags]

    with mock.patch.object(library, "kernel_flags", quick):
        yield
