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
from tilewright.simulator.dialect import kernel_flags, to_cpp, translation_key
from tilewright.simulator.findings import SourceNames, word
from tilewright.simulator.settings import machine_settings
from tilewright.simulator.timer import Timer

# Dividing by zero would kill the Python process. The core defines the handler that this check calls, and the
# compiler's own runtime for it is kept out.
_CATCH_DIVISION = ("-fsanitize=integer-divide-by-zero", "-fno-sanitize-recover=integer-divide-by-zero")
_LIBRARIES = ("-nodefaultlibs", "-lm", "-lc", "-lc++" if sys.platform == "darwin" else "-lgcc")
_POLL_SECONDS = 0.05
_STOP_SECONDS = 2.0
# What the core reports that is no fault of the kernel's.
_OTHER_ERRORS = {"data-dependent": ValueError, "bad-setting": ValueError, "out-of-memory": MemoryError}


@dataclass(frozen=True, slots=True)
class Memory:
    """One argument's real extent. Arguments may overlap.

    Bytes that are not `initialized` count as never written. Undefined values may be stored only in a `workspace`, and
    every element of a tensor that is `returned` must be written. With a `shape`, findings name elements, not bytes.
    """

    name: str
    address: int
    size_bytes: int
    initialized: bool = True
    writable: bool = True
    workspace: bool = False
    returned: bool = False
    shape: tuple[int, ...] = ()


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


def _add_memory(core: ctypes.CDLL, session: ctypes.c_void_p, memory: Memory) -> None:
    extent = ctypes.c_uint64(memory.address), ctypes.c_uint64(memory.size_bytes)
    name, rank = memory.name.encode(errors="replace"), len(memory.shape)
    core.tw_add_memory(session, name, *extent, int(memory.initialized), int(memory.writable), not memory.workspace)
    core.tw_describe_memory(session, (ctypes.c_int64 * rank)(*memory.shape), rank, int(memory.returned))


