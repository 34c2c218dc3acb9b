"""Building the simulator's core with the host's C++ compiler."""

from __future__ import annotations

import functools
import os
import platform
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tilewright import cache
from tilewright.errors import ToolchainError
from tilewright.simulator.cxx import Compiler, find_compiler

_Loaded = TypeVar("_Loaded")

INCLUDE = Path(__file__).with_name("include")
_NATIVE = Path(__file__).with_name("native")

# Products and sums round separately, as on the chip, whatever the host could fuse.
COMMON_FLAGS = ("-std=c++17", "-fPIC", "-pipe", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno")
WARNING_FLAGS = ("-Wall", "-Wextra")
_WIDE_VECTORS = "-mprefer-vector-width=512"
_HOT_FILES = {
    "arithmetic",
    "elementwise",
    "fixpipe",
    "history",
    "issue",
    "l2",
    "mmad",
    "numeric",
    "order",
    "reduce",
    "register_arithmetic",
    "register_function",
    "register_lanes",
    "register_memory",
    "sort",
    "timer_pipes",
    "timer_steps",
}
_NOTABLE_FEATURES = ("avx2", "fma", "f16c", "avx512f", "asimd")


def usable_cpus() -> int:
    """How many CPUs this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _cpu_features() -> tuple[str, ...]:
    try:
        with open("/proc/cpuinfo") as lines:
            return next(
                tuple(line.partition(":")[2].split()) for line in lines if line.startswith(("flags", "Features"))
            )
    except (OSError, StopIteration):
        return (platform.processor(),)


@functools.cache
def _sources() -> dict[str, str]:
    """The text of every C++ file of ours, by the name that includes it."""
    return {
        file.relative_to(root).as_posix(): file.read_text(encoding="utf-8")
        for root in (INCLUDE, _NATIVE)
        for file in sorted(root.rglob("*"))
        if file.suffix in (".h", ".cpp")
    }


def _with_includes(name: str, seen: dict[str, str]) -> dict[str, str]:
    if name not in seen:
        seen[name] = _sources()[name]
        for included in re.findall(r'^#include "(.+)"', seen[name], flags=re.MULTILINE):
            beside = (Path(name).parent / included).as_posix()
            _with_includes(beside if beside in _sources() else included, seen)
    return seen


def _core_flags(unit: str) -> list[str]:
    stem = unit.removesuffix(".cpp")
    x86 = platform.machine() in ("x86_64", "AMD64")
    return [
        *COMMON_FLAGS,
        *(["-march=native"] if x86 else ["-mcpu=native"]),
        *WARNING_FLAGS,
        *("-fvisibility=hidden", "-fno-trapping-math", "-pthread"),
        "-O3" if stem in _HOT_FILES else "-O2",
        *(["-ffp-contract=fast"] if stem == "mmad" else []),
    ]


@functools.cache
def optional_flags(compiler: Compiler, *flags: str) -> tuple[str, ...]:
    """`flags` if the compiler takes them, and otherwise nothing."""
    try:
        compiler.run([*flags, "-Werror", "-E", "-x", "c++", os.devnull], "take a flag")
    except ToolchainError:
        return ()
    return flags


@functools.cache
def core_key(compiler: Compiler) -> str:
    """Changes with the compiler, the CPU, our flags and any of our C++."""
    parts = [part for name, text in _sources().items() for part in (name, text, *_core_flags(name))]
    return cache.key(compiler.identity, *_cpu_features(), *parts)


def require_unchanged_sources() -> None:
    """Keys describe our C++ as this process first read it, so nothing built from a later text may be cached."""
    if _sources.__wrapped__() != _sources():
        raise ToolchainError("tilewright's own files changed while it was running; start Python again")


def _core_object(compiler: Compiler, unit: str) -> Path:
    flags = _core_flags(unit)

    def compile_unit(directory: Path) -> None:
        tuning = optional_flags(compiler, _WIDE_VECTORS)  # g++ 7 lacks it
        arguments = [*flags, *tuning, f"-I{INCLUDE}", "-c", str(_NATIVE / unit), "-o", "unit.o"]
        compiler.run(arguments, "build the simulator", directory, log=directory / "warnings.txt")
        require_unchanged_sources()

    name = cache.key(compiler.identity, *_cpu_features(), *flags, *_with_includes(unit, {}).values())
    return cache.entry("objects", name, compile_unit, always=True) / "unit.o"


def core_objects(compiler: Compiler) -> list[Path]:
    """The core's object files, built in parallel where they are not cached."""
    from concurrent.futures import ThreadPoolExecutor, wait

    units = [name for name in _sources() if name.endswith(".cpp")]
    with ThreadPoolExecutor(usable_cpus()) as pool:
        jobs = [pool.submit(_core_object, compiler, unit) for unit in units]
        try:
            if wait(jobs, timeout=0.5).not_done:
                _show_progress([job.result for job in jobs])
            return [job.result() for job in jobs]
        finally:
            pool.shutdown(cancel_futures=True)


def _show_progress(steps: Sequence[Callable[[], object]]) -> None:
    title = "tilewright: building the simulator for this CPU (once)"
    live = sys.stderr.isatty()
    print(title, end="" if live else "\n", file=sys.stderr, flush=True)
    for done, step in enumerate(steps, 1):
        step()
        if live:
            print(f"\r{title} {done}/{len(steps)}", end="\n" if done == len(steps) else "", file=sys.stderr, flush=True)


def core_library(compiler: Compiler, load: Callable[[Path], _Loaded]) -> _Loaded:
    """What `load` makes of the core's shared library. Its name is unique, so once it is loaded a kernel finds it."""
    name = f"libtilewright-{core_key(compiler)}.so"

    def link(directory: Path) -> None:
        naming = f"-Wl,-install_name,@rpath/{name}" if sys.platform == "darwin" else f"-Wl,-soname,{name},-Bsymbolic"
        compiler.run(
            ["-shared", "-pthread", naming, *core_objects(compiler), "-o", directory / name], "link the simulator"
        )

    return cache.loaded("core", core_key(compiler), link, lambda place: load(place / name), always=True)


@dataclass(frozen=True, slots=True)
class ToolchainReport:
    """What the simulator would be built with. If there is no usable compiler, `problem` says what to do."""

    compiler: str | None
    version: str | None
    problem: str | None
    machine: str
    cpu_features: tuple[str, ...]
    cpus: int


def toolchain_report() -> ToolchainReport:
    """The compiler and the CPU, found out without building anything."""
    command = version = problem = None
    try:
        compiler = find_compiler()
        command = shlex.join(compiler.command)
        version = compiler.run(["--version"], "tell its version").partition("\n")[0]
        compiler.run([*COMMON_FLAGS, "-fsyntax-only", "-x", "c++", INCLUDE / "tilewright/tensor.h"], "compile C++17")
    except ToolchainError as error:
        problem = str(error)
    features = tuple(feature for feature in _NOTABLE_FEATURES if feature in _cpu_features())
    return ToolchainReport(command, version, problem, platform.machine(), features, usable_cpus())
