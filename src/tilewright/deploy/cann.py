"""Building Ascend C with the vendor's compiler. The flags are those of its guide to building a shared library."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tilewright import cache
from tilewright.chips import Chip
from tilewright.chips.releases import OLDEST_FOR_ARCH, Release
from tilewright.codegen import Source
from tilewright.errors import ToolchainError
from tilewright.simulator.cxx import Compiler

_PLACES = ("bin", "compiler/ccec_compiler/bin", "tools/bisheng_compiler/bin")
# The runtime reads its own release from the first. Releases before 8.5 have only the others.
_VERSION_FILES = ("share/info/runtime/version.info", "compiler/version.info", "runtime/version.info")


def flags(chip: Chip, home: str, exports: str) -> list[str]:
    """Everything on bisheng's command line but the source and the output. `exports` is the linker's version script."""
    compiling = [f"--npu-arch=dav-{chip.arch}", "-O2", "-std=c++17", "-fPIC", f"-I{home}/include"]
    linking = ["-shared", "-Wl,-Bsymbolic", "-Xlinker", f"--version-script={exports}", f"-L{home}/lib64"]
    return [*compiling, *linking, "-lascendcl", "-lruntime"]


def exported_names(name: str) -> str:
    """A version script that keeps all of a library to itself but its entry points."""
    return f"{{ global: {name}_workspace_size; {name}_launch; {name}_call; call; local: *; }};\n"


def installed_release(home: Path) -> Release | None:
    """The release of the CANN in this folder, if it has one of the files that name it."""
    for file in (home / name for name in _VERSION_FILES):
        text = file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
        if found := re.search(r"^\W*version=(\d+)\.(\d+)", text, re.IGNORECASE | re.MULTILINE):
            return Release(int(found[1]), int(found[2]))
    return None


@dataclass(frozen=True, slots=True)
class Cann:
    home: Path
    bisheng: Compiler
    release: Release | None

    @classmethod
    def find(cls) -> Cann:
        home = os.environ.get("ASCEND_HOME_PATH")
        if not home:
            raise ToolchainError("building for a card needs CANN, and ASCEND_HOME_PATH is not set; source set_env.sh")
        places = [*(os.path.join(home, place) for place in _PLACES), os.environ.get("PATH", "")]
        program = shutil.which("bisheng", path=os.pathsep.join(places))
        if program is None:
            raise ToolchainError(f"bisheng is neither under ASCEND_HOME_PATH ({home}) nor on PATH")
        status, release = os.stat(program), installed_release(Path(home))
        identity = f"{os.path.realpath(program)} {status.st_size} {status.st_mtime_ns} {release}"
        return cls(Path(home).absolute(), Compiler((os.path.abspath(program),), identity), release)

    def require(self, needs: Mapping[str, Release]) -> None:
        """Raises `ToolchainError`, naming the feature, if this CANN is older than one of them needs."""
        for feature, first in needs.items():
            if self.release and self.release < first:
                raise ToolchainError(f"{feature} needs CANN {first} or later, but {self.home} is CANN {self.release}")

    def require_chip(self, chip: Chip) -> None:
        self.require({f"building for {chip.name}": OLDEST_FOR_ARCH[chip.arch]})

    def build(self, source: Source, chip: Chip, folder: Path) -> Path:
        """Writes the source and its version script in the folder, and builds `libNAME.so` of them."""
        self.require_chip(chip)
        text, exports, library = (folder / form.format(source.name) for form in ("{}.asc", "{}.map", "lib{}.so"))
        text.write_text(source.text, encoding="utf-8")  # bisheng knows Ascend C by the ending .asc
        exports.write_text(exported_names(source.name), encoding="utf-8")
        self.bisheng.run([text, "-o", library, *flags(chip, str(self.home), str(exports))], "compile the Ascend C")
        return library

    def load(self, source: Source, chip: Chip) -> ctypes.CDLL:
        """The source's library, built or taken from the cache."""

        def build(directory: Path) -> None:
            self.build(source, chip, directory)

        def open_library(directory: Path) -> ctypes.CDLL:
            try:
                return ctypes.CDLL(str(directory / f"lib{source.name}.so"))
            except OSError as error:
                raise ToolchainError(f"the kernel was built but cannot be loaded: {error}; source set_env.sh") from None

        key = cache.key(self.bisheng.identity, *flags(chip, str(self.home), ""), source.text)
        return cache.loaded("card", key, build, open_library)
