"""Getting the stand-ins into Python's import system."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from tilewright.errors import CompileError

_HOMES = {"tilelang": "tilelang_api", "tvm": "tvm_api", "torch_npu": "devices"}
# A library imports these at its top for a few of its kernels, and the others can run without them.
_IMPORTED_ONLY = ("tvm.", "tilelang.cuda.intrinsics.", "tilelang.intrinsics.")


class StandInFinder:
    """Serves `tilelang`, `tvm` and `torch_npu`, and adapts `torch` as soon as it has been imported."""

    def __init__(self, served: set[str]) -> None:
        self._served, self._has_real_plugin = served, "torch_npu" not in served

    @classmethod
    def install(cls) -> None:
        finder = cls({"tilelang", *(name for name in ("torch_npu", "tvm") if not _is_installed(name))})
        sys.meta_path.insert(0, finder)
        for name in [name for name in sys.modules if name.partition(".")[0] == "tilelang"]:
            del sys.modules[name]
        if "torch" in sys.modules and not finder._has_real_plugin:
            _adapt_torch()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package in self._served:
            is_served = name in _contents(package) or name.startswith(_IMPORTED_ONLY)
            return ModuleSpec(name, self, is_package=True) if is_served else None  # type: ignore[arg-type]
        if name != "torch" or self._has_real_plugin:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_adapt(module: ModuleType) -> None:
                load(module)
                _adapt_torch()

            spec.loader.exec_module = load_and_adapt  # type: ignore[method-assign]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        contents = _contents(module.__name__.partition(".")[0])
        if module.__name__ not in contents:
            vars(module)["__getattr__"] = functools.cache(functools.partial(_absent, module.__name__))
            return
        vars(module).update(contents[module.__name__])
        for name in contents:
            if name.rpartition(".")[0] == module.__name__:
                importlib.import_module(name)
        vars(module).update(contents[module.__name__])  # `tilelang.jit` is the decorator, not the module


def _absent(module: str, name: str) -> type:
    """A class in place of something that Tilewright lacks. It can be imported and named, but not called."""
    if name.startswith("__"):
        raise AttributeError(f"{module} has no {name}", name=name)

    def refuse(*args: Any, **keywords: Any) -> NoReturn:
        hint = "Write the kernel with T.copy, T.gemm and T.Parallel on tiles."
        raise CompileError(f"{module}.{name} is not available: it works on TVM's IR or a GPU's registers.", hint=hint)

    return type(name, (), {"__new__": refuse})


def _is_installed(package: str) -> bool:
    return package in sys.modules or importlib.util.find_spec(package) is not None


def _contents(package: str) -> dict[str, dict[str, Any]]:
    """The names in each module of a stand-in."""
    return importlib.import_module(f"tilewright.compat.{_HOMES[package]}").MODULES


def _adapt_torch() -> None:
    """If that module is already loading, it is what imported torch, and it will go on to adapt it."""
    if "tilewright.compat.devices" not in sys.modules:
        importlib.import_module("tilewright.compat.devices")
