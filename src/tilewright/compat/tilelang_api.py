"""The host API of TileLang and tilelang-ascend, module by module."""

from __future__ import annotations

import dataclasses
import logging
import os
import re
from types import ModuleType
from typing import Any

import tilewright
import tilewright.language as T
from tilewright import cache
from tilewright.chips import get_chip
from tilewright.compat import autotuner, carver, gpu, tensors, testing, tvm_api
from tilewright.compat.analyzer import Analyzer
from tilewright.compat.kernels import JITKernel, compile, jit, par_compile
from tilewright.compat.pass_keys import PassConfigKey
from tilewright.compat.profiler import Profiler, do_bench
from tilewright.frontend.calls import published
from tilewright.frontend.constants import to_flag
from tilewright.frontend.control import Construct
from tilewright.frontend.dialect import NPU, TILELANG
from tilewright.frontend.scalars import ScalarType, is_number
from tilewright.language import ascend950, simd, structure
from tilewright.runtime import jit as runtime

_TILELANG_ASCEND = dataclasses.replace(NPU, unchecked_extents=True, shadows_names=True)


def Kernel(*blocks: Any, threads: Any = None, is_npu: bool = False) -> Construct:
    """`T.Kernel`, with all of tilelang-ascend's conventions if `is_npu`."""
    is_npu = to_flag(is_npu, "`is_npu`")
    return structure.launch(blocks, threads, is_npu, _TILELANG_ASCEND if is_npu else TILELANG)


def lower(func: Any, target: Any = None, **options: Any) -> Any:
    return runtime.lower(func, target=gpu.ascend_target(target), **options)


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


def _cdiv(a: Any, b: Any) -> Any:
    """Host code also gives it tensors."""
    return T.ceildiv(a, b) if is_number(a) and is_number(b) else (a + b - 1) // b


def _set_log_level(level: int | str) -> None:
    logging.getLogger("tilelang").setLevel(level.upper() if isinstance(level, str) else level)


def _torch_type_names(name: str) -> dict[Any, str]:
    """Scripts import this table, which is made only then since it needs torch."""
    if name != "_TORCH_DTYPE_TO_STR":
        raise AttributeError(f"tilelang.language.dtypes has no {name}", name=name)
    import torch

    return {getattr(torch, kind): str(kind) for kind in _TYPES.values() if hasattr(torch, kind)}


def _public(module: ModuleType) -> dict[str, Any]:
    """Names such as `T.__exp` count."""
    names = {name: value for name, value in vars(module).items() if not re.fullmatch("_[^_].*|__.*__", name)}
    return {**names, "__getattr__": module.__getattr__}


