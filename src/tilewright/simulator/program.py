"""Building hand-written Ascend C, with its own `main`, into a stand-alone program.

Source that tells the kinds of core apart at compile time is compiled twice, as the vendor's compiler always does. The
Vector variant is the program. The Cube variant is a shared library inside it, so that the two share no symbol.
"""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tilewright.chips import Chip, get_chip
from tilewright.simulator import toolchain
from tilewright.simulator.dialect import REGISTERS, kernel_flags, rewritten, uses_registers
from tilewright.simulator.settings import machine_settings
from tilewright.simulator.timer import Timer

_VECTOR = {2201: ("-D__DAV_VEC__", "-D__DAV_C220_VEC__"), 3510: ("-D__DAV_VEC__", "-D__DAV_C310_VEC__")}
_CUBE = {2201: ("-D__DAV_CUBE__", "-D__DAV_C220_CUBE__"), 3510: ("-D__DAV_CUBE__", "-D__DAV_C310_CUBE__")}
_KEEP_QUALIFIERS = ("-D__aicore__=__aicore__", "-D__host_aicore__=__host_aicore__")
_PRELUDE = (*_KEEP_QUALIFIERS, "-include", str(toolchain.INCLUDE / "tilewright/pipes.h"))
# A local that is read before it is set holds zero, rather than whatever the host's stack had. Before version 16, clang
# asks for the second flag as well.
_ZEROED = "-ftrivial-auto-var-init=zero"
_UNLOCK_ZEROED = "-enable-trivial-auto-var-init-zero-knowing-it-will-be-removed-from-clang"

# The vendor's API is split over many headers, which programs also include one by one. Each gives all of ours.
_API_PARTS = (
    *("basic_intf", "common", "cube_intf", "event", "log", "macros", "operator_intf"),
    *("tensor", "tpipe", "type", "utils", "vec_intf"),
)
_STD_PARTS = ("algorithm", "cmath", "tuple", "type_traits", "utility")
_FORWARDED = {
    **{f"{folder}kernel_{part}.h": "kernel_operator.h" for part in _API_PARTS for folder in ("", "basic_api/")},
    **{f"utils/std/{part}.h": "kernel_operator.h" for part in _STD_PARTS},
    "adv_api/kernel_tiling.h": "kernel_tiling/kernel_tiling.h",
    "lib/matrix/matmul/tiling.h": "lib/matmul_intf.h",
}

_MARK = "tilewright program for "
_STARTUP = """\
#include "tilewright/session.h"
__attribute__((used)) static const char mark[] = "{mark}{chip};";
extern "C" void tw_allow_division_by_zero();
extern "C" void tw_load_cube_variant(const char* library, size_t bytes);
__attribute__((constructor(101))) static void configure() {{
    tw_configure("{settings}");
    tw_configure_timing("{timing}");
    tw_allow_division_by_zero();
}}
"""
_EMBEDDING = r"""
__asm__(".data\ntw_cube_begin:\n.incbin \"cube.so\"\ntw_cube_end:\n.text");
extern const char cube_begin[] __asm__("tw_cube_begin"), cube_end[] __asm__("tw_cube_end");
__attribute__((constructor(102))) static void load() { tw_load_cube_variant(cube_begin, cube_end - cube_begin); }
"""


def chip_of_program(path: Path) -> Chip | None:
    """The chip that `build_program` built this file for, or None if it is some other file."""
    found = re.search(_MARK.encode() + rb"([\w-]+);\0", path.read_bytes())
    return get_chip(found[1].decode()) if found else None


def _write_forwarding_headers(folder: Path) -> Path:
    for name, target in _FORWARDED.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f'#include "{target}"\n')
    return folder


def build_program(
    files: Sequence[Path], output: Path, chip: Chip, *, flags: Sequence[str] = (), auto_sync: bool = True
) -> None:
    """Compile and link `files` with the simulator's core. `flags` are for the preprocessor, such as -I and -D."""
    compiler = toolchain.find_compiler()
    zeroed = toolchain.optional_flags(compiler, _ZEROED) or toolchain.optional_flags(compiler, _ZEROED, _UNLOCK_ZEROED)
    common = [*kernel_flags(chip), *zeroed, "-D__CCE__", "-DTW_PROGRAM", "-Wno-narrowing"]

    def expand(*defines: str) -> list[str]:
        """Launches and qualifiers may come from headers and macros, so they are rewritten after preprocessing."""
        return [
            compiler.run([*common, *_PRELUDE, *flags, *defines, "-E", "-x", "c++", file], f"preprocess {file}")
            for file in files
        ]

    with tempfile.TemporaryDirectory(prefix="tilewright-") as name:
        scratch = Path(name)
        common += ["-idirafter", str(_write_forwarding_headers(scratch / "include"))]

        def write(variant: str, texts: list[str]) -> list[Path]:
            units = [scratch / f"{variant}{number}.ii" for number in range(len(texts))]
            for unit, text in zip(units, texts, strict=True):
                unit.write_text(rewritten(text), encoding="utf-8", errors="surrogateescape")
            return units

        startup = _STARTUP.format(
            settings=machine_settings(chip, auto_sync=auto_sync),
            timing=Timer(chip).settings,
            mark=_MARK,
            chip=chip.name,
        )
        texts = expand(*_VECTOR[chip.arch])
        if any(map(uses_registers, texts)):
            common.append(f"-D{REGISTERS}")
            texts = expand(*_VECTOR[chip.arch])
        if texts != expand(*_CUBE[chip.arch]):
            texts = expand(*_VECTOR[chip.arch], "-DTW_TWO_VARIANTS")
            cube = write("cube", expand(*_CUBE[chip.arch], "-DTW_TWO_VARIANTS"))
            isolated = "-Wl,-undefined,dynamic_lookup" if sys.platform == "darwin" else "-Wl,-Bsymbolic"
            compiler.run(
                [*common, "-shared", "-fvisibility=hidden", isolated, *cube, "-o", "cube.so"],
                f"build {output}",
                scratch,
            )
            startup += _EMBEDDING
        (scratch / "startup.cpp").write_text(startup)
        inputs = ["startup.cpp", *write("vector", texts), *toolchain.core_objects(compiler)]
        compiler.run(
            [*common, "-pthread", "-rdynamic", *map(str, inputs), "-ldl", "-o", output.absolute()],
            f"build {output}",
            scratch,
        )
