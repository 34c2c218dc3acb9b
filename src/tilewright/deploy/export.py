"""Writing a kernel out as a C library, with the CMake project that builds it again."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tilewright.chips import Chip
from tilewright.codegen import Source, emit_source
from tilewright.codegen.launcher import Status, argument_type, launches_vector_pairs, travels_as_bits
from tilewright.codegen.names import Names, comment, string_literal
from tilewright.codegen.scalars import Scalars
from tilewright.compiler import Program
from tilewright.deploy import cann
from tilewright.deploy.folder import publish
from tilewright.frontend.tiles import shape_text
from tilewright.ir.algebra import ceildiv
from tilewright.ir.buffer import Buffer
from tilewright.ir.effects import written_in
from tilewright.ir.expr import Var
from tilewright.ir.stmt import Kernel
from tilewright.ir.visit import buffers_in
from tilewright.simulator import toolchain
from tilewright.simulator.dialect import kernel_flags, opening, rewritten
from tilewright.simulator.settings import machine_settings

_TEMPLATES = Path(__file__).with_name("templates")
_TARGETS = {
    "cann": "CANN: it takes device pointers, and queues its work on `stream`",
    "simulator": "the CPU simulator: it takes host pointers, and returns when the work is done",
}


def export(program: Program, chip: Chip, directory: str | os.PathLike[str], name: str, target: str | None) -> Path:
    """Write the project and build its library, whose path is returned. If that fails, nothing is written."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"name must be a C identifier, not {name!r}")
    target = target or ("cann" if os.environ.get("ASCEND_HOME_PATH") else "simulator")
    if target not in _TARGETS:
        raise ValueError(f"target must be 'cann' or 'simulator', not {target!r}")
    source, folder = emit_source(program.lowered, chip, name), Path(directory).absolute()
    fields = {"name": name, "chip": chip.name, "target": _TARGETS[target], **_header_fields(program.kernel, source)}
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        staged = Path(scratch)
        _fill("header.h", staged / f"{name}.h", fields)
        if target == "cann":
            options = cann.flags(chip, "$ENV{ASCEND_HOME_PATH}", f"${{CMAKE_CURRENT_SOURCE_DIR}}/{name}.map")
            _fill("cann.cmake", staged / "CMakeLists.txt", {**fields, "cann_flags": cmake_words(options)})
            cann.Cann.find().build(source, chip, staged)
        else:
            _build_for_simulator(source, chip, staged, fields | _simulator_fields(program, source, chip))
        publish(staged, folder, marker=f"{name}.h")
    return folder / f"lib{name}.so"


def filled(template: Path, fields: dict[str, str]) -> str:
    """The template's text, with each `@name@` replaced."""
    return re.sub(r"@(\w+)@", lambda match: fields[match[1]], template.read_text(encoding="utf-8"))


def cmake_words(flags: list[str]) -> str:
    return " ".join(f'"{flag}"' for flag in flags)


def _fill(template: str, path: Path, fields: dict[str, str]) -> None:
    path.write_text(filled(_TEMPLATES / template, fields), encoding="utf-8")


def _declarations(source: Source, spelt: dict[Buffer | Var, str]) -> dict[str, str]:
    def declared(param: Buffer | Var) -> str:
        return f"{argument_type(param)} {spelt[param]}"

    return {
        "parameters": "".join(f"{declared(param)}, " for param in spelt),
        "size_parameters": ", ".join(map(declared, source.sizes)) or "void",
    }


def _header_fields(kernel: Kernel, source: Source) -> dict[str, str]:
    names = Names()
    spelt = {param: names.of(param, param.name) for param in (*kernel.params, *kernel.symbols)}
    return {
        **_declarations(source, spelt),
        "guard": f"TILEWRIGHT_{source.name}_H",
        "notes": "\n".join(f"//   {word}: {comment(_role(param, kernel))}" for param, word in spelt.items()),
        "errors": "\n".join(f"    TILEWRIGHT_{it.name} = {it.value},  // {it.meaning}" for it in Status),
    }


def _role(param: Buffer | Var, kernel: Kernel) -> str:
    if isinstance(param, Buffer):
        use = "scratch" if param in kernel.workspaces else "written" if param in written_in(kernel.body) else "read"
        form = (
            f" with strides {shape_text(param.strides)}"
            if param.strides
            else " in NZ fractals" * (param.layout == "zN")
        )
        return f"{param.dtype}[{', '.join(map(str, param.shape))}]{form}, {use}"
    if param in kernel.symbols:
        return "a size in the shapes above" + " or their strides" * any(
            getattr(it, "strides", None) for it in kernel.params
        )
    return f"the bits of {param.dtype}" if travels_as_bits(param.dtype) else str(param.dtype)


def _simulator_fields(program: Program, source: Source, chip: Chip) -> dict[str, str]:
    kernel = program.kernel
    if any(buffer.is_pointed_to for buffer in buffers_in(kernel.body)):
        raise ValueError(f"{kernel.name} follows pointers, whose memory a library for the simulator cannot know of")
    spelt = {param: f"argument{at}" for at, param in enumerate((*kernel.params, *kernel.symbols))}
    settings = machine_settings(chip, paired=launches_vector_pairs(program.lowered))
    return {
        **_declarations(source, spelt),
        "arguments": "".join(f"{word}, " for word in spelt.values()),
        "sizes": ", ".join(spelt[size] for size in source.sizes),
        "extents": "\n".join(_extents(kernel, spelt)),
        "opening": opening(source.text),
        "source": rewritten(source.text),
        "settings": string_literal(settings),
        "common_flags": " ".join(toolchain.COMMON_FLAGS),
        "kernel_flags": ";".join(flag for flag in kernel_flags(chip) if not flag.startswith("-I")),
    }


def _extents(kernel: Kernel, spelt: dict[Buffer | Var, str]) -> Iterator[str]:
    """The calls that tell the simulator where each tensor lies."""
    scalars = Scalars(spelt.__getitem__, spelt.__getitem__, on_host=True)
    for tensor in (param for param in kernel.params if isinstance(param, Buffer)):
        size = scalars.text(ceildiv(tensor.footprint * tensor.dtype.bits, 8))
        is_data = int(tensor not in kernel.workspaces)
        place = f"{string_literal(tensor.name)}, uint64_t({spelt[tensor]}), {size}"
        yield f"        tw_add_memory(session, {place}, {is_data}, 1, {is_data});"


def _build_for_simulator(source: Source, chip: Chip, staged: Path, fields: dict[str, str]) -> None:
    """The simulator's sources go along, so that CMake can build the library where Tilewright is not installed."""
    folder, compiler = staged / "simulator", toolchain.find_compiler()
    for part in (toolchain.INCLUDE, toolchain.INCLUDE.with_name("native")):
        shutil.copytree(part, folder / part.name, copy_function=shutil.copyfile)
    (staged / f"{source.name}.asc").write_text(source.text, encoding="utf-8")
    (staged / f"{source.name}.map").write_text(cann.exported_names(source.name), encoding="utf-8")
    _fill("simulator.cmake", staged / "CMakeLists.txt", fields)
    _fill("entry.cpp", folder / "entry.cpp", fields)
    linking = ["-shared", "-pthread", f"-Wl,--version-script=../{source.name}.map", "-ldl"]
    inputs: list[str | Path] = ["entry.cpp", *toolchain.core_objects(compiler)]
    compiler.run([*kernel_flags(chip), *inputs, *linking, "-o", f"../lib{source.name}.so"], "build it", folder)
