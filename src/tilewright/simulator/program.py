"""Building hand-written Ascend C, with its own `main`, into a stand-alone program."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from tilewright.chips import Chip
from tilewright.simulator import toolchain
from tilewright.simulator.dialect import kernel_flags, to_cpp
from tilewright.simulator.library import machine_options

_STARTUP = """\
#include <stdint.h>
extern "C" void tw_configure(const int64_t* options);
__attribute__((constructor(101))) static void configure() {{
    const int64_t options[] = {{{options}}};
    tw_configure(options);
}}
"""


def build_program(
    files: Sequence[Path], output: Path, chip: Chip, *, flags: Sequence[str] = (), auto_sync: bool = True
) -> None:
    """Compile and link `files` with the simulator's core. `flags` are for the preprocessor, such as -I and -D."""
    compiler = toolchain.find_compiler()
    common = [*kernel_flags(chip), "-Wno-narrowing"]
    with tempfile.TemporaryDirectory(prefix="tilewright-") as name:
        scratch = Path(name)
        units = [scratch / "startup.cpp"]
        units[0].write_text(_STARTUP.format(options=", ".join(map(str, machine_options(chip, auto_sync)))))
        for number, file in enumerate(files):
            # Launches and qualifiers may come from headers and macros, so they are rewritten after preprocessing.
            expanded = compiler.run([*common, *flags, "-E", "-x", "c++", file], f"preprocess {file}")
            units.append(scratch / f"{number}.ii")
            units[-1].write_text(to_cpp(expanded), encoding="utf-8", errors="surrogateescape")
        compiler.run([*common, "-pthread", *units, *toolchain.core_objects(compiler), "-o", output], f"build {output}")
