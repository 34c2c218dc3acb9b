"""`tilelang.testing`. A test that needs CUDA runs on the stand-in; one that needs another back end is skipped."""

from __future__ import annotations

import functools
import importlib.util
import operator
import random
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from tilewright.compat.gpu import COMPUTE_CAPABILITY
from tilewright.compat.tensors import torch_assert_close

__all__ = [
    "main",
    "requires_ascend",
    "requires_cdna",
    "requires_cuda",
    "requires_cuda_compute_version",
    "requires_cuda_compute_version_eq",
    "requires_cuda_compute_version_ge",
    "requires_cuda_compute_version_gt",
    "requires_cuda_compute_version_le",
    "requires_cuda_compute_version_lt",
    "requires_cuda_or_cdna",
    "requires_gfx950",
    "requires_llvm",
    "requires_metal",
    "requires_package",
    "requires_rocm",
    "set_random_seed",
    "torch_assert_close",
]


def main() -> NoReturn:
    """Runs pytest on the caller's file."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


def set_random_seed(seed: int = 42) -> None:
    import numpy as np
    import torch

    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def _requiring(what: str, is_present: bool) -> Callable[[Any], Any]:
    def decorate(test: Any) -> Any:
        if is_present:
            return test
        import pytest

        return pytest.mark.skip(reason=f"it needs {what}")(test)

    return decorate


def requires_package(*names: str) -> Callable[[Any], Any]:
    return _requiring(" and ".join(names), all(map(importlib.util.find_spec, names)))


def requires_cuda_compute_version(major_version: int, minor_version: int = 0, mode: str = "ge") -> Callable[[Any], Any]:
    if mode not in ("ge", "gt", "le", "lt", "eq"):
        raise ValueError(f'mode is "ge", "gt", "le", "lt" or "eq", not {mode!r}')
    is_met = getattr(operator, mode)(COMPUTE_CAPABILITY, (major_version, minor_version))
    return _requiring(f"a compute capability {mode} {major_version}.{minor_version}", is_met)


requires_ascend = requires_cuda = requires_cuda_or_cdna = _requiring("a card", True)
requires_rocm = requires_cdna = requires_gfx950 = _requiring("an AMD GPU", False)
requires_metal = _requiring("Metal", False)
requires_llvm = _requiring("LLVM", False)
requires_cuda_compute_version_ge = functools.partial(requires_cuda_compute_version, mode="ge")
requires_cuda_compute_version_gt = functools.partial(requires_cuda_compute_version, mode="gt")
requires_cuda_compute_version_le = functools.partial(requires_cuda_compute_version, mode="le")
requires_cuda_compute_version_lt = functools.partial(requires_cuda_compute_version, mode="lt")
requires_cuda_compute_version_eq = functools.partial(requires_cuda_compute_version, mode="eq")