def _named(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


_CACHE: dict[str, Any] = {
    **dict.fromkeys(("clear_cache", "disable_cache", "enable_cache"), _leave_cache_alone),
    "set_cache_dir": cache.set_cache_dir,
    "get_cache_dir": cache.cache_dir,
}
_MATH = {"cdiv": _cdiv, "next_power_of_2": lambda x: 1 << (int(x) - 1).bit_length()}
_LAYOUTS = {"make_zn_layout": lambda tile: "zN", "make_nz_layout": lambda tile: "nZ"}
_TYPES = {name: kind for name, kind in vars(T).items() if isinstance(kind, ScalarType)}
_INTRINSICS = {"make_mma_swizzle_layout": T.Layout, "__getattr__": gpu.missing_intrinsic}
_GPU_LAYOUTS = dict.fromkeys(("Layout", "Fragment", *gpu.LAYOUT_MAKERS), T.Layout)
_ASCEND_950 = {name: value for name, value in _public(ascend950).items() if name != "T"}
# The 950's dialect began inside `tilelang.language`, so its own names are there too.
_LANGUAGE = {**_ASCEND_950, **_public(T), "Kernel": published("T.Kernel", Kernel)}
_LANGUAGE |= {name: _ASCEND_950[name] for name in ("alloc_local", "alloc_var")}
_JIT = {"jit": jit, "compile": compile, "par_compile": par_compile, "JITKernel": JITKernel}
_ARCHES = {
    **dict.fromkeys(("CUDA", "CDNA", "auto_infer_current_arch"), carver.in_place_of_gpu),
    "Ascend": carver.Ascend,
}

MODULES: dict[str, dict[str, Any]] = {
    "tilelang": {
        **_CACHE,
        **_MATH,
        "__version__": tilewright.__version__,
        "__file__": __file__,
        **_JIT,
        "Profiler": Profiler,
        "Layout": T.Layout,
        "Fragment": T.Fragment,
        "set_log_level": _set_log_level,
        "lower": lower,
        "autotune": autotuner.autotune,
        "PassConfigKey": PassConfigKey,
        "TensorSupplyType": tensors.TensorSupplyType,
        "DataType": T.dtype,
        "tvm": tvm_api.TVM,
    },
    "tilelang.language": _LANGUAGE,
    "tilelang.language.fp8": {
        "determine_fp8_type": gpu.determine_fp8_type,
        "determine_torch_fp8_type": lambda fp8_format="e4m3": gpu.determine_fp8_type(fp8_format).as_torch(),
    },
    "tilelang.language.dtypes": {**_TYPES, "dtype": T.dtype, "__getattr__": _torch_type_names},
    "tilelang.cuda": {},
    "tilelang.cuda.language": _LANGUAGE,
    "tilelang.cuda.intrinsics": _INTRINSICS,
    "tilelang.cuda.intrinsics.sparse_layout": gpu.SPARSE_LAYOUT,
    "tilelang.cuda.intrinsics.layout": {},
    "tilelang.cuda.intrinsics.layout.mma_layout": _INTRINSICS,
    "tilelang.rocm": {},
    "tilelang.rocm.language": _LANGUAGE,
    "tilelang.rocm.target": {"check_hip_availability": lambda: False},
    "tilelang.contrib": {},
    "tilelang.contrib.nvcc": gpu.NVCC,
    "tilelang.tileop": {"GemmWarpPolicy": T.GemmWarpPolicy},
    "tilelang.tileop.base": {"GemmWarpPolicy": T.GemmWarpPolicy},
    "tilelang.tools": {"Analyzer": Analyzer},
    "tilelang.testing": _named(testing),
    "tilelang.ascend": {},
    "tilelang.ascend.language": {**_public(T), **_ASCEND_950},
    **dict.fromkeys(("tilelang.ascend.language.simd", "tilelang.language.simd"), _public(simd)),
    "tilelang.language.reduce_ascend": {name: getattr(T, name) for name in ("reduce_sum", "reduce_max", "reduce_min")},
    "tilelang.cache": _CACHE,
    "tilelang.math": _MATH,
    "tilelang.jit": _JIT,
    "tilelang.engine": {"lower": lower},
    "tilelang.engine.lower": {"lower": lower},
    "tilelang.engine.callback": dict.fromkeys(gpu.CALLBACKS, gpu.refuse_callback),
    "tilelang.transform": {"PassConfigKey": PassConfigKey, "simplify_prim_func": lambda function: function},
    "tilelang.transform.pass_config": {"PassConfigKey": PassConfigKey},
    "tilelang.intrinsics": {**_LAYOUTS, **_INTRINSICS},
    "tilelang.intrinsics.ascend_layout": _LAYOUTS,
    "tilelang.layout": _GPU_LAYOUTS,
    "tilelang.layout.swizzle": _GPU_LAYOUTS,
    "tilelang.profiler": {"do_bench": do_bench, "Profiler": Profiler, "TensorSupplyType": tensors.TensorSupplyType},
    "tilelang.profiler.bench": {"do_bench": do_bench},
    "tilelang.autotuner": _named(autotuner),
    "tilelang.autotuner.tuner": _named(autotuner),
    "tilelang.utils": _named(tensors),
    "tilelang.utils.tensor": _named(tensors),
    "tilelang.utils.target": {"determine_platform": determine_platform, "determine_target": gpu.determine_target},
    "tilelang.utils.device": {"get_current_device": lambda: "cuda:0"},
    "tilelang.carver": {"MatmulTemplate": carver.MatmulTemplate},
    "tilelang.carver.template": {"MatmulTemplate": carver.MatmulTemplate},
    "tilelang.carver.roller": {},
    "tilelang.carver.roller.rasterization": {"NoRasterization": carver.NoRasterization},
    "tilelang.carver.arch": _ARCHES,
    "tilelang.carver.arch.driver": {"get_num_sms": lambda device_id=0: get_chip().cube_cores},
    "tilelang.carver.arch.ascend": {"Ascend": carver.Ascend},
}