class Library:
    """Compiled Ascend C, ready to run. Calls share nothing, so any thread may make them."""

    def __init__(self, source: str, chip: Chip, core: ctypes.CDLL, path: Path, **options: bool) -> None:
        self.source = source
        self.chip = chip
        self._options = options
        self._core = core
        self._loaded = loaded = _load(path)
        # A process can map only so many libraries, and a tuner or a fuzzer builds thousands.
        weakref.finalize(self, _ctypes.dlclose, loaded._handle).atexit = False
        self.function("call")  # a library without it is not kept

    def function(self, name: str) -> Any:
        """An `extern "C"` function of the source, as ctypes has it. One that uses ACL must go through `call`."""
        try:
            return getattr(self._loaded, name)
        except AttributeError:
            raise ToolchainError(f'the source has no launcher: it must define `extern "C" {name}(...)`') from None

    def call(
        self,
        args: Sequence[Any],
        *,
        entry: str = "call",
        check: bool | str | None = None,
        lenient: bool = False,
        threads: int | None = None,
        names: SourceNames | None = None,
        compute: bool | Sequence[int] = True,
        timer: Timer | None = None,
        reachable: Sequence[Memory] = (),
    ) -> int:
        """Run `entry(args..., stream)` and all that it queues, and give its result, if it returns an `int`.

        Each argument is a `Memory` or a ctypes scalar. `reachable` is what else the kernel may find through pointers.

        Raises `KernelError` for what the simulator catches. Without `compute`, instructions are issued and ordered but
        touch no memory, so addresses need only be distinct; a kernel that needs a value then raises `ValueError`.
        It may also list the only lines of the source whose calls touch memory, and then nothing is checked.
        A `timer` is given the modelled times of each launch. `check` stands in for `TILEWRIGHT_CHECK`. If `lenient`,
        undefined values in an output come back poisoned, with a warning.
        """
        lines = () if isinstance(compute, bool) else compute
        check = os.environ.get("TILEWRIGHT_CHECK", "1") if check is None else check
        settings = machine_settings(
            self.chip,
            **self._options,
            check=not lines and check,
            lenient=lenient,
            compute=bool(compute),
            threads=_thread_count(threads),
        )
        timing = timer.settings if timer else ""
        result, reports = self._run(self.function(entry), args, reachable, settings, timing, lines)
        kind, finding, warnings, output, timings = reports
        if output:
            sys.stdout.write(output)
        for warning in warnings.split("\f")[:-1]:
            warn(word(warning, self.source, names))
        if kind:
            message = word(finding, self.source, names)
            other = _OTHER_ERRORS.get(kind)
            raise other(message) if other else KernelError(kind, message)
        if timer:
            timer.collect(timings)
        return result

    def _run(
        self,
        entry: Any,
        args: Sequence[Any],
        reachable: Sequence[Memory],
        settings: str,
        timing: str,
        lines: Sequence[int],
    ) -> tuple[int, list[str]]:
        """Runs on a thread of its own, which leaves this one free to hear Ctrl-C."""
        core = self._core
        for arg in args:
            if not isinstance(arg, Memory | ctypes._SimpleCData):
                raise TypeError(f"an argument must be a Memory or a ctypes scalar, not {type(arg).__name__}")
        values = [ctypes.c_void_p(arg.address) if isinstance(arg, Memory) else arg for arg in args]
        session = ctypes.c_void_p(core.tw_open(settings.encode(errors="replace")))
        core.tw_time(session, timing.encode())
        if lines:
            core.tw_compute_only(session, (ctypes.c_int64 * len(lines))(*lines), len(lines))
        for memory in (arg for arg in (*args, *reachable) if isinstance(arg, Memory)):
            _add_memory(core, session, memory)
        done = threading.Event()
        results: list[int] = []

        def work() -> None:
            try:
                core.tw_enter(session)
                results.append(entry(*values, None))
                core.tw_leave(session)
            finally:
                done.set()

        thread = threading.Thread(target=work, name="tilewright-launch", daemon=True)
        try:
            thread.start()
            while not done.wait(_POLL_SECONDS):
                pass
            thread.join()
            return results[0], [core.tw_result(session, part).decode(errors="replace") for part in range(5)]
        finally:
            core.tw_stop(session)
            # A scalar loop that issues nothing cannot be stopped. It is left to run, and stops at its next instruction.
            if done.wait(_STOP_SECONDS):
                core.tw_close(session)


def build(source: str, chip: Chip, *, auto_sync: bool = False, paired: bool = False) -> Library:
    """Compile Ascend C that defines `extern "C" void call(..., aclrtStream)`, or take it from the cache.

    With `auto_sync`, the simulator supplies what the vendor's compiler adds on Vector cores: barriers between vector
    instructions, and events to and from the scalar unit. If `paired`, the kernel is Vector-only and launches two
    hardware blocks for each of its author's, so findings call those the two Vector cores of one block.
    """
    flags = [*kernel_flags(chip), *_CATCH_DIVISION]
    compiler = toolchain.find_compiler()
    core = _core(compiler)

    def compile_kernel(directory: Path) -> None:
        (directory / "kernel.cpp").write_text(to_cpp(source), encoding="utf-8", errors="replace")
        link = ["-shared", toolchain.core_library(compiler, str), *_LIBRARIES, "-o", "kernel.so"]
        compiler.run([*flags, "kernel.cpp", *link], "compile the Ascend C", directory)
        # Loading a library that is cut short would kill this process, so the linker reads it first.
        compiler.run(
            ["-shared", "-nostdlib", "kernel.so", "-o", "probe.so"], "read back the kernel.so that it made", directory
        )
        (directory / "probe.so").unlink()
        toolchain.require_unchanged_sources()

    name = cache.key(
        toolchain.core_key(compiler), *(flag for flag in flags if not flag.startswith("-I")), translation_key(), source
    )
    return cache.loaded(
        "kernels",
        name,
        compile_kernel,
        lambda place: Library(source, chip, core, place / "kernel.so", auto_sync=auto_sync, paired=paired),
    )
