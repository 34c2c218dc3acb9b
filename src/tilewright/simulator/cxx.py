"""Finding a C++ compiler, running it, and wording its failures."""

from __future__ import annotations

import errno
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.errors import ToolchainError
from tilewright.locks import lasting_lock

_INSTALL = "Install one (`apt install g++`, `dnf install gcc-c++` or `xcode-select --install`), or name one in CXX."
_MOST_LINES, _MOST_CHARACTERS = 40, 8000
_starting = lasting_lock()  # a child forked meanwhile would keep the compiler's pipes open for as long as it lived


@dataclass(frozen=True, slots=True)
class Compiler:
    """A C++ compiler's command, and a string that changes whenever the compiler does."""

    command: tuple[str, ...]
    identity: str

    def run(
        self, arguments: Sequence[str | Path], what: str, directory: Path | None = None, *, log: Path | None = None
    ) -> str:
        """The compiler's output. `what` names the work, for the error if it fails. Its warnings go to `log`."""
        words = list(map(str, arguments))
        try:
            status, output, complaint = _finish([*self.command, *words], directory)
        except OSError as error:
            raise ToolchainError(f"cannot run the C++ compiler {self.command[0]}: {error}. {_INSTALL}") from None
        said = complaint.decode(errors="replace")
        if status < 0:
            ending = f"it was stopped by signal {-status} ({signal.strsignal(-status)})"
        elif status:
            ending = f"it exited with {status}"
        elif "-o" in words and not (binary := Path(directory or "", words[words.index("-o") + 1])).exists():
            ending = f"it reported success, but {binary.name} was not written"
        else:
            if log:
                log.write_bytes(complaint)
            return output.decode(errors="surrogateescape")
        for full in (errno.ENOSPC, errno.EDQUOT):
            if os.strerror(full) in said:
                raise OSError(full, os.strerror(full))
        lines = said[:_MOST_CHARACTERS].splitlines()[:_MOST_LINES]
        raise ToolchainError("\n".join([f"{shlex.join(self.command)} could not {what}: {ending}", *lines]))


def _finish(command: list[str], directory: Path | None) -> tuple[int, bytes, bytes]:
    with _starting:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=directory
        )
    with process:
        try:
            output, complaint = process.communicate()
        finally:
            process.kill()
    return process.returncode, output, complaint


def find_compiler() -> Compiler:
    """The compiler that `CXX` names, with any flags there, or else the first of c++, g++ and clang++."""
    try:
        named = shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise ToolchainError(f"CXX is {os.environ['CXX']!r}, which is not a command: {error}") from None
    for program in named[:1] or ["c++", "g++", "clang++"]:
        if path := shutil.which(program):
            status = os.stat(path)
            return Compiler(
                (os.path.abspath(path), *named[1:]),
                f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns} {named[1:]}",
            )
    missing = f"CXX names {named[0]!r}, which was not found" if named else "none was found"
    raise ToolchainError(f"running a kernel needs a C++17 compiler, and {missing}. {_INSTALL}")
