"""Writing an operator package: the files in `package`, with the operator's own parts filled in."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilewright import cache
from tilewright.chips.releases import FIRST_WITH_GRAPH_ENGINE_OPERATORS
from tilewright.codegen import emit_source
from tilewright.codegen.launcher import Status
from tilewright.codegen.names import identifier, string_literal
from tilewright.deploy import cann
from tilewright.deploy.export import cmake_words, filled
from tilewright.deploy.folder import publish
from tilewright.ge import describe
from tilewright.ge.build import FORMAT, LIBRARY_NAME, library_of
from tilewright.ge.cases import write_cases
from tilewright.ge.interface import Variant, variants_of
from tilewright.ir.printer import format_kernel
from tilewright.runtime.loading import load_from_file

_PACKAGE = Path(__file__).with_name("package")
_MARKER = "op/description.h"
_STOOD_IN_FOR = ("graph/custom_op.h", "graph/operator_reg.h", "graph/operator_factory.h", "ge/ge_api.h", "acl/acl_rt.h")


def write_package(
    file: str,
    factory: str,
    directory: Path,
    *,
    op: str,
    online: bool,
    dtypes: Sequence[str],
    sizes: Mapping[str, Sequence[float]],
) -> None:
    """Nothing is written to `directory` unless all of it can be, and no edit of the user's is overwritten."""
    if not re.fullmatch(r"[A-Za-z]\w*", op, re.ASCII) or identifier(op) != op:
        raise ValueError(f"--op names a C++ class, so it cannot be {op!r}")
    if directory.is_dir() and any(directory.iterdir()) and not (directory / _MARKER).exists():
        raise ValueError(f"{directory} holds files that are not an operator package; name an empty folder")
    imported_before = set(sys.modules)
    variants = variants_of(load_from_file(file, factory), dtypes)
    first, chip = variants[0], variants[0].factory.options.suited_to(variants[0].function).get_chip()
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        folder = Path(scratch) / "package"
        for part in ("data", "kernel"):
            (folder / part).mkdir(parents=True)
        fields = {
            "op": op,
            "mode": "online" if online else "precompiled",
            "base": "OnlineOp" if online else "PrecompiledOp",
            "format": FORMAT,
            "chip": chip.name,
            "python": string_literal(os.path.abspath(sys.executable) if online else ""),
            "file": string_literal(Path(file).name),
            "factory": string_literal(factory),
            "prototype": describe.prototype(variants),
            "counts": f"kInputs = {len(first.inputs)}, kOutputs = {len(first.signature.outputs)}",
            "tensors": describe.strings(tensor.name for tensor in first.tensors),
            "sizes": describe.strings(size.name for size in first.sizes),
            "names": " ".join(variant.name for variant in variants),
            "variants": "\n".join(map(describe.variant_entry, variants)),
            "cases": "\n".join(write_cases(variants, sizes, folder / "data")),
            "cann_flags": cmake_words(cann.flags(chip, "${CANN}", "${CMAKE_CURRENT_SOURCE_DIR}/kernel/kernel.map")),
            "first_cann": str(FIRST_WITH_GRAPH_ENGINE_OPERATORS),
            "errors": "\n".join(f'        case {it.value}: return "{it.meaning}";' for it in Status),
            "identity": cache.key(chip.name, str(online), *(format_kernel(it.function.kernel) for it in variants)),
        }
        _write_sources(folder, fields)
        if online:
            _copy_python(Path(file).resolve(), sys.modules.keys() - imported_before, folder / "kernel")
        else:
            _precompile(variants, folder / "kernel")
        publish(folder, directory, _MARKER)


def _write_sources(folder: Path, fields: dict[str, str]) -> None:
    other_mode = "precompiled.h" if fields["mode"] == "online" else "online.h"
    for template in _PACKAGE.rglob("*.*"):
        if template.name != other_mode:
            path = folder / template.relative_to(_PACKAGE)
            path.parent.mkdir(exist_ok=True)
            path.write_text(filled(template, fields), encoding="utf-8")
    (folder / "run.sh").chmod(0o755)
    for header in _STOOD_IN_FOR:
        (folder / "stand_in" / header).parent.mkdir(exist_ok=True)
        (folder / "stand_in" / header).write_text('#include "../stand_in.h"\n', encoding="utf-8")


def _copy_python(file: Path, imported: set[str], folder: Path) -> None:
    """The kernel's file, and the modules that it imported from beside it."""
    shutil.copyfile(file, folder / file.name)
    for name in imported:
        path, top = Path(getattr(sys.modules[name], "__file__", None) or ""), name.partition(".")[0]
        if top != "tilewright" and (path == file.parent / f"{top}.py" or path.is_relative_to(file.parent / top)):
            copy = folder / path.relative_to(file.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def _precompile(variants: Sequence[Variant], folder: Path) -> None:
    """The Ascend C, which CMake builds where there is CANN, and the simulator's library for where there is not."""
    (folder / "kernel.map").write_text(cann.exported_names(LIBRARY_NAME), encoding="utf-8")
    for variant in variants:
        kernel, stem = variant.kernel(), variant.name
        source = emit_source(kernel.program.lowered, kernel.chip, LIBRARY_NAME)
        (folder / f"{stem}.asc").write_text(source.text, encoding="utf-8")
        shutil.copyfile(library_of(kernel, "simulator"), folder / f"{stem}.simulator.so")
