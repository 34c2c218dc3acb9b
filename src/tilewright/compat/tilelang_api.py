"""The host API of tilelang-ascend, module by module."""

from __future__ import annotations

import dataclasses
import enum
import os
from types import ModuleType, SimpleNamespace
from typing import Any

import tilewright
import tilewright.language as T
from tilewright import cache
from tilewright.compat import carver
from tilewright.compat.kernels import JITKernel, compile, jit
from tilewright.errors import CompileError
from tilewright.frontend.calls import published
from tilewright.frontend.constants import to_flag
from tilewright.frontend.control import Construct
from tilewright.frontend.dialect import GPU, NPU
from tilewright.language import ascend950, structure
from tilewright.profile import do_bench
from tilewright.runtime import jit as runtime
from tilewright.tune import autotune


class PassConfigKey(str, enum.Enum):
    """The keys of `pass_configs`. Only the Ascend switches, fast math and the guard on elements have an effect."""

    TL_ASCEND_AUTO_SYNC = "tl.ascend_auto_sync"
    TL_ASCEND_MEMORY_PLANNING = "tl.ascend_memory_planning"
    TL_ASCEND_AUTO_CV_COMBINE = "tl.ascend_auto_cv_combine"
    TL_ASCEND_AUTO_CV_SYNC = "tl.ascend_auto_cross_core_sync"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"
    TL_SIMPLIFY = "tl.Simplify"
    TL_DYNAMIC_ALIGNMENT = "tl.dynamic_alignment"
    TL_DISABLE_DYNAMIC_TAIL_SPLIT = "tl.disable_dynamic_tail_split"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS = "tl.debug_merge_shared_memory_allocations"
    TIR_ENABLE_EQUIV_TERMS_IN_CSE = "tir.enable_equiv_terms_in_cse_tir"
    TIR_DISABLE_CSE = "tir.disable_cse_tir"
    TIR_SIMPLIFY = "tir.Simplify"
    TIR_DISABLE_STORAGE_REWRITE = "tir.disable_storage_rewrite"
    TIR_DISABLE_VECTORIZE = "tir.disable_vectorize"
    TIR_USE_ASYNC_COPY = "tir.use_async_copy"
    TIR_ENABLE_DEBUG = "tir.enable_debug"
    TIR_MERGE_STATIC_SMEM = "tir.merge_static_smem"
    TIR_ADD_LOWER_PASS = "tir.add_lower_pass"
    TIR_NOALIAS = "tir.noalias"
    CUDA_KERNELS_OUTPUT_DIR = "cuda.kernels_output_dir"


class TensorSupplyType(enum.Enum):
    """How TileLang fills the inputs of a timing. Modelled time does not depend on that."""

    Integer, Uniform, Normal, Randn, Zero, One, Auto = range(1, 8)


_TILELANG_ASCEND = dataclasses.replace(NPU, unchecked_extents=True, shadows_names=True)


def Kernel(*blocks: Any, threads: Any = None, is_npu: bool = False) -> Construct:
    """`T.Kernel`, with all of tilelang-ascend's conventions if `is_npu`."""
    is_npu = to_flag(is_npu, "`is_npu`")
    return structure.launch(blocks, threads, is_npu, _TILELANG_ASCEND if is_npu else GPU)


def lower(func: Any, target: str = "auto", **options: Any) -> Any:
    return runtime.lower(func, target=target, **options)


def determine_platform(platform: str = "auto") -> str:
    """The family of the chip: as given, from `TL_PLATFORM`, by the device's name, or else A3."""
    if platform != "auto" or os.environ.get("TL_PLATFORM"):
        return os.environ["TL_PLATFORM"] if platform == "auto" else platform
    import torch

    name = torch.npu.get_device_properties(torch.npu.current_device()).name if torch.npu.is_available() else ""
    families = {"910B": "A2", "910_93": "A3", "910C": "A3", "950": "A5", "910_95": "A5", "910": "A2"}
    return next((family for part, family in families.items() if part in name), "A3")


def _leave_cache_alone(*args: Any) -> None:
    """Scripts clear TileLang's cache because it can go stale. Ours is keyed on all that affects a binary."""


def _tvm_names() -> SimpleNamespace:
    """Enough of TVM for a script to be imported. Its IR does not exist here."""
    return SimpleNamespace(tir=SimpleNamespace(), TVMError=CompileError, DataType=T.dtype)


def _public(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name[0] != "_" or name == "__getattr__"}


_CACHE: dict[str, Any] = {
    **dict.fromkeys(("clear_cache", "disable_cache", "enable_cache"), _leave_cache_alone),
    "set_cache_dir": cache.set_cache_dir,
    "get_cache_dir": cache.cache_dir,
}
_MATH = {"cdiv": T.ceildiv, "next_power_of_2": lambda x: 1 << (int(x) - 1).bit_length()}
_LAYOUTS = {"make_zn_layout": lambda tile: "zN", "make_nz_layout": lambda tile: "nZ"}

MODULES: dict[str, dict[str, Any]] = {
    "tilelang": {
        **_CACHE,
        **_MATH,
        "__version__": tilewright.__version__,
        "JITKernel": JITKernel,
        "jit": jit,
        "compile": compile,
        "lower": lower,
        "autotune": autotune,
        "PassConfigKey": PassConfigKey,
        "TensorSupplyType": TensorSupplyType,
        "DataType": T.dtype,
        "tvm": _tvm_names(),
    },
    "tilelang.language": {**_public(T), "Kernel": published("T.Kernel", Kernel)},
    "tilelang.ascend": {},
    "tilelang.ascend.language": {**_public(T), **_public(ascend950)},
    "tilelang.language.reduce_ascend": {name: getattr(T, name) for name in ("reduce_sum", "reduce_max", "reduce_min")},
    "tilelang.cache": _CACHE,
    "tilelang.math": _MATH,
    "tilelang.jit": {"jit": jit, "compile": compile, "JITKernel": JITKernel},
    "tilelang.engine": {"lower": lower},
    "tilelang.transform": {"PassConfigKey": PassConfigKey},
    "tilelang.transform.pass_config": {"PassConfigKey": PassConfigKey},
    "tilelang.intrinsics": _LAYOUTS,
    "tilelang.intrinsics.ascend_layout": _LAYOUTS,
    "tilelang.layout": {"make_swizzled_layout": lambda tile: None},  # a GPU's remedy for bank conflicts
    "tilelang.profiler": {"do_bench": do_bench},
    "tilelang.autotuner": {"autotune": autotune},
    "tilelang.utils": {},
    "tilelang.utils.target": {"determine_platform": determine_platform},
    "tilelang.carver": {"MatmulTemplate": carver.MatmulTemplate},
    "tilelang.carver.arch": {"Ascend": carver.Ascend},
    "tilelang.carver.arch.ascend": {"Ascend": carver.Ascend},
}
