"""Building Ascend C with a `call` launcher into a shared library, and calling it."""

from __future__ import annotations

import _ctypes
import ctypes
import functools
import os
import sys
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright import cache
from tilewright.chips import Chip
from tilewright.errors import KernelError, ToolchainError, warn
from tilewright.simulator import toolchain
from tilewright.simulator.dialect import kernel_flags, to_cpp
from tilewright.simulator.findings import SourceNames, word
from tilewright.simulator.timer import Timer

# Dividing by zero would kill the Python process. The core defines the handler that this check calls, and the
# compiler's own runtime for it is kept out.
_CATCH_DIVISION = ("-fsanitize=integer-divide-by-zero", "-fno-sanitize-recover=integer-divide-by-zero")
_LIBRARIES = ("-nodefaultlibs", "-lm", "-lc", "-lc++" if sys.platform == "darwin" else "-lgcc")
_POLL_SECONDS = 0.05
_STOP_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Memory:
    """One argument's real extent. Arguments may overlap.

    Bytes that are not `initialized` count as never written. Undefined values may be left only in a `workspace`.
    """

    name: str
    address: int
    size_bytes: int
    initialized: bool = True
    writable: bool = True
    workspace: bool = False


def machine_options(
    chip: Chip, auto_sync: bool, check: bool = True, compute: bool = True, threads: int = 1
) -> list[int]:
    """The fields of the core's `Options`, in order."""
    memories = [chip.ub_bytes, chip.l1_bytes, chip.l0a_bytes, chip.l0b_bytes, chip.l0c_bytes, chip.bias_table_bytes]
    return [chip.arch, chip.cube_cores, chip.vector_cores, *memories, int(auto_sync), int(check), int(compute), threads]


def _thread_count(threads: int | None) -> int:
    given = os.environ.get("TILEWRIGHT_THREADS") or toolchain.usable_cpus() if threads is None else threads
    if not str(given).strip().isdecimal() or int(given) < 1:
        raise ValueError(
            f"{'TILEWRIGHT_THREADS' if threads is None else 'threads'} must be a positive integer, not {given!r}"
        )
    return min(int(given), 1024)


def _load(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise ToolchainError(f"cannot load what the C++ compiler built: {error}") from None


@functools.cache
def _core(compiler: toolchain.Compiler) -> ctypes.CDLL:
    core = toolchain.core_library(compiler, _load)
    core.tw_open.restype = ctypes.c_void_p
    core.tw_result.restype = ctypes.c_char_p
    return core


class Library:
    """Compiled Ascend C, ready to run. Calls share nothing, so any thread may make them."""

    def __init__(self, source: str, chip: Chip, auto_sync: bool, core: ctypes.CDLL, path: Path) -> None:
        self.source = source
        self.chip = chip
        self.auto_sync = auto_sync
        self._core = core
        loaded = _load(path)
        # A process can map only so many libraries, and a tuner or a fuzzer builds thousands.
        weakref.finalize(self, _ctypes.dlclose, loaded._handle).atexit = False
        try:
            self._launcher = loaded.call
        except AttributeError:
            raise ToolchainError('the source has no launcher: it must define `extern "C" void call(...)`') from None
        self._launcher.restype = None

    def call(
        self,
        args: Sequence[Any],
        *,
        check: bool | None = None,
        threads: int | None = None,
        names: SourceNames | None = None,
        compute: bool = True,
        timer: Timer | None = None,
    ) -> None:
        """Run `call(args..., stream)`, where each argument is a `Memory` or a ctypes scalar.

        Raises `KernelError` for what the simulator catches. Without `compute`, instructions are issued and ordered but
        touch no memory, so addresses need only be distinct; a kernel that needs a value then raises `ValueError`.
        A `timer` is given the modelled times of each launch.
        """
        check = os.environ.get("TILEWRIGHT_CHECK", "1").strip() != "0" if check is None else check
        options = machine_options(self.chip, self.auto_sync, check, compute, _thread_count(threads))
        kind, finding, warnings, output, timings = self._run(args, options, timer.settings if timer else "")
        if output:
            sys.stdout.write(output)
        for warning in warnings.split("\f")[:-1]:
            warn(word(warning, self.source, names))
        if kind:
            message = word(finding, self.source, names)
            other = {"data-dependent": ValueError, "out-of-memory": MemoryError}.get(kind)
            raise other(message) if other else KernelError(kind, message)
        if timer:
            timer.collect(timings)

    def _run(self, args: Sequence[Any], options: list[int], timing: str) -> list[str]:
        """Runs on a thread of its own, which leaves this one free to hear Ctrl-C."""
        core = self._core
        for arg in args:
            if not isinstance(arg, Memory | ctypes._SimpleCData):
                raise TypeError(f"an argument must be a Memory or a ctypes scalar, not {type(arg).__name__}")
        values = [ctypes.c_void_p(arg.address) if isinstance(arg, Memory) else arg for arg in args]
        session = ctypes.c_void_p(core.tw_open((ctypes.c_int64 * len(options))(*options)))
        core.tw_time(session, timing.encode())
        for memory in (arg for arg in args if isinstance(arg, Memory)):
            extent = ctypes.c_uint64(memory.address), ctypes.c_uint64(memory.size_bytes)
            name = memory.name.encode(errors="replace")
            core.tw_add_memory(
                session, name, *extent, int(memory.initialized), int(memory.writable), not memory.workspace
            )
        done = threading.Event()

        def work() -> None:
            try:
                core.tw_enter(session)
                self._launcher(*values, None)
                core.tw_leave(session)
            finally:
                done.set()

        thread = threading.Thread(target=work, name="tilewright-launch", daemon=True)
        try:
            thread.start()
            while not done.wait(_POLL_SECONDS):
                pass
            thread.join()
            return [core.tw_result(session, part).decode(errors="replace") for part in range(5)]
        finally:
            core.tw_stop(session)
            # A scalar loop that issues nothing cannot be stopped. It is left to run, and stops at its next instruction.
            if done.wait(_STOP_SECONDS):
                core.tw_close(session)


def build(source: str, chip: Chip, *, auto_sync: bool = False) -> Library:
    """Compile Ascend C that defines `extern "C" void call(..., aclrtStream)`, or take it from the cache.

    With `auto_sync`, the simulator supplies what the vendor's compiler adds on Vector cores: barriers between vector
    instructions, and events to and from the scalar unit.
    """
    flags = [*kernel_flags(chip), *_CATCH_DIVISION]
    compiler = toolchain.find_compiler()
    core = _core(compiler)

    def compile_kernel(directory: Path) -> None:
        (directory / "kernel.cpp").write_text(to_cpp(source), encoding="utf-8", errors="replace")
        link = ["-shared", toolchain.core_library(compiler, str), *_LIBRARIES, "-o", "kernel.so"]
        compiler.run([*flags, "kernel.cpp", *link], "compile the Ascend C", directory)
        toolchain.require_unchanged_sources()

    name = cache.key(
        toolchain.core_key(compiler), *(flag for flag in flags if not flag.startswith("-I")), to_cpp(source)
    )
    return cache.loaded(
        "kernels", name, compile_kernel, lambda place: Library(source, chip, auto_sync, core, place / "kernel.so")
    )
