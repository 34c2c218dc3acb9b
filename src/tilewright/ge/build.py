"""The child process of an online operator: it builds one library, and names it between two NUL bytes.

Its arguments are FORMAT FILE FACTORY CHIP TARGET DTYPE [SIZE=N]...; with no sizes, the library serves all of them.
Packages that users have built start it, so every released FORMAT stays readable.
"""

from __future__ import annotations

import os
import shutil
import signal
import sys
from pathlib import Path

import tilewright.compat  # noqa: F401  (the kernel's file may import tilelang)
from tilewright import __version__, cache
from tilewright.deploy.cann import Cann
from tilewright.errors import CompileError, ToolchainError
from tilewright.ge.interface import Variant
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.loading import load_from_file
from tilewright.simulator import toolchain

FORMAT = "1"
LIBRARY_NAME = "kernel"  # an operator looks up `kernel_launch`, or `call` if release 0.1.0 made it


def library_of(kernel: Kernel, target: str) -> Path:
    """The kernel's exported library, from the cache."""

    def build(directory: Path) -> None:
        kernel.export(directory, LIBRARY_NAME, target=target)
        shutil.rmtree(directory / "simulator", ignore_errors=True)

    tools = Cann.find().bisheng.identity if target == "cann" else toolchain.core_key(toolchain.find_compiler())
    tensors = [f"{it.dtype}{getattr(it, 'shape', '')}" for it in kernel.prim_func.kernel.params]
    key = cache.key(__version__, target, tools, kernel.chip.name, kernel.get_kernel_source(), *tensors)
    return cache.entry("ge", key, build, always=True) / f"lib{LIBRARY_NAME}.so"


def _build(version: str, file: str, factory: str, chip: str, target: str, dtype: str, *sizes: str) -> Path:
    if version != FORMAT:
        raise ValueError(f"this package has format {version}, which needs a later Tilewright than {__version__}")
    os.environ["TILEWRIGHT_CHIP"] = chip
    values = {name: int(value) for name, _, value in (size.partition("=") for size in sizes)}
    library = library_of(Variant.of(load_from_file(file, factory), dtype).kernel(values), target)
    if not library.is_relative_to(cache.cache_dir()):  # a temporary folder, which ends with this process
        raise ValueError(f"the cache at {cache.cache_dir()} is unusable; set TILEWRIGHT_CACHE_DIR")
    return library.absolute()


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # unwinding removes what was half built
    try:
        library = _build(*sys.argv[1:])
    except (CompileError, ToolchainError, ValueError, OSError) as error:
        sys.exit(str(error))
    sys.stdout.flush()
    os.write(1, b"\0" + os.fsencode(library) + b"\0")


if __name__ == "__main__":
    main()
