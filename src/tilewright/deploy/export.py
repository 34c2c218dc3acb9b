"""Writing a kernel out as a C library, with the CMake project that builds it again."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from tilewright.chips import Chip
from tilewright.codegen.names import Names, comment, string_literal
from tilewright.codegen.scalars import Scalars, c_type
from tilewright.compiler import Program
from tilewright.deploy import cann
from tilewright.ir.algebra import ceildiv, product
from tilewright.ir.buffer import Buffer
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Var
from tilewright.simulator import toolchain
from tilewright.simulator.dialect import kernel_flags, to_cpp
from tilewright.simulator.settings import machine_settings

_TEMPLATES = Path(__file__).with_name("templates")
_ENTRY = 'extern "C" void call('


def export(program: Program, chip: Chip, directory: str | os.PathLike[str], name: str, target: str | None) -> Path:
    """Write the project and build its library, whose path is returned."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"name must be a C identifier, not {name!r}")
    target = target or ("cann" if os.environ.get("ASCEND_HOME_PATH") else "simulator")
    if target not in ("cann", "simulator"):
        raise ValueError(f"target must be 'cann' or 'simulator', not {target!r}")
    folder = Path(directory).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    fields = _fields(program, chip, name, target)
    (folder / f"{name}.asc").write_text(program.kernel_source, encoding="utf-8")
    for template, file in (("header.h", f"{name}.h"), (f"{target}.cmake", "CMakeLists.txt")):
        _fill(template, folder / file, fields)
    library = folder / f"lib{name}.so"
    library.unlink(missing_ok=True)  # a running program may have the old one mapped
    if target == "cann":
        cann.Cann.find().build(folder / f"{name}.asc", library, chip)
    else:
        _build_for_simulator(folder / "simulator", library, chip, fields)
    return library


def filled(template: Path, fields: dict[str, str]) -> str:
    """The template's text, with each `@name@` replaced."""
    return re.sub(r"@(\w+)@", lambda match: fields[match[1]], template.read_text(encoding="utf-8"))


def _fill(template: str, path: Path, fields: dict[str, str]) -> None:
    path.write_text(filled(_TEMPLATES / template, fields), encoding="utf-8")


def _fields(program: Program, chip: Chip, name: str, target: str) -> dict[str, str]:
    kernel, names = program.kernel, Names()
    for reserved in ("stream", "session"):
        names.of(reserved, reserved)
    params: tuple[Buffer | Var, ...] = (*kernel.params, *kernel.symbols)
    spelt = {param: names.of(param, param.name) for param in params}
    scalars = Scalars(spelt.__getitem__, spelt.__getitem__, on_host=True)
    written = written_in(kernel.body)
    declared, passed, notes, extents = [], [], [], []
    for param, word in spelt.items():
        if isinstance(param, Var):
            is_half = param.dtype.is_float and param.dtype.bits == 16
            declared.append(f"{'uint16_t' if is_half else c_type(param.dtype)} {word}")
            passed.append(f"tw::from_bits<{c_type(param.dtype)}>({word})" if is_half else word)
            what = (
                "a size in the shapes above" if param in kernel.symbols else f"{'the bits of ' * is_half}{param.dtype}"
            )
        else:
            declared.append(f"uint8_t* {word}")
            passed.append(word)
            is_scratch = param in kernel.workspaces
            role = "scratch" if is_scratch else "written" if param in written else "read"
            what = f"{param.dtype}[{', '.join(map(str, param.shape))}], {role}"
            size = scalars.text(ceildiv(product(param.shape) * param.dtype.bits, 8))
            extents.append(
                f"    tw_add_memory(session, {string_literal(param.name)}, uint64_t({word}), {size}, "
                f"{int(not is_scratch)}, 1, {int(not is_scratch)});"
            )
        notes.append(f"//   {word}: {comment(what)}")
    return {
        "name": name,
        "guard": f"TILEWRIGHT_{name.upper()}_H",
        "chip": chip.name,
        "target": "CANN: it takes device pointers, and queues its work on `stream`"
        if target == "cann"
        else "the CPU simulator: it takes host pointers, and returns when the work is done",
        "notes": "\n".join(notes),
        "parameters": ", ".join([*declared, "aclrtStream stream"]),
        "arguments": ", ".join([*passed, "stream"]),
        "extents": "\n".join(extents),
        "source": to_cpp(program.kernel_source).replace(_ENTRY, "static void tilewright_launch("),
        "options": machine_settings(chip),
        "cann_flags": " ".join(f'"{flag}"' for flag in cann.flags(chip, "$ENV{ASCEND_HOME_PATH}")),
        "common_flags": " ".join(toolchain.COMMON_FLAGS),
        "kernel_flags": ";".join(flag for flag in kernel_flags(chip) if not flag.startswith("-I")),
    }


def _build_for_simulator(folder: Path, library: Path, chip: Chip, fields: dict[str, str]) -> None:
    """The simulator's sources go along, so that CMake can build the library where Tilewright is not installed."""
    for part in (toolchain.INCLUDE, toolchain.INCLUDE.with_name("native")):
        shutil.copytree(part, folder / part.name, dirs_exist_ok=True)
    _fill("entry.cpp", folder / "entry.cpp", fields)
    _fill("exports.map", folder / "exports.map", fields)
    compiler = toolchain.find_compiler()
    linking = ["-shared", "-pthread", "-Wl,--version-script=exports.map", "-ldl", "-o", str(library)]
    compiler.run([*kernel_flags(chip), "entry.cpp", *toolchain.core_objects(compiler), *linking], "build it", folder)
