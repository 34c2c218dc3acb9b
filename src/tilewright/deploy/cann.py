"""Building Ascend C with the vendor's compiler. The flags are those of its guide to building a shared library."""

from __future__ import annotations

import ctypes
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright import cache
from tilewright.chips import Chip
from tilewright.errors import ToolchainError
from tilewright.simulator.cxx import Compiler

_PLACES = ("bin", "compiler/ccec_compiler/bin", "tools/bisheng_compiler/bin")


def flags(chip: Chip, home: str) -> list[str]:
    """Everything on bisheng's command line but the source and the output."""
    searched = [f"-I{home}/include", f"-L{home}/lib64"]
    return [
        f"--npu-arch=dav-{chip.arch}",
        "-O2",
        "-std=c++17",
        "-fPIC",
        "-shared",
        *searched,
        "-lascendcl",
        "-lruntime",
    ]


@dataclass(frozen=True, slots=True)
class Cann:
    home: Path
    bisheng: Compiler

    @classmethod
    def find(cls) -> Cann:
        home = os.environ.get("ASCEND_HOME_PATH")
        if not home:
            raise ToolchainError("building for a card needs CANN, and ASCEND_HOME_PATH is not set; source set_env.sh")
        places = [*(os.path.join(home, place) for place in _PLACES), os.environ.get("PATH", "")]
        program = shutil.which("bisheng", path=os.pathsep.join(places))
        if program is None:
            raise ToolchainError(f"bisheng is neither under ASCEND_HOME_PATH ({home}) nor on PATH")
        status = os.stat(program)
        identity = f"{os.path.realpath(program)} {status.st_size} {status.st_mtime_ns}"
        return cls(Path(home).absolute(), Compiler((os.path.abspath(program),), identity))

    def build(self, source: Path, library: Path, chip: Chip) -> None:
        """`source` must end in .asc, by which bisheng knows Ascend C."""
        self.bisheng.run([source, "-o", library, *flags(chip, str(self.home))], "compile the Ascend C")

    def load(self, source: str, chip: Chip) -> Any:
        """The source's `call`, built or taken from the cache."""

        def build(directory: Path) -> None:
            (directory / "kernel.asc").write_text(source, encoding="utf-8")
            self.build(directory / "kernel.asc", directory / "kernel.so", chip)

        def open_call(directory: Path) -> Any:
            try:
                call = ctypes.CDLL(str(directory / "kernel.so")).call
            except OSError as error:
                raise ToolchainError(f"the kernel was built but cannot be loaded: {error}; source set_env.sh") from None
            call.restype = None
            return call

        key = cache.key(self.bisheng.identity, *flags(chip, str(self.home)), source)
        return cache.loaded("card", key, build, open_call)
