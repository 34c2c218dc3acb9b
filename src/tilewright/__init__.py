"""Tilewright: tile kernels in Python, compiled to Ascend C."""

import importlib
from typing import TYPE_CHECKING, Any

from tilewright.errors import CompileError, KernelError, KernelWarning, ToolchainError

if TYPE_CHECKING:
    from tilewright.deploy.torch_op import register_torch_op
    from tilewright.layouts import (
        pack_float4,
        pack_hifloat8,
        pack_int4,
        pack_nz,
        pack_scales,
        pack_sparse,
        unpack_float4,
        unpack_hifloat8,
        unpack_int4,
        unpack_nz,
    )
    from tilewright.profile import Profile
    from tilewright.runtime.jit import compile, jit, lower
    from tilewright.runtime.kernel import Kernel
    from tilewright.tune import autotune

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "Kernel",
    "KernelError",
    "KernelWarning",
    "Profile",
    "ToolchainError",
    "autotune",
    "compile",
    "jit",
    "lower",
    "pack_float4",
    "pack_hifloat8",
    "pack_int4",
    "pack_nz",
    "pack_scales",
    "pack_sparse",
    "register_torch_op",
    "unpack_float4",
    "unpack_hifloat8",
    "unpack_int4",
    "unpack_nz",
]

# Imported on first use, so that `import tilewright.language` does not wait for NumPy or the compiler.
_HOMES = {
    **dict.fromkeys(("jit", "compile", "lower"), "runtime.jit"),
    **dict.fromkeys((name for name in __all__ if "pack_" in name), "layouts"),
    "Kernel": "runtime.kernel",
    "register_torch_op": "deploy.torch_op",
    "autotune": "tune",
    "Profile": "profile",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tilewright.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
